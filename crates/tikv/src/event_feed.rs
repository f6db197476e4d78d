//! A store's change feed stream.

use std::convert::Infallible;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use spanfeed_core::{Error, Result};
use spanfeed_proto::cdcpb::{self, ChangeDataRequest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue};

use crate::Store;
use crate::call::{RequestBuffer, ResponseStream, call};
use crate::store_error::describe;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The sending half. Dropping it asks the store to end every subscription on the stream.
#[derive(Debug)]
pub struct RequestSender(mpsc::UnboundedSender<ChangeDataRequest>);

/// The receiving half. It never just ends: the last item is an error that says why.
pub struct EventStream {
    responses: ResponseStream,
    last_message_bytes: usize,
}

/// A [`cdcpb::ChangeDataEvent`] whose rows are still encoded.
#[derive(Message)]
pub struct Events {
    #[prost(message, repeated, tag = 1)]
    pub events: Vec<RegionEvent>,
    #[prost(message, optional, tag = 2)]
    pub resolved_ts: Option<cdcpb::ResolvedTs>,
}

/// It has at most one of the last three fields.
#[derive(Message)]
pub struct RegionEvent {
    #[prost(uint64, tag = 1)]
    pub region_id: u64,
    #[prost(uint64, tag = 7)]
    pub request_id: u64,
    /// For [`crate::Rows`].
    #[prost(bytes = "bytes", optional, tag = 3)]
    pub rows: Option<Bytes>,
    #[prost(message, optional, boxed, tag = 5)]
    pub error: Option<Box<cdcpb::Error>>,
    #[prost(uint64, optional, tag = 6)]
    pub resolved_ts: Option<u64>,
}

impl Store {
    /// Requests may be sent at once; the stream connects when it is first polled.
    pub fn event_feed(&self) -> (RequestSender, EventStream) {
        self.open_feed("/cdcpb.ChangeData/EventFeed", HeaderMap::new())
    }

    /// The same with resolved marks that carry their request id, so that a region can be subscribed
    /// to more than once. It needs TiKV 7.5.
    pub fn multiplexed_event_feed(&self) -> (RequestSender, EventStream) {
        let mut headers = HeaderMap::new();
        headers.insert("features", HeaderValue::from_static("stream-multiplexing"));
        self.open_feed("/cdcpb.ChangeData/EventFeedV2", headers)
    }

    fn open_feed(&self, path: &'static str, headers: HeaderMap) -> (RequestSender, EventStream) {
        let (sender, requests) = mpsc::unbounded_channel::<ChangeDataRequest>();
        let frames = UnboundedReceiverStream::new(requests).map(|request| {
            Ok::<_, Infallible>(Frame::data(
                RequestBuffer::with_capacity(request.encoded_len()).finish(&request),
            ))
        });
        let responses =
            call(self.events.clone(), path, headers, Body::new(StreamBody::new(frames)));
        (RequestSender(sender), EventStream { responses, last_message_bytes: 0 })
    }
}

impl RequestSender {
    pub fn send(&self, request: ChangeDataRequest) {
        // If the stream has ended, its receiving half reports that.
        let _ = self.0.send(request);
    }
}

impl EventStream {
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Events>> {
        let message = ready!(self.responses.poll_next(cx))
            .map_err(|status| Error::unavailable(describe(&status)))?;
        self.last_message_bytes = message.len();
        Poll::Ready(Events::decode(message).map_err(|error| Error::unavailable(error.to_string())))
    }

    pub fn last_message_bytes(&self) -> usize {
        self.last_message_bytes
    }

    /// Half-closes, and reads until the store ends the stream. Some versions keep the
    /// subscriptions of a stream that is only reset, and later fail the region for every client.
    pub async fn close(self, sender: RequestSender) {
        drop(sender);
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.responses.drain()).await;
    }
}
