//! `/api/v1/watch`: changes as Server-Sent Events.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use spanfeed_codec::json;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use crate::listener::Disconnect;
use crate::model::WatchRequest;
use crate::state::ApiState;
use crate::{Failure, WatchEvent, WatchStream};

/// A client that takes less than one chunk in this time is disconnected.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 64 << 10;
/// Proxies close a connection that says nothing, as one does while a lock holds it back.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// Streams the changes of a range as Server-Sent Events, in commit order.
///
/// Each `data` is an object of `watch --output json`. Resolved marks have an `id`, to resume from
/// with `Last-Event-ID`. An event of the type `failure` holds an error, and is the last.
#[utoipa::path(
    get,
    path = "/api/v1/watch",
    params(WatchRequest, ("Last-Event-ID" = Option<String>, Header)),
    responses((status = 200, body = String, content_type = "text/event-stream"))
)]
pub(crate) async fn watch(
    State(api): State<ApiState>,
    Extension(disconnect): Extension<Disconnect>,
    headers: HeaderMap,
    query: Result<Query<WatchRequest>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(mut request) =
        query.map_err(|rejection| Failure::parameter(rejection.body_text()))?;
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let ts = id.to_str().ok().and_then(|id| id.trim().parse().ok()).filter(|&ts| ts > 0);
        request.start_ts = ts.ok_or_else(|| Failure::parameter("Last-Event-ID must be a ts"))?;
    }
    let events = api.backend.watch(request).await?;
    let (chunks, body) = mpsc::channel(1);
    tokio::spawn(async move {
        if let Err(SendTimeoutError::Timeout(_)) = relay(events, &chunks).await {
            tracing::warn!("a watcher has taken nothing for {SEND_TIMEOUT:?}, and is disconnected");
            disconnect.0.cancel();
        }
    });
    let headers =
        [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-store")];
    let body = Body::from_stream(ReceiverStream::new(body).map(Ok::<_, Infallible>));
    Ok((headers, body).into_response())
}

async fn relay(
    mut events: WatchStream,
    chunks: &mpsc::Sender<Vec<u8>>,
) -> Result<(), SendTimeoutError<Vec<u8>>> {
    loop {
        let next = tokio::select! {
            next = timeout(KEEP_ALIVE_INTERVAL, events.next()) => next,
            () = chunks.closed() => return Ok(()),
        };
        let mut text = Vec::new();
        match next {
            Err(_) => text.extend(b":\n\n"),
            Ok(None) => return Ok(()),
            Ok(Some(Ok(WatchEvent::Resolved(ts)))) => {
                text.extend(format!("id: {ts}\ndata: ").as_bytes());
                json::write_resolved(&mut text, ts);
                text.extend(b"\n\n");
            }
            Ok(Some(Ok(WatchEvent::Changes(changes)))) => {
                for change in changes {
                    if text.len() >= CHUNK_BYTES {
                        chunks.send_timeout(std::mem::take(&mut text), SEND_TIMEOUT).await?;
                    }
                    text.extend(b"data: ");
                    json::write_change(&mut text, change.view());
                    text.extend(b"\n\n");
                }
            }
            Ok(Some(Err(failure))) => {
                let reply = serde_json::json!(failure.into_reply());
                let last = format!("event: failure\ndata: {reply}\n\n");
                return chunks.send_timeout(last.into(), SEND_TIMEOUT).await;
            }
        }
        chunks.send_timeout(text, SEND_TIMEOUT).await?;
    }
}
