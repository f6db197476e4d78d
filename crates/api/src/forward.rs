//! Forwarding a request to the owner.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Failure;
use crate::state::ApiState;

/// On a request, it stops a second hop. On a reply, it names the node that made the first.
const FORWARDED: HeaderName = HeaderName::from_static("ticdc-forwardfromcapture");
/// Marks the refusal of a second hop, which shows that the request had no effect.
const NOT_OWNER: HeaderName = HeaderName::from_static("spanfeed-not-owner");
/// The waits between tries, which ride out a change of owner.
const RETRY_DELAYS_MS: [u64; 3] = [300, 600, 1200];

enum ForwardError {
    /// Nothing took effect, so another try is safe.
    Retryable(Failure),
    /// The owner may have carried the request out.
    Undetermined(Failure),
}

pub(crate) async fn to_owner(
    State(api): State<ApiState>,
    request: Request,
    next: Next,
) -> Response {
    if api.backend.status().is_owner {
        return next.run(request).await;
    }
    if request.headers().contains_key(FORWARDED) {
        let why = "request forward error, a request can only be forwarded to the owner once";
        return ([(NOT_OWNER, "true")], Failure::forwarding(why)).into_response();
    }
    let (parts, body) = request.into_parts();
    let body = match Bytes::from_request(Request::from_parts(parts.clone(), body), &()).await {
        Ok(body) => body,
        Err(rejection) => return rejection.into_response(),
    };
    let mut delays = RETRY_DELAYS_MS.into_iter();
    loop {
        match (send(&api, &parts, body.clone()).await, delays.next()) {
            (Ok(reply), _) => return reply,
            (Err(ForwardError::Retryable(_)), Some(ms)) => {
                tokio::time::sleep(Duration::from_millis(ms)).await;
            }
            (Err(ForwardError::Retryable(failure) | ForwardError::Undetermined(failure)), _) => {
                return failure.into_response();
            }
        }
        if api.backend.status().is_owner {
            return next.run(Request::from_parts(parts, body.into())).await;
        }
    }
}

async fn send(api: &ApiState, parts: &Parts, body: Bytes) -> Result<Response, ForwardError> {
    let owner = api.backend.owner_address().await.map_err(ForwardError::Undetermined)?;
    // After a restart or a stall, etcd names this address until the old lease has ended. A request
    // that came back here would wait for the turn that it holds itself.
    let owner = owner.filter(|owner| owner != api.backend.address());
    let owner = owner.ok_or(ForwardError::Retryable(Failure::no_owner()))?;
    let id = HeaderValue::try_from(api.backend.status().id).expect("a node's id is a UUID");
    let mut request = axum::http::Request::from_parts(parts.clone(), body);
    request.headers_mut().insert(FORWARDED, id.clone());
    let mut reply = api.client.send(&owner, request).await.map_err(|error| {
        // A command that got no answer may have been carried out.
        let failure = Failure::forwarding(error);
        if parts.method.is_safe() {
            ForwardError::Retryable(failure)
        } else {
            ForwardError::Undetermined(failure)
        }
    })?;
    if reply.headers().contains_key(NOT_OWNER) {
        return Err(ForwardError::Retryable(Failure::no_owner()));
    }
    reply.headers_mut().insert(FORWARDED, id);
    Ok(reply.map(Body::from))
}
