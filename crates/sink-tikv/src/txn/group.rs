//! The changes that will make up the next transaction in the target.

use bytes::BytesMut;
use spanfeed_core::{Budget, Change, Lease, Ts};
use spanfeed_tikv::{Client, Mutation};

/// A write's place here, in a vector that may have just doubled, and in the requests made of it.
const OVERHEAD_BYTES: usize = 384;
const BUFFER_BYTES: usize = 64 << 10;

/// It copies what it takes. A change kept while the rest of its transaction is awaited would hold
/// the very memory that the rest needs.
pub(super) struct Group {
    writes: Vec<(Ts, Mutation)>,
    /// How many of `writes` belong to source transactions that have arrived whole.
    sealed: usize,
    bytes: usize,
    buffer: BytesMut,
    budget: Budget,
    lease: Lease,
}

/// The last write of each key.
pub(super) struct Writes {
    pub last: Vec<(Ts, Mutation)>,
    /// How many changes they stand for, and those changes' size.
    pub changes: usize,
    pub bytes: usize,
    _lease: Lease,
}

impl Group {
    pub fn new(budget: &Budget) -> Self {
        Self {
            writes: Vec::new(),
            sealed: 0,
            bytes: 0,
            buffer: BytesMut::with_capacity(BUFFER_BYTES),
            budget: budget.clone(),
            lease: budget.lease(0),
        }
    }

    #[inline]
    pub fn push(&mut self, target: &Client, change: &Change) {
        let mutation = target.mutation(change, &mut self.buffer);
        self.bytes += mutation.size();
        self.writes.push((change.ts(), mutation));
    }

    /// Says that no more will come of the transactions pushed so far.
    #[inline]
    pub fn seal(&mut self) {
        self.sealed = self.writes.len();
    }

    pub fn has_sealed(&self) -> bool {
        self.sealed > 0
    }

    pub fn cost(&self) -> usize {
        self.bytes + self.writes.len() * OVERHEAD_BYTES
    }

    pub fn account(&mut self) {
        self.lease.resize(self.cost());
    }

    pub fn take_sealed(&mut self) -> Writes {
        let rest = self.writes.split_off(std::mem::take(&mut self.sealed));
        let mut last = std::mem::replace(&mut self.writes, rest);
        let changes = last.len();
        let bytes = last.iter().map(|(_, write)| write.size()).sum();
        self.bytes -= bytes;
        self.account();
        last.reverse();
        last.sort_by(|(_, one), (_, other)| one.key().cmp(other.key()));
        last.dedup_by(|(_, earlier), (_, later)| earlier.key() == later.key());
        Writes { last, changes, bytes, _lease: self.budget.lease(bytes + changes * OVERHEAD_BYTES) }
    }
}
