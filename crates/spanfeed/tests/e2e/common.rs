//! What most tests begin and end with.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use spanfeed_testkit::{
    Client, Cluster, Contents, Exit, Feed, Options, Process, Workload, eventually, ms_of_ts, until,
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");

pub fn testdata(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata").join(path)
}

pub async fn cluster() -> Cluster {
    Cluster::start(Options::default()).await
}

/// A source and a target of one store each.
pub async fn pair() -> (Cluster, Cluster) {
    pair_of(Options::default(), Options::default()).await
}

pub async fn pair_of(source: Options, target: Options) -> (Cluster, Cluster) {
    tokio::join!(Cluster::start(source), Cluster::start(target))
}

pub fn three_stores() -> Options {
    Options { stores: 3, ..Options::default() }
}

pub fn keyspaces(names: &[&'static str]) -> Options {
    Options { keyspaces: names.to_vec(), ..Options::default() }
}

pub fn feed(source: &Cluster, target: &Cluster) -> Feed {
    Feed::new(BINARY, source, &target.uri())
}

pub async fn started(mut feed: Feed) -> Feed {
    feed.start().await;
    feed
}

/// `spanfeed NAME` on a source.
pub fn command(name: &str, source: &Cluster, args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.arg(name).args(source.flags()).args(args);
    command
}

pub async fn run(command: &mut Command) -> Exit {
    Process::spawn(command).exit().await
}

/// Stops the workload. From the instant that the checkpoint covers it, the target must hold every
/// acknowledged write and equal the source.
pub async fn assert_replicated(workload: Workload, feed: &Feed, source: &Cluster, target: &Client) {
    let acknowledged = workload.stop().await;
    feed.catch_up(source).await;
    let replica = Contents::read(target).await;
    acknowledged.assert_same(&replica);
    Contents::read(source.client()).await.assert_same(&replica);
}

/// Every pair as `key=value`, on one line.
pub async fn listing(client: &Client) -> String {
    let pair = |(key, value): (Vec<u8>, Vec<u8>)| {
        format!("{}={}", key.escape_ascii(), value.escape_ascii())
    };
    client.scan().await.into_iter().map(pair).collect::<Vec<_>>().join(" ")
}

/// Writes pairs given as in [`listing`], one request each.
pub async fn put_each(client: &Client, pairs: &str) {
    for (key, value) in pairs.split(' ').map(|pair| pair.split_once('=').unwrap()) {
        client.put(key, value).await;
    }
}

pub async fn wait_for_listing(client: &Client, expected: &str) {
    eventually(expected, || async {
        let actual = listing(client).await;
        if actual == expected { Ok(()) } else { Err(actual) }
    })
    .await;
}

pub async fn wait_for_value(client: &Client, key: &str, value: &str) {
    until(&format!("{key}={value}"), || async {
        client.get(key).await.as_deref() == Some(value.as_bytes())
    })
    .await;
}

/// A ts above every earlier write and below every later one. Stores stamp writes from a cache that
/// trails PD, so a fresh ts becomes one only once it is resolved.
pub async fn boundary(source: &Cluster) -> u64 {
    let ts = source.now().await;
    let args = ["--start-ts", &(ts - 1).to_string(), "--target-ts", &ts.to_string()];
    let exit = run(&mut command("watch", source, &args)).await;
    // A writer beside this one can make it overshoot.
    exit.assert_code(if exit.stderr.contains("overshoot") { 3 } else { 0 });
    ts
}

/// Waits until a cluster's own clock has moved on by `time`.
pub async fn let_pass(cluster: &Cluster, time: Duration) {
    let end = ms_of_ts(cluster.now().await) + time.as_millis() as u64;
    until("time to pass", || async { ms_of_ts(cluster.now().await) >= end }).await;
}

/// The lines of `watch --output json`.
pub fn json_lines(output: &str) -> Vec<Value> {
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

/// A timestamp in JSON, where it is a string.
pub fn ts_in(value: &Value) -> u64 {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).parse().unwrap()
}

/// Asserts that changes rise by ts, that none repeats, and that none comes behind a resolved mark.
pub fn assert_ordered(lines: &[Value]) {
    let (mut last, mut resolved) = (0, 0);
    let mut seen = std::collections::HashSet::new();
    for line in lines {
        let ts = ts_in(&line["ts"]);
        if line["op"] == "resolved" {
            resolved = resolved.max(ts);
            continue;
        }
        assert!(
            ts >= last && ts > resolved,
            "{line} comes after a change at {last} and a mark at {resolved}"
        );
        assert!(seen.insert(line.to_string()), "{line} repeats");
        last = ts;
    }
    assert!(resolved > 0 && last > 0, "changes and marks were expected");
}

/// Whether a service safepoint is a feed's GC hold, as opposed to its notice that it writes to a target.
pub fn is_hold(service_id: &str) -> bool {
    service_id.starts_with("spanfeed-") && !service_id.starts_with("spanfeed-writing-")
}
