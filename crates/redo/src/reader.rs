//! Reads one file of changes, a chunk at a time, and trusts none of it.

use std::collections::VecDeque;

use bytes::Bytes;
use spanfeed_core::task::joined;
use spanfeed_core::{Error, Result, Ts};

use crate::Log;
use crate::format::block::{self, HEAD_BYTES, SIGNATURE};
use crate::format::record::Record;
use crate::format::{Checksum, FileEntry};
use crate::task::{Task, spawn};

const CHUNK_BYTES_MIN: usize = 64 << 10;
const CHUNK_BYTES_MAX: usize = 4 << 20;

/// A chunk and the size of its file, if there is such a file.
type Fetched = Option<(Bytes, u64)>;

/// It holds up to two chunks and one block.
pub(crate) struct Reader {
    log: Log,
    pub entry: FileEntry,
    chunk_bytes: u64,
    /// What has arrived and is not used yet.
    chunks: VecDeque<Bytes>,
    coming: Option<Task<Result<Fetched>>>,
    arrived_bytes: u64,
    used_bytes: u64,
    checksum: Checksum,
    block: Vec<u8>,
    /// Where the present record, and the next, begin in the block.
    at: usize,
    next: usize,
    ts: Ts,
    changes: u64,
}

/// The size at which `chunks` of them fit in `memory_bytes`, as far as that makes sense.
pub(crate) fn chunk_bytes(memory_bytes: usize, chunks: usize) -> usize {
    (memory_bytes / chunks).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX)
}

impl Reader {
    /// Starts to fetch at once.
    pub fn open(log: &Log, entry: FileEntry, chunk_bytes: usize) -> Self {
        let mut reader = Self { chunk_bytes: chunk_bytes as u64, ..Self::new(log, entry) };
        reader.fetch();
        reader
    }

    /// For a file that is still in memory.
    pub fn over(log: &Log, entry: FileEntry, content: Vec<Bytes>) -> Self {
        Self { chunks: content.into(), arrived_bytes: entry.bytes, ..Self::new(log, entry) }
    }

    /// Moves to the next record. False at the end.
    #[inline]
    pub async fn advance(&mut self) -> Result<bool> {
        if self.next == self.block.len() && !Box::pin(self.read_block()).await? {
            return Ok(false);
        }
        let Some((Record { change, repeat }, rest)) = Record::first(&self.block[self.next..])
        else {
            return Err(self.damaged("a record is malformed"));
        };
        if change.ts < self.ts || change.ts > self.entry.max_ts {
            return Err(self.damaged("its changes are out of order"));
        }
        self.at = self.next;
        self.next = self.block.len() - rest.len();
        self.ts = change.ts;
        self.changes += u64::from(!repeat);
        Ok(true)
    }

    /// The record that [`Reader::advance`] moved to.
    #[inline]
    pub fn record(&self) -> Record<'_> {
        Record::first(&self.block[self.at..]).expect("advance has read it").0
    }

    #[inline]
    pub fn ts(&self) -> Ts {
        self.ts
    }

    /// Checks the file's length and checksum, without decoding what is left of it.
    pub async fn fetch_rest(mut self) -> Result<()> {
        while self.coming.is_some() {
            self.receive().await?;
            self.chunks.clear();
        }
        Ok(())
    }

    fn new(log: &Log, entry: FileEntry) -> Self {
        Self {
            log: log.clone(),
            ts: entry.min_ts,
            entry,
            chunk_bytes: 0,
            chunks: VecDeque::new(),
            coming: None,
            arrived_bytes: 0,
            used_bytes: 0,
            checksum: Checksum::new(),
            block: Vec::new(),
            at: 0,
            next: 0,
            changes: 0,
        }
    }

    async fn read_block(&mut self) -> Result<bool> {
        if self.used_bytes == 0 && self.take(SIGNATURE.len()).await? != SIGNATURE[..] {
            return Err(self.damaged("its signature is wrong"));
        }
        if self.used_bytes == self.entry.bytes {
            let is_all = self.changes == self.entry.changes;
            return if is_all { Ok(false) } else { Err(self.damaged("it lacks changes")) };
        }
        let head = self.take(HEAD_BYTES).await?;
        let body = self.take(block::body_bytes(&head)).await?;
        self.next = 0;
        block::unpack(&head, &body, &mut self.block).map_err(|why| self.damaged(why))?;
        Ok(true)
    }

    /// Allocates only for bytes that have arrived.
    async fn take(&mut self, count: usize) -> Result<Bytes> {
        if count as u64 > self.entry.bytes - self.used_bytes {
            return Err(self.damaged("a block runs past its end"));
        }
        self.used_bytes += count as u64;
        let mut gathered = Vec::new();
        while gathered.len() < count {
            let Some(chunk) = self.chunks.front_mut() else {
                self.receive().await?;
                continue;
            };
            let piece = chunk.split_to(chunk.len().min(count - gathered.len()));
            self.chunks.pop_front_if(|chunk| chunk.is_empty());
            if piece.len() == count {
                return Ok(piece);
            }
            gathered.extend_from_slice(&piece);
        }
        Ok(gathered.into())
    }

    fn fetch(&mut self) {
        let log = self.log.clone();
        let name = self.entry.name();
        let range = self.arrived_bytes..self.arrived_bytes + self.chunk_bytes;
        self.coming = Some(spawn(async move { log.files().get_range(&name, range).await }));
    }

    async fn receive(&mut self) -> Result<()> {
        let coming = self.coming.take().ok_or_else(|| self.damaged("it ends early"))?;
        let Some((chunk, size)) = joined(coming).await? else {
            return Err(self.log.fault(&self.entry, "is missing"));
        };
        if size != self.entry.bytes || chunk.is_empty() {
            return Err(self.damaged(&format!("it has {size} bytes, not {}", self.entry.bytes)));
        }
        self.checksum.add(&chunk);
        self.arrived_bytes += chunk.len() as u64;
        self.chunks.push_back(chunk);
        if self.arrived_bytes < size {
            self.fetch();
        } else if self.checksum.value() != self.entry.crc32c {
            return Err(self.damaged("its checksum is wrong"));
        }
        Ok(())
    }

    fn damaged(&self, why: &str) -> Error {
        self.log.fault(&self.entry, format_args!("is damaged: {why}"))
    }
}
