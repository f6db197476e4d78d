//! Backlogs far larger than `--memory`, into a slow sink.

use std::time::Duration;

use spanfeed_testkit::sim::{Config, Version};
use spanfeed_testkit::{Cluster, Feed, eventually};

use super::{assert_same_values, cut, fill, pair, subscribed};
use crate::common::{feed, started};

const MEMORY: usize = 4 << 20;
const VALUE: usize = 4096;
const KEYS: usize = 20 * MEMORY / VALUE;

/// Catches up, and asserts that the backlog stayed in the source meanwhile.
async fn drain(feed: &Feed, source: &Cluster, target: &Cluster) {
    let end = source.now().await;
    eventually("the backlog to drain", || async {
        let held = feed.metric("memory_bytes").await as usize;
        assert!(held < 4 * MEMORY, "{held} bytes are held");
        if feed.checkpoint().await >= end { Ok(()) } else { Err(feed.health().await) }
    })
    .await;
    assert_same_values(source, target);
}

async fn slow_pair(source: Config) -> (Cluster, Cluster) {
    let (source, target) = pair(source).await;
    slow_down(&target);
    (source, target)
}

fn slow_down(target: &Cluster) {
    target.sim().slow_writes(Duration::from_millis(5), Some(8 << 20));
}

#[tokio::test]
async fn hazard_a_stored_backlog_20_times_the_budget_catches_up() {
    let (source, target) = slow_pair(cut(KEYS, 60)).await;
    fill(&source, 1, KEYS, VALUE).await;
    source.sim().pause_scans(true);
    let feed =
        started(feed(&source, &target).args(&["--memory", "4MiB", "--start-ts", "-1m"])).await;
    let idle = feed.process().peak_memory();
    source.sim().pause_scans(false);
    drain(&feed, &source, &target).await;
    let grown = (feed.process().peak_memory() - idle) as usize;
    assert!(grown < KEYS * VALUE / 2, "the process grew by {grown} bytes");
}

#[tokio::test]
async fn a_live_backlog_20_times_the_budget_makes_the_feed_let_go_of_regions() {
    let (source, target) = pair(cut(KEYS, 60)).await;
    let feed = started(feed(&source, &target).args(&["--memory", "4MiB"])).await;
    subscribed(&source, 60).await;
    target.sim().slow_writes(Duration::from_secs(2), None);
    fill(&source, 1, KEYS, VALUE).await;
    feed.wait_for_metric("regions_released_total", 1.0).await;
    slow_down(&target);
    drain(&feed, &source, &target).await;
}

#[tokio::test]
async fn trap_one_region_larger_than_the_budget_on_6_5_which_cannot_deregister() {
    let (source, target) = slow_pair(Config { version: Version::V6_5, ..Config::default() }).await;
    fill(&source, 1, KEYS / 2, VALUE).await;
    let feed = started(feed(&source, &target).args(&["--memory", "4MiB", "--copy"])).await;
    drain(&feed, &source, &target).await;
    fill(&source, 2, KEYS / 2, VALUE).await;
    drain(&feed, &source, &target).await;
    assert_eq!(source.sim().stats().deregistrations, 0);
}
