//! `--mode txn`.

mod cluster;
mod copy;
mod large;
mod locks;
mod refusals;
mod replication;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use spanfeed_testkit::txn::{Change, Committed, delete, put};
use spanfeed_testkit::{Api, Cluster, Exit, Feed, Options, TxnClient, eventually, until, workload};

use crate::common::*;

pub const TXN: [&str; 2] = ["--mode", "txn"];
const HOUR: Duration = Duration::from_secs(3600);

pub type State = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn on(api: Api) -> Options {
    Options { txn: true, api, ..Options::default() }
}

async fn txn_pair() -> (Cluster, Cluster) {
    pair_of(on(Api::V2), on(Api::V2)).await
}

pub fn txn_feed(source: &Cluster, uri: &str) -> Feed {
    Feed::new(BINARY, source, uri).args(&TXN)
}

pub async fn verify(source: &Cluster, uri: &str, args: &[&str]) -> Exit {
    run(command("verify", source, &TXN).args(["--sink-uri", uri]).args(args)).await
}

/// Every pair as `key=value`, on one line.
async fn listed(client: &TxnClient) -> String {
    let pair = |(key, value): (Vec<u8>, Vec<u8>)| {
        format!("{}={}", key.escape_ascii(), value.escape_ascii())
    };
    client.scan().await.into_iter().map(pair).collect::<Vec<_>>().join(" ")
}

pub fn many(count: usize, size: usize) -> Vec<Change> {
    workload::pairs(1, count, size).map(|pair| put(pair.key, pair.value)).collect()
}

/// Asserts that each of `seen` is a state that `history` passed through, and in the same order.
#[track_caller]
pub fn assert_source_states(history: &[Committed], seen: &[State]) {
    let (mut state, mut steps) =
        (State::new(), history.chunk_by(|a, b| a.commit_ts == b.commit_ts));
    for (index, snapshot) in seen.iter().enumerate() {
        while state != *snapshot {
            let step = steps.next();
            let step =
                step.unwrap_or_else(|| panic!("snapshot {index} is no later state of the source"));
            for Change { key, value } in step.iter().flat_map(|txn| txn.changes.clone()) {
                match value {
                    Some(value) => state.insert(key, value),
                    None => state.remove(&key),
                };
            }
        }
    }
}

/// Reads snapshots of `target` into `seen` until the feed has all that `source` holds now.
pub async fn sample(feed: &Feed, source: &Cluster, target: &Cluster, seen: &mut Vec<State>) {
    let (end, shared) = (source.now().await, std::cell::RefCell::new(seen));
    eventually("the feed to catch up", || async {
        let done = feed.checkpoint().await >= end;
        let snapshot = target.txn().scan().await;
        let mut seen = shared.borrow_mut();
        if seen.last() != Some(&snapshot) {
            seen.push(snapshot);
        }
        if done { Ok(()) } else { Err(feed.process().stderr()) }
    })
    .await;
}
