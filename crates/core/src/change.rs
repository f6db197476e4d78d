//! Changes, and the batches that share their memory.

use std::fmt;

use bytes::Bytes;

use crate::{Budget, Lease, Ts};

/// What a change costs beyond its key and value: itself, and its place in the tables and queues
/// of whoever holds it, which may have just doubled.
const OVERHEAD_BYTES: usize = 256;

/// No batch of ordinary changes is this large. A buffer that a large change has grown past it is
/// handed over or given back, and never kept for the next: no budget counts it while it is idle.
pub const KEPT_BUFFER_BYTES_MAX: usize = 1 << 20;

/// One write to one key. It keeps its whole batch's buffer alive, and counted, until dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The key, the value, then the old value.
    data: Bytes,
    head: Head,
}

/// A change whose bytes belong to someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeRef<'a> {
    pub op: Op,
    pub key: &'a [u8],
    /// Empty for a delete.
    pub value: &'a [u8],
    /// The commit ts.
    pub ts: Ts,
    /// Unix seconds on the source's clock; 0 means never. Only raw keys expire.
    pub expires_at: u64,
    /// Names the transaction. Zero for a raw change, and equal to `ts` for a key of a copy.
    pub start_ts: Ts,
    /// What a transaction replaced. Empty if the key was absent or empty, and for a raw change.
    pub old_value: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Put,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Head {
    op: Op,
    transactional: bool,
    key_len: u32,
    value_len: u32,
    ts: Ts,
    /// The start ts or the expiry. No change has both, and so one fits in a cache line.
    second_time: u64,
}

/// Copies changes into one buffer of exactly their size, so that the budget counts what is really
/// held: a slice of a received message would keep all of that message alive.
#[derive(Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    /// Each change, and where its bytes end.
    heads: Vec<(Head, usize)>,
    charged_bytes: usize,
}

struct Buffer {
    data: Box<[u8]>,
    _lease: Lease,
}

impl Change {
    #[inline]
    pub fn op(&self) -> Op {
        self.head.op
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.data[..self.head.key_len as usize]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.data[self.head.value_range()]
    }

    #[inline]
    pub fn old_value(&self) -> &[u8] {
        &self.data[self.head.value_range().end..]
    }

    #[inline]
    pub fn ts(&self) -> Ts {
        self.head.ts
    }

    /// Unix seconds on the source's clock; 0 means never.
    #[inline]
    pub fn expires_at(&self) -> u64 {
        if self.head.transactional { 0 } else { self.head.second_time }
    }

    /// See [`ChangeRef::start_ts`].
    #[inline]
    pub fn start_ts(&self) -> Ts {
        Ts(if self.head.transactional { self.head.second_time } else { 0 })
    }

    /// The length of the key, the value and the old value together.
    #[inline]
    pub fn size(&self) -> usize {
        self.data.len()
    }

    #[inline]
    pub fn view(&self) -> ChangeRef<'_> {
        ChangeRef {
            op: self.op(),
            key: self.key(),
            value: self.value(),
            ts: self.ts(),
            expires_at: self.expires_at(),
            start_ts: self.start_ts(),
            old_value: self.old_value(),
        }
    }
}

impl Head {
    #[inline]
    fn value_range(&self) -> std::ops::Range<usize> {
        self.key_len as usize..self.key_len as usize + self.value_len as usize
    }
}

impl<'a> ChangeRef<'a> {
    pub fn put(key: &'a [u8], value: &'a [u8], ts: Ts) -> Self {
        Self { op: Op::Put, key, value, ts, expires_at: 0, start_ts: Ts::ZERO, old_value: &[] }
    }

    pub fn delete(key: &'a [u8], ts: Ts) -> Self {
        Self { op: Op::Delete, ..Self::put(key, &[], ts) }
    }
}

impl BatchBuilder {
    #[inline]
    pub fn push(&mut self, change: ChangeRef<'_>) {
        let ChangeRef { op, key, value, ts, expires_at, start_ts, old_value } = change;
        let length = |part: &[u8]| u32::try_from(part.len()).expect("no transport carries 4 GiB");
        let key_len = length(key);
        let value_len = length(value);
        let transactional = start_ts > Ts::ZERO;
        let second_time = if transactional { start_ts.0 } else { expires_at };
        self.data.reserve(key.len() + value.len() + old_value.len());
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
        if !old_value.is_empty() {
            self.data.extend_from_slice(old_value);
        }
        let head = Head { op, transactional, key_len, value_len, ts, second_time };
        self.heads.push((head, self.data.len()));
    }

    /// Counts `bytes` more for as long as the batch lives, for something that it keeps alive.
    pub fn charge(&mut self, bytes: usize) {
        self.charged_bytes += bytes;
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// What the batch will count against a budget.
    pub fn cost(&self) -> usize {
        self.data.len() + self.heads.len() * OVERHEAD_BYTES + self.charged_bytes
    }

    /// The changes in the order pushed. The builder is left empty.
    pub fn finish(&mut self, budget: &Budget) -> Vec<Change> {
        let _lease = budget.lease(self.cost());
        let data = if self.data.len() > KEPT_BUFFER_BYTES_MAX {
            std::mem::take(&mut self.data).into_boxed_slice()
        } else {
            self.data[..].into()
        };
        self.data.clear();
        self.charged_bytes = 0;
        let data = Bytes::from_owner(Buffer { data, _lease });
        let mut start = 0;
        let cut = |(head, end)| Change {
            data: data.slice(std::mem::replace(&mut start, end)..end),
            head,
        };
        self.heads.drain(..).map(cut).collect()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// `key=value@ts` for a put and `-key@ts` for a delete.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key().escape_ascii();
        let value = self.value().escape_ascii();
        match self.op() {
            Op::Put => write!(f, "{key}={value}@{}", self.ts()),
            Op::Delete => write!(f, "-{key}@{}", self.ts()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_and_transactional_changes_read_back_from_one_batch() {
        let put = ChangeRef::put(b"a", b"new", Ts(9));
        let pushed = [
            ChangeRef { start_ts: Ts(7), old_value: b"old", ..put },
            ChangeRef { expires_at: 7, ..put },
            ChangeRef { start_ts: Ts(8), old_value: b"new", ..ChangeRef::delete(b"a", Ts(10)) },
        ];
        let mut builder = BatchBuilder::default();
        pushed.into_iter().for_each(|change| builder.push(change));
        let changes = builder.finish(&Budget::new(1));
        assert_eq!(changes.iter().map(Change::view).collect::<Vec<_>>(), pushed);
        assert!(size_of::<Change>() <= 64);
    }

    #[test]
    fn a_builder_keeps_no_copy_of_a_large_change() {
        let value = vec![7; 5 << 20];
        let mut builder = BatchBuilder::default();
        builder.push(ChangeRef::put(b"a", &value, Ts(1)));
        assert_eq!(builder.finish(&Budget::default())[0].value(), value);
        assert_eq!(builder.data.capacity(), 0);
    }

    #[test]
    fn a_batch_is_counted_until_its_last_change_is_dropped() {
        let budget = Budget::new(1 << 20);
        let mut builder = BatchBuilder::default();
        builder.push(ChangeRef::put(b"a", b"one", Ts(1)));
        builder.push(ChangeRef::delete(b"b", Ts(2)));
        let mut changes = builder.finish(&budget);
        assert_eq!(format!("{} {}", changes[0], changes[1]), "a=one@1 -b@2");
        changes.pop();
        assert_eq!(budget.used(), 5 + 2 * OVERHEAD_BYTES);
        changes.pop();
        assert_eq!(budget.used(), 0);
    }
}
