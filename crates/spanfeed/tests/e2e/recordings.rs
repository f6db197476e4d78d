//! What real servers once sent, played to the binary.

use std::collections::HashMap;
use std::process::Command;

use futures::future::join_all;
use serde_json::Value;
use spanfeed_testkit::{Contents, Feed, Player, Recording, Served, StoredValue, eventually};

use crate::common::*;

fn load(name: &str) -> Recording {
    Recording::load(&testdata("recordings").join(name))
}

/// Copies from the recording, as its subscriber did, and returns how the target departs from the recorded end.
async fn play(recording: Recording, delivery: &str) -> (Vec<String>, Served) {
    let target = cluster().await;
    let (expected, end) = (recording.expected.clone(), recording.end_ts);
    let player = Player::start(recording).await;
    let mut feed = Feed::with_source(BINARY, player.flags(), &target.uri());
    feed.start_with(&["--copy", "--delivery", delivery]).await;
    feed.wait_for_checkpoint(end).await;
    feed.stop().await;
    assert!(!expected.0.is_empty());
    // The recording is played faster than it was made, so keys with seconds to live are still there.
    let soon = StoredValue::new(Vec::new(), 30).expires_at;
    let replica = eventually("brief keys to expire", || async {
        let replica = Contents::read(target.client()).await;
        let brief = replica
            .0
            .values()
            .filter(|entry| entry.expires_at.is_some() && entry.expires_at < soon)
            .count();
        if brief == 0 { Ok(replica) } else { Err(brief) }
    })
    .await;
    (expected.differences(&replica), player.served())
}

async fn check(recording: Recording, delivery: &str) -> Served {
    let (differences, served) = play(recording, delivery).await;
    assert_eq!(differences, [""; 0]);
    assert!(
        served.live_rows > 20 * served.live_rows_unheard,
        "too little went as it was recorded: {served:?}"
    );
    served
}

#[tokio::test]
async fn raw_basic() {
    check(load("raw-basic"), "eager").await;
}

#[tokio::test]
async fn raw_contended() {
    assert_eq!(check(load("raw-contended"), "eager").await.live_rows, 6400);
}

#[tokio::test]
async fn raw_chaos() {
    let served = check(load("raw-chaos"), "eager").await;
    assert!(served.errors >= 40, "{served:?}");
}

#[tokio::test]
async fn each_of_them_in_order() {
    // Loading blocks the thread that the simulated targets answer on, so it comes first.
    let recordings = ["raw-basic", "raw-contended", "raw-chaos"].map(load);
    join_all(recordings.map(|recording| check(recording, "ordered"))).await;
}

/// Shows that the tests above can fail. With timestamps that rise in order of arrival, the feed does
/// what one that ignored timestamps would do.
#[tokio::test]
async fn last_arrival_wins_ends_wrong_on_raw_contended() {
    let (mut recording, mut latest) = (load("raw-contended"), HashMap::new());
    for row in recording.rows_mut() {
        let latest = latest.entry(row.key.clone()).or_insert(0);
        *latest = row.commit_ts.max(*latest + 1);
        (row.start_ts, row.commit_ts) = (*latest, *latest);
    }
    assert_ne!(play(recording, "eager").await.0, [""; 0]);
}

/// Watches a `txn-*` recording from its start to its end, and expects the acknowledged transactions
/// and nothing else, each change with the value that it replaced.
async fn check_transactions(name: &str) -> Served {
    let mut recording = load(name);
    let mut transactions = recording.transactions.replace(Vec::new()).unwrap();
    transactions.sort_by_key(|one| (ts_in(&one["commit_ts"]), ts_in(&one["start_ts"])));
    let text = |base64: &Value| {
        let bytes = base64_simd::STANDARD.decode_to_vec(base64.as_str()?).unwrap();
        Some(String::from_utf8(bytes).unwrap())
    };
    let (mut expected, mut values) = (Vec::new(), HashMap::new());
    for one in &transactions {
        let changes = one["changes"].as_array().unwrap().iter();
        let mut changes: Vec<_> = changes.map(|c| (text(&c["key"]), text(&c["value"]))).collect();
        changes.sort();
        for (key, value) in changes {
            let old_value = values.insert(key.clone(), value.clone()).flatten();
            let [ts, start_ts] =
                ["commit_ts", "start_ts"].map(|name| one[name].as_str().map(String::from));
            expected.push([ts, start_ts, key, value, old_value]);
        }
    }

    let range = [recording.start_ts, recording.end_ts].map(|ts| ts.to_string());
    let player = Player::start(recording).await;
    let mut watch = Command::new(BINARY);
    watch.args(["watch", "--output", "json", "--start-ts", &range[0], "--target-ts", &range[1]]);
    let exit = run(watch.args(player.flags())).await;
    exit.assert_code(0);
    let lines = json_lines(&exit.stdout);
    assert_ordered(&lines);
    let fields = ["ts", "start_ts", "key", "value", "old_value"];
    let changes = lines.iter().filter(|line| line["op"] != "resolved");
    let actual: Vec<_> =
        changes.map(|line| fields.map(|name| line[name].as_str().map(String::from))).collect();
    assert_eq!(actual.iter().zip(&expected).find(|(actual, expected)| actual != expected), None);
    assert_eq!(actual.len(), expected.len());
    player.served()
}

#[tokio::test]
async fn txn_basic_on_both_apis() {
    for served in <[_; 2]>::from(tokio::join!(
        check_transactions("txn-basic"),
        check_transactions("txn-api-v1")
    )) {
        assert!(served.live_rows > 0 && served.live_rows_unheard == 0, "{served:?}");
    }
}

#[tokio::test]
async fn txn_chaos() {
    let served = check_transactions("txn-chaos").await;
    assert!(served.errors >= 40 && served.live_rows > 10 * served.live_rows_unheard, "{served:?}");
}
