//! The Kafka sink and `consume`, against real brokers. One validator judges every topic.

mod backlog;
mod brokers;
mod consume;
mod contract;
mod faults;
mod formats;
mod kerberos;
mod large;
mod peer;
mod refusals;
mod rows;
mod security;
mod topics;
mod transactions;

use std::process::Command;
use std::time::Duration;

use spanfeed_testkit::kafka::{Broker, Change, Event, Promise, Record, validate};
use spanfeed_testkit::{Cluster, Contents, Exit, Feed, Process, Put, Signal, sim, workload};

use crate::common::BINARY;

const PROTOCOLS: [&str; 3] = ["open-protocol", "json", "raw"];
const EXACTLY_ONCE: &str = "delivery-guarantee=exactly-once";

/// A simulator whose timestamps trail by little, so that a checkpoint comes sooner.
pub fn quick() -> sim::Config {
    let (timestamp_lag, resolved_interval) =
        (Duration::from_millis(200), Duration::from_millis(200));
    sim::Config { pd_members: 1, stores: 1, timestamp_lag, resolved_interval, ..Default::default() }
}

/// A source that already holds some of each kind of change.
async fn small_source() -> Cluster {
    let source = Cluster::simulated(quick()).await;
    write_each_kind(&source).await;
    source
}

async fn write_each_kind(source: &Cluster) {
    let client = source.client();
    client.put_all(workload::pairs(1, 100, 100)).await;
    client
        .put_all([
            Put::new(b"\xff\x00", b"\xfe\x80"),
            Put::new("empty", ""),
            Put::new("ключ", "\"\n"),
        ])
        .await;
    client.put_with_ttl("mortal", "1", 100_000).await;
    client.put(workload::key(1), "overwritten").await;
    client.delete(workload::key(2)).await;
}

/// A feed that starts before all that the test has written, however long it has waited for a broker.
fn feed(source: &Cluster, uri: &str) -> Feed {
    Feed::new(BINARY, source, uri).args(&["--start-ts=-1h"])
}

/// Runs a feed until it has all that `source` holds now.
async fn drain(source: &Cluster, uri: &str, extra: &[&str]) -> Exit {
    feed(source, uri).args(&["--target-ts", &source.now().await.to_string()]).run(extra).await
}

/// Reads a whole topic, and validates it against `source`.
async fn judge(
    broker: &Broker,
    topic: &str,
    protocol: &str,
    source: &Cluster,
    promise: Promise,
) -> Vec<Record> {
    let records = broker.read(topic).await;
    validate(&records, protocol, &Contents::read(source.client()).await, promise);
    records
}

pub fn changes(records: &[Record], protocol: &str) -> Vec<Change> {
    records.iter().flat_map(|record| record.changes(protocol)).collect()
}

fn consume(upstream: &str, downstream: &str, extra: &[&str]) -> Process {
    let mut command = Command::new(BINARY);
    command.args(["consume", "--upstream-uri", upstream, "--downstream-uri", downstream]);
    Process::spawn(command.args(extra))
}

async fn stop(process: &Process) {
    process.signal(Signal::TERM);
    process.exit().await.assert_code(0);
}

/// Asserts that `consume` makes an empty cluster equal to `source`.
pub async fn assert_consumes_to(source: &Cluster, upstream: &str, extra: &[&str]) {
    let target = Cluster::simulated(quick()).await;
    let consumer = consume(upstream, &target.uri(), extra);
    consumer.wait_for_output("partitions assigned").await;
    Contents::read(source.client()).await.wait_for(target.client()).await;
    stop(&consumer).await;
}
