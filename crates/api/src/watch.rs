//! `/api/v1/watch`: changes as Server-Sent Events.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use spanfeed_codec::json;
use spanfeed_codec::rows::plain::Printer;
use spanfeed_schema::TableEvent;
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

type Sent = Result<(), SendTimeoutError<Vec<u8>>>;

/// Gathers events into the chunks of a response.
struct ResponseWriter<'a> {
    chunks: &'a mpsc::Sender<Vec<u8>>,
    text: Vec<u8>,
}

/// Streams the changes of keys or tables as Server-Sent Events, in commit order.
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
    uri: Uri,
) -> Result<Response, Failure> {
    let mut request = read_query(uri.query().unwrap_or_default())?;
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

/// [`Query`] takes no parameter twice, so the rules are read apart.
fn read_query(query: &str) -> Result<WatchRequest, Failure> {
    let mut rules = Vec::new();
    let mut others = Vec::new();
    for pair in query.split('&') {
        match form_urlencoded::parse(pair.as_bytes()).next() {
            Some((name, rule)) if name == "rule" => rules.push(rule.into_owned()),
            _ => others.push(pair),
        }
    }
    let uri = format!("/?{}", others.join("&")).parse::<Uri>().map_err(Failure::parameter)?;
    let Query(request) =
        Query::try_from_uri(&uri).map_err(|rejection| Failure::parameter(rejection.body_text()))?;
    Ok(WatchRequest { rule: rules, ..request })
}

async fn relay(mut events: WatchStream, chunks: &mpsc::Sender<Vec<u8>>) -> Sent {
    let mut response = ResponseWriter { chunks, text: Vec::new() };
    loop {
        let next = tokio::select! {
            next = timeout(KEEP_ALIVE_INTERVAL, events.next()) => next,
            () = chunks.closed() => return Ok(()),
        };
        match next {
            Err(_) => response.text.extend(b":\n\n"),
            Ok(None) => return Ok(()),
            Ok(Some(Ok(event))) => response.add(event).await?,
            Ok(Some(Err(failure))) => {
                let reply = serde_json::json!(failure.into_reply());
                response.text.extend(format!("event: failure\ndata: {reply}\n\n").as_bytes());
                return response.flush().await;
            }
        }
        response.flush().await?;
    }
}

impl ResponseWriter<'_> {
    async fn add(&mut self, event: WatchEvent) -> Sent {
        match event {
            WatchEvent::Resolved(ts) => {
                self.text.extend(format!("id: {ts}\ndata: ").as_bytes());
                json::write_resolved(&mut self.text, ts);
                self.text.extend(b"\n\n");
            }
            WatchEvent::Changes(changes) => {
                for change in changes {
                    self.flush_if_full().await?;
                    self.text.extend(b"data: ");
                    json::write_change(&mut self.text, change.view());
                    self.text.extend(b"\n\n");
                }
            }
            WatchEvent::Table(TableEvent::Rows(rows), zone) => {
                let printer = Printer::new(zone, true);
                for row in rows {
                    self.flush_if_full().await?;
                    self.add_printed(&printer, &TableEvent::Rows(vec![row]));
                }
            }
            WatchEvent::Table(event, zone) => self.add_printed(&Printer::new(zone, true), &event),
        }
        Ok(())
    }

    /// `event` is printed as one line, or as none.
    fn add_printed(&mut self, printer: &Printer, event: &TableEvent) {
        let mut line = Vec::new();
        printer.print(event, &mut line);
        if !line.is_empty() {
            self.text.extend(b"data: ");
            self.text.extend(line);
            self.text.push(b'\n');
        }
    }

    async fn flush_if_full(&mut self) -> Sent {
        if self.text.len() < CHUNK_BYTES {
            return Ok(());
        }
        self.flush().await
    }

    async fn flush(&mut self) -> Sent {
        if self.text.is_empty() {
            return Ok(());
        }
        self.chunks.send_timeout(std::mem::take(&mut self.text), SEND_TIMEOUT).await
    }
}
