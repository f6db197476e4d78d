//! Transactions in the feed, and what counts as harm to them. The test kit compares each call's answer with TiKV's.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use serde_json::Value;
use spanfeed_proto::cdcpb::{ChangeDataEvent, ChangeDataRequest, KvApi, Row, RowType, event};
use spanfeed_proto::kvrpcpb::*;
use spanfeed_sim::{ApiVersion, Cluster, Config, DEFAULT, Version, WriteFault};

use crate::client::*;

async fn transactional(change: impl FnOnce(&mut Config)) -> (Cluster, Route) {
    let cluster = start(|config| {
        (config.transactional, config.timestamp_lag) = (true, Duration::ZERO);
        change(config);
    })
    .await;
    let mut route = Route::of(&cluster, "k").await;
    route.subscribe.kv_api = KvApi::Tidb.into();
    (cluster, route)
}

fn key(key: &str) -> Bytes {
    [b"x\0\0\0", key.as_bytes()].concat().into()
}

/// A subscription to `start..end` whose scan is over.
async fn part(route: &Route, start: &str, end: &str) -> Feed {
    let [start_key, end_key] = [start, end].map(|key| [b"x", &bound(key)[1..]].concat().into());
    let subscribe = ChangeDataRequest { start_key, end_key, ..route.subscribe.clone() };
    Route { subscribe, ..route.clone() }.live_feed().await
}

async fn resolved_reaches(feed: &mut Feed, ts: u64) -> u64 {
    loop {
        if let Item::Resolved(resolved) = feed.item().await
            && resolved.ts >= ts
        {
            return resolved.ts;
        }
    }
}

fn recorded(file: &str) -> impl Iterator<Item = Value> {
    let path = format!(
        "{}/../../testdata/recordings/txn-basic/{file}.jsonl.gz",
        env!("CARGO_MANIFEST_DIR")
    );
    let lines =
        BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

fn decoded(field: &Value) -> Option<Vec<u8>> {
    Some(base64_simd::STANDARD.decode_to_vec(field.as_str()?).unwrap())
}

#[tokio::test]
async fn the_recorded_transactions_give_the_recorded_rows() {
    let (cluster, route) = transactional(|_| ()).await;
    let (mut feed, mut rows, mut committed) = (None, Vec::new(), Vec::new());
    for write in recorded("writes") {
        let changes = write["changes"].as_array().unwrap().iter();
        let changes: Vec<_> = changes
            .map(|change| (decoded(&change["key"]).unwrap(), decoded(&change["value"])))
            .collect();
        if feed.is_none() && changes[0].0.starts_with(b"k/live") {
            rows = feed.insert(route.feed()).scan().await;
        }
        committed.push(write["start_ts"].as_str().unwrap().parse::<u64>().unwrap());
        let mut txn = cluster.begin(DEFAULT);
        if write["mode"] == "1pc" {
            txn.commit_in_one_phase(changes);
            continue;
        }
        for (key, value) in changes {
            match value {
                Some(value) => txn.put(key, value),
                None => txn.delete(key),
            };
        }
        txn.commit();
    }
    let messages =
        recorded("grpc").filter(|line| line["kind"] == "response" && line["server"] != "pd");
    let events = messages.flat_map(|line| {
        ChangeDataEvent::decode(&*decoded(&line["wire"]).unwrap()).unwrap().events
    });
    let mut expected = Vec::new();
    for event in events {
        if let Some(event::Event::Entries(found)) = event.event {
            expected
                .extend(found.entries.into_iter().filter(|row| committed.contains(&row.start_ts)));
        }
    }
    let scanned = rows.len();
    while rows.len() < expected.len() {
        rows.extend(feed.as_mut().unwrap().rows().await);
    }
    // Live rows keep their order within a key.
    for rows in [&mut rows, &mut expected] {
        rows[scanned..].sort_by(|a, b| a.key.cmp(&b.key));
        rows.iter_mut().for_each(|row| (row.start_ts, row.commit_ts) = (0, row.commit_ts.min(1)));
    }
    assert!(scanned == 26 && rows == expected, "{scanned} scanned of {rows:?}");
}

#[tokio::test]
async fn a_lock_holds_the_resolved_ts_of_its_region_and_from_8_5_of_its_range() {
    for version in [Version::V8_1, Version::V8_5] {
        let (cluster, route) = transactional(|config| config.version = version).await;
        let (mut early, mut inside) = (cluster.begin(DEFAULT), part(&route, "a", "c").await);
        let passed = resolved_reaches(&mut inside, cluster.now()).await;
        let mut txn = cluster.begin(DEFAULT);
        txn.lock("a").put("b", "1");
        early.put("bb", "1");
        while inside.rows().await[0].key != key("bb") {}
        let held = inside.resolved().await.ts;
        assert!(held >= passed, "a late lock does not lower it");
        early.roll_back();
        resolved_reaches(&mut inside, txn.start_ts()).await;

        let mut outside = part(&route, "x", "z").await;
        let before = cluster.now();
        for _ in 0..5 {
            assert!(inside.resolved().await.ts < before);
            // In 8.5 the other range is free, but shares its group's minimum.
            assert!(outside.resolved().await.ts < before);
        }
        inside.stream.half_close();
        if version == Version::V8_5 {
            resolved_reaches(&mut outside, before).await;
        } else {
            until("one subscription is left", async || cluster.stats().subscriptions == 1).await;
            tokio::time::sleep(QUIET).await;
            cluster.begin(DEFAULT).commit_in_one_phase([("y", Some("1"))]);
            outside.rows().await;
            assert!(outside.resolved().await.ts < before);
        }
        resolved_reaches(&mut outside, txn.commit()).await;
        assert_eq!(cluster.violations(), [""; 0]);
    }
}

#[tokio::test]
async fn a_commit_overtakes_the_prewrite_of_a_slow_scan() {
    let (cluster, route) = transactional(|_| ()).await;
    let mut txn = cluster.begin(DEFAULT);
    txn.put("k", [b'v'; 256]);
    cluster.pause_scans(true);
    let mut feed = route.feed();
    // Only a row tells that the snapshot has been taken.
    until("the subscription is live", async || {
        cluster.begin(DEFAULT).commit_in_one_phase([("probe", Some(""))]);
        cluster.stats().live_rows_sent > 0
    })
    .await;
    txn.commit();
    let commit = loop {
        if let Some(row) = feed.rows().await.into_iter().find(|row| row.key == key("k")) {
            break row;
        }
    };
    cluster.pause_scans(false);
    let prewrite = feed.scan().await.remove(0);
    assert_eq!((commit.r#type(), commit.value.len()), (RowType::Commit, 0));
    assert_eq!((prewrite.r#type(), prewrite.value.len()), (RowType::Prewrite, 256));
}

#[tokio::test]
async fn versions_differ_in_generations_and_empty_rows() {
    for (version, expected) in [
        ("8.1", "Prewrite/0 Prewrite/0 Commit/0"),
        ("8.5.0", "Unknown/0 Prewrite/0 Prewrite/1 Unknown/0 Commit/0"),
        ("8.5.3", "Prewrite/0 Prewrite/1 Unknown/0 Commit/0"),
        ("8.5", "Prewrite/0 Prewrite/0 Unknown/0 Commit/0"),
    ] {
        let (cluster, route) =
            transactional(|config| config.version = version.parse().unwrap()).await;
        let (mut feed, mut rows) = (route.live_feed().await, Vec::<Row>::new());
        cluster.begin(DEFAULT).source(1 << 8).put("imported", "1").commit();
        cluster.begin(DEFAULT).lock("a").put("b", "1").put("b", "2").commit();
        while rows.last().is_none_or(|row| row.r#type() != RowType::Commit) {
            rows.extend(feed.rows().await);
        }
        let shown: Vec<_> =
            rows.iter().map(|row| format!("{:?}/{}", row.r#type(), row.generation)).collect();
        assert_eq!(shown.join(" "), expected, "{version}");
    }
}

#[tokio::test]
async fn on_api_v1_a_key_that_starts_with_r_is_lost_or_ends_the_subscription() {
    let (cluster, route) = transactional(|config| config.api_version = ApiVersion::V1).await;
    let (mut lost, mut ended) = (0, 0);
    while lost == 0 || ended == 0 {
        let mut feed = route.live_feed().await;
        cluster.begin(DEFAULT).commit_in_one_phase([("row", Some("1"))]);
        cluster.begin(DEFAULT).commit_in_one_phase([("safe", Some("1"))]);
        let Item::Event(event) = feed.news().await else { panic!("the stream ended") };
        match event.event.unwrap() {
            event::Event::Entries(rows) => {
                assert_eq!(rows.entries[0].key, "safe");
                lost += 1;
            }
            _ => ended += 1,
        }
        feed.stream.half_close();
    }
}

#[tokio::test]
async fn garbage_collection_keeps_what_a_read_at_the_safepoint_needs() {
    let (cluster, _) = transactional(|_| ()).await;
    cluster.begin(DEFAULT).put("kept", "1").put("deleted", "1").commit();
    cluster.begin(DEFAULT).put("kept", "2").delete("deleted").commit();
    let safepoint = cluster.collect_garbage_carelessly();
    cluster.begin(DEFAULT).put("kept", "3").put("locked", "3").commit_primary();
    let left: Vec<_> =
        cluster.commits(DEFAULT).into_iter().map(|commit| commit.value.unwrap()).collect();
    assert_eq!(left, ["2", "3", "3"]);
    assert_eq!(cluster.snapshot(DEFAULT, safepoint), [("kept".into(), "2".into())].into());
}

#[tokio::test]
async fn a_prewrite_that_timed_out_can_land_later() {
    let (cluster, route) = transactional(|_| ()).await;
    let request = PrewriteRequest {
        context: route.context.clone(),
        mutations: vec![Mutation { key: key("k"), ..Default::default() }],
        primary_lock: key("k"),
        start_version: cluster.now(),
        ..Default::default()
    };
    cluster.fail_next_writes(1, WriteFault::ApplyLate);
    route.call::<PrewriteResponse>("KvPrewrite", request).await.unwrap_err();
    until("the lock is there", async || cluster.locks().len() == 1).await;
}

#[tokio::test]
async fn whatever_harms_a_transaction_or_a_store_is_a_violation() {
    let (cluster, route) = transactional(|_| ()).await;
    let (context, mut seen) = (route.context.clone(), 0);
    let mut expect = |words: &str| {
        let violations = cluster.violations();
        assert!(
            violations[seen..].iter().any(|found| found.contains(words)),
            "{words}: {violations:?}"
        );
        seen = violations.len();
    };
    let live = |name: &str| {
        cluster.begin(DEFAULT).primary(format!("{name}0")).put(format!("{name}1"), "1").start_ts()
    };
    let status = |primary, lock_ts, current_ts| CheckTxnStatusRequest {
        context: context.clone(),
        primary_key: key(primary),
        lock_ts,
        current_ts,
        rollback_if_not_exist: true,
        ..Default::default()
    };
    let resolve = |start_version, commit_version, keys| ResolveLockRequest {
        context: context.clone(),
        start_version,
        commit_version,
        keys,
        ..Default::default()
    };

    let start_ts = cluster.begin(DEFAULT).put("a", "1").start_ts();
    route.call::<()>("KvCheckTxnStatus", status("a", start_ts, u64::MAX)).await.unwrap();
    expect("killed the live transaction");
    route.call::<()>("KvCheckTxnStatus", status("b0", live("b"), cluster.now())).await.unwrap();
    expect("rollback_if_not_exist killed");
    let secondaries = CheckSecondaryLocksRequest {
        context: context.clone(),
        keys: vec![key("c2")],
        start_version: live("c"),
    };
    route.call::<()>("KvCheckSecondaryLocks", secondaries).await.unwrap();
    expect("KvCheckSecondaryLocks killed");
    route.call::<()>("KvResolveLock", resolve(live("d"), 0, vec![])).await.unwrap();
    expect("was rolled back, which its primary does not say");
    route.call::<()>("KvResolveLock", resolve(live("e"), cluster.now(), vec![])).await.unwrap();
    expect("was committed, which its primary does not say");
    route.call::<()>("KvResolveLock", resolve(0, 0, vec![key("a")])).await.unwrap();
    expect("no start version");
    let get = GetRequest {
        context: context.clone(),
        key: key("z"),
        version: cluster.now() + (60_000 << 18),
    };
    route.call::<()>("KvGet", get).await.unwrap();
    expect("ahead of PD");
}

#[tokio::test]
async fn a_commit_below_the_resolved_ts_is_a_violation() {
    let (cluster, route) = transactional(|_| ()).await;
    let (mut txn, commit_version) = (cluster.begin(DEFAULT), cluster.now());
    let mut feed = route.live_feed().await;
    resolved_reaches(&mut feed, commit_version).await;
    let start_version = txn.put("k", "1").start_ts();
    let commit = CommitRequest {
        context: route.context.clone(),
        start_version,
        keys: vec![key("k")],
        commit_version,
    };
    route.call::<()>("KvCommit", commit).await.unwrap();
    assert!(cluster.violations()[0].contains("below the resolved ts"));
}
