//! The changes that every row writes, and the checks that they arrived.

use std::ops::Range;

use fastrand::Rng;
use spanfeed_testkit::sim::{self, DEFAULT};
use spanfeed_testkit::{Client, Cluster, Put, workload};
use tokio::task::block_in_place;

const KEY_BYTES: usize = 24;
const DELETES_PERCENT: u64 = 15;
const CHANGES_PER_ROUND: usize = 2048;

/// Change `n` follows from `n` alone, so that millions can be checked without keeping them.
#[derive(Clone, Copy)]
pub struct Changes {
    pub count: usize,
    value_bytes: usize,
    /// Each change is a transaction of two phases, and not a raw write.
    pub txn: bool,
}

impl Changes {
    pub fn new(count: usize, value_bytes: usize) -> Self {
        Self { count, value_bytes, txn: false }
    }

    /// As many as make `bytes` of keys and values.
    pub fn totalling(bytes: usize, value_bytes: usize) -> Self {
        let mean = KEY_BYTES + value_bytes * (100 - DELETES_PERCENT as usize) / 100;
        Self::new(bytes.div_ceil(mean), value_bytes)
    }

    /// The size of their keys and values.
    pub fn bytes(self) -> usize {
        self.all().map(|n| KEY_BYTES + self.nth(n).1.map_or(0, |value| value.len())).sum()
    }

    pub fn all(self) -> Range<usize> {
        0..self.count
    }

    /// The key, and the value unless it is a delete. Keys are random, and distinct because they end in `n`.
    pub fn nth(self, n: usize) -> ([u8; KEY_BYTES], Option<Vec<u8>>) {
        let mut rng = Rng::with_seed(n as u64);
        let mut key = [0; KEY_BYTES];
        let (random, serial) = key.split_at_mut(KEY_BYTES - 8);
        rng.fill(random);
        serial.copy_from_slice(&(n as u64).to_be_bytes());
        let put = rng.u64(..100) >= DELETES_PERCENT;
        (key, put.then(|| workload::value(&mut rng, self.value_bytes)))
    }

    /// Which change this is.
    ///
    /// # Panics
    /// If it is none of them.
    pub fn identify(self, key: &[u8], value: Option<&[u8]>) -> usize {
        let serial = key.last_chunk().map(|serial| u64::from_be_bytes(*serial) as usize);
        let is_it = |&n: &usize| {
            let written = self.nth(n);
            n < self.count && (key, value) == (&written.0, written.1.as_deref())
        };
        serial.filter(is_it).unwrap_or_else(|| panic!("nobody wrote {} so", key.escape_ascii()))
    }

    /// Writes each change by itself and past the network, so that each has its own timestamp and
    /// its own event. Returns the highest timestamp.
    pub fn write(self, source: &sim::Cluster, which: Range<usize>) -> u64 {
        let write = |n| match self.nth(n) {
            (key, Some(value)) if self.txn => source.begin(DEFAULT).put(key, value).commit(),
            (key, None) if self.txn => source.begin(DEFAULT).delete(key).commit(),
            (key, Some(value)) => source.put(DEFAULT, key, value),
            (key, None) => source.delete(DEFAULT, key),
        };
        block_in_place(|| which.map(write).max().unwrap_or(0))
    }

    /// Writes them as a client would. Those of one round and one region share a request, and so a timestamp.
    pub async fn send(self, source: &Client) {
        for first in self.all().step_by(CHANGES_PER_ROUND) {
            let round = first..self.count.min(first + CHANGES_PER_ROUND);
            let mut round = Vec::from_iter(round.map(|n| self.nth(n)));
            round.sort_unstable();
            let deletes = Vec::from_iter(round.iter().filter(|it| it.1.is_none()).map(|it| it.0));
            let puts = round.into_iter().filter_map(|(key, value)| Some(Put::new(key, value?)));
            tokio::join!(source.put_all(puts), source.delete_all(&deletes));
        }
    }

    /// Gives the target every key that will be deleted, so that a lost delete shows.
    pub async fn plant_doomed(self, target: &Cluster) {
        let doomed = self.all().map(|n| self.nth(n)).filter(|(_, value)| value.is_none());
        let mut keys = Vec::from_iter(doomed.map(|(key, _)| key));
        keys.sort_unstable();
        target.client().put_all(keys.iter().map(|key| Put::new(key, "doomed"))).await;
    }

    /// Asserts that `pairs`, whose keys are distinct, are exactly what the changes leave behind.
    pub fn assert_left<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) {
        let identify = |(key, value): (K, V)| self.identify(key.as_ref(), Some(value.as_ref()));
        let puts = self.all().filter(|&n| self.nth(n).1.is_some()).count();
        let found: usize = pairs.into_iter().map(identify).map(|_| 1).sum();
        assert_eq!(found, puts, "the target lacks keys");
    }

    /// The same of a simulated target, past the network.
    pub fn assert_in(self, target: &sim::Cluster) {
        block_in_place(|| {
            self.assert_left(target.dump(DEFAULT).into_iter().map(|(key, it)| (key, it.value)));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_lost_put_a_lost_delete_and_a_changed_value_each_fail_the_check() {
        let changes = Changes::new(1000, 100);
        let (puts, deletes): (Vec<_>, Vec<_>) =
            changes.all().map(|n| changes.nth(n)).partition(|(_, value)| value.is_some());
        assert!((120..180).contains(&deletes.len()));
        let right: BTreeMap<_, _> =
            puts.iter().map(|(key, value)| (*key, value.clone().unwrap())).collect();
        changes.assert_left(&right);
        for (key, value) in [(puts[0].0, None), (deletes[0].0, Some("x")), (puts[0].0, Some("x"))] {
            let mut wrong = right.clone();
            match value {
                Some(value) => wrong.insert(key, value.into()),
                None => wrong.remove(&key),
            };
            assert!(catch_unwind(|| changes.assert_left(&wrong)).is_err());
        }
    }
}
