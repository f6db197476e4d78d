//! Scan rows and live rows.

use std::collections::BTreeSet;
use std::time::Duration;

use spanfeed_proto::cdcpb::{self, ChangeDataRequest, RowType, event};
use spanfeed_sim::{DEFAULT, Version};

use crate::client::*;

#[tokio::test]
async fn a_scan_has_only_newest_versions_with_tombstones_and_expired_puts() {
    let cluster = start(|_| ()).await;
    let checkpoint_ts = cluster.put(DEFAULT, "at the checkpoint", "");
    cluster.put(DEFAULT, "c", "old");
    cluster.put(DEFAULT, "c", "new");
    cluster.delete(DEFAULT, "b");
    cluster.put_with_ttl(DEFAULT, "a", "brief", 1);
    until("it expires", async || cluster.get(DEFAULT, "a").is_none()).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = Feed::open(route.addr);
    feed.send(ChangeDataRequest { checkpoint_ts, ..route.subscribe });
    let mut rows = feed.rows().await;
    assert_eq!(rows.pop().unwrap().r#type(), RowType::Initialized);
    assert_eq!((show(&rows).as_str(), cluster.stats().scan_rows_sent), ("a=brief b- c=new", 3));
    assert!(rows[0].expire_ts_unix_secs > 0);
}

#[tokio::test]
async fn expiry_delete_range_and_ingestion_send_nothing() {
    let cluster = start(|_| ()).await;
    cluster.put_with_ttl(DEFAULT, "a", "brief", 1);
    cluster.put(DEFAULT, "b", "erased");
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    cluster.delete_range(DEFAULT, "b", "c");
    cluster.ingest(DEFAULT, "c", "ingested");
    until("it expires", async || cluster.get(DEFAULT, "a").is_none()).await;
    cluster.put(DEFAULT, "d", "seen");
    assert_eq!(show(&feed.rows().await), "d=seen");
    assert_eq!(show(&route.feed().scan().await), "a=brief c=ingested d=seen");
}

#[tokio::test]
async fn the_range_filters_only_live_rows_only_from_7_1_and_only_with_two_good_bounds() {
    let cases = [
        (Version::V7_1, bound("c"), "b=2"),
        (Version::V6_5, bound("c"), "a=2 b=2 c=2"),
        (Version::V8_1, "".into(), "a=2 b=2 c=2"),
        (Version::V8_1, raw("c"), "a=2 b=2 c=2"),
    ];
    for (version, end_key, live) in cases {
        let cluster = start(|config| config.version = version).await;
        let mut route = Route::of(&cluster, "a").await;
        (route.subscribe.start_key, route.subscribe.end_key) = (bound("b"), end_key);
        cluster.put(DEFAULT, "a", "1");
        let mut feed = route.feed();
        assert_eq!(show(&feed.scan().await), "a=1");
        cluster.batch_put(DEFAULT, [("a", "2"), ("b", "2"), ("c", "2")]);
        assert_eq!(show(&feed.rows().await), live, "{version}");
    }
}

#[tokio::test]
async fn a_region_can_span_keyspaces_and_its_scan_shows_them_all() {
    let cluster = start(|config| config.keyspaces = vec!["second".into()]).await;
    cluster.put("second", "k", "v");
    assert!(cluster.merge(cluster.region_of("second", "k").id, cluster.region_of(DEFAULT, "k").id));
    assert_eq!(&Route::of(&cluster, "k").await.feed().scan().await[0].key[..], b"r\0\0\x01k");
}

#[tokio::test]
async fn live_rows_overtake_the_scan_and_ignore_the_checkpoint() {
    let cluster = start(|_| ()).await;
    let checkpoint_ts = cluster.put(DEFAULT, "z", "");
    cluster.put(DEFAULT, "a", "old");
    let mut route = Route::of(&cluster, "a").await;
    route.subscribe.checkpoint_ts = checkpoint_ts;
    cluster.pause_scans(true);
    let mut feed = route.feed();
    until("a live row is sent", async || {
        cluster.put_at(DEFAULT, "b", "ancient", 1);
        cluster.stats().live_rows_sent > 0
    })
    .await;
    cluster.put(DEFAULT, "a", "new");
    let mut rows = feed.rows().await;
    assert_eq!((show(&rows).as_str(), rows[0].commit_ts), ("b=ancient", 1));
    while show(&rows) != "a=new" {
        rows = feed.rows().await;
    }
    cluster.pause_scans(false);
    assert_eq!(show(&feed.scan().await), "a=old");
}

#[tokio::test]
async fn a_scan_waits_for_its_reader_and_mixes_with_live_rows() {
    let cluster = start(|_| ()).await;
    load(&cluster, 20_000);
    let mut feed = Route::of(&cluster, "a").await.feed();
    until("the scan has begun", async || cluster.stats().scan_rows_sent > 0).await;
    tokio::time::sleep(QUIET).await;
    assert!(cluster.stats().scan_rows_sent < 10_000 && cluster.stats().unfinished_scans == 1);
    (0..200).for_each(|_| _ = cluster.put(DEFAULT, "live", ""));

    let (mut order, mut scanned) = (Vec::new(), Vec::new());
    while scanned.len() <= 20_000 {
        let rows = feed.rows().await;
        assert!(rows.iter().map(|row| row.key.len() + row.value.len()).sum::<usize>() < 32 << 10);
        order.push(rows[0].key == raw("live"));
        scanned.extend(rows.into_iter().map(|row| row.key).filter(|key| *key != raw("live")));
    }
    assert!(scanned[..20_000].is_sorted_by(|a, b| a < b));
    order.dedup();
    assert!(order.len() > 10, "the queues took only {} turns", order.len());
}

#[tokio::test]
async fn a_slow_scan_takes_its_time() {
    let cluster = start(|_| ()).await;
    load(&cluster, 100);
    cluster.slow_scans(Some(500 << 10));
    let (route, began) = (Route::of(&cluster, "a").await, tokio::time::Instant::now());
    assert_eq!(route.feed().scan().await.len(), 100);
    assert!(began.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn a_request_has_one_timestamp_from_three_seconds_ago() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    let before = cluster.now();
    route.write(route.batch(&[(raw("b"), "1"), (raw("a"), "1"), (raw("b"), "2")])).await.unwrap();
    let rows = feed.rows().await;
    assert_eq!(show(&rows), "b=1 a=1 b=2");
    assert!(
        rows.iter()
            .all(|row| (row.start_ts, row.commit_ts) == (rows[0].commit_ts, rows[0].commit_ts))
    );
    assert!(rows[0].commit_ts < before && millis(cluster.now() - rows[0].commit_ts) >= 2800);
    assert_eq!(cluster.get(DEFAULT, "b").unwrap().value, "2");
    assert!(cluster.put(DEFAULT, "a", "2") > rows[0].commit_ts);
}

#[tokio::test]
async fn the_highest_timestamp_wins_whatever_arrives_last() {
    let cluster = start(|_| ()).await;
    let mut feed = Route::of(&cluster, "a").await.live_feed().await;
    cluster.put_out_of_order(DEFAULT, "a", "older", "newer");
    let rows = [feed.rows().await, feed.rows().await].concat();
    assert!(show(&rows) == "a=newer a=older" && rows[0].commit_ts > rows[1].commit_ts);
    assert_eq!(cluster.history(DEFAULT, "a"), [Some("newer".into())]);
}

#[tokio::test]
async fn splits_merges_and_moves_are_reported_in_every_way() {
    let cluster = start(|_| ()).await;
    let mut seen = BTreeSet::new();
    for round in 0..90 {
        let route = Route::of(&cluster, "a").await;
        let mut feed = route.live_feed().await;
        let (change, changed) = match round % 3 {
            0 => ("split", cluster.split(DEFAULT, "m").is_some()),
            1 => ("merge", cluster.merge(route.id, cluster.region_of(DEFAULT, "m").id)),
            _ => ("move", cluster.move_leader(route.id).is_some()),
        };
        assert!(changed);
        seen.insert(match feed.error().await {
            cdcpb::Error { epoch_not_match: Some(error), .. } => {
                format!("{change}: {} regions", error.current_regions.len())
            }
            cdcpb::Error { not_leader: Some(error), .. } => {
                format!("{change}: hint {}", error.leader.is_some())
            }
            cdcpb::Error { region_not_found, .. } => {
                format!("{change}: not found {}", region_not_found.is_some())
            }
        });
    }
    let expected = "merge: 0 regions, merge: not found true, move: hint false, move: hint true, split: 2 regions, split: not found true";
    assert_eq!(Vec::from_iter(seen).join(", "), expected);
}

#[tokio::test]
async fn only_old_stores_send_scan_rows_after_the_error() {
    for (version, expected) in
        [(Version::V6_5, true), ("7.5.2".parse().unwrap(), true), (Version::V8_1, false)]
    {
        let cluster = start(|config| config.version = version).await;
        load(&cluster, 4000);
        let mut feed = Route::of(&cluster, "a").await.feed();
        until("the scan has begun", async || cluster.stats().scan_rows_sent > 0).await;
        tokio::time::sleep(QUIET).await;
        cluster.split(DEFAULT, "m").unwrap();
        while !matches!(
            feed.news().await,
            Item::Event(cdcpb::Event { event: Some(event::Event::Error(_)), .. })
        ) {}
        if expected {
            assert!(!feed.scan().await.is_empty());
        }
        feed.falls_silent().await;
    }
}

#[tokio::test]
async fn ten_thousand_regions_give_each_key_once() {
    let cluster = start(|config| {
        (config.stores, config.regions, config.resolved_interval) = (1, 10_000, QUIET * 5)
    })
    .await;
    cluster.batch_put(
        DEFAULT,
        (0..50_000u32).map(|n| (n.wrapping_mul(0x9e37_79b9).to_be_bytes(), "v")),
    );
    let template = Route::of(&cluster, "a").await.subscribe;
    let (mut feed, mut keys) = (Feed::open(cluster.store_addr(1)), Vec::new());
    for regions in cluster.regions().chunks(100) {
        regions.iter().for_each(|region| {
            feed.send(ChangeDataRequest { region_id: region.id, ..template.clone() })
        });
        for _ in regions {
            keys.extend(feed.scan().await.into_iter().map(|row| row.key));
        }
    }
    assert_eq!((keys.len(), BTreeSet::from_iter(keys).len()), (50_000, 50_000));
    assert!(cluster.stats().subscriptions > 10_000 && cluster.stats().unfinished_scans_peak <= 100);
}
