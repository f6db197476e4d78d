//! Transactional keys: their locks and versions, and the effects that change them.

use std::collections::HashSet;

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::{KeyError, LockInfo, Op};

use super::clock::LOGICAL_BITS;
use super::data::{Data, Keyed};
use crate::keys;

/// A longer value is stored apart from its lock and its commit record, so rows made from those lack it.
pub const SHORT_VALUE_MAX: usize = 255;

pub struct Mvcc {
    pub locks: Data<Lock>,
    /// Every locked key has one too, so that a scan needs to walk only these.
    pub histories: Data<History>,
}

#[derive(Clone, Default)]
pub struct Lock {
    pub key: Bytes,
    /// `Put`, `Del`, `Lock` or `PessimisticLock`.
    pub op: Op,
    pub value: Bytes,
    pub primary: Bytes,
    pub start_ts: u64,
    pub ttl_ms: u64,
    pub for_update_ts: u64,
    pub min_commit_ts: u64,
    pub txn_size: u64,
    /// Present under async commit. Only the primary lists any.
    pub secondaries: Option<Vec<Bytes>>,
    pub source: u64,
    /// Above 0 in a pipelined transaction.
    pub generation: u64,
}

#[derive(Clone, Default)]
pub struct History {
    pub key: Bytes,
    /// By commit ts, oldest first.
    pub versions: Vec<Version>,
    /// The start timestamps of transactions that can no longer write the key, in order.
    rollbacks: Vec<u64>,
}

#[derive(Clone)]
pub struct Version {
    pub start_ts: u64,
    pub commit_ts: u64,
    /// `Put`, `Del` or `Lock`.
    pub op: Op,
    pub value: Bytes,
    pub source: u64,
}

/// What a command does to one key.
pub enum Effect {
    Lock(Lock),
    /// The same lock with a later TTL or `min_commit_ts`.
    Relock(Lock),
    Unlock(Bytes),
    Commit(Lock, u64),
    CommitInOnePhase(Lock, u64),
    /// A store keeps a protected record until garbage collection, and marks it so.
    Rollback {
        key: Bytes,
        start_ts: u64,
        protected: bool,
    },
}

/// How a transaction ended on one key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Committed(u64),
    RolledBack,
}

impl Mvcc {
    pub fn new() -> Self {
        Self { locks: Data::new(), histories: Data::new() }
    }

    pub fn snapshot(&self, start: &[u8], end: &[u8]) -> Self {
        Self {
            locks: self.locks.snapshot(start, end),
            histories: self.histories.snapshot(start, end),
        }
    }

    /// The committed value, whatever lock is there.
    pub fn value_at(&self, key: &[u8], ts: u64) -> Option<Bytes> {
        self.histories.get(key)?.value_at(ts)
    }

    /// The values that are stored apart, each with the key that it is stored under.
    pub fn long_values<'a>(
        &'a self,
        start: &'a [u8],
        end: &'a [u8],
    ) -> impl Iterator<Item = (Bytes, Bytes)> {
        let locked =
            self.locks.range(start, end).map(|lock| (&lock.key, lock.start_ts, &lock.value));
        let committed =
            self.histories.range(start, end).flat_map(|History { key, versions, .. }| {
                versions.iter().map(move |version| (key, version.start_ts, &version.value))
            });
        let long = locked.chain(committed).filter(|(.., value)| value.len() > SHORT_VALUE_MAX);
        long.map(|(key, start_ts, value)| {
            ([&keys::encode(key)[..], &(!start_ts).to_be_bytes()].concat().into(), value.clone())
        })
    }

    /// Keeps what a read at the safepoint needs. A real driver resolves old locks first, so the records that decide a
    /// remaining lock stay too.
    pub fn collect_garbage(&mut self, safepoint: u64) {
        let undecided: HashSet<u64> =
            self.locks.range(b"", b"").map(|lock| lock.start_ts).collect();
        let Self { locks, histories } = self;
        histories.retain_mut(|history| {
            let last = history.change_at(safepoint).map(|last| (last.commit_ts, last.op));
            let holds_primary =
                history.versions.iter().any(|version| undecided.contains(&version.start_ts));
            history.versions.retain(|version| {
                holds_primary
                    || version.commit_ts > safepoint
                    || last == Some((version.commit_ts, Op::Put))
            });
            history.rollbacks.retain(|ts| *ts > safepoint || undecided.contains(ts));
            !history.versions.is_empty()
                || !history.rollbacks.is_empty()
                || locks.get(&history.key).is_some()
        });
    }

    pub fn lock_of(&self, key: &[u8], start_ts: u64) -> Option<&Lock> {
        self.locks.get(key).filter(|lock| lock.start_ts == start_ts)
    }

    pub fn outcome(&self, key: &[u8], start_ts: u64) -> Option<Outcome> {
        let history = self.histories.get(key)?;
        let mut later =
            history.versions.iter().rev().take_while(|later| later.commit_ts > start_ts);
        match later.find(|version| version.start_ts == start_ts) {
            Some(version) => Some(Outcome::Committed(version.commit_ts)),
            None => history.rollbacks.binary_search(&start_ts).ok().map(|_| Outcome::RolledBack),
        }
    }

    /// The start and commit ts of the key's newest record. A rollback counts, as if committed at its start ts.
    pub fn newest_record(&self, key: &[u8]) -> Option<(u64, u64)> {
        let history = self.histories.get(key)?;
        let commit = history.versions.last().map(|version| (version.start_ts, version.commit_ts));
        let rollback = history.rollbacks.last().map(|ts| (*ts, *ts));
        rollback.into_iter().chain(commit).max_by_key(|(_, commit_ts)| *commit_ts)
    }

    pub fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Lock(lock) | Effect::Relock(lock) => {
                if self.histories.get(&lock.key).is_none() {
                    self.amend(&lock.key, |_| ());
                }
                self.locks.merge(lock, |old, new| *old = new);
            }
            Effect::Unlock(key) => self.locks.remove(&key),
            Effect::Commit(lock, commit_ts) | Effect::CommitInOnePhase(lock, commit_ts) => {
                let Lock { key, start_ts, op, value, source, .. } = lock;
                let version = Version { start_ts, commit_ts, op, value, source };
                self.locks.remove(&key);
                self.amend(&key, |History { versions, .. }| {
                    match versions.binary_search_by_key(&commit_ts, |other| other.commit_ts) {
                        Ok(index) => versions[index] = version,
                        Err(index) => {
                            // Most keys only ever have one version, and a vector would make room for four.
                            versions.reserve_exact(usize::from(versions.is_empty()));
                            versions.insert(index, version);
                        }
                    }
                });
            }
            Effect::Rollback { key, start_ts, .. } => {
                if self.lock_of(&key, start_ts).is_some() {
                    self.locks.remove(&key);
                }
                self.amend(&key, |history| {
                    if let Err(index) = history.rollbacks.binary_search(&start_ts) {
                        history.rollbacks.insert(index, start_ts);
                    }
                });
            }
        }
    }

    fn amend(&mut self, key: &Bytes, change: impl FnOnce(&mut History)) {
        if let Some(history) = self.histories.get_mut(key) {
            return change(history);
        }
        let mut history = History { key: key.clone(), ..Default::default() };
        change(&mut history);
        self.histories.merge(history, |_, _| ());
    }
}

impl Lock {
    /// Whether it stands for a put or a delete. No other lock blocks a read or shows in a feed.
    pub fn is_change(&self) -> bool {
        matches!(self.op, Op::Put | Op::Del)
    }

    pub fn is_async(&self) -> bool {
        self.secondaries.is_some()
    }

    pub fn info(&self) -> LockInfo {
        LockInfo {
            primary_lock: self.primary.clone(),
            lock_version: self.start_ts,
            key: self.key.clone(),
            lock_ttl: self.ttl_ms,
            txn_size: self.txn_size,
            lock_type: self.op.into(),
            lock_for_update_ts: self.for_update_ts,
            use_async_commit: self.is_async(),
            min_commit_ts: self.min_commit_ts,
            secondaries: self.secondaries.clone().unwrap_or_default(),
            shared_lock_infos: Vec::new(),
        }
    }

    pub fn error(&self) -> Box<KeyError> {
        Box::new(KeyError { locked: Some(self.info()), ..Default::default() })
    }

    pub fn is_pessimistic(&self) -> bool {
        self.op == Op::PessimisticLock
    }

    pub fn is_expired(&self, now: u64) -> bool {
        (self.start_ts >> LOGICAL_BITS).saturating_add(self.ttl_ms) < now >> LOGICAL_BITS
    }

    pub fn rollback(&self) -> Effect {
        let protected = self.key == self.primary || self.generation > 0;
        Effect::Rollback { key: self.key.clone(), start_ts: self.start_ts, protected }
    }
}

impl History {
    pub fn value_at(&self, ts: u64) -> Option<Bytes> {
        self.change_at(ts).filter(|last| last.op == Op::Put).map(|last| last.value.clone())
    }

    fn change_at(&self, ts: u64) -> Option<&Version> {
        let visible = self.versions.partition_point(|version| version.commit_ts <= ts);
        self.versions[..visible].iter().rfind(|version| version.op != Op::Lock)
    }
}

impl Keyed for Lock {
    fn key(&self) -> &[u8] {
        &self.key
    }
}

impl Keyed for History {
    fn key(&self) -> &[u8] {
        &self.key
    }
}

impl Effect {
    /// What it adds to a Raft entry, give or take the framing.
    pub fn size(&self) -> usize {
        const RECORD: usize = 32;
        let record = |key: &Bytes| keys::encoded_len(key) + RECORD;
        match self {
            Self::Lock(lock) | Self::Relock(lock) => {
                let records = 1 + usize::from(lock.value.len() > SHORT_VALUE_MAX);
                let listed: usize = lock.secondaries.iter().flatten().map(Bytes::len).sum();
                records * record(&lock.key) + lock.primary.len() + lock.value.len() + listed
            }
            Self::CommitInOnePhase(lock, _) => record(&lock.key) + lock.value.len(),
            Self::Commit(lock, _) => 2 * record(&lock.key) + short(&lock.value).len(),
            Self::Unlock(key) | Self::Rollback { key, .. } => record(key),
        }
    }

    pub fn key(&self) -> &Bytes {
        match self {
            Self::Lock(lock)
            | Self::Relock(lock)
            | Self::Commit(lock, _)
            | Self::CommitInOnePhase(lock, _) => &lock.key,
            Self::Unlock(key) | Self::Rollback { key, .. } => key,
        }
    }
}

/// The value, if it is stored within its lock or commit record.
pub fn short(value: &Bytes) -> Bytes {
    if value.len() <= SHORT_VALUE_MAX { value.clone() } else { Bytes::new() }
}
