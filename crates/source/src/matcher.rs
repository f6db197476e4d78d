//! Pairs one subscription's prewrites with their commits.
//!
//! A prewrite waits in memory, or past a share of the budget on disk, with only its hash in
//! memory. When even that does not fit, or two prewrites of a key cannot be put in order, the
//! matcher does not guess: it reports the commit as unmatched, and a new scan brings it whole.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use spanfeed_core::{Budget, ChangeRef, KeyHasher, Lease, Op, Ts};
use spanfeed_order::{PrewriteSpill, Slot};
use spanfeed_proto::cdcpb;
use spanfeed_tikv::Row;

/// A longer value is left out of a commit, and out of a lock that a heartbeat writes again.
const SHORT_VALUE_BYTES: usize = 255;
const ALLOCATION_OVERHEAD_BYTES: usize = 24;

#[derive(Debug)]
pub(crate) struct Matcher {
    held: HashTable<Prewrite>,
    spilled: HashTable<(u64, Slot)>,
    /// Commits and rollbacks that may have overtaken the scan's prewrites.
    early: Vec<cdcpb::Row>,
    hasher: KeyHasher,
    /// What the entries point to.
    heap_bytes: usize,
    /// It ran out of room and forgot everything.
    overflowed: bool,
    budget: Budget,
    lease: Lease,
}

#[derive(Debug)]
pub(crate) struct Prewrite {
    hash: u64,
    start_ts: Ts,
    generation: u64,
    /// `None` if it is not known which of several prewrites came last.
    op: Option<Op>,
    key_len: u32,
    value_len: u32,
    /// The key, the value, then the old value.
    data: Box<[u8]>,
}

pub(crate) enum Match {
    Held(Prewrite),
    Spilled(Slot),
    /// There was none, and none was forgotten.
    Absent,
    Unknown,
}

impl Matcher {
    pub fn new(budget: &Budget) -> Self {
        Self {
            held: HashTable::new(),
            spilled: HashTable::new(),
            early: Vec::new(),
            hasher: Default::default(),
            heap_bytes: 0,
            overflowed: false,
            budget: budget.clone(),
            lease: budget.lease(0),
        }
    }

    /// During the scan, its own copy of a lock can arrive after a later one.
    pub fn prewrite(
        &mut self,
        row: &ChangeRef<'_>,
        generation: u64,
        scanning: bool,
        spill: Option<&mut PrewriteSpill>,
    ) {
        if self.overflowed {
            return;
        }
        let hash = self.hash(row.start_ts, row.key);
        let mut op = Some(row.op);
        match self.take_hashed(hash, row.start_ts, row.key) {
            Match::Held(kept) => match kept.verdict(row, generation, scanning) {
                Verdict::Keep => return self.hold(kept),
                Verdict::Replace => {}
                Verdict::Doubt => op = None,
            },
            Match::Spilled(_) if scanning || is_valueless(row) => op = None,
            _ => {}
        }
        // Most of the budget is left for hashes, which make it go many times further.
        let crowded = self.used() + row.value.len() + row.old_value.len() > self.budget.limit() / 4;
        let slot = match spill {
            Some(spill) if crowded && op.is_some() => spill.put(row),
            _ => None,
        };
        match slot {
            Some(slot) => drop(self.spilled.insert_unique(hash, (hash, slot), |(hash, _)| *hash)),
            None => self.hold(Prewrite {
                hash,
                start_ts: row.start_ts,
                generation,
                op,
                key_len: row.key.len() as u32,
                value_len: row.value.len() as u32,
                data: [row.key, row.value, row.old_value].concat().into(),
            }),
        }
        self.check_room();
    }

    /// Removes the prewrite that a commit or a rollback ends.
    #[inline]
    pub fn take(&mut self, start_ts: Ts, key: &[u8]) -> Match {
        self.take_hashed(self.hash(start_ts, key), start_ts, key)
    }

    /// Keeps a commit or a rollback until the scan ends. Returns whether there was room.
    pub fn defer(&mut self, row: &Row<'_>) -> bool {
        if self.used() + deferred_bytes(row) > self.budget.limit() {
            self.overflow();
        }
        if !self.overflowed {
            self.heap_bytes += deferred_bytes(row);
            self.early.push(Row { old_value: &[], ..*row }.to_owned());
        }
        !self.overflowed
    }

    pub fn take_deferred(&mut self) -> Vec<cdcpb::Row> {
        self.heap_bytes -= self.early_bytes();
        std::mem::take(&mut self.early)
    }

    /// Brings the lease up to date, which is too dear to do for every row.
    pub fn settle(&mut self) {
        if self.held.len() < self.held.capacity() / 8 {
            self.held.shrink_to(self.held.len() * 2, |one| one.hash);
        }
        if self.spilled.len() < self.spilled.capacity() / 8 {
            self.spilled.shrink_to(self.spilled.len() * 2, |(hash, _)| *hash);
        }
        self.lease.resize(self.bytes());
    }

    #[inline]
    fn hash(&self, start_ts: Ts, key: &[u8]) -> u64 {
        self.hasher.hash_one((start_ts, key))
    }

    #[inline]
    fn take_hashed(&mut self, hash: u64, start_ts: Ts, key: &[u8]) -> Match {
        let same = |one: &Prewrite| one.start_ts == start_ts && one.parts()[0] == key;
        if let Ok(entry) = self.held.find_entry(hash, same) {
            let (prewrite, _) = entry.remove();
            self.heap_bytes -= prewrite.data.len() + ALLOCATION_OVERHEAD_BYTES;
            return Match::Held(prewrite);
        }
        match self.spilled.find_entry(hash, |(other, _)| *other == hash) {
            Ok(entry) => Match::Spilled(entry.remove().0.1),
            Err(_) if self.overflowed => Match::Unknown,
            Err(_) => Match::Absent,
        }
    }

    fn hold(&mut self, prewrite: Prewrite) {
        self.heap_bytes += prewrite.data.len() + ALLOCATION_OVERHEAD_BYTES;
        self.held.insert_unique(prewrite.hash, prewrite, |one| one.hash);
    }

    /// A full table is about to double, with the old one still there.
    fn check_room(&mut self) {
        let growth =
            |len: usize, capacity: usize, bytes: usize| usize::from(len == capacity) * 2 * bytes;
        let held = &self.held;
        let spilled = &self.spilled;
        let coming = growth(held.len(), held.capacity(), held.allocation_size())
            + growth(spilled.len(), spilled.capacity(), spilled.allocation_size());
        if self.used() + coming > self.budget.limit() {
            self.overflow();
        }
    }

    /// Deferred rows stay, so that each of those commits is still found to be unmatched.
    fn overflow(&mut self) {
        self.held = HashTable::new();
        self.spilled = HashTable::new();
        self.overflowed = true;
        self.heap_bytes = self.early_bytes();
    }

    fn early_bytes(&self) -> usize {
        self.early.iter().map(|row| deferred_bytes(&row.into())).sum()
    }

    fn bytes(&self) -> usize {
        self.heap_bytes + self.held.allocation_size() + self.spilled.allocation_size()
    }

    /// By all matchers together.
    fn used(&self) -> usize {
        self.budget.used() - self.lease.bytes() + self.bytes()
    }
}

enum Verdict {
    Keep,
    Replace,
    Doubt,
}

impl Prewrite {
    /// The whole change, if this is surely what `commit` made visible.
    #[inline]
    pub fn complete<'a>(&'a self, commit: &ChangeRef<'a>) -> Option<ChangeRef<'a>> {
        let [_, value, old_value] = self.parts();
        let value = if commit.value.is_empty() { value } else { commit.value };
        (self.op == Some(commit.op)).then_some(ChangeRef { value, old_value, ..*commit })
    }

    #[inline]
    fn parts(&self) -> [&[u8]; 3] {
        let (key, values) = self.data.split_at(self.key_len as usize);
        let (value, old_value) = values.split_at(self.value_len as usize);
        [key, value, old_value]
    }

    /// A key is prewritten again by a heartbeat, which changes nothing, or by a pipelined
    /// transaction, whose last write counts.
    fn verdict(&self, row: &ChangeRef<'_>, generation: u64, scanning: bool) -> Verdict {
        let [_, value, _] = self.parts();
        let is_put = self.op == Some(Op::Put);
        let row_lacks_it = is_put && value.len() > SHORT_VALUE_BYTES && is_valueless(row);
        let row_brings_it = is_put && value.is_empty() && row.value.len() > SHORT_VALUE_BYTES;
        match generation.cmp(&self.generation) {
            std::cmp::Ordering::Less => Verdict::Keep,
            std::cmp::Ordering::Greater if self.op.is_some() => Verdict::Replace,
            _ if self.op == Some(row.op) && value == row.value => Verdict::Keep,
            _ if scanning && row_lacks_it => Verdict::Keep,
            _ if scanning && row_brings_it => Verdict::Replace,
            _ if scanning || row_lacks_it || (self.op.is_none() && is_valueless(row)) => {
                Verdict::Doubt
            }
            _ => Verdict::Replace,
        }
    }
}

fn is_valueless(row: &ChangeRef<'_>) -> bool {
    row.op == Op::Put && row.value.is_empty()
}

/// Its place in a vector that may have just doubled, and its two buffers.
fn deferred_bytes(row: &Row<'_>) -> usize {
    2 * (size_of::<cdcpb::Row>() + ALLOCATION_OVERHEAD_BYTES) + row.key.len() + row.value.len()
}
