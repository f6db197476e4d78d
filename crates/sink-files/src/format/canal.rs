//! `canal-json`: the message of each row, on a line of its own.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use spanfeed_codec::Messages;
use spanfeed_codec::rows::{Extent, TableEncoder, now_ms};
use spanfeed_core::Result;
use spanfeed_schema::RowValues;

use super::FileEncoder;
use super::chunks::{CHUNK_BYTES, Chunks};

pub(super) struct CanalFile {
    encoder: Box<dyn TableEncoder>,
    terminator: Arc<str>,
    message: Messages,
    content: Chunks,
}

impl CanalFile {
    pub fn new(encoder: Box<dyn TableEncoder>, terminator: Arc<str>) -> Self {
        Self { encoder, terminator, message: Messages::default(), content: Chunks::default() }
    }
}

impl FileEncoder for CanalFile {
    fn push(&mut self, row: &RowValues<'_>) -> Result<()> {
        self.encoder.write(row, Extent::Whole, now_ms(), &mut self.message)?;
        self.content.last.extend_from_slice(self.message.get(0).value.unwrap_or_default());
        self.content.last.extend_from_slice(self.terminator.as_bytes());
        self.content.end_row();
        self.message.clear();
        if self.message.capacity_bytes() > CHUNK_BYTES {
            self.message = Messages::default();
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.content.bytes()
    }

    fn memory_bytes(&self) -> usize {
        self.content.memory_bytes() + self.message.capacity_bytes() + self.encoder.overhead_bytes()
    }

    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<Vec<Bytes>>> {
        future::ok(self.content.finish()).boxed()
    }
}
