//! Kinds of target, keyspaces, TLS and TTLs.

use std::time::Duration;

use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{Api, Certs, Feed, Options, Workload, assert_equal, until};

use crate::common::*;

#[tokio::test]
async fn mutual_tls_on_both_sides_with_different_authorities() {
    let secured = |certs: &Certs| Options { tls: Some(certs.clone()), ..Options::default() };
    let (ours, theirs) = (Certs::generate(), Certs::generate());
    let (source, target) = pair_of(secured(&ours), secured(&theirs)).await;
    let feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 1);
    workload.advance(30).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
    let repair = ["--sink-uri", &target.uri(), "--repair"];
    run(&mut command("verify", &source, &repair[..2])).await.assert_code(0);
    run(&mut command("verify", &source, &repair)).await.assert_refused(&["feed"]);

    let flags = |tls: &[&str]| {
        ["--pd", &source.addrs()].iter().chain(tls).map(ToString::to_string).collect()
    };
    let mut wrong_authority = Feed::with_source(BINARY, flags(&theirs.flags()), "blackhole://");
    let mut no_tls = Feed::with_source(BINARY, flags(&[]), "blackhole://");
    let mut wrong_for_target =
        Feed::new(BINARY, &source, &format!("tikv://{}/?{}", target.addrs(), ours.query()));
    let exits = tokio::join!(wrong_authority.run(&[]), no_tls.run(&[]), wrong_for_target.run(&[]));
    exits.0.assert_refused(&["certificate"]);
    exits.1.assert_refused(&Vec::from_iter(source.addrs().split(',')));
    exits.2.assert_refused(&["certificate", &target.addrs()]);
}

#[tokio::test]
async fn one_keyspace_goes_to_another_and_its_neighbours_stay_apart() {
    let (source, target) = pair_of(keyspaces(&["a", "b", "c"]), keyspaces(&["z"])).await;
    for name in ["DEFAULT", "a", "b", "c"] {
        source.keyspace(name).await.put("old", name).await;
    }
    let feed = Feed::new(BINARY, &source, &target.uri_with("keyspace=z")).args(&[
        "--keyspace",
        "b",
        "--copy",
    ]);
    let feed = started(feed).await;
    for name in ["DEFAULT", "a", "b", "c"] {
        source.keyspace(name).await.put("new", name).await;
    }
    feed.catch_up(&source).await;
    assert_eq!(listing(&target.keyspace("z").await).await, "new=b old=b");
    assert_eq!(listing(target.client()).await, "");
}

#[tokio::test]
async fn a_target_that_overlaps_its_source_is_refused_and_another_keyspace_of_it_is_not() {
    let cluster = spanfeed_testkit::Cluster::start(keyspaces(&["a"])).await;
    // The cluster is recognised by its id, however its address is spelled.
    for uri in
        [cluster.uri(), cluster.uri_with("keyspace=DEFAULT").replace("127.0.0.1", "localhost")]
    {
        Feed::new(BINARY, &cluster, &uri).run(&[]).await.assert_refused(&["source"]);
    }
    assert!(cluster.gc_holds().await.is_empty(), "a refused feed holds nothing");

    let _feed = started(Feed::new(BINARY, &cluster, &cluster.uri_with("keyspace=a"))).await;
    put_each(cluster.client(), "k=v").await;
    wait_for_listing(&cluster.keyspace("a").await, "k=v").await;
}

#[tokio::test]
async fn an_api_v1_target_takes_plain_keys_and_stops_at_a_ttl() {
    let (source, target) =
        pair_of(Options::default(), Options { api: Api::V1, ..Options::default() }).await;
    target.split(key(50)).await;
    let feed = started(feed(&source, &target)).await;
    source.client().put_all(pairs(1, 100, 50)).await;
    source.client().delete(key(70)).await;
    feed.catch_up(&source).await;
    assert_equal(source.client(), target.client()).await;

    source.client().put_with_ttl("mortal", "1", 3600).await;
    feed.process().exit().await.assert_refused(&["mortal", "enable-ttl"]);
    assert_eq!(target.client().get("mortal").await, None, "a key must not lose its TTL in silence");
}

#[tokio::test]
async fn an_api_v1ttl_target_keeps_ttls() {
    let (source, target) =
        pair_of(Options::default(), Options { api: Api::V1Ttl, ..Options::default() }).await;
    target.split(key(100)).await;
    let feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 2);
    workload.advance(80).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn the_parameters_of_a_tikv_uri_are_taken() {
    let (source, target) = pair().await;
    let uri = target.uri_with("for-cas=true&concurrency=1&write-timeout=10s");
    let feed = started(Feed::new(BINARY, &source, &uri)).await;
    let workload = Workload::start(source.client(), 3);
    workload.advance(60).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn hazard_ttls_are_kept_and_an_expired_put_becomes_a_delete() {
    let (source, target) = pair().await;
    let (mut feed, client) = (started(feed(&source, &target)).await, source.client());
    client.put_with_ttl("hour", "1", 3600).await;
    client.put_with_ttl("reprieved", "1", 3600).await;
    put_each(client, "for-ever=1 reprieved=2 overwritten=old").await;
    feed.catch_up(&source).await;
    assert_equal(client, target.client()).await;
    assert!((3400..=3601).contains(&target.client().ttl("hour").await.unwrap()));
    assert_eq!(target.client().ttl("reprieved").await.unwrap(), 0);
    feed.stop().await;

    client.put_with_ttl("overwritten", "brief", 1).await;
    until("the key to expire", || async { client.get("overwritten").await.is_none() }).await;
    // The time spent waiting for delivery must come off the TTL.
    client.put_with_ttl("delayed", "1", 1000).await;
    let_pass(&source, Duration::from_secs(6)).await;
    feed.start().await;
    feed.catch_up(&source).await;
    assert_eq!(listing(target.client()).await, "delayed=1 for-ever=1 hour=1 reprieved=2");
    let (ours, theirs) =
        (client.ttl("delayed").await.unwrap(), target.client().ttl("delayed").await.unwrap());
    assert!(theirs <= ours + 4, "{theirs} s are left in the target and {ours} s in the source");
}
