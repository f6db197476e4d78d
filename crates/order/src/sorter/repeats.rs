//! Drops the rows that a second scan sends again.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use spanfeed_core::{KeyHasher, Ts};

use super::record::Record;

/// The last record of each key within the current ts.
///
/// One request can write a key several times, and a scan repeats only the last of those. So a
/// record is a repeat only if it equals the one before it for its key: `a b a` must all go out.
#[derive(Default)]
pub(super) struct Repeats {
    ts: Ts,
    records: Vec<u8>,
    offsets: HashTable<usize>,
    hasher: KeyHasher,
}

impl Repeats {
    /// For transactional records, which come in rank order, so that a repeat follows its original.
    #[inline]
    pub fn is_new_in_rank(&mut self, record: Record<'_>) -> bool {
        let (start_ts, key) = record.rank();
        if record.ts() == self.ts && self.records.strip_prefix(&start_ts) == Some(key) {
            return false;
        }
        self.ts = record.ts();
        record.write_rank(&mut self.records);
        true
    }

    /// Records must come in ts order.
    #[inline]
    pub fn is_new(&mut self, record: Record<'_>) -> bool {
        if record.ts() != self.ts {
            if self.offsets.capacity() > 512 || self.records.capacity() > 256 << 10 {
                self.records = Vec::new();
                self.offsets = HashTable::new();
            }
            self.ts = record.ts();
            self.records.clear();
            self.offsets.clear();
        }
        let key = record.change().key;
        let offset = self.records.len();
        let at = |offset: &usize| Record::first(&self.records[*offset..]);
        let rehash = |offset: &usize| self.hasher.hash_one(at(offset).change().key);
        match self.offsets.entry(
            self.hasher.hash_one(key),
            |offset| at(offset).change().key == key,
            rehash,
        ) {
            Entry::Occupied(last) if at(last.get()).0 == record.0 => return false,
            Entry::Occupied(mut last) => *last.get_mut() = offset,
            Entry::Vacant(slot) => drop(slot.insert(offset)),
        }
        self.records.extend_from_slice(record.0);
        true
    }
}
