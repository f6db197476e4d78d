# From the repository's root: docker build -f deploy/Dockerfile -t spanfeed:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY scripts/install-needs scripts/
RUN scripts/install-needs build
COPY Cargo.toml Cargo.lock ./
COPY crates crates
ARG SPANFEED_GIT_HASH=None
RUN cargo build --locked --release --bin spanfeed

FROM debian:bookworm-slim
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    ca-certificates krb5-user libsasl2-2 libsasl2-modules-gssapi-mit libssl3 tzdata zlib1g \
  && rm -rf /var/lib/apt/lists/* \
  && install -d -o 65532 -g 65532 /var/lib/spanfeed
COPY --from=build /source/target/release/spanfeed /usr/bin/spanfeed
USER 65532:65532
ENV SPANFEED_DATA_DIR=/var/lib/spanfeed
# To be reached, a node needs `--addr 0.0.0.0:8600`, and with that a token or allowed names.
EXPOSE 8600
ENTRYPOINT ["spanfeed"]
CMD ["--help"]
