//! Faults and observations that only the simulator offers.

mod chaos;
mod copy;
mod gc;
mod memory;
mod ordered;
mod sink;
mod source;
mod transactions;

use spanfeed_testkit::sim::{Config, DEFAULT};
use spanfeed_testkit::workload::key;
use spanfeed_testkit::{Cluster, until};

/// A source made to order, and an ordinary target.
async fn pair(source: Config) -> (Cluster, Cluster) {
    (Cluster::simulated(source).await, Cluster::simulated(Config::default()).await)
}

/// A cluster in which the first `keys` keys of a workload fall evenly into `regions` regions.
fn cut(keys: usize, regions: usize) -> Config {
    let split_keys = (1..regions).map(|index| key(index * keys / regions).into_bytes()).collect();
    Config { split_keys, ..Config::default() }
}

/// Writes `count` keys past the network. The simulator shares this thread, and must go on answering pings.
async fn fill(cluster: &Cluster, seed: u64, count: usize, size: usize) {
    let mut pairs =
        spanfeed_testkit::workload::pairs(seed, count, size).map(|put| (put.key, put.value));
    for _ in 0..count.div_ceil(256) {
        cluster.sim().batch_put(DEFAULT, pairs.by_ref().take(256));
        tokio::task::yield_now().await;
    }
}

/// Compares keys and values past the network, which suits much data.
#[track_caller]
fn assert_same_values(source: &Cluster, target: &Cluster) {
    let (expected, actual) = (source.sim().dump(DEFAULT), target.sim().dump(DEFAULT));
    let wrong = expected
        .iter()
        .find(|(key, stored)| actual.get(*key).is_none_or(|theirs| theirs.value != stored.value));
    assert_eq!(wrong.map(|(key, _)| key), None, "a key is missing or differs");
    assert_eq!(actual.len(), expected.len());
    assert!(!expected.is_empty());
}

/// Waits until no scan is left, so that what is written next arrives live.
async fn subscribed(source: &Cluster, regions: usize) {
    until("every region to be subscribed", || async {
        let stats = source.sim().stats();
        stats.subscriptions >= regions && stats.unfinished_scans == 0
    })
    .await;
}
