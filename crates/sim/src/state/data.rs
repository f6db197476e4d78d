//! Entries by key, in sorted chunks that snapshots share. All stores read one copy.
//!
//! Of a raw key only the newest version is kept, because no read or scan ever shows an older one.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use bytes::Bytes;

use crate::keys::before;

/// A write copies the chunk it touches if a snapshot holds it; a snapshot costs a pointer a chunk.
const CHUNK_MAX: usize = 128;

pub struct Data<T = RawVersion> {
    /// By lower bound. Keys below the first bound cannot exist: it is empty, or at or below a snapshot's start.
    chunks: BTreeMap<Bytes, Arc<Vec<T>>>,
}

pub trait Keyed: Clone {
    fn key(&self) -> &[u8];
}

/// One key of a write.
#[derive(Clone)]
pub struct Mutation {
    pub key: Bytes,
    /// `None` deletes.
    pub value: Option<Bytes>,
    pub ttl_secs: u64,
}

#[derive(Clone)]
pub struct RawVersion {
    /// Key, then value, copied so that no request's buffer stays alive.
    bytes: Bytes,
    key_len: u32,
    pub deleted: bool,
    pub ts: u64,
    /// Unix seconds, or 0 for never.
    pub expires_at: u64,
}

/// A live value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub value: Bytes,
    /// Unix seconds on the cluster's clock.
    pub expires_at: Option<u64>,
}

impl Data {
    /// Returns whether the entry is now the key's newest version. Of two with one timestamp, the later wins.
    pub fn insert(&mut self, entry: RawVersion) -> bool {
        let mut newest = true;
        self.merge(entry, |old, new| {
            newest = new.ts >= old.ts;
            if newest {
                *old = new;
            }
        });
        newest
    }
}

impl<T: Keyed> Data<T> {
    pub fn new() -> Self {
        Self { chunks: BTreeMap::from([(Bytes::new(), Arc::default())]) }
    }

    pub fn get(&self, key: &[u8]) -> Option<&T> {
        let (_, chunk) = self.chunk_of(key);
        chunk.binary_search_by(|entry| entry.key().cmp(key)).ok().map(|index| &chunk[index])
    }

    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut T> {
        let (_, chunk) = self.chunk_of_mut(key);
        chunk.binary_search_by(|entry| entry.key().cmp(key)).ok().map(|index| &mut chunk[index])
    }

    /// Adds an entry, or hands it to `merge` with the one that has its key.
    pub fn merge(&mut self, entry: T, merge: impl FnOnce(&mut T, T)) {
        let (_, chunk) = self.chunk_of_mut(entry.key());
        match chunk.binary_search_by(|other| other.key().cmp(entry.key())) {
            Ok(index) => merge(&mut chunk[index], entry),
            Err(index) => chunk.insert(index, entry),
        }
        if chunk.len() == CHUNK_MAX {
            let upper = chunk.split_off(CHUNK_MAX / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(Bytes::copy_from_slice(upper[0].key()), Arc::new(upper));
        }
    }

    pub fn remove(&mut self, key: &[u8]) {
        let (bound, chunk) = self.chunk_of_mut(key);
        if let Ok(index) = chunk.binary_search_by(|entry| entry.key().cmp(key)) {
            chunk.remove(index);
        }
        if chunk.is_empty() && !bound.is_empty() {
            let bound = bound.clone();
            self.chunks.remove(&bound);
        }
    }

    /// An empty `end` is unbounded, here and below.
    pub fn range<'a>(
        &'a self,
        start: &'a [u8],
        end: &'a [u8],
    ) -> impl DoubleEndedIterator<Item = &'a T> {
        self.chunks_over(start, end).flat_map(move |(_, chunk)| {
            let chunk = &chunk[chunk.partition_point(|entry| entry.key() < start)..];
            &chunk[..chunk.partition_point(|entry| before(entry.key(), end))]
        })
    }

    /// A frozen copy that is good for reading `start..end`.
    pub fn snapshot(&self, start: &[u8], end: &[u8]) -> Self {
        Self {
            chunks: self
                .chunks_over(start, end)
                .map(|(bound, chunk)| (bound.clone(), chunk.clone()))
                .collect(),
        }
    }

    pub fn erase(&mut self, start: &[u8], end: &[u8], doomed: impl Fn(&T) -> bool) {
        let doomed = |entry: &T| doomed(entry) && entry.key() >= start && before(entry.key(), end);
        let touched = self.chunks_over(start, end).filter(|(_, chunk)| chunk.iter().any(doomed));
        for bound in touched.map(|(bound, _)| bound.clone()).collect::<Vec<_>>() {
            let chunk = Arc::make_mut(self.chunks.get_mut(&bound).expect("it was just listed"));
            chunk.retain(|entry| !doomed(entry));
            if chunk.is_empty() && !bound.is_empty() {
                self.chunks.remove(&bound);
            }
        }
    }

    pub fn retain_mut(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.chunks.retain(|bound, chunk| {
            Arc::make_mut(chunk).retain_mut(&mut keep);
            !chunk.is_empty() || bound.is_empty()
        });
    }

    pub fn random_key(&self, rng: &mut fastrand::Rng) -> Option<Bytes> {
        let chunk = rng.choice(self.chunks.values())?;
        Some(Bytes::copy_from_slice(rng.choice(chunk.iter())?.key()))
    }

    fn chunk_of_mut(&mut self, key: &[u8]) -> (&Bytes, &mut Vec<T>) {
        let mut below = self.chunks.range_mut::<[u8], _>((Unbounded, Included(key)));
        let (bound, chunk) = below.next_back().expect("the first bound is empty");
        (bound, Arc::make_mut(chunk))
    }

    fn chunk_of(&self, key: &[u8]) -> (&Bytes, &Arc<Vec<T>>) {
        self.chunks
            .range::<[u8], _>((Unbounded, Included(key)))
            .next_back()
            .expect("the first bound is low enough")
    }

    fn chunks_over(
        &self,
        start: &[u8],
        end: &[u8],
    ) -> std::collections::btree_map::Range<'_, Bytes, Arc<Vec<T>>> {
        let first: &[u8] = self.chunk_of(start).0;
        let last = match end {
            [] => Unbounded,
            _ if end <= start => Included(first),
            _ => Excluded(end),
        };
        self.chunks.range::<[u8], _>((Included(first), last))
    }
}

impl Mutation {
    pub fn put(key: Bytes, value: Bytes, ttl_secs: u64) -> Self {
        Self { key, value: Some(value), ttl_secs }
    }

    pub fn delete(key: Bytes) -> Self {
        Self { key, value: None, ttl_secs: 0 }
    }

    pub fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}

impl Keyed for RawVersion {
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len as usize]
    }
}

impl RawVersion {
    pub fn new(mutation: &Mutation, ts: u64, now_secs: u64) -> Self {
        Self {
            bytes: [&mutation.key, mutation.value.as_deref().unwrap_or_default()].concat().into(),
            key_len: mutation.key.len() as u32,
            deleted: mutation.value.is_none(),
            ts,
            expires_at: if mutation.ttl_secs == 0 {
                0
            } else {
                now_secs.saturating_add(mutation.ttl_secs)
            },
        }
    }

    pub fn key_and_value(&self) -> &[u8] {
        &self.bytes
    }

    pub fn shared_key(&self) -> Bytes {
        self.bytes.slice(..self.key_len as usize)
    }

    pub fn shared_value(&self) -> Bytes {
        self.bytes.slice(self.key_len as usize..)
    }

    pub fn is_expired(&self, now_secs: u64) -> bool {
        (1..=now_secs).contains(&self.expires_at)
    }

    pub fn is_live(&self, now_secs: u64) -> bool {
        !self.deleted && !self.is_expired(now_secs)
    }

    pub fn stored(&self, now_secs: u64) -> Option<Stored> {
        let expires_at = (self.expires_at != 0).then_some(self.expires_at);
        self.is_live(now_secs).then(|| Stored { value: self.shared_value(), expires_at })
    }
}
