//! Other writers' locks, and garbage collection that a feed cannot hold.

use spanfeed_testkit::sim::{Config, DEFAULT, Version};
use spanfeed_testkit::txn::{Orphan, put};
use spanfeed_testkit::{Api, Cluster, Feed};

use crate::common::*;
use crate::transactions::{on, txn_feed};

#[tokio::test]
async fn a_shared_lock_is_left_alone_and_the_dead_lock_beside_it_is_resolved() {
    let config = Config { version: Version::V8_5, transactional: true, ..Config::default() };
    let source = Cluster::simulated(config).await;
    let feed = started(txn_feed(&source, "blackhole://")).await;
    source.sim().hold_shared_lock(DEFAULT, "parent");
    source.txn().abandon(Orphan::PrimaryExpired, &[put("a", "1"), put("z", "1")]).await;
    feed.catch_up(&source).await;
    assert_eq!(source.sim().locks(), []);
    assert_eq!(source.sim().violations(), [""; 0]);
}

#[tokio::test]
async fn rolling_back_a_dead_transaction_is_logged_with_its_start_ts() {
    let source = Cluster::start(on(Api::V2)).await;
    let feed = started(txn_feed(&source, "blackhole://")).await;
    source.txn().abandon(Orphan::PrimaryExpired, &[put("a", "1"), put("z", "1")]).await;
    let start_ts = source.txn().locks().await[0].lock_version;
    feed.catch_up(&source).await;

    let log = feed.stop().await.stderr;
    let line =
        log.lines().find(|line| line.contains("rolled back the locks of a dead transaction"));
    assert!(line.is_some_and(|line| line.contains(&start_ts.to_string())), "{log}");
}

#[tokio::test]
async fn a_keyspace_with_garbage_collection_of_its_own_is_no_source_but_may_be_a_target() {
    let own = [
        [DEFAULT, "gc_management_type", "keyspace_level"],
        ["older", "gc_management_type", "keyspace_level_gc"],
        ["oldest", "safe_point_version", "v2"],
    ];
    let unified = ["unified", "gc_management_type", "unified"];
    let config = Config {
        keyspaces: ["older", "oldest", "unified"].map(String::from).into(),
        keyspace_settings: own.iter().chain([&unified]).map(|it| it.map(String::from)).collect(),
        ..Config::default()
    };
    let source = Cluster::simulated(config).await;
    for [keyspace, key, _] in own {
        let flags = ["--keyspace", keyspace];
        let exit = Feed::new(BINARY, &source, "blackhole://").run(&flags).await;
        exit.assert_refused(&[keyspace, key, "garbage collection of its own"]);
        run(&mut command("check", &source, &flags)).await.assert_code(1);
    }
    assert!(source.gc_holds().await.is_empty());

    source.keyspace("unified").await.put("k", "1").await;
    let feed = Feed::new(BINARY, &source, &source.uri_with("keyspace=older"));
    let _feed = started(feed.args(&["--keyspace", "unified", "--copy"])).await;
    wait_for_listing(&source.keyspace("older").await, "k=1").await;
}
