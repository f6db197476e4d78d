//! Changes, and the batches that share their memory.

use std::fmt;

use bytes::Bytes;

use crate::{Budget, Lease, Ts};

/// What a change costs beyond its key and value: itself, and its place in the tables and queues
/// of whoever holds it, which may have just doubled.
const OVERHEAD_BYTES: usize = 256;

/// One write to one key. It keeps its whole batch's buffer alive, and counted, until dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The key, then the value.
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
    pub ts: Ts,
    /// Unix seconds on the source's clock; 0 means never.
    pub expires_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Put,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Head {
    op: Op,
    key_len: u32,
    ts: Ts,
    expires_at: u64,
}

/// Copies changes into one buffer of exactly their size, so that the budget counts what is really
/// held: a slice of a received message would keep all of that message alive.
#[derive(Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    /// Each change, and where its bytes end.
    heads: Vec<(Head, usize)>,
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
        &self.data[self.head.key_len as usize..]
    }

    /// The value, sharing the batch's buffer.
    pub fn shared_value(&self) -> Bytes {
        self.data.slice(self.head.key_len as usize..)
    }

    #[inline]
    pub fn ts(&self) -> Ts {
        self.head.ts
    }

    /// Unix seconds on the source's clock; 0 means never.
    #[inline]
    pub fn expires_at(&self) -> u64 {
        self.head.expires_at
    }

    /// The length of the key and the value together.
    #[inline]
    pub fn size(&self) -> usize {
        self.data.len()
    }

    #[inline]
    pub fn view(&self) -> ChangeRef<'_> {
        let Head { op, ts, expires_at, .. } = self.head;
        ChangeRef { op, key: self.key(), value: self.value(), ts, expires_at }
    }
}

impl<'a> ChangeRef<'a> {
    pub fn put(key: &'a [u8], value: &'a [u8], ts: Ts) -> Self {
        Self { op: Op::Put, key, value, ts, expires_at: 0 }
    }

    pub fn delete(key: &'a [u8], ts: Ts) -> Self {
        Self { op: Op::Delete, key, value: &[], ts, expires_at: 0 }
    }
}

impl BatchBuilder {
    #[inline]
    pub fn push(&mut self, change: ChangeRef<'_>) {
        let ChangeRef { op, key, value, ts, expires_at } = change;
        let key_len = u32::try_from(key.len()).expect("no transport carries a 4 GiB key");
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
        self.heads.push((Head { op, key_len, ts, expires_at }, self.data.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// What the batch will count against a budget.
    pub fn cost(&self) -> usize {
        self.data.len() + self.heads.len() * OVERHEAD_BYTES
    }

    /// The changes in the order pushed. The builder is left empty.
    pub fn finish(&mut self, budget: &Budget) -> Vec<Change> {
        let _lease = budget.lease(self.cost());
        let data = Bytes::from_owner(Buffer { data: self.data[..].into(), _lease });
        self.data.clear();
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
        let (key, value) = (self.key().escape_ascii(), self.value().escape_ascii());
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
