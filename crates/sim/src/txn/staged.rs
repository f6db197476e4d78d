//! Transactions that skip the network, one step at a time. Feeds see them like any other, and no fault makes them fail.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::cdcpb::{Row, RowType};
use spanfeed_proto::kvrpcpb::{LockInfo, Op};

use super::command::owned;
use crate::state::clock::LOGICAL_BITS;
use crate::state::mvcc::{Effect, Lock, Outcome};
use crate::world::{Shared, World};
use crate::{Cluster, keys};

/// Keys written under one hold of the lock.
const BATCH: usize = 256;
const TTL_DEFAULT: Duration = Duration::from_secs(3600);

/// An open transaction. Each write is prewritten at once, and writing a key again replaces its lock, as in a pipelined
/// transaction. Dropping it abandons its locks.
///
/// # Panics
/// On a conflict, and if it is committed after somebody has rolled it back.
pub struct Txn {
    world: Shared,
    prefix: Bytes,
    /// Its `primary` is empty until the first write.
    template: Lock,
    keys: Vec<Bytes>,
    /// Its client remembers this, even once the primary's version has been collected.
    commit_ts: Option<u64>,
}

/// One committed change, with its user key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Commit {
    pub commit_ts: u64,
    pub start_ts: u64,
    pub key: Bytes,
    /// `None` is a delete.
    pub value: Option<Bytes>,
    pub source: u64,
}

/// Transactional keys.
impl Cluster {
    /// Its locks live for an hour, and its primary is the first key written.
    pub fn begin(&self, keyspace: &str) -> Txn {
        let mut world = self.world.lock();
        let start_ts = world.pd.clock.allocate(1);
        let ttl_ms = TTL_DEFAULT.as_millis() as u64;
        Txn {
            world: self.world.clone(),
            prefix: world.keyspace_bounds(keys::TRANSACTIONAL, keyspace).0,
            template: Lock { start_ts, ttl_ms, ..Default::default() },
            keys: Vec::new(),
            commit_ts: None,
        }
    }

    /// What a read at `ts` gives, by user key. A lock counts if its primary has committed by then.
    pub fn snapshot(&self, keyspace: &str, ts: u64) -> BTreeMap<Bytes, Bytes> {
        let mut pairs = BTreeMap::new();
        for commit in self.commits(keyspace).into_iter().take_while(|next| next.commit_ts <= ts) {
            match commit.value {
                Some(value) => pairs.insert(commit.key, value),
                None => pairs.remove(&commit.key),
            };
        }
        pairs
    }

    /// Every change that garbage collection has left, in commit order. A lock counts if its primary has committed.
    pub fn commits(&self, keyspace: &str) -> Vec<Commit> {
        let world = self.world.lock();
        let (start, end) = world.keyspace_bounds(keys::TRANSACTIONAL, keyspace);
        let mvcc = world.mvcc.snapshot(b"", b"");
        drop(world);
        let mut commits = Vec::new();
        let mut note = |key: &Bytes, op, value: &Bytes, start_ts, commit_ts, source| {
            let key = key.slice(start.len()..);
            let value = (op == Op::Put).then(|| value.clone());
            if matches!(op, Op::Put | Op::Del) {
                commits.push(Commit { commit_ts, start_ts, key, value, source });
            }
        };
        for history in mvcc.histories.range(&start, &end) {
            for at in &history.versions {
                note(&history.key, at.op, &at.value, at.start_ts, at.commit_ts, at.source);
            }
        }
        for lock in mvcc.locks.range(&start, &end) {
            if let Some(Outcome::Committed(ts)) = mvcc.outcome(&lock.primary, lock.start_ts) {
                note(&lock.key, lock.op, &lock.value, lock.start_ts, ts, lock.source);
            }
        }
        commits.sort();
        commits
    }

    /// The locks of all keyspaces, in key order. Their keys have the keyspace prefix.
    pub fn locks(&self) -> Vec<LockInfo> {
        self.world.lock().mvcc.locks.range(b"", b"").map(Lock::info).collect()
    }

    /// Rolls back the primary of every undecided transaction, as a reader does that takes its writer for dead.
    pub fn roll_back_primaries(&self) {
        let mut world = self.world.lock();
        let locks = world.mvcc.locks.range(b"", b"");
        let primaries = locks.filter(|lock| lock.key == lock.primary && !lock.is_async());
        let effects = primaries.map(Lock::rollback).collect();
        world.apply_directly(effects);
    }
}

/// Settings, which hold for the writes that follow.
impl Txn {
    /// How long after its start its locks expire.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.template.ttl_ms = ttl.as_millis() as u64;
        self
    }

    /// The mark that `filter_loop` looks at.
    #[must_use]
    pub fn source(mut self, source: u64) -> Self {
        self.template.source = source;
        self
    }

    /// Names the primary, which may be written later or never.
    #[must_use]
    pub fn primary(mut self, key: impl AsRef<[u8]>) -> Self {
        self.template.primary = self.plain(key.as_ref());
        self
    }

    /// Makes it an async commit, which counts as committed once the primary and all of `secondaries` are written.
    #[must_use]
    pub fn async_commit<K: AsRef<[u8]>>(
        mut self,
        secondaries: impl IntoIterator<Item = K>,
    ) -> Self {
        self.template.secondaries =
            Some(secondaries.into_iter().map(|key| self.plain(key.as_ref())).collect());
        self
    }
}

impl Txn {
    pub fn start_ts(&self) -> u64 {
        self.template.start_ts
    }

    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.put_all([(key, value)])
    }

    /// Takes any number of pairs with different keys. Of each 256 in a row, neighbours in one region share an event.
    pub fn put_all<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> &mut Self {
        let mut pairs = pairs.into_iter().peekable();
        while pairs.peek().is_some() {
            let batch = pairs.by_ref().take(BATCH);
            let batch = batch.map(|(key, value)| self.draft(key.as_ref(), Op::Put, value.as_ref()));
            let batch = batch.collect();
            self.prewrite(batch);
        }
        self
    }

    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        let lock = self.draft(key.as_ref(), Op::Del, b"");
        self.prewrite(vec![lock])
    }

    /// Locks a key without changing it.
    pub fn lock(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        let lock = self.draft(key.as_ref(), Op::Lock, b"");
        self.prewrite(vec![lock])
    }

    /// Keeps the primary alive for `ttl` from now. Its `PREWRITE` repeats, unless its value is long.
    pub fn heartbeat(&mut self, ttl: Duration) -> &mut Self {
        let mut world = self.world.lock();
        let lock = self.held(&world, &self.template.primary);
        let age_ms = (world.pd.clock.allocate(1) - lock.start_ts) >> LOGICAL_BITS;
        let ttl_ms = lock.ttl_ms.max(age_ms + ttl.as_millis() as u64);
        world.apply_directly(vec![Effect::Relock(Lock { ttl_ms, ..lock })]);
        drop(world);
        self
    }

    /// Sends a key's `PREWRITE` again with no value, as stores before 6.5 did when they rewrote a lock.
    pub fn repeat_without_value(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        let mut world = self.world.lock();
        let lock = self.held(&world, &self.plain(key.as_ref()));
        let row = Row { value: Bytes::new(), ..world.mvcc.whole_row(&lock, RowType::Prewrite, 0) };
        let region = world.regions.of_plain(&lock.key).id();
        world.publish_txn_rows(region, &[row]);
        drop(world);
        self
    }

    /// Decides the transaction, and leaves the other locks in place. Returns the commit ts.
    pub fn commit_primary(&mut self) -> u64 {
        *self.commit_ts.insert(self.commit_ts.unwrap_or_else(|| self.decide()))
    }

    fn decide(&self) -> u64 {
        let mut world = self.world.lock();
        let Lock { primary, start_ts, .. } = &self.template;
        if let Some(Outcome::Committed(commit_ts)) = world.mvcc.outcome(primary, *start_ts) {
            return commit_ts;
        }
        let lock = self.held(&world, primary);
        let commit_ts = if lock.is_async() {
            let outcomes = self.keys.iter().map(|key| match world.mvcc.outcome(key, *start_ts) {
                Some(Outcome::Committed(commit_ts)) => commit_ts,
                _ => self.held(&world, key).min_commit_ts,
            });
            outcomes.fold(0, u64::max)
        } else {
            world.pd.clock.allocate(1).max(lock.min_commit_ts)
        };
        world.apply_directly(vec![Effect::Commit(lock, commit_ts)]);
        commit_ts
    }

    /// Commits the primary, if that is still to do, and then the other keys. Returns the commit ts.
    pub fn commit(&mut self) -> u64 {
        let commit_ts = self.commit_primary();
        self.settle(|lock| Effect::Commit(lock.clone(), commit_ts));
        commit_ts
    }

    pub fn roll_back(&mut self) {
        self.settle(Lock::rollback);
    }

    /// Writes `changes`, where `None` deletes, without locks: feeds get them as `COMMITTED`. Returns the commit ts.
    pub fn commit_in_one_phase<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        mut self,
        changes: impl IntoIterator<Item = (K, Option<V>)>,
    ) -> u64 {
        let draft = |(key, value): (K, Option<V>)| match value {
            Some(value) => self.draft(key.as_ref(), Op::Put, value.as_ref()),
            None => self.draft(key.as_ref(), Op::Del, b""),
        };
        let locks: Vec<Lock> = changes.into_iter().map(draft).collect();
        let mut world = self.world.lock();
        locks.iter().for_each(|lock| world.assert_no_conflict(lock));
        let commit_ts = world.pd.clock.allocate(1);
        let effects = locks.into_iter().map(|lock| Effect::CommitInOnePhase(lock, commit_ts));
        world.apply_directly(effects.collect());
        commit_ts
    }

    fn plain(&self, key: &[u8]) -> Bytes {
        [&self.prefix, key].concat().into()
    }

    fn draft(&mut self, key: &[u8], op: Op, value: &[u8]) -> Lock {
        let key = self.plain(key);
        if self.template.primary.is_empty() {
            self.template.primary = key.clone();
        }
        let mut lock = Lock { key, op, value: owned(value), ..self.template.clone() };
        if lock.is_async() && lock.key != lock.primary {
            lock.secondaries = Some(Vec::new());
        }
        lock
    }

    fn prewrite(&mut self, mut locks: Vec<Lock>) -> &mut Self {
        let mut world = self.world.lock();
        for lock in &mut locks {
            world.assert_no_conflict(lock);
            match world.mvcc.locks.get(&lock.key) {
                Some(own) => lock.generation = own.generation + 1,
                None => self.keys.push(lock.key.clone()),
            }
            if lock.is_async() {
                lock.min_commit_ts = world.pd.clock.allocate(1);
            }
        }
        world.apply_directly(locks.into_iter().map(Effect::Lock).collect());
        drop(world);
        self
    }

    /// Keys that somebody else has settled are left alone.
    fn settle(&mut self, effect: impl Fn(&Lock) -> Effect) {
        for keys in std::mem::take(&mut self.keys).chunks(BATCH) {
            let mut world = self.world.lock();
            let locks = keys.iter().filter_map(|key| world.mvcc.lock_of(key, self.start_ts()));
            let effects = locks.map(&effect).collect();
            world.apply_directly(effects);
        }
    }

    fn held(&self, world: &World, key: &[u8]) -> Lock {
        let start_ts = self.start_ts();
        let shown = key.escape_ascii();
        let lock = world.mvcc.lock_of(key, start_ts);
        lock.unwrap_or_else(|| panic!("transaction {start_ts} holds no lock on {shown}")).clone()
    }
}

impl World {
    /// Rewrites some lock unchanged, as a heartbeat or a reader does to a primary.
    pub fn rewrite_a_lock(&mut self, rng: &mut fastrand::Rng) {
        let lock = self.mvcc.locks.random_key(rng).and_then(|key| self.mvcc.locks.get(&key));
        let effects = lock.cloned().map(Effect::Relock).into_iter().collect();
        self.apply_directly(effects);
    }

    fn apply_directly(&mut self, effects: Vec<Effect>) {
        let mut effects = effects.into_iter().peekable();
        while let Some(first) = effects.peek() {
            let region = self.regions.of_plain(first.key());
            let batch = std::iter::from_fn(|| effects.next_if(|next| region.holds(next.key())));
            let id = region.id();
            let batch = batch.collect();
            self.apply_effects(id, batch);
        }
    }

    fn assert_no_conflict(&self, Lock { key, start_ts, .. }: &Lock) {
        assert!(
            self.mvcc.locks.get(key).is_none_or(|lock| lock.start_ts == *start_ts)
                && self.mvcc.newest_record(key).is_none_or(|(_, ts)| ts < *start_ts),
            "transaction {start_ts} conflicts with another, or was rolled back, on {}",
            key.escape_ascii()
        );
    }
}
