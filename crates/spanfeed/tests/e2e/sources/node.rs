//! What all the feeds of a node together ask of a store.

use futures::future::join_all;
use spanfeed_testkit::sim::{Config, DEFAULT, StreamEnd, Version};
use spanfeed_testkit::workload::{self, key};
use spanfeed_testkit::{Cluster, Contents, Nodes, Options, Workload, until};

use crate::common::*;
use crate::kafka::quick;

const SCANS_PER_STORE: usize = 16;
const STREAMS_PER_STORE: usize = 4;
const FEEDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// One store, with a region for each of the first keys of a workload.
fn store(version: Version, regions: usize) -> Config {
    let split_keys = (1..regions).map(|index| key(index).into_bytes()).collect();
    Config { version, split_keys, ..quick() }
}

/// Each feed goes into the keyspace of its name.
async fn create_all(nodes: &Nodes, target: &Cluster, args: &[&str]) {
    for feed in FEEDS {
        nodes.create(feed, &target.uri_with(&format!("keyspace={feed}")), args).await;
    }
}

async fn assert_replicated_by(feeds: &[&str], nodes: &Nodes, target: &Cluster) {
    join_all(feeds.iter().map(|feed| nodes.catch_up(feed))).await;
    let expected = Contents::read(nodes.source.client()).await;
    assert!(!expected.0.is_empty());
    for feed in feeds {
        expected.assert_same(&Contents::read(&target.keyspace(feed).await).await);
    }
}

async fn copy_through_hanging_scans(version: Version) -> Nodes {
    let mut nodes = Nodes::simulated(BINARY, store(version, 40)).await;
    let target = Cluster::start(keyspaces(&FEEDS)).await;
    nodes.start(1).await;
    let sim = nodes.source.sim();
    sim.batch_put(DEFAULT, (0..40).map(|index| (key(index), "1")));
    sim.pause_scans(true);
    create_all(&nodes, &target, &["--copy"]).await;
    until("every slot to be taken", || async { sim.stats().unfinished_scans >= SCANS_PER_STORE })
        .await;
    sim.pause_scans(false);
    assert_replicated_by(&FEEDS, &nodes, &target).await;
    assert_eq!(sim.stats().unfinished_scans_peak, SCANS_PER_STORE);
    nodes
}

#[tokio::test(flavor = "multi_thread")]
async fn the_feeds_of_a_node_have_one_limit_of_scans_on_a_store_that_cannot_share_streams() {
    copy_through_hanging_scans(Version::V6_5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_feeds_of_a_node_share_streams_and_leave_nothing_behind_in_the_store() {
    let mut nodes = copy_through_hanging_scans(Version::V8_1).await;
    let sim = nodes.source.sim();
    let before = sim.stats();
    assert!(before.streams <= STREAMS_PER_STORE, "{before:?}");

    nodes.changefeed("pause", "a", &[]).await;
    let remaining = before.subscriptions / FEEDS.len() * (FEEDS.len() - 1);
    until("its subscriptions to end", || async { sim.stats().subscriptions == remaining }).await;
    nodes.catch_up("b").await;
    assert_eq!(sim.stats().registrations, before.registrations, "the others were disturbed");

    sim.end_streams(sim.store_ids()[0], StreamEnd::Silent);
    nodes.catch_up("b").await;

    nodes[0].stop().await;
    let after = nodes.source.sim().stats();
    assert_eq!((after.streams, after.subscriptions, after.streams_reset), (0, 0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn feeds_of_the_same_regions_each_get_every_change_through_splits_merges_and_a_pause() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    let target =
        Cluster::simulated(Config { keyspaces: FEEDS.map(String::from).into(), ..quick() }).await;
    nodes.start(1).await;
    create_all(&nodes, &target, &[]).await;
    let workload = Workload::start(nodes.source.client(), 1);
    for at in [60, 120] {
        workload.advance(20).await;
        nodes.source.split(key(at)).await;
    }
    nodes.changefeed("pause", "a", &[]).await;
    workload.advance(20).await;
    nodes.source.merge(key(0), key(60)).await;
    nodes.changefeed("resume", "a", &[]).await;
    workload.advance(20).await;
    workload.stop().await;
    assert_replicated_by(&FEEDS, &nodes, &target).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_waits_for_its_sink_holds_up_no_other_feed_and_still_ends() {
    let nodes = Nodes::simulated(BINARY, store(Version::V8_1, 1)).await;
    let mut nodes = nodes.args(&["--memory=4MiB"]);
    let (prompt, slow) = tokio::join!(Cluster::simulated(quick()), Cluster::simulated(quick()));
    nodes.start(1).await;
    let sim = nodes.source.sim();
    sim.batch_put(DEFAULT, workload::pairs(1, 400, 50_000).map(|put| (put.key, put.value)));
    nodes.create("prompt", &prompt.uri(), &["--key-prefix", "~"]).await;
    nodes.catch_up("prompt").await;

    slow.sim().slow_writes(std::time::Duration::ZERO, Some(200_000));
    nodes.create("slow", &slow.uri(), &["--copy"]).await;
    until("a second stream", || async { sim.stats().streams == 2 }).await;
    // The slow feed may let go of its scan for a while, and a round in which it does shows nothing.
    until("a change to arrive while the slow scan runs", || async {
        let was_scanning = sim.stats().unfinished_scans == 1;
        let ts = sim.put(DEFAULT, "~live", "1");
        nodes.wait_for_checkpoint("prompt", ts).await;
        was_scanning && sim.stats().unfinished_scans == 1
    })
    .await;
    assert_eq!(listing(prompt.client()).await, "~live=1");

    slow.sim().slow_writes(std::time::Duration::ZERO, None);
    nodes.catch_up("slow").await;
    assert_eq!(slow.sim().dump(DEFAULT).len(), 401);
}
