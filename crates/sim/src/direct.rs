//! Raw reads and writes that skip the network. Feeds see them like any other, and no fault makes them fail.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::state::clock::ticks;
use crate::state::data::{Mutation, RawVersion, Stored};
use crate::world::World;
use crate::{Cluster, keys};

/// Pairs that [`Cluster::batch_put`] writes under one hold of the lock.
const BATCH: usize = 256;

/// Each write returns its timestamp.
impl Cluster {
    pub fn put(&self, keyspace: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> u64 {
        self.put_with_ttl(keyspace, key, value, 0)
    }

    /// A TTL of 0 means none.
    pub fn put_with_ttl(
        &self,
        keyspace: &str,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl_secs: u64,
    ) -> u64 {
        let mut world = self.world.lock();
        let put = Mutation { ttl_secs, ..world.put(keyspace, key.as_ref(), value.as_ref()) };
        world.write_directly(vec![put])
    }

    pub fn delete(&self, keyspace: &str, key: impl AsRef<[u8]>) -> u64 {
        let mut world = self.world.lock();
        let delete = Mutation::delete(world.plain_key(keyspace, key.as_ref()));
        world.write_directly(vec![delete])
    }

    /// Takes any number of pairs. Of each 256 in a row, those in one region share a timestamp, and a repeated key keeps
    /// its later value. Returns the highest timestamp.
    pub fn batch_put<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        keyspace: &str,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> u64 {
        let prefix = self.world.lock().plain_key(keyspace, b"");
        let mut puts = pairs.into_iter().map(|(key, value)| {
            Mutation::put(
                [&prefix, key.as_ref()].concat().into(),
                Bytes::copy_from_slice(value.as_ref()),
                0,
            )
        });
        let batches = std::iter::from_fn(|| Some(puts.by_ref().take(BATCH).collect::<Vec<_>>()));
        batches
            .take_while(|batch| !batch.is_empty())
            .map(|batch| self.world.lock().write_directly(batch))
            .max()
            .unwrap_or(0)
    }

    /// A put with any timestamp, even one below a resolved timestamp already sent. It reaches subscribers at once, and
    /// is stored unless the key has a newer version.
    pub fn put_at(&self, keyspace: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ts: u64) {
        let mut world = self.world.lock();
        let put = world.put(keyspace, key.as_ref(), value.as_ref());
        let region = world.regions.of_plain(&put.key).id();
        world.apply(region, ts, &[put]);
    }

    /// Two concurrent puts that apply against the order of their timestamps: `newer` arrives first, and wins.
    pub fn put_out_of_order(
        &self,
        keyspace: &str,
        key: impl AsRef<[u8]>,
        older: impl AsRef<[u8]>,
        newer: impl AsRef<[u8]>,
    ) {
        let mut world = self.world.lock();
        let [older, newer] =
            [older.as_ref(), newer.as_ref()].map(|value| world.put(keyspace, key.as_ref(), value));
        let region = world.regions.of_plain(&older.key);
        let leader = region.leader;
        let region = region.id();
        let ts = world.stamp(leader);
        world.write_directly(vec![newer]);
        world.apply(region, ts, &[older]);
    }

    /// The race on a leader transfer. The old leader sends a last resolved timestamp and steps down; before anybody can
    /// subscribe to the new one, it stamps this put `below` under that timestamp.
    pub fn move_leader_and_put_below_resolved(
        &self,
        keyspace: &str,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        below: Duration,
    ) -> u64 {
        let mut world = self.world.lock();
        let put = world.put(keyspace, key.as_ref(), value.as_ref());
        let region = world.regions.of_plain(&put.key);
        let leader = region.leader;
        let region = region.id();
        let ts = world.resolve(leader).saturating_sub(ticks(below));
        let successor = world.successor(region).unwrap_or(leader);
        world.elect(region, successor);
        world.apply(region, ts, &[put]);
        ts
    }

    /// Stores a pair as a restore from files does: only a later scan shows it to a feed.
    pub fn ingest(&self, keyspace: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> u64 {
        let mut world = self.world.lock();
        let put = world.put(keyspace, key.as_ref(), value.as_ref());
        let leader = world.regions.of_plain(&put.key).leader;
        let ts = world.stamp(leader);
        world.data.insert(RawVersion::new(&put, ts, 0));
        ts
    }

    /// Erases `start..end` as `RawDeleteRange` does: without a tombstone, and unseen by any feed.
    pub fn delete_range(&self, keyspace: &str, start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) {
        let mut world = self.world.lock();
        let [start, end] = [start.as_ref(), end.as_ref()].map(|key| world.plain_key(keyspace, key));
        world.data.erase(&start, &end, |_| true);
    }

    pub fn get(&self, keyspace: &str, key: impl AsRef<[u8]>) -> Option<Stored> {
        let world = self.world.lock();
        world.data.get(&world.plain_key(keyspace, key.as_ref()))?.stored(world.pd.clock.unix_secs())
    }

    /// The live pairs of a keyspace at one instant, by user key.
    pub fn dump(&self, keyspace: &str) -> BTreeMap<Bytes, Stored> {
        let world = self.world.lock();
        let (start, end) = world.keyspace_bounds(keys::RAW, keyspace);
        let snapshot = world.data.snapshot(&start, &end);
        let now = world.pd.clock.unix_secs();
        drop(world);
        let pairs = snapshot.range(&start, &end);
        pairs
            .filter_map(|entry| Some((entry.shared_key().slice(start.len()..), entry.stored(now)?)))
            .collect()
    }
}

impl World {
    fn put(&self, keyspace: &str, key: &[u8], value: &[u8]) -> Mutation {
        Mutation::put(self.plain_key(keyspace, key), Bytes::copy_from_slice(value), 0)
    }

    fn write_directly(&mut self, mut mutations: Vec<Mutation>) -> u64 {
        mutations.sort_by(|a, b| a.key.cmp(&b.key));
        let mut rest = mutations.as_slice();
        let mut newest = 0;
        while let Some(first) = rest.first() {
            let region = self.regions.of_plain(&first.key);
            let (batch, later) =
                rest.split_at(rest.partition_point(|mutation| region.holds(&mutation.key)));
            let leader = region.leader;
            let region = region.id();
            let ts = self.stamp(leader);
            self.apply(region, ts, batch);
            rest = later;
            newest = newest.max(ts);
        }
        newest
    }
}
