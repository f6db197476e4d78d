//! A run in memory.

use spanfeed_core::{ChangeRef, Mode, Ts};

use super::record::{self, Record};

/// Chunks of one size never move as the run grows, and are easy for an allocator to reuse.
const CHUNK_BYTES: usize = 64 << 10;
/// How many records are fetched from memory together, and which of the bytes of each.
const FETCHED_TOGETHER: usize = 32;
const FETCHED_OFFSETS: [usize; 3] = [0, 64, 128];

/// Records in arrival order, and an index that [`MemoryRun::sort`] puts in ts order.
#[derive(Default)]
pub(super) struct MemoryRun {
    chunks: Vec<Vec<u8>>,
    chunk_bytes: usize,
    /// Empty chunks of an earlier run.
    spare: Vec<Vec<u8>>,
    /// Ts, chunk and offset. The last two keep arrival order on a tie.
    index: Vec<(Ts, u32, u32)>,
    /// The first entry of `index` that has not been taken.
    next: usize,
    lowest: Option<Ts>,
}

impl MemoryRun {
    #[inline]
    pub fn push(&mut self, change: &ChangeRef<'_>) {
        let size = record::size(change);
        if self.chunks.last().is_none_or(|chunk| chunk.capacity() - chunk.len() < size) {
            // A large record gets a chunk of its own size, so that no chunk is left mostly empty.
            let capacity = if size > CHUNK_BYTES / 4 { size } else { CHUNK_BYTES };
            let spare = self.spare.pop_if(|chunk| chunk.capacity() == capacity);
            self.chunks.push(spare.unwrap_or_else(|| Vec::with_capacity(capacity)));
            self.chunk_bytes += capacity;
        }
        let number = self.chunks.len() - 1;
        self.index.push((change.ts, number as u32, self.chunks[number].len() as u32));
        record::append(&mut self.chunks[number], change);
        self.lowest = Some(self.lowest.map_or(change.ts, |lowest| lowest.min(change.ts)));
    }

    /// The lowest ts ever pushed.
    pub fn lowest(&self) -> Option<Ts> {
        self.lowest
    }

    pub fn memory_bytes(&self) -> usize {
        let index_bytes = self.index.capacity() * size_of::<(Ts, u32, u32)>();
        self.chunk_bytes + self.spare.len() * CHUNK_BYTES + index_bytes
    }

    /// About what it would take on disk.
    pub fn record_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// Empties it and keeps its memory, which the system would have to find and clear again.
    pub fn reuse(&mut self) {
        let Self { chunks, mut spare, mut index, .. } = std::mem::take(self);
        spare.extend(chunks.into_iter().filter(|chunk| chunk.capacity() == CHUNK_BYTES));
        spare.iter_mut().for_each(Vec::clear);
        index.clear();
        *self = Self { spare, index, ..Self::default() };
    }

    /// Gives back what [`MemoryRun::reuse`] kept and nothing has used.
    pub fn shrink(&mut self) {
        self.spare = Vec::new();
        if self.index.len() < self.index.capacity() / 2 {
            self.index.shrink_to_fit();
        }
    }

    pub fn sort(&mut self, mode: Mode) {
        self.index.sort_unstable();
        if mode == Mode::Txn {
            let mut index = std::mem::take(&mut self.index);
            for tied in index.chunk_by_mut(|one, other| one.0 == other.0) {
                tied.sort_unstable_by_key(|&entry| self.record(entry).rank());
            }
            self.index = index;
        }
    }

    #[inline]
    pub fn next_ts(&self) -> Option<Ts> {
        self.index.get(self.next).map(|(ts, ..)| *ts)
    }

    #[inline]
    pub fn peek(&self) -> Record<'_> {
        self.record(self.index[self.next])
    }

    #[inline]
    pub fn pop(&mut self) -> Record<'_> {
        self.next += 1;
        self.record_in_turn(self.next - 1)
    }

    pub fn remaining(&self) -> impl Iterator<Item = Record<'_>> {
        (self.next..self.index.len()).map(|position| self.record_in_turn(position))
    }

    /// Records in ts order lie all over memory. Read one by one, each would wait for its own cache misses.
    #[inline]
    fn record_in_turn(&self, position: usize) -> Record<'_> {
        if position.is_multiple_of(FETCHED_TOGETHER) {
            for &(_, chunk, offset) in self.index[position..].iter().take(FETCHED_TOGETHER) {
                let bytes = &self.chunks[chunk as usize][offset as usize..];
                std::hint::black_box(FETCHED_OFFSETS.map(|at| bytes.get(at).copied()));
            }
        }
        self.record(self.index[position])
    }

    #[inline]
    fn record(&self, (_, chunk, offset): (Ts, u32, u32)) -> Record<'_> {
        Record::first(&self.chunks[chunk as usize][offset as usize..])
    }
}
