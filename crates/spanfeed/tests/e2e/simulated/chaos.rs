//! Every fault at once on both sides, and `kill -9` on top.

use std::time::Duration;

use spanfeed_testkit::sim::{Config, Version};
use spanfeed_testkit::workload::KEYS;
use spanfeed_testkit::{Cluster, Workload};

use super::cut;
use crate::common::{assert_replicated, feed};

async fn chaos(seed: u64, version: Version, args: &[&str]) {
    let source = Cluster::simulated(Config { seed, version, ..cut(KEYS, 8) }).await;
    let target = Cluster::simulated(Config { seed: seed + 100, version, ..cut(KEYS, 5) }).await;
    let (mut feed, mut rng) = (feed(&source, &target).args(args), fastrand::Rng::with_seed(seed));
    feed.start().await;
    let workload = Workload::start(source.client(), seed);
    source.sim().set_chaos(true);
    target.sim().set_chaos(true);
    // Runs of under a second die while starting, and those over ten seconds have moved the checkpoint.
    for longest_ms in [4000, 300, 16_000, 1000, 8000, 100, 4000] {
        tokio::time::sleep(Duration::from_millis(rng.u64(longest_ms / 2..longest_ms))).await;
        feed.kill();
        tokio::time::sleep(Duration::from_millis(rng.u64(..500))).await;
        feed.spawn(&[]);
    }
    workload.advance(50).await;
    for cluster in [&source, &target] {
        cluster.sim().set_chaos(false);
        assert!(cluster.sim().stats().chaos_faults > 10);
    }
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn eager_on_8_1() {
    chaos(1, Version::V8_1, &[]).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn eager_on_6_5() {
    chaos(2, Version::V6_5, &[]).await;
}

#[tokio::test]
async fn a_copy_on_8_5() {
    chaos(3, Version::V8_5, &["--copy"]).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn ordered_on_7_5() {
    chaos(4, Version::V7_5, &["--delivery", "ordered"]).await;
}
