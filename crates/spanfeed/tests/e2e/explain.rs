//! "Why is it behind?" Each test brings a cause about, and asks the API and the command line.

use std::process::Command;
use std::time::Duration;

use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::Shop;
use spanfeed_testkit::sim::{Config, DEFAULT, Refusal, ResolvedFault};
use spanfeed_testkit::storage::{Fault, Minio, Proxy};
use spanfeed_testkit::{Api, Cluster, Nodes, eventually, until};

use crate::common::{BINARY, run};
use crate::kafka::quick;

const NOWHERE: &str = "blackhole://";
/// The feed is behind from its first moment, which saves waiting for that.
const LATE: &str = "--start-ts=-1m";
const HOUR: Duration = Duration::from_secs(3600);

async fn node(source: Config, args: &[&str]) -> Nodes {
    let nodes = Nodes::simulated(BINARY, source).await;
    let mut nodes = nodes.config("capture-session-ttl = 600").args(args);
    nodes.start(1).await;
    nodes
}

/// Waits until the feed `f` is explained by `cause`, in a sentence that has all of `words`.
async fn expect(nodes: &Nodes, cause: &str, words: &[&str]) {
    let has_words = |answer: &str| words.iter().all(|word| answer.contains(word));
    let next_step = eventually(&format!("the cause {cause}, with {words:?}"), || async {
        let reply = nodes.api("changefeeds/f/explain").await;
        let is_right = reply["cause"] == cause && has_words(reply["answer"].as_str().unwrap());
        is_right.then(|| reply["next_step"].as_str().unwrap().to_owned()).ok_or(reply)
    })
    .await;
    assert_eq!(next_step.is_empty(), cause == "none");
    eventually("the command to say the same", || async {
        let output = nodes.changefeed("explain", "f", &[]).await;
        let (answer, rest) = output.split_once('\n').unwrap();
        let is_same = rest.trim_start_matches("Next step: ").trim_end() == next_step;
        if is_same && has_words(answer) { Ok(()) } else { Err(output.clone()) }
    })
    .await;
}

async fn expect_recovery(nodes: &Nodes) {
    expect(nodes, "none", &["f is not behind"]).await;
}

/// 24 MB.
fn fill(source: &Cluster) {
    for index in 0..240 {
        source.sim().put(DEFAULT, format!("key{index:03}"), vec![b'v'; 100_000]);
    }
}

#[tokio::test]
async fn a_region_that_has_no_leader_or_does_not_resolve() {
    let split_keys = vec![b"m".into()];
    let nodes = node(Config { stores: 2, split_keys, ..quick() }, &[]).await;
    let source = nodes.source.sim();
    let (healthy, region) = (source.region_of(DEFAULT, "a"), source.region_of(DEFAULT, "m").id);
    let store = source.store_ids().into_iter().find(|id| *id != healthy.leader).unwrap();
    source.move_leader_to(region, store);
    source.hide_leader(region, HOUR);
    source.set_resolved_fault(region, Some(ResolvedFault::Zero));
    nodes.create("f", NOWHERE, &[LATE]).await;
    let named = format!("region {region} (from key \"m\")");
    expect(&nodes, "region", &["no leader", &named]).await;

    source.set_pd_lag(Duration::ZERO);
    expect(&nodes, "region", &[&format!("store {store} at"), "resolved ts", &named]).await;
    source.set_resolved_fault(region, None);
    expect_recovery(&nodes).await;
}

#[tokio::test]
async fn a_region_that_its_store_keeps_refusing() {
    let nodes = node(Config { scans_max: 0, ..quick() }, &[]).await;
    nodes.create("f", NOWHERE, &[LATE]).await;
    expect(&nodes, "region", &["keeps refusing region", "server_is_busy"]).await;
}

#[tokio::test]
async fn a_scan_that_does_not_end_and_then_a_store_that_is_down() {
    let nodes = node(quick(), &[]).await;
    let source = nodes.source.sim();
    let region = source.region_of(DEFAULT, "a");
    let store = format!("store {} at {}", region.leader, source.store_addr(region.leader));
    source.pause_scans(true);
    nodes.create("f", NOWHERE, &["--copy"]).await;
    expect(&nodes, "scan", &["0% copied", &store, &format!("scanning region {}", region.id)]).await;

    source.kill_store(region.leader);
    expect(&nodes, "store", &[&store, "does not answer"]).await;
    source.pause_scans(false);
    source.restart_store(region.leader);
    expect_recovery(&nodes).await;
}

#[tokio::test]
async fn the_snapshot_of_a_transactional_copy() {
    let config = Config { transactional: true, ..quick() };
    let (nodes, target) =
        tokio::join!(node(config.clone(), &["--memory=4MiB"]), Cluster::simulated(config));
    let pairs = (0..1000).map(|index| (format!("key{index:03}"), vec![b'v'; 10_000]));
    nodes.source.sim().begin(DEFAULT).put_all(pairs).commit();
    target.sim().slow_writes(Duration::from_millis(500), None);
    nodes.create("f", &target.uri(), &["--mode=txn", "--copy"]).await;
    expect(&nodes, "scan", &["% copied", "still reading the source's snapshot"]).await;
}

#[tokio::test]
async fn a_lock() {
    let nodes = node(Config { transactional: true, ..quick() }, &[]).await;
    nodes.create("f", NOWHERE, &["--mode=txn"]).await;
    let mut live = nodes.source.sim().begin(DEFAULT).ttl(HOUR);
    live.put("order/7", "1");
    expect(&nodes, "lock", &[&live.start_ts().to_string(), "key \"order/7\""]).await;
    live.commit();
    expect_recovery(&nodes).await;
}

#[tokio::test]
async fn a_sink_that_refuses_and_then_a_rate_limit() {
    let (nodes, target) = tokio::join!(node(quick(), &[]), Cluster::simulated(quick()));
    nodes.source.sim().batch_put(DEFAULT, (0..2000).map(|index| (index.to_string(), "1")));
    target.sim().refuse_writes(Some(Refusal::ServerIsBusy));
    nodes.create("f", &target.uri(), &[LATE, "--rate-limit=5"]).await;
    expect(&nodes, "sink", &["the sink takes none"]).await;

    target.sim().refuse_writes(None);
    expect(&nodes, "rate-limit", &["rate limit of 5 a second"]).await;
    nodes.changefeed("update", "f", &["--rate-limit=none", "--no-confirm"]).await;
    expect_recovery(&nodes).await;
}

#[tokio::test]
async fn a_slow_sink() {
    let (nodes, target) = tokio::join!(node(quick(), &[]), Cluster::simulated(quick()));
    fill(&nodes.source);
    target.sim().slow_writes(Duration::from_secs(2), None);
    nodes.create("f", &target.uri_with("concurrency=1"), &[LATE]).await;
    expect(&nodes, "sink", &["the sink has yet to confirm"]).await;
}

#[tokio::test]
async fn a_backlog_beyond_the_memory_budget() {
    let nodes = node(quick(), &["--memory=4MiB"]).await;
    let target = Cluster::simulated(quick()).await;
    fill(&nodes.source);
    target.sim().slow_writes(Duration::from_secs(2), None);
    nodes.create("f", &target.uri(), &[LATE]).await;
    expect(&nodes, "memory", &["--memory", &nodes[0].addr.to_string()]).await;
}

#[tokio::test]
async fn a_backlog_beyond_the_disk_budget() {
    let nodes = node(quick(), &["--memory=4MiB", "--disk=1MiB"]).await;
    fill(&nodes.source);
    nodes.source.sim().slow_scans(Some(2 << 20));
    nodes.create("f", NOWHERE, &[LATE, "--delivery=ordered"]).await;
    expect(&nodes, "disk", &["--disk", "a subrange at a time"]).await;
}

#[tokio::test]
async fn a_redo_upload() {
    let (nodes, minio) = tokio::join!(node(quick(), &[]), Minio::start());
    let (proxy, file) = (Proxy::start(&minio).await, tempfile::NamedTempFile::new().unwrap());
    let log = format!("[consistent]\nlevel = 'eventual'\nstorage = '{}'", proxy.uri("f"));
    std::fs::write(&file, log).unwrap();
    proxy.set(|it| (it.starts_with("PUT") && it.contains(".log")).then_some(Fault::Fail));
    nodes.source.sim().put(DEFAULT, "a", "1");
    nodes.create("f", NOWHERE, &[LATE, "--config", file.path().to_str().unwrap()]).await;
    until("a failure", || async { proxy.requests().iter().any(|it| it.1.is_some()) }).await;
    expect(&nodes, "redo", &["redo log has yet to be uploaded"]).await;
    proxy.set(|_| None);
    expect_recovery(&nodes).await;
}

#[tokio::test]
async fn a_region_of_one_span_that_holds_the_redo_log_of_all() {
    let source = Config { split_keys: vec![b"m".into()], stores: 2, ..quick() };
    let config = "capture-session-ttl = 600\n[scheduler]\nsplit-regions = 2";
    let mut nodes = Nodes::simulated(BINARY, source).await.config(config);
    nodes.start(2).await;
    let (source, folder) = (nodes.source.sim(), tempfile::tempdir().unwrap());
    let (healthy, region) = (source.region_of(DEFAULT, "a"), source.region_of(DEFAULT, "m").id);
    let store = source.store_ids().into_iter().find(|id| *id != healthy.leader).unwrap();
    source.move_leader_to(region, store);
    nodes.create("f", &format!("redo://file://{}", folder.path().display()), &[]).await;
    nodes.wait_for_spans("f", "spread", |spans| spans.len() == 2).await;
    source.set_resolved_fault(region, Some(ResolvedFault::Stuck));
    until("the first span to wait for the log", || async {
        let stored = nodes.etcd.read("/spanfeed/").await;
        stored.iter().any(|(_, it)| it.value.contains(r#""kind":"redo""#))
    })
    .await;
    expect(&nodes, "region", &[&format!("resolved ts of region {region}")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ddl_that_waits_in_the_sink() {
    let source = Config { api_version: Api::V1, transactional: true, ..quick() };
    let (nodes, server) = tokio::join!(node(source, &[]), Mariadb::start());
    let mut shop = Shop::open(nodes.source.sim(), 1);
    nodes.create("f", &server.uri(), &["--mode=table", "--copy"]).await;
    nodes.catch_up("f").await;
    // A reader that sleeps keeps the table from being altered.
    server.sql(
        "SET GLOBAL event_scheduler = ON; CREATE EVENT shop.reader ON SCHEDULE AT NOW() \
         DO SELECT SLEEP(3600) INTO @slept FROM shop.item LIMIT 1",
    );
    let reader = eventually("the reader to sleep", || async {
        let query = "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'";
        server.sql(query).trim().parse::<u64>()
    })
    .await;
    (0..25).for_each(|_| shop.step(nodes.source.sim()));
    expect(&nodes, "ddl", &["ALTER TABLE", "shelf1"]).await;
    server.sql(&format!("KILL {reader}"));
    expect_recovery(&nodes).await;
}

#[tokio::test]
async fn the_late_writes_of_a_lost_node() {
    let (nodes, target) = tokio::join!(node(quick(), &[]), Cluster::simulated(quick()));
    nodes.source.sim().pause_scans(true);
    nodes.create("f", &target.uri_with("write-timeout=60s"), &[LATE]).await;
    expect(&nodes, "scan", &[]).await;
    nodes.revoke_lease(0).await;
    nodes.source.sim().pause_scans(false);
    expect(&nodes, "late-writes", &["may still land"]).await;
}

#[tokio::test]
async fn a_frozen_node() {
    let mut nodes = node(quick(), &[]).await;
    nodes.create("f", NOWHERE, &[]).await;
    nodes.catch_up("f").await;
    expect_recovery(&nodes).await;
    nodes[0].freeze();
    let reason = format!("node {} reports neither progress nor a cause", nodes[0].addr);
    eventually(&reason, || async {
        let output = nodes.changefeed("explain", "f", &[]).await;
        if output.contains(&reason) { Ok(()) } else { Err(output) }
    })
    .await;
}

#[tokio::test]
async fn an_error_a_pause_no_node_and_collected_changes() {
    let mut nodes = node(quick(), &[]).await;
    nodes.create("f", "redo://file:///dev/null/log", &["--no-check"]).await;
    expect(&nodes, "error", &["keeps failing", "/dev/null"]).await;
    nodes.changefeed("pause", "f", &[]).await;
    expect(&nodes, "paused", &["because it is paused"]).await;

    let through_node = async |feed: &str| {
        let url = nodes[0].url("");
        let args = ["cli", "changefeed", "explain", "-c", feed, "--server", &url];
        run(Command::new(BINARY).args(args)).await
    };
    assert!(through_node("f").await.assert_code(0).stdout.contains("paused.\nNext step: Resume"));
    for unknown in [through_node("g").await, nodes.try_cli(&["changefeed", "explain", "-cg"]).await]
    {
        assert!(unknown.assert_code(1).stderr.contains("ErrChangeFeedNotExists"), "{unknown:?}");
    }

    nodes[0].stop().await;
    nodes.changefeed("resume", "f", &[]).await;
    assert!(nodes.changefeed("explain", "f", &[]).await.contains("because no node is running"));
    nodes.source.sim().collect_garbage_carelessly();
    nodes[0].start().await;
    expect(&nodes, "failed", &["has collected changes"]).await;
}
