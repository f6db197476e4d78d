//! Prewrites that wait on disk for their commits.
//!
//! The [`PrewriteSpill`] does no I/O. It fills segments in memory, and the stage writes and reads them.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard};

use spanfeed_core::{Budget, Change, ChangeRef, KEPT_BUFFER_BYTES_MAX, Lease};

use super::disk::{SpillFile, checksum};
use super::error::SortError;
use super::record::{self, Record};
use super::spill::Spill;

const SEGMENT_BYTES_MAX: usize = 4 << 20;
const CHECKSUM_BYTES: usize = 4;

#[derive(Debug)]
pub struct PrewriteSpill {
    spill: Spill,
    /// For segments that are not on disk yet.
    memory: Budget,
    open: Option<Arc<Segment>>,
    full: Vec<Arc<Segment>>,
}

/// One file, which lives for as long as any [`Slot`] in it.
#[derive(Debug)]
pub struct Segment {
    file: SpillFile,
    unwritten: Mutex<Option<(Vec<u8>, Lease)>>,
}

/// Where one prewrite lies.
#[derive(Debug)]
pub struct Slot {
    segment: Arc<Segment>,
    offset: u32,
    length: u32,
}

impl PrewriteSpill {
    pub fn new(spill: Spill, memory: Budget) -> Self {
        Self { spill, memory, open: None, full: Vec::new() }
    }

    /// `None` once half of the disk is taken: the rest is for sorting. Also `None` for a large
    /// prewrite while memory is full, since those can come faster than they are written.
    pub fn put(&mut self, prewrite: &ChangeRef<'_>) -> Option<Slot> {
        let length = record::size(prewrite) + CHECKSUM_BYTES;
        if length > KEPT_BUFFER_BYTES_MAX && self.memory.is_full() {
            return None;
        }
        let is_full = |segment: &mut Arc<Segment>| {
            segment
                .unwritten()
                .as_ref()
                .is_none_or(|(bytes, _)| bytes.capacity() - bytes.len() < length)
        };
        self.full.extend(self.open.take_if(is_full));
        if self.open.is_none() {
            let capacity = (self.memory.limit() / 16).min(SEGMENT_BYTES_MAX).max(length);
            if self.spill.disk.used() + capacity > self.spill.disk.limit() / 2 {
                return None;
            }
            let file =
                SpillFile { path: self.spill.new_path(), lease: self.spill.disk.lease(capacity) };
            let unwritten = Some((Vec::with_capacity(capacity), self.memory.lease(capacity)));
            self.open = Some(Arc::new(Segment { file, unwritten: Mutex::new(unwritten) }));
        }
        let segment = self.open.clone()?;
        let (offset, left) = {
            let mut unwritten = segment.unwritten();
            let (bytes, _) = unwritten.as_mut()?;
            let offset = bytes.len();
            record::append(bytes, prewrite);
            let sum = checksum(&bytes[offset..]);
            bytes.extend_from_slice(&sum.to_le_bytes());
            (offset, bytes.capacity() - bytes.len())
        };
        // A segment made for one large prewrite must not stay in memory.
        self.full.extend(self.open.take_if(|_| left == 0));
        Some(Slot { segment, offset: offset as u32, length: length as u32 })
    }

    /// The segments to hand to the stage.
    pub fn take_full(&mut self) -> impl Iterator<Item = Arc<Segment>> {
        self.full.drain(..)
    }
}

impl Segment {
    pub(crate) fn write(&self) -> Result<(), SortError> {
        let Some((bytes, _lease)) = self.unwritten().take() else { return Ok(()) };
        self.file.create().and_then(|mut file| file.write_all(&bytes)).map_err(|error| {
            SortError::Unwritable(format!("{}: {error}", self.file.path.display()))
        })
    }

    fn unwritten(&self) -> MutexGuard<'_, Option<(Vec<u8>, Lease)>> {
        self.unwritten.lock().expect("no panic under this lock")
    }
}

impl Slot {
    pub fn size(&self) -> usize {
        self.length as usize
    }

    /// `file` is the segment's, if it has been opened.
    fn read<'a>(
        &self,
        file: &mut Option<File>,
        bytes: &'a mut Vec<u8>,
    ) -> io::Result<ChangeRef<'a>> {
        bytes.resize(self.size(), 0);
        if let Some((unwritten, _)) = &*self.segment.unwritten() {
            bytes.copy_from_slice(&unwritten[self.offset as usize..][..self.size()]);
        } else {
            let open = file.take().map_or_else(|| File::open(&self.segment.file.path), Ok)?;
            file.insert(open).read_exact_at(bytes, self.offset.into())?;
        }
        let (record, sum) = bytes.split_at(self.size() - CHECKSUM_BYTES);
        if checksum(record).to_le_bytes() != sum {
            return Err(io::Error::other(format!("wrong checksum at byte {}", self.offset)));
        }
        Ok(Record(record).change())
    }
}

/// Gives `take` each commit with the values of the prewrite in the slot beside it.
pub(super) fn complete(
    mut commits: Vec<(Change, Slot)>,
    mut take: impl FnMut(&ChangeRef<'_>),
) -> Result<(), SortError> {
    commits.sort_unstable_by_key(|(_, slot)| (Arc::as_ptr(&slot.segment), slot.offset));
    let mut bytes = Vec::new();
    for together in
        commits.chunk_by(|(_, one), (_, other)| Arc::ptr_eq(&one.segment, &other.segment))
    {
        let mut file = None;
        for (commit, slot) in together {
            let damaged = |what: &dyn std::fmt::Display| {
                SortError::Damaged(format!("{}: {what}", slot.segment.file.path.display()))
            };
            let prewrite = slot.read(&mut file, &mut bytes).map_err(|error| damaged(&error))?;
            // Slots are found by a hash alone.
            if (prewrite.key, prewrite.start_ts, prewrite.op)
                != (commit.key(), commit.start_ts(), commit.op())
            {
                return Err(damaged(&"a prewrite does not fit its commit"));
            }
            take(&ChangeRef { ts: commit.ts(), ..prewrite });
        }
    }
    Ok(())
}
