//! Resolved timestamps.

use std::time::Duration;

use spanfeed_sim::{Cluster, DEFAULT, ResolvedFault, WriteFault};

use crate::client::*;

/// One stream over ten regions of one store.
async fn ten_regions() -> (Cluster, Feed) {
    let cluster = start(|config| {
        (config.stores, config.split_keys) = (1, (b'1'..=b'9').map(|key| vec![key]).collect())
    })
    .await;
    let mut feed = Feed::open(cluster.store_addr(1));
    for key in 0..10 {
        feed.send(Route::of(&cluster, &key.to_string()).await.subscribe);
        feed.scan().await;
    }
    (cluster, feed)
}

#[tokio::test]
async fn a_stuck_region_pulls_its_group_of_eight_back() {
    let (cluster, mut feed) = ten_regions().await;
    let stuck = cluster.region_of(DEFAULT, "9").id;
    while feed.resolved().await.regions.len() != 2 {}
    assert!(feed.resolved().await.ts > 0);

    cluster.set_resolved_fault(stuck, Some(ResolvedFault::Zero));
    while feed.resolved().await.ts != 0 {}
    let (rest, group) = (feed.resolved().await, feed.resolved().await);
    assert_eq!(
        (group.regions.len(), group.regions[0], group.ts, group.request_id),
        (8, stuck, 0, 0)
    );
    assert!(rest.regions.len() == 2 && rest.ts > 0);

    cluster.set_resolved_fault(stuck, Some(ResolvedFault::Stuck));
    let mut marks = Vec::new();
    while marks.len() < 6 {
        marks.extend(Some(feed.resolved().await.ts).filter(|ts| *ts != 0));
    }
    assert!(marks[1] == marks[5] || marks[0] == marks[4], "{marks:?}");
    assert!(!marks.is_sorted());
}

#[tokio::test]
async fn a_region_can_be_left_out_for_good_or_until_it_is_subscribed_again() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    cluster.silence_subscriptions(route.id);
    feed.falls_silent().await;
    cluster.put(DEFAULT, "a", "1");
    assert_eq!(show(&feed.rows().await), "a=1");
    route.live_feed().await.resolved().await;

    cluster.set_resolved_fault(route.id, Some(ResolvedFault::Silent));
    let mut feed = route.live_feed().await;
    feed.falls_silent().await;
    cluster.set_resolved_fault(route.id, None);
    feed.resolved().await;
}

#[tokio::test]
async fn a_write_in_flight_is_overtaken_and_holds_the_resolved_timestamp() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    cluster.fail_next_writes(1, WriteFault::Overtaken(Duration::from_secs(2)));
    let slow = tokio::spawn(async move { route.put("a", "slow").await });
    let mut held = 0;
    loop {
        let ts = feed.resolved().await.ts;
        if ts == std::mem::replace(&mut held, ts) {
            break;
        }
    }
    cluster.put(DEFAULT, "a", "quick");
    let rows = [feed.rows().await, feed.rows().await].concat();
    assert_eq!((show(&rows).as_str(), rows[1].commit_ts), ("a=quick a=slow", held + 1));
    assert_eq!(slow.await.unwrap().unwrap().region_error, None);
    assert_eq!(cluster.get(DEFAULT, "a").unwrap().value, "quick");
}

#[tokio::test]
async fn a_new_leader_can_stamp_below_the_old_leaders_last_resolved_timestamp() {
    let cluster = start(|_| ()).await;
    let mut feed = Route::of(&cluster, "a").await.live_feed().await;
    let ts =
        cluster.move_leader_and_put_below_resolved(DEFAULT, "a", "1", Duration::from_millis(300));
    let mut last = 0;
    while let Item::Resolved(resolved) = feed.item().await {
        last = resolved.ts;
    }
    assert_eq!(millis(last - ts), 300);
    let mut route = Route::of(&cluster, "a").await;
    for (checkpoint_ts, expected) in [(last, ""), (ts - 1, "a=1")] {
        route.subscribe.checkpoint_ts = checkpoint_ts;
        assert_eq!(show(&route.feed().scan().await), expected);
    }
}

#[tokio::test]
async fn the_resolved_timestamp_stalls_while_pd_is_away() {
    let cluster = start(|config| config.pd_members = 1).await;
    let mut feed = Route::of(&cluster, "a").await.live_feed().await;
    cluster.kill_pd_leader();
    let stalled = millis(cluster.put(DEFAULT, "a", "1"));
    feed.rows().await;
    for _ in 0..8 {
        assert_eq!(millis(feed.resolved().await.ts), stalled);
    }
    cluster.restore_pd();
    until("it moves again", async || millis(feed.resolved().await.ts) > stalled).await;
}
