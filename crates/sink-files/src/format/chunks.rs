//! A growing file in memory, which is never copied as a whole.

use bytes::Bytes;

pub(super) const CHUNK_BYTES: usize = 240 << 10;

#[derive(Default)]
pub(super) struct Chunks {
    full: Vec<Bytes>,
    full_bytes: usize,
    /// Takes the next row.
    pub last: Vec<u8>,
}

impl Chunks {
    #[inline]
    pub fn end_row(&mut self) {
        if self.last.len() >= CHUNK_BYTES {
            self.end_chunk();
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.full_bytes + self.last.len()
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.full_bytes + self.last.capacity()
    }

    /// Each ends with a row.
    pub fn finish(mut self) -> Vec<Bytes> {
        if !self.last.is_empty() {
            self.full.push(self.last.into());
        }
        self.full
    }

    fn end_chunk(&mut self) {
        let next = Vec::with_capacity(CHUNK_BYTES.next_power_of_two());
        let mut chunk = std::mem::replace(&mut self.last, next);
        chunk.shrink_to_fit();
        self.full_bytes += chunk.len();
        self.full.push(chunk.into());
    }
}
