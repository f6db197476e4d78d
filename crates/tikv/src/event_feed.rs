//! A store's change feed stream.
//!
//! The gRPC framing is done here and not by tonic, whose decoder keeps a buffer as large as the
//! largest message for as long as a stream lives. Over a hundred stores that alone would break the
//! memory budget. Here an idle stream holds nothing.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures::future::{BoxFuture, poll_fn};
use futures::{FutureExt, Stream, StreamExt};
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use prost::Message;
use spanfeed_core::{Error, Result};
use spanfeed_proto::cdcpb::{ChangeDataEvent, ChangeDataRequest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{Service, http};

use crate::Store;
use crate::refusal::describe;

/// A live event is never cut, and holds a whole Raft entry, whose limit an operator can raise.
const MESSAGE_BYTES_MAX: usize = 256 << 20;
const HEADER_BYTES: usize = 5;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The sending half. Dropping it asks the store to end every subscription on the stream.
#[derive(Debug)]
pub struct RequestSender(mpsc::UnboundedSender<ChangeDataRequest>);

/// The receiving half. It never just ends: the last item is an error that says why.
pub struct EventStream {
    state: State,
    /// Received and not yet taken into `partial`.
    unread: Bytes,
    /// The header, then the body, of the message being received.
    partial: Vec<u8>,
    last_message_bytes: usize,
}

enum State {
    /// A store sends no response headers until it has an event.
    Opening(BoxFuture<'static, Result<Body, Status>>),
    Open(Body),
    Ended,
}

impl Store {
    /// Requests may be sent at once; the stream connects when it is first polled.
    pub fn event_feed(&self) -> (RequestSender, EventStream) {
        let (sender, requests) = mpsc::unbounded_channel();
        let frames = UnboundedReceiverStream::new(requests)
            .map(|request| Ok::<_, Infallible>(frame(&request)));
        let request = http::Request::post("/cdcpb.ChangeData/EventFeed")
            .version(http::Version::HTTP_2)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Body::new(StreamBody::new(frames)))
            .expect("the request's parts are constants");
        let mut channel = self.channel.clone();
        let opening = async move {
            let failed = |error| Status::from_error(Box::new(error));
            poll_fn(|cx| channel.poll_ready(cx)).await.map_err(failed)?;
            let response = channel.call(request).await.map_err(failed)?;
            match Status::from_header_map(response.headers()) {
                Some(status) => Err(status),
                None => Ok(response.into_body()),
            }
        };
        (RequestSender(sender), EventStream::new(State::Opening(opening.boxed())))
    }
}

impl RequestSender {
    pub fn send(&self, request: ChangeDataRequest) {
        // If the stream has ended, its receiving half reports that.
        let _ = self.0.send(request);
    }
}

impl EventStream {
    fn new(state: State) -> Self {
        Self { state, unread: Bytes::new(), partial: Vec::new(), last_message_bytes: 0 }
    }

    pub fn last_message_bytes(&self) -> usize {
        self.last_message_bytes
    }

    /// Half-closes, and reads until the store ends the stream. Some versions keep the
    /// subscriptions of a stream that is only reset, and later fail the region for every client.
    pub async fn close(mut self, sender: RequestSender) {
        drop(sender);
        let drain = async { while poll_fn(|cx| self.poll_chunk(cx)).await.is_ok() {} };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, drain).await;
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Status>> {
        let ended = || Status::ok("the store ended the stream");
        let status = loop {
            match &mut self.state {
                State::Opening(opening) => match ready!(opening.poll_unpin(cx)) {
                    Ok(body) => self.state = State::Open(body),
                    Err(status) => break status,
                },
                State::Open(body) => match ready!(Pin::new(body).poll_frame(cx)) {
                    Some(Ok(frame)) => match frame.into_data() {
                        Ok(chunk) => return Poll::Ready(Ok(chunk)),
                        Err(other) => {
                            break other
                                .trailers_ref()
                                .and_then(Status::from_header_map)
                                .unwrap_or_else(ended);
                        }
                    },
                    Some(Err(status)) => break status,
                    None => break ended(),
                },
                State::Ended => break ended(),
            }
        };
        self.state = State::Ended;
        Poll::Ready(Err(status))
    }

    /// Moves what is unread into the current message, and returns that once it is whole.
    fn take_message(&mut self) -> Result<Option<Bytes>> {
        if !self.fill(HEADER_BYTES) {
            return Ok(None);
        }
        let (compressed, length) = (self.partial[0] != 0, (&self.partial[1..]).get_u32() as usize);
        if compressed || length > MESSAGE_BYTES_MAX {
            return Err(Error::unavailable(format!(
                "a message is compressed or too large ({length} bytes)"
            )));
        }
        let whole = self.fill(HEADER_BYTES + length);
        Ok(whole.then(|| Bytes::from(std::mem::take(&mut self.partial)).slice(HEADER_BYTES..)))
    }

    fn fill(&mut self, length: usize) -> bool {
        let missing = length.saturating_sub(self.partial.len());
        self.partial.reserve_exact(missing);
        self.partial.extend_from_slice(&self.unread.split_to(missing.min(self.unread.len())));
        self.partial.len() >= length
    }
}

impl Stream for EventStream {
    type Item = Result<ChangeDataEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(Some(loop {
            match self.take_message() {
                Ok(None) => {}
                Ok(Some(message)) => {
                    self.last_message_bytes = message.len();
                    break ChangeDataEvent::decode(message)
                        .map_err(|error| Error::unavailable(error.to_string()));
                }
                Err(error) => break Err(error),
            }
            match ready!(self.poll_chunk(cx)) {
                Ok(chunk) => self.unread = chunk,
                Err(status) => break Err(Error::unavailable(describe(&status))),
            }
        }))
    }
}

fn frame(message: &impl Message) -> Frame<Bytes> {
    let mut out = Vec::with_capacity(HEADER_BYTES + message.encoded_len());
    out.put_u8(0);
    out.put_u32(message.encoded_len() as u32);
    message.encode(&mut out).expect("a vector grows as needed");
    Frame::data(out.into())
}

#[cfg(test)]
mod tests {
    use spanfeed_proto::cdcpb::ResolvedTs;

    use super::*;

    fn read_all(wire: &[u8], chunk_bytes: usize) -> (Vec<ChangeDataEvent>, String) {
        let chunks = wire
            .chunks(chunk_bytes)
            .map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk))));
        let body = StreamBody::new(futures::stream::iter(chunks.collect::<Vec<_>>()));
        let mut stream = EventStream::new(State::Open(Body::new(body)));
        let mut messages = Vec::new();
        loop {
            match stream.next().now_or_never().flatten().unwrap() {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, error.to_string()),
            }
        }
    }

    #[test]
    fn messages_survive_being_cut_anywhere() {
        let resolved_ts = Some(ResolvedTs { regions: vec![1, 2, 3], ts: 9, request_id: 0 });
        let full = ChangeDataEvent { events: vec![], resolved_ts };
        let sent = [full.clone(), ChangeDataEvent::default(), full];
        let wire: Vec<u8> =
            sent.iter().flat_map(|message| frame(message).into_data().unwrap()).collect();
        for chunk_bytes in 1..=wire.len() {
            assert_eq!(
                read_all(&wire, chunk_bytes),
                (sent.to_vec(), "the store ended the stream".into())
            );
        }
    }

    #[test]
    fn an_absurd_length_is_refused_before_it_is_allocated() {
        assert!(read_all(b"\0\xff\xff\xff\xff", 5).1.contains("too large"));
    }
}
