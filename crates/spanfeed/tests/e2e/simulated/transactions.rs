//! Transactional feeds under faults.

use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT, Version};
use spanfeed_testkit::txn::CommitMode;
use spanfeed_testkit::workload::pairs;
use spanfeed_testkit::{Api, Bank, Cluster, Process, until};

use super::{cut, subscribed};
use crate::common::{command, json_lines, let_pass, started};
use crate::transactions::{TXN, assert_source_states, sample, txn_feed};

async fn txn_pair(source: Config, target: Config) -> (Cluster, Cluster) {
    let start = |config| Cluster::simulated(Config { transactional: true, ..config });
    tokio::join!(start(source), start(target))
}

async fn assert_same(source: &Cluster, target: &Cluster) {
    let expected = source.sim().snapshot(DEFAULT, source.now().await);
    let mut actual = target.sim().snapshot(DEFAULT, target.now().await);
    // API V1 has no other place for the applied-ts record.
    actual.retain(|key, _| !key.starts_with(b"\xff\xff\xffspanfeed/applied/"));
    assert!(!expected.is_empty() && actual == expected);
}

async fn chaos(seed: u64, version: Version, api_version: Api) {
    let config = |seed, regions| Config { seed, version, api_version, ..cut(40, regions) };
    let (source, target) = txn_pair(config(seed, 6), config(seed + 100, 4)).await;
    let mut feed = started(txn_feed(&source, &target.uri()).args(&["--end-key", "72"])).await;
    let mut modes = CommitMode::ALL.to_vec();
    modes.retain(|&mode| mode != CommitMode::Pipelined || version >= Version::V8_1);
    let (bank, mut seen) = (Bank::open_with(source.txn(), seed, &modes).await, Vec::new());
    source.sim().set_chaos(true);
    target.sim().set_chaos(true);
    for seconds in [8, 1, 12, 3] {
        let reading = async {
            loop {
                seen.push(target.txn().scan().await);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(seconds), reading).await;
        feed.kill();
        feed.spawn(&[]);
    }
    for cluster in [&source, &target] {
        cluster.sim().set_chaos(false);
        assert!(cluster.sim().stats().chaos_faults > 10);
    }
    let history = bank.stop().await;
    sample(&feed, &source, &target, &mut seen).await;
    assert_source_states(&history, &seen);
    assert_same(&source, &target).await;
}

#[tokio::test]
async fn chaos_on_8_5() {
    chaos(1, Version::V8_5, Api::V2).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn chaos_on_6_5_with_api_v1() {
    chaos(2, Version::V6_5, Api::V1).await;
}

#[tokio::test]
async fn hazard_a_valueless_prewrite_and_its_commit_overtake_the_scans_prewrite() {
    let source = Cluster::simulated(Config { transactional: true, ..Config::default() }).await;
    let (sim, long) = (source.sim(), "v".repeat(300));
    let mut txn = sim.begin(DEFAULT);
    txn.put("k", &long);
    sim.pause_scans(true);
    let watch = Process::spawn(command("watch", &source, &TXN).args(["--output", "json"]));
    until("the scan to start", || async { sim.stats().unfinished_scans == 1 }).await;
    let_pass(&source, Duration::from_secs(1)).await;
    txn.repeat_without_value("k").commit();
    let_pass(&source, Duration::from_secs(1)).await;
    sim.pause_scans(false);
    sim.begin(DEFAULT).put("last", "1").commit();
    watch.wait_for_output("\"last\"").await;
    let output = watch.stdout();
    let mut puts = json_lines(&output[..output.rfind('\n').unwrap()]);
    puts.retain(|line| line["key"] == "k");
    assert_eq!(puts.iter().map(|line| line["value"].as_str()).collect::<Vec<_>>(), [Some(&*long)]);
    assert_eq!(sim.registrations().len(), 1);
}

#[tokio::test]
async fn a_transaction_of_more_keys_than_memory_can_index_is_scanned_again() {
    let (source, target) = txn_pair(cut(50_000, 2), Config::default()).await;
    let feed = started(txn_feed(&source, &target.uri()).args(&["--memory", "4MiB"])).await;
    subscribed(&source, 2).await;
    let (mut txn, mut writes) = (source.sim().begin(DEFAULT), pairs(1, 50_000, 8));
    for _ in 0..100 {
        txn.put_all(writes.by_ref().take(500).map(|put| (put.key, put.value)));
        tokio::task::yield_now().await;
    }
    feed.wait_for_metric("rows_total", 50_000.0).await;
    assert!(feed.metric("memory_bytes").await < f64::from(4 << 20));
    txn.commit();
    feed.catch_up(&source).await;
    assert!(feed.metric("regions_released_total").await > 0.0);
    assert_same(&source, &target).await;
}

#[tokio::test]
async fn a_copy_resumes_after_kill_9_at_its_snapshot_and_stops_if_that_is_collected() {
    let (source, target) = txn_pair(cut(4000, 8), Config::default()).await;
    let sim = source.sim();
    sim.begin(DEFAULT).put_all(pairs(1, 4000, 500).map(|put| (put.key, put.value))).commit();
    let_pass(&source, Duration::from_secs(7)).await;
    let copy = |uri: String| txn_feed(&source, &uri).args(&["--copy", "--memory", "4MiB"]);
    let (mut feed, mut doomed) = (copy(target.uri()), copy("blackhole://".into()));
    feed.start_with(&["--rate-limit", "300"]).await;
    feed.wait_for_metric("changes_sent_total", 1000.0).await;
    let copied = feed.health().await["copied"].as_f64().unwrap();
    assert!(copied < 1.0, "{copied}");
    feed.kill();

    let mut deletes = sim.begin(DEFAULT);
    pairs(1, 4000, 1).step_by(40).for_each(|put| _ = deletes.delete(put.key));
    deletes.commit();
    sim.collect_garbage(Duration::ZERO);
    feed.start().await;
    feed.catch_up(&source).await;
    assert!(feed.metric("changes_received_total").await < 3500.0);
    assert_same(&source, &target).await;
    feed.stop().await;

    doomed.start_with(&["--rate-limit", "100"]).await;
    sim.collect_garbage_carelessly();
    doomed.process().exit().await.assert_code(1);
    assert!(doomed.process().stderr().contains("GC safepoint"));
}
