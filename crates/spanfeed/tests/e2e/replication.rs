//! One cluster stays equal to another while both change shape and lose servers.

use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{Contents, Options, Put, Workload, assert_equal};

use crate::common::*;

#[tokio::test]
async fn every_kind_of_write_arrives_ahead_of_the_checkpoint_and_intact() {
    let (source, target) = pair().await;
    let (feed, client) = (started(feed(&source, &target)).await, source.client());
    // Their timestamps come from a cache, and lie seconds before the command.
    put_each(client, "plain=1 twice=1 twice=2 gone=1 back=1 empty=").await;
    for key in ["gone", "back", "never written"] {
        client.delete(key).await;
    }
    client.put("back", "2").await;
    client.put(b"\0\xff\x80", b"\0\x01\xfe").await;
    client.put_all([Put::new("tie", "z earlier"), Put::new("tie", "a later")]).await;
    wait_for_listing(
        target.client(),
        r"\x00\xff\x80=\x00\x01\xfe back=2 empty= plain=1 tie=a later twice=2",
    )
    .await;

    // Eager delivery waits for no resolved ts, so some write is readable while that is still below it.
    spanfeed_testkit::until("a write to outrun the resolved ts", || async {
        let value = source.now().await.to_string();
        let resolved = ts_in(&feed.health().await["resolved"]);
        client.put("eager", &value).await;
        wait_for_value(target.client(), "eager", &value).await;
        resolved == ts_in(&feed.health().await["resolved"])
    })
    .await;

    client.put("k".repeat(4000), vec![7; 1 << 20]).await;
    feed.catch_up(&source).await;
    assert_equal(client, target.client()).await;
}

#[tokio::test]
async fn splits_merges_and_leader_moves_in_the_source_lose_nothing() {
    let (source, target) = pair_of(three_stores(), Options::default()).await;
    let feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 1);
    for at in [50, 100, 150] {
        workload.advance(15).await;
        source.split(key(at)).await;
        source.move_leader(key(at)).await;
    }
    for (from, into) in [(50, 0), (150, 100), (0, 100)] {
        workload.advance(15).await;
        source.merge(key(from), key(into)).await;
        source.move_leader(key(into)).await;
    }
    workload.advance(15).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
    assert_eq!(feed.metric("regions").await, 1.0, "the pieces of a merged region are joined again");
}

#[tokio::test]
async fn splits_merges_leader_moves_and_a_dead_store_in_the_target_lose_nothing() {
    let (source, target) = pair_of(Options::default(), three_stores()).await;
    let feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 2);
    for at in [70, 140] {
        workload.advance(20).await;
        target.split(key(at)).await;
        target.move_leader(key(at)).await;
    }
    target.merge(key(70), key(0)).await;
    workload.advance(20).await;
    target.kill_store(target.leader_of(key(0)).await).await;
    workload.advance(40).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn a_source_store_dies_and_comes_back() {
    let (source, target) = pair_of(three_stores(), Options::default()).await;
    source.split(key(100)).await;
    source.move_leader(key(100)).await;
    let feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 3);
    workload.advance(30).await;
    let store = source.leader_of(key(0)).await;
    source.kill_store(store).await;
    workload.advance(30).await;
    feed.catch_up(&source).await;

    source.restart_store(store).await;
    while source.leader_of(key(0)).await != store {
        source.move_leader(key(0)).await;
    }
    workload.advance(30).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn a_source_store_goes_silent_with_its_connections_open() {
    let (source, target) = pair_of(three_stores(), Options::default()).await;
    let feed = started(feed(&source, &target)).await;
    put_each(source.client(), "before=1").await;
    wait_for_listing(target.client(), "before=1").await;
    let store = source.leader_of("before").await;
    source.freeze_store(store).await;
    spanfeed_testkit::until("a new leader", || async { source.leader_of("before").await != store })
        .await;
    put_each(&source.keyspace("DEFAULT").await, "during=1").await;
    feed.catch_up(&source).await;
    assert_eq!(listing(target.client()).await, "before=1 during=1");
}

#[tokio::test]
async fn the_pd_leader_is_killed() {
    survives(async |source| source.kill_pd_leader().await).await;
}

#[tokio::test]
async fn hazard_the_pd_leader_goes_silent_with_its_connections_open() {
    survives(async |source| source.freeze_pd_leader().await).await;
}

/// A split afterwards and a GC hold that moves both need the new leader.
async fn survives(fault: impl AsyncFn(&spanfeed_testkit::Cluster)) {
    let (source, target) =
        pair_of(Options { pd_members: 3, ..Options::default() }, Options::default()).await;
    let feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 4);
    workload.advance(20).await;
    fault(&source).await;
    let after = source.now().await;
    source.split(key(100)).await;
    workload.advance(20).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
    let moved =
        || async { source.gc_holds().await.iter().any(|(id, &ts)| is_hold(id) && ts >= after) };
    spanfeed_testkit::until("the GC hold to move", moved).await;
}

#[tokio::test]
async fn hazard_a_region_splits_and_merges_across_the_edge_of_the_range() {
    let (source, target) = pair().await;
    source.split(key(50)).await;
    source.split(key(150)).await;
    let (start, end) = (key(50), key(150));
    let feed = started(feed(&source, &target).args(&[
        "--format",
        "raw",
        "--start-key",
        &start,
        "--end-key",
        &end,
    ]))
    .await;
    let workload = Workload::start(source.client(), 5);
    source.split(key(100)).await;
    for (from, into) in [(100, 50), (50, 0), (150, 0)] {
        workload.advance(25).await;
        source.merge(key(from), key(into)).await;
    }
    workload.advance(25).await;
    let mut inside = workload.stop().await;
    inside.0.retain(|key, _| (start.as_bytes()..end.as_bytes()).contains(&&**key));
    feed.catch_up(&source).await;
    inside.assert_same(&Contents::read(target.client()).await);
}

#[tokio::test]
async fn hazard_one_flush_holds_put_delete_put_and_more_than_a_raft_entry() {
    let (source, target) = pair().await;
    let feed = started(feed(&source, &target)).await;
    put_each(source.client(), "warm=1").await;
    wait_for_listing(target.client(), "warm=1").await;
    // The feed has not heard of this, so its first request is refused and made again.
    target.split("m").await;
    let store = target.leader_of(key(0)).await;
    target.freeze_store(store).await;
    source.client().put_all(pairs(1, 40, 100)).await;
    for index in 0..40 {
        source.client().delete(key(index)).await;
    }
    source.client().put_all(pairs(2, 36, 300_000)).await;
    feed.wait_for_metric("changes_received_total", f64::from(1 + 40 + 40 + 36)).await;
    target.thaw_store(store).await;
    feed.catch_up(&source).await;
    assert_equal(source.client(), target.client()).await;
    run(&mut command("verify", &source, &["--sink-uri", &target.uri()])).await.assert_code(0);
}

#[tokio::test]
async fn kill_9_at_random_moments_amid_splits_merges_and_leader_moves_loses_nothing() {
    let (source, target) = pair_of(three_stores(), Options::default()).await;
    let mut feed = started(feed(&source, &target)).await;
    let (workload, mut rng) = (Workload::start(source.client(), 6), fastrand::Rng::with_seed(6));
    for _ in 0..4 {
        let at = rng.usize(1..200);
        source.split(key(at)).await;
        workload.advance(rng.u64(..30)).await;
        feed.kill();
        source.move_leader(key(at)).await;
        workload.advance(rng.u64(..30)).await;
        feed.start().await;
        source.merge(key(0), key(at)).await;
    }
    assert_replicated(workload, &feed, &source, target.client()).await;
}
