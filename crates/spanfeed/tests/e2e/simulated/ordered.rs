//! The sorter's spill. A resolved ts that is stuck keeps changes in the sorter for as long as a test needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT, ResolvedFault};
use spanfeed_testkit::{Cluster, Feed, Put, until};

use super::{assert_same_values, cut, fill, pair, subscribed};
use crate::common::{feed, let_pass, started};

const KEYS: usize = 6000;
const VALUE: usize = 4096;

async fn stuck(config: Config) -> (Cluster, Cluster, Feed) {
    let source = Cluster::simulated(config).await;
    let target = Cluster::simulated(Config { history: true, ..Config::default() }).await;
    let feed =
        started(feed(&source, &target).args(&["--delivery", "ordered", "--memory", "4MiB"])).await;
    subscribed(&source, 1).await;
    set_fault(&source, Some(ResolvedFault::Stuck));
    (source, target, feed)
}

fn set_fault(source: &Cluster, fault: Option<ResolvedFault>) {
    source
        .sim()
        .regions()
        .iter()
        .for_each(|region| source.sim().set_resolved_fault(region.id, fault));
}

/// The files under a folder, with their sizes.
fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let sized = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    sized
        .flat_map(
            |(path, meta)| if meta.is_dir() { files(&path) } else { vec![(path, meta.len())] },
        )
        .collect()
}

fn spilled(feed: &Feed) -> usize {
    files(&feed.data_dir().join("spill")).iter().map(|&(_, size)| size as usize).sum()
}

fn damage(feed: &Feed) {
    for (path, size) in files(&feed.data_dir().join("spill")) {
        let file = fs::OpenOptions::new().write(true).open(path).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, b"damage", size / 2).unwrap();
    }
}

#[tokio::test]
async fn hazard_a_backlog_spills_and_ties_keep_their_order_on_disk() {
    let (source, target, feed) = stuck(cut(KEYS, 4)).await;
    source.client().put_all(["z", "a", "m"].map(|value| Put::new("tie", value))).await;
    fill(&source, 1, KEYS, VALUE).await;
    until("a spill", || async { spilled(&feed) > KEYS * VALUE / 3 }).await;
    assert_eq!(target.sim().stats().write_keys, 0, "nothing may leave ahead of the resolved ts");

    set_fault(&source, None);
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
    assert_eq!(target.sim().history(DEFAULT, "tie").last(), Some(&Some("m".into())));
    until("the spill to be removed", || async { spilled(&feed) == 0 }).await;

    source.client().put_all(["y", "b", "n"].map(|value| Put::new("tie", value))).await;
    feed.catch_up(&source).await;
    assert_eq!(target.sim().history(DEFAULT, "tie").last(), Some(&Some("n".into())));
}

#[tokio::test]
async fn a_damaged_run_is_read_again_from_the_source() {
    let (source, target, feed) = stuck(Config::default()).await;
    fill(&source, 1, KEYS, VALUE).await;
    feed.wait_for_metric("changes_received_total", KEYS as f64).await;
    until("a spill", || async { spilled(&feed) > KEYS * VALUE / 3 }).await;
    damage(&feed);
    set_fault(&source, None);
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
    assert!(source.sim().stats().scan_rows_sent > 0);
}

#[tokio::test]
async fn a_backlog_that_would_fit_in_memory_goes_through_the_disk_and_a_damaged_run_is_read_again()
{
    let (source, target) = pair(Config::default()).await;
    set_fault(&source, Some(ResolvedFault::Stuck));
    fill(&source, 1, KEYS, VALUE).await;
    let args = ["--delivery", "ordered", "--disk", "1GiB", "--start-ts", "-1m"];
    let feed = started(feed(&source, &target).args(&args)).await;
    feed.wait_for_metric("spill_bytes", (KEYS * VALUE / 2) as f64).await;
    damage(&feed);
    set_fault(&source, None);
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
    assert!(source.sim().stats().scan_rows_sent > KEYS as u64);
    until("the spill to be removed", || async { spilled(&feed) == 0 }).await;
}

#[tokio::test]
async fn a_backlog_larger_than_the_disk_goes_a_subrange_at_a_time() {
    let (source, target) = pair(cut(KEYS, 24)).await;
    fill(&source, 1, KEYS, VALUE).await;
    let args = ["--delivery", "ordered", "--memory", "4MiB", "--disk", "8MiB", "--start-ts", "-1m"];
    let (feed, end) = (started(feed(&source, &target).args(&args)).await, source.now().await);
    until("the backlog to drain", || async {
        assert!(spilled(&feed) <= 8 << 20);
        feed.checkpoint().await >= end
    })
    .await;
    assert_same_values(&source, &target);
}

#[tokio::test]
async fn one_key_with_more_versions_than_the_disk_holds_stops_the_feed_and_loses_nothing() {
    let (source, target) = pair(Config::default()).await;
    let args = ["--delivery", "ordered", "--memory", "4MiB", "--disk", "1MiB"];
    let mut feed = started(feed(&source, &target).args(&args)).await;
    subscribed(&source, 1).await;
    set_fault(&source, Some(ResolvedFault::Stuck));
    // No faster than the feed reads, or it would let go of the region and get only the newest version.
    for version in 1..=16 {
        source.sim().put(DEFAULT, "hot", vec![version; 256 << 10]);
        let_pass(&source, Duration::from_millis(200)).await;
    }
    feed.process().exit().await.assert_refused(&["--disk", "needs about"]);

    set_fault(&source, None);
    feed.start().await;
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
}
