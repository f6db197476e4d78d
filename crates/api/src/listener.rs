//! The port of a node or of `run`: connections, with or without TLS, and their limits.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::HttpBody;
use axum::response::Response;
use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use spanfeed_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::Layer;
use tower::util::MapResponse;

use crate::access::{self, AccessGuard, Admission, Hosts, REQUEST_TIMEOUT, Token};
use crate::reload::Reloading;
use crate::{NodeService, tls};

/// For a TLS handshake, and for the headers of each request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_BYTES_MAX: usize = 64 << 10;
/// More clients wait their turn, so that they cannot use up the descriptors that feeds need.
const CONNECTIONS_MAX: usize = 512;
/// Ends the trust in a replaced CA, and frees the place of a client that has stopped reading.
/// An answer that is a stream may go on for longer.
const CONNECTION_AGE_MAX: Duration = Duration::from_secs(300);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Reloading<Arc<ServerConfig>>>,
    token: Option<Token>,
    /// As the operator typed it.
    configured_address: String,
    is_exposed: bool,
}

/// Closes the connection that a request came on, even while its client reads nothing.
#[derive(Clone, Default)]
pub(crate) struct Disconnect(pub CancellationToken);

impl Listener {
    /// Refuses an address that would let anyone in, before it binds anything.
    pub async fn bind(address: &str, admission: &Admission) -> Result<Self> {
        let credentials = &admission.credentials;
        let files = credentials.pem_files()?;
        let admitted = admission.clone();
        if files.is_empty() && admission.asks_for_certificate() {
            let setting =
                if admission.allowed_names.is_empty() { "mtls" } else { "cert-allowed-cn" };
            return Err(Error::invalid(format!("{setting} needs a CA, a certificate and a key")));
        }
        let tls = if files.is_empty() {
            None
        } else {
            Some(Reloading::new(files, move |files| tls::server(files, &admitted))?)
        };
        let token = credentials.token()?;

        let refuse = |error| Error::invalid(format!("cannot listen on {address}: {error}"));
        // `:8600` is Go's way to say every interface.
        let host = if address.starts_with(':') { "0.0.0.0" } else { "" };
        let found: Vec<_> =
            lookup_host(format!("{host}{address}")).await.map_err(refuse)?.collect();
        if !found.iter().copied().all(is_loopback) {
            admission.check_public(address)?;
        }
        let socket = TcpListener::bind(&found[..]).await.map_err(refuse)?;
        let bound = socket.local_addr().map_err(refuse)?;
        let is_exposed = !is_loopback(bound) && !admission.authenticates();
        Ok(Self {
            socket,
            address: bound,
            tls,
            token,
            configured_address: address.to_owned(),
            is_exposed,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// Serves until dropped. `advertised` is the `host:port` under which others know this node.
    pub async fn serve(self, service: NodeService, advertised: String) -> Infallible {
        self.serve_routes(service.into_router(), advertised).await
    }

    pub(crate) async fn serve_routes(self, routes: Router, advertised: String) -> Infallible {
        let names = [&self.configured_address, &advertised]
            .into_iter()
            .filter_map(|it| access::host_of(it));
        let hosts = if self.tls.is_some() || self.token.is_some() {
            Hosts::Any
        } else if is_loopback(self.address) {
            Hosts::Known(names.collect())
        } else {
            Hosts::KnownForBrowsers(names.collect())
        };
        let guard = Arc::new(AccessGuard { token: self.token, hosts, is_exposed: self.is_exposed });
        let routes = routes.layer(axum::middleware::from_fn_with_state(guard, access::guard));
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < CONNECTIONS_MAX => {
                    match accepted {
                        Ok((socket, _)) => {
                            let tls = self.tls.as_ref().map(Reloading::get);
                            connections.spawn(handshake_and_serve(socket, tls, routes.clone()));
                        }
                        Err(error) => {
                            tracing::warn!("cannot accept a connection: {error}");
                            sleep(Duration::from_secs(1)).await;
                        }
                    }
                }
            }
        }
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

async fn handshake_and_serve(socket: TcpStream, tls: Option<Arc<ServerConfig>>, routes: Router) {
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return serve_http(socket, routes).await };
    match timeout(HEADER_TIMEOUT, TlsAcceptor::from(tls).accept(socket)).await {
        Ok(Ok(stream)) => serve_http(stream, routes).await,
        Ok(Err(error)) => tracing::debug!("a client's TLS handshake failed: {error}"),
        Err(_) => tracing::debug!("a client's TLS handshake timed out"),
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, routes: Router) {
    let mut builder = Builder::new(TokioExecutor::new()).http1_only();
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(HEADER_BYTES_MAX)
        .title_case_headers(true);
    let is_stream = Arc::new(AtomicBool::new(false));
    let flag = is_stream.clone();
    let note = move |response: Response| {
        flag.store(response.body().size_hint().exact().is_none(), Ordering::Relaxed);
        response
    };
    let disconnect = Disconnect::default();
    let service = Extension(disconnect.clone()).layer(MapResponse::new(routes, note));
    let service = TowerToHyperService::new(service);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let serve = async {
        if timeout(CONNECTION_AGE_MAX, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            while timeout(2 * REQUEST_TIMEOUT, connection.as_mut()).await.is_err()
                && is_stream.load(Ordering::Relaxed)
            {}
        }
    };
    disconnect.0.run_until_cancelled(serve).await;
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::routing::get;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_outlasts_its_connections_life_and_an_unread_answer_does_not() {
        let endless = || futures::stream::pending::<Result<String, Infallible>>();
        let routes = Router::new()
            .route("/large", get(async || "x".repeat(1 << 20)))
            .route("/stream", get(async move || Body::from_stream(endless())));
        for (path, is_ended) in [("/large", true), ("/stream", false)] {
            let (mut client, server) = tokio::io::duplex(4096);
            client.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
            let ended = timeout(10 * CONNECTION_AGE_MAX, serve_http(server, routes.clone())).await;
            assert_eq!(ended.is_ok(), is_ended, "{path}");
        }
    }

    #[test]
    fn only_a_loopback_address_is_private() {
        for address in ["0.0.0.0:8600", "[::]:8600", "192.0.2.1:8600"] {
            assert!(!is_loopback(address.parse().unwrap()), "{address}");
        }
        for address in ["127.0.0.1:8600", "[::1]:8600", "[::ffff:127.0.0.1]:8600"] {
            assert!(is_loopback(address.parse().unwrap()), "{address}");
        }
    }
}
