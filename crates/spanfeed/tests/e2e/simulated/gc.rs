//! Garbage collection that overtakes a running feed.

use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT};
use spanfeed_testkit::{Cluster, Feed, until};

use super::pair;
use crate::common::{feed, started, wait_for_listing};

/// A feed that waits for a scan, and the ts of a delete that only that scan can bring.
async fn waiting_for_a_delete() -> (Cluster, Cluster, Feed, u64) {
    let (source, target) = pair(Config::default()).await;
    let feed = started(feed(&source, &target)).await;
    source.sim().put(DEFAULT, "k", "1");
    wait_for_listing(target.client(), "k=1").await;
    source.sim().pause_scans(true);
    let region = source.sim().region_of(DEFAULT, "k").id;
    source.sim().fail_subscriptions(region);
    let ts = source.sim().delete(DEFAULT, "k");
    (source, target, feed, ts)
}

#[tokio::test]
async fn trap_every_renewal_checks_the_minimum_that_pd_returns() {
    let (source, _target, feed, _) = waiting_for_a_delete().await;
    source.sim().expire_service_safepoints();
    let collected = source.sim().collect_garbage(Duration::ZERO);
    feed.process().exit().await.assert_refused(&[&collected.to_string()]);
}

#[tokio::test]
async fn trap_every_finished_scan_checks_the_gc_safepoint() {
    let (source, _target, feed, deleted_at) = waiting_for_a_delete().await;
    let collected = source.sim().collect_garbage_carelessly();
    until("the scan to be asked for", || async { source.sim().stats().registrations > 1 }).await;
    source.sim().pause_scans(false);
    feed.process().exit().await.assert_refused(&[&collected.to_string()]);
    assert!(feed.saved_checkpoint() < deleted_at, "the checkpoint covers a delete that was lost");
}
