//! Copies that are interrupted.

use std::collections::BTreeSet;
use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT};
use spanfeed_testkit::{Cluster, Feed, until};

use super::{assert_same_values, cut, fill, pair};
use crate::common::{boundary, feed, let_pass, started};

const REGIONS: usize = 12;
const KEYS: usize = 1200;

/// A copy of old data that is stuck in the middle: some regions are done, one is begun, and the rest wait.
async fn half_copied() -> (Cluster, Cluster, Feed) {
    let (source, target) = pair(Config { stores: 1, scan_slots: 1, ..cut(KEYS, REGIONS) }).await;
    fill(&source, 1, KEYS, 1000).await;
    boundary(&source).await;
    source.sim().slow_scans(Some(150_000));
    let feed = started(feed(&source, &target).args(&["--copy"])).await;
    until("a third of the copy", || async {
        target.sim().stats().write_keys as usize > KEYS / 3 + 10
    })
    .await;
    source.sim().pause_scans(true);
    (source, target, feed)
}

async fn finish(feed: &mut Feed, source: &Cluster, target: &Cluster) {
    source.sim().slow_scans(None);
    source.sim().pause_scans(false);
    feed.start().await;
    feed.catch_up(source).await;
    assert_same_values(source, target);
}

#[tokio::test]
async fn trap_after_kill_9_finished_ranges_resume_from_their_checkpoints_and_the_rest_from_0() {
    let (source, target, mut feed) = half_copied().await;
    let unfinished = source.sim().stats().unfinished_scans;
    assert!((1..REGIONS).contains(&unfinished));
    // The finished ranges need a resolved ts to have checkpoints.
    let_pass(&source, Duration::from_secs(9)).await;
    let copied = feed.health().await["copied"].as_f64().unwrap();
    assert!(0.0 < copied && copied < 1.0, "{copied}");
    feed.kill();

    let before = source.sim().registrations().len();
    finish(&mut feed, &source, &target).await;
    let registrations = source.sim().registrations().split_off(before);
    let from_0: BTreeSet<_> =
        registrations.iter().filter(|r| r.checkpoint_ts == 0).map(|r| r.region).collect();
    assert_eq!(from_0.len(), unfinished);
}

#[tokio::test]
async fn trap_keys_deleted_while_a_copy_is_down_and_gc_runs_leave_the_target() {
    let (source, target, mut feed) = half_copied().await;
    feed.kill();
    for key in target.sim().dump(DEFAULT).keys().step_by(3) {
        source.sim().delete(DEFAULT, key);
    }
    source.sim().collect_garbage(Duration::ZERO);
    finish(&mut feed, &source, &target).await;
}

#[tokio::test]
async fn trap_a_copy_that_lost_its_hold_while_down_does_not_continue() {
    let (source, target, mut feed) = half_copied().await;
    feed.kill();
    source.sim().delete(DEFAULT, target.sim().dump(DEFAULT).keys().next().unwrap());
    source.sim().expire_service_safepoints();
    let collected = source.sim().collect_garbage(Duration::ZERO);
    source.sim().pause_scans(false);
    feed.run(&[]).await.assert_refused(&[&collected.to_string()]);
}
