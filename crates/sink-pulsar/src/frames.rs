//! Commands to and from a socket.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use magnetar_proto::frame::{decode_one, encode_command, encode_payload, peek_full_frame_len};
use magnetar_proto::pb::base_command::Type;
use magnetar_proto::pb::{BaseCommand, CommandSend, MessageMetadata};
use spanfeed_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::queue::Entry;
use crate::socket::failure;

/// Frames that are queued together share a write up to this size.
const WRITE_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 16 << 10;

pub enum Outgoing {
    Command(Box<BaseCommand>),
    Entry { producer_id: u64, producer_name: Arc<str>, sequence_id: u64, entry: Arc<Entry> },
}

pub struct FrameReader<R> {
    socket: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(socket: R) -> Self {
        Self { socket, buffer: BytesMut::new() }
    }

    pub async fn next(&mut self) -> Result<BaseCommand> {
        let foreign = |_| {
            Error::unavailable(
                "its answer is not Pulsar's. Check the port, and whether it needs TLS",
            )
        };
        loop {
            if let Some(length) = peek_full_frame_len(&self.buffer).map_err(foreign)? {
                let mut frame: Bytes = self.buffer.split_to(length).freeze();
                return Ok(decode_one(&mut frame).map_err(foreign)?.command);
            }
            self.buffer.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.buffer).await.map_err(failure)? == 0 {
                return Err(Error::unavailable("it closed the connection"));
            }
        }
    }
}

/// Writes the frames in their order, until the queue closes or a write fails.
pub async fn write_all(
    mut socket: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
) -> Result<()> {
    while let Some(first) = queue.recv().await {
        let mut buffer = BytesMut::new();
        first.encode(&mut buffer)?;
        while buffer.len() < WRITE_BYTES
            && let Ok(next) = queue.try_recv()
        {
            next.encode(&mut buffer)?;
        }
        socket.write_all(&buffer).await.map_err(failure)?;
        socket.flush().await.map_err(failure)?;
    }
    Ok(())
}

/// A command without its body.
pub fn command(kind: Type) -> BaseCommand {
    BaseCommand { r#type: kind.into(), ..BaseCommand::default() }
}

impl Outgoing {
    fn encode(&self, out: &mut BytesMut) -> Result<()> {
        let encoded = match self {
            Self::Command(command) => encode_command(out, command),
            Self::Entry { producer_id, producer_name, sequence_id, entry } => {
                let send = CommandSend {
                    producer_id: *producer_id,
                    sequence_id: *sequence_id,
                    num_messages: Some(entry.message_count()),
                    ..CommandSend::default()
                };
                let metadata = MessageMetadata {
                    producer_name: producer_name.to_string(),
                    sequence_id: *sequence_id,
                    ..entry.metadata()
                };
                let command = BaseCommand { send: Some(send), ..command(Type::Send) };
                encode_payload(out, &command, &metadata, entry.payload())
            }
        };
        encoded.map_err(|error| Error::invalid(format!("cannot encode a frame: {error}")))
    }
}

impl From<BaseCommand> for Outgoing {
    fn from(command: BaseCommand) -> Self {
        Self::Command(command.into())
    }
}
