//! A call to a store whose messages are bytes.
//!
//! The gRPC framing is done here and not by tonic, which copies every message on its way out, and
//! keeps a buffer as large as the largest that came in for as long as a stream lives. Over a
//! hundred stores that alone would break the memory budget. Here an idle stream holds nothing.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use http_body::Body as _;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::compression::Compression;

/// A live event is never cut, and holds a whole Raft entry, whose limit an operator can raise.
/// A compressed message is held to it both before and after it is inflated.
const MESSAGE_BYTES_MAX: usize = 256 << 20;
const HEADER_BYTES: usize = 5;

/// The messages that a store answers with.
pub(crate) struct ResponseStream {
    state: State,
    compression: Option<Compression>,
    /// Received and not yet taken into `partial`.
    unread: Bytes,
    /// The header, then the body, of the message being received.
    partial: Vec<u8>,
}

enum State {
    /// A store sends no response headers until it has a message.
    Opening(BoxFuture<'static, Result<http::Response<Body>, Status>>),
    Open(Body),
    Ended,
}

/// A message being written, behind the room for its header.
#[derive(Debug)]
pub(crate) struct RequestBuffer(pub Vec<u8>);

/// The call begins when its responses are first polled.
pub(crate) fn call(
    mut channel: Channel,
    path: &'static str,
    headers: http::HeaderMap,
    requests: Body,
) -> ResponseStream {
    let mut request = http::Request::post(http::Uri::from_static(path))
        .version(http::Version::HTTP_2)
        .header(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/grpc"))
        .header(http::header::TE, http::HeaderValue::from_static("trailers"))
        .header("grpc-accept-encoding", http::HeaderValue::from_static(Compression::ACCEPTED))
        .body(requests)
        .expect("the request's parts are constants");
    request.headers_mut().extend(headers);
    let opening = async move {
        let failed = |error| Status::from_error(Box::new(error));
        poll_fn(|cx| channel.poll_ready(cx)).await.map_err(failed)?;
        let response = channel.call(request).await.map_err(failed)?;
        match Status::from_header_map(response.headers()) {
            Some(status) => Err(status),
            None => Ok(response),
        }
    };
    ResponseStream::new(State::Opening(opening.boxed()))
}

impl RequestBuffer {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut out = Vec::with_capacity(HEADER_BYTES + bytes);
        out.extend_from_slice(&[0; HEADER_BYTES]);
        Self(out)
    }

    /// Appends the message's fields, and fills in the header.
    pub fn finish(mut self, message: &impl prost::Message) -> Bytes {
        message.encode(&mut self.0).expect("a vector grows as needed");
        let length = (self.0.len() - HEADER_BYTES) as u32;
        self.0[1..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
        self.0.into()
    }
}

impl ResponseStream {
    fn new(state: State) -> Self {
        Self { state, compression: None, unread: Bytes::new(), partial: Vec::new() }
    }

    /// They never just end: after the last comes a status, which may be `Ok`.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Status>> {
        loop {
            if let Some(framed) = self.take_message()? {
                return Poll::Ready(self.unframe(framed));
            }
            self.unread = ready!(self.poll_chunk(cx))?;
        }
    }

    /// The answer to a call that has just one.
    pub async fn unary<M: prost::Message + Default>(mut self) -> Result<M, Status> {
        let message = poll_fn(|cx| self.poll_next(cx)).await?;
        let status = self.drain().await;
        if status.code() != Code::Ok {
            return Err(status);
        }
        M::decode(message).map_err(|error| Status::internal(error.to_string()))
    }

    /// Reads on to the end.
    pub async fn drain(mut self) -> Status {
        loop {
            if let Err(status) = poll_fn(|cx| self.poll_chunk(cx)).await {
                return status;
            }
        }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Status>> {
        let ended = || Status::unknown("the store ended the stream");
        let status = loop {
            match &mut self.state {
                State::Opening(opening) => match ready!(opening.poll_unpin(cx)) {
                    Ok(response) => {
                        self.compression = Compression::of_response(response.headers());
                        self.state = State::Open(response.into_body());
                    }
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

    /// A store leaves small messages uncompressed, so each has a flag of its own.
    fn unframe(&self, mut message: Bytes) -> Result<Bytes, Status> {
        let is_compressed = message[0] != 0;
        message.advance(HEADER_BYTES);
        if !is_compressed {
            return Ok(message);
        }
        match self.compression {
            Some(compression) => compression.inflate(&message, MESSAGE_BYTES_MAX),
            None => Err(Status::internal(
                "a message is compressed with neither gzip nor deflate; \
                 change the store's server.grpc-compression-type",
            )),
        }
    }

    /// Moves what is unread into the current message. Once that is whole, returns it with its header.
    fn take_message(&mut self) -> Result<Option<Bytes>, Status> {
        if self.partial.is_empty()
            && let Some(header) = self.unread.first_chunk()
            && let length = framed_length(header)?
            && length <= self.unread.len()
        {
            return Ok(Some(self.unread.split_to(length)));
        }
        self.fill(HEADER_BYTES);
        let Some(length) = self.partial.first_chunk().map(framed_length).transpose()? else {
            return Ok(None);
        };
        self.fill(length);
        let is_whole = self.partial.len() == length;
        Ok(is_whole.then(|| Bytes::from(std::mem::take(&mut self.partial))))
    }

    fn fill(&mut self, length: usize) {
        if self.unread.is_empty() {
            // Even an empty slice would keep the connection's buffer from being used again.
            self.unread = Bytes::new();
            return;
        }
        let missing = length.saturating_sub(self.partial.len());
        self.partial.reserve_exact(missing);
        self.partial.extend_from_slice(&self.unread.split_to(missing.min(self.unread.len())));
    }
}

/// Of the header and its message.
fn framed_length(&[_, length @ ..]: &[u8; HEADER_BYTES]) -> Result<usize, Status> {
    let length = u32::from_be_bytes(length) as usize;
    if length > MESSAGE_BYTES_MAX {
        return Err(Status::internal(format!("a message is too large ({length} bytes)")));
    }
    Ok(HEADER_BYTES + length)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;
    use crate::compression::tests::compress;

    fn responses(wire: &[u8], chunk_bytes: usize, status: Option<Status>) -> ResponseStream {
        let chunks =
            wire.chunks(chunk_bytes).map(|chunk| Frame::data(Bytes::copy_from_slice(chunk)));
        let trailers =
            status.map(|status| Frame::trailers(status.into_http::<()>().headers().clone()));
        let frames = Vec::from_iter(chunks.chain(trailers).map(Ok::<_, Infallible>));
        ResponseStream::new(State::Open(Body::new(StreamBody::new(futures::stream::iter(frames)))))
    }

    fn read_all(wire: &[u8], chunk_bytes: usize) -> (Vec<Bytes>, String) {
        let mut responses = responses(wire, chunk_bytes, None);
        let mut messages = Vec::new();
        loop {
            match poll_fn(|cx| responses.poll_next(cx)).now_or_never().unwrap() {
                Ok(message) => messages.push(message),
                Err(status) => return (messages, status.message().into()),
            }
        }
    }

    #[test]
    fn messages_survive_being_cut_anywhere() {
        let wire =
            [7u32, 0, 300].map(|number| RequestBuffer::with_capacity(0).finish(&number)).concat();
        let sent = [&b"\x08\x07"[..], b"", b"\x08\xac\x02"].map(Bytes::from_static).to_vec();
        for chunk_bytes in 1..=wire.len() {
            assert_eq!(
                read_all(&wire, chunk_bytes),
                (sent.clone(), "the store ended the stream".into())
            );
        }
    }

    #[test]
    fn compressed_and_plain_messages_mix_on_one_stream() {
        let packed = compress(Compression::Gzip, b"packed");
        let wire = [&[1, 0, 0, 0, packed.len() as u8], &packed[..], b"\0\0\0\0\x05plain"].concat();
        for chunk_bytes in 1..=wire.len() {
            let mut responses = responses(&wire, chunk_bytes, None);
            responses.compression = Some(Compression::Gzip);
            for expected in ["packed", "plain"] {
                let message = poll_fn(|cx| responses.poll_next(cx)).now_or_never().unwrap();
                assert_eq!(message.unwrap(), expected);
            }
        }
        assert!(read_all(&wire, 5).1.contains("neither gzip nor deflate"));
    }

    #[test]
    fn an_absurd_length_is_refused_before_it_is_allocated() {
        for chunk_bytes in [1, 5] {
            assert!(read_all(b"\0\xff\xff\xff\xff", chunk_bytes).1.contains("too large"));
        }
    }

    #[test]
    fn a_single_answer_counts_only_if_a_good_status_follows() {
        let unary =
            |wire, status| responses(wire, 3, status).unary::<u32>().now_or_never().unwrap().ok();
        let wire = &RequestBuffer::with_capacity(0).finish(&7u32)[..];
        let good = Some(Status::ok(""));
        assert_eq!(unary(wire, good.clone()), Some(7));
        assert_eq!(
            [unary(wire, None), unary(wire, Some(Status::aborted(""))), unary(b"", good)],
            [None; 3]
        );
    }
}
