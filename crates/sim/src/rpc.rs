//! gRPC methods as routes, so that each server declares just the methods that its version has.

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::map_request;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use prost::Message;
use tonic::codec::CompressionEncoding;
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::Compression;

pub fn unary<Q, A, F>(handle: impl Fn(Q) -> F + Clone + Send + Sync + 'static) -> MethodRouter
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = Result<A, Status>> + Send,
{
    post(|request: Request| async move {
        let service = service_fn(|request: tonic::Request<Q>| {
            handle(request.into_inner()).map_ok(tonic::Response::new)
        });
        grpc::<Q, A>().unary(service, request).await
    })
}

/// Like the real servers, this sends no response headers before the first message.
pub fn streaming<Q, A, S>(
    handle: impl Fn(tonic::Request<Streaming<Q>>) -> Result<S, Status> + Clone + Send + Sync + 'static,
) -> MethodRouter
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    S: Stream<Item = Result<A, Status>> + Send + 'static,
{
    post(|request: Request| async move {
        // tonic would pass a cancelled request stream off as one that was closed properly.
        let request = request.map(|body| {
            Body::from_stream(body.into_data_stream().map_err(|_| Status::aborted("reset")))
        });
        let service = service_fn(|request| {
            let answers = handle(request);
            async {
                let mut answers = Box::pin(answers?.fuse());
                let first = answers.next().await.transpose()?;
                Ok::<_, Status>(tonic::Response::new(stream::iter(first.map(Ok)).chain(answers)))
            }
        });
        grpc::<Q, A>().streaming(service, request).await
    })
}

/// The standard health service, which TiKV's Go client asks before it trusts a server again.
pub fn with_health(router: Router) -> Router {
    const SERVING: i32 = 1;
    // prost encodes an `i32` as a message with the number in field 1, which is the shape of the answer.
    router.route("/grpc.health.v1.Health/Check", unary(|()| async { Ok(SERVING) }))
}

/// TiKV goes by its own setting, and tonic by what the client accepts. So the client's header is replaced.
pub fn with_compression(router: Router, compression: Compression) -> Router {
    router.layer(map_request(move |mut request: Request| async move {
        let accepted = HeaderValue::from_static(compression.name());
        request.headers_mut().insert("grpc-accept-encoding", accepted);
        request
    }))
}

pub fn unknown(request: &Request) -> Response {
    let content_type = request.headers().get(axum::http::header::CONTENT_TYPE);
    if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
        Status::unimplemented("").into_http::<Body>()
    } else {
        (axum::http::StatusCode::NOT_FOUND, "404 page not found\n").into_response()
    }
}

fn grpc<Q: Message + Default + 'static, A: Message + 'static>() -> Grpc<ProstCodec<A, Q>> {
    Grpc::new(ProstCodec::default())
        .send_compressed(CompressionEncoding::Gzip)
        .send_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(usize::MAX)
}
