//! The protocol `simple`, and how `consume` comes by its schemas.

use std::process::Command;

use serde_json::json;
use spanfeed_testkit::kafka::{Broker, Record};
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::add_column;
use spanfeed_testkit::{Process, Signal, until};

use super::formats::{send, try_send, value};
use super::{row, tidb};
use crate::common::BINARY;

const SIMPLE: &str = "protocol=simple&partition-num=1";

pub(super) fn consume(upstream: &str, target: &str) -> Process {
    let mut command = Command::new(BINARY);
    command.args(["consume", "--mode=table", "--tz=UTC", "--upstream-uri", upstream]);
    Process::spawn(command.args(["--downstream-uri", target]))
}

/// Stops `consumer` once its group has committed all of the topic.
pub(super) async fn finish(consumer: Process, group: &str, topic: &str) {
    let broker = Broker::shared().await;
    let count = broker.read(topic).await.len() as i64;
    until("the last offsets", || async {
        consumer.assert_running();
        broker.committed(group, topic).await == count
    })
    .await;
    consumer.signal(Signal::TERM);
    consumer.exit().await.assert_code(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_looks_back_for_a_schema_from_before_its_offsets() {
    let ((source, db), broker, server) = tokio::join!(tidb(), Broker::shared(), Mariadb::start());
    server.sql("CREATE DATABASE d");
    let topic = broker.topic("simple");
    let query = "protocol=simple&encoding-format=avro&large-message-handle-compression=lz4";
    let upstream = broker.uri(&topic, &format!("{query}&consumer-group-id={topic}"));
    let toml = "[sink]\nsend-bootstrap-interval-in-sec = 0\n\
        dispatchers = [{matcher = ['*.*'], partition = 'index-value'}]";
    let replicate_from = async |start: u64| {
        try_send(&source, start, &topic, query, toml).await.assert_code(0);
        finish(consume(&upstream, &server.uri()), &topic, &topic).await;
    };

    let start = source.now().await;
    let table = db.create("t", "id int, s varchar").await;
    // The first partition gets more than one step of the search takes.
    db.commit((0..4000).map(|id| row(&table, id, &["early".into()]))).await;
    replicate_from(start).await;
    let start = source.now().await;
    db.commit((0..10).map(|id| row(&table, id, &["late".into()]))).await;
    replicate_from(start).await;
    let counts = server.sql("SELECT s, COUNT(*) FROM d.t GROUP BY s ORDER BY s");
    assert_eq!(counts, "early\t3990\nlate\t10\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_wait_for_a_later_bootstrap_and_one_without_a_key_is_applied_once() {
    let ((source, db), broker, server) = tokio::join!(tidb(), Broker::shared(), Mariadb::start());
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (n INT, s VARCHAR(255))");
    let mut table = tidb::table("t", "n int, s varchar");
    table["pk_is_handle"] = false.into();
    table["cols"][0]["type"]["Flag"] = 0.into();
    let start = db.ddl(3, &table, "").await;
    db.commit([1, 2].map(|id| row(&table, id, &["equal".into()]))).await;
    let records = send(&source, start, SIMPLE, "").await;
    let (bootstraps, rest): (Vec<Record>, Vec<Record>) =
        records.into_iter().partition(|record| value(record)["type"] == "BOOTSTRAP");

    // As for a consumer that joins after the first bootstrap, and a feed that has sent all twice.
    let topic = broker.topic("joined");
    broker.create_topic(&topic, 1, &[]).await;
    broker.write(&topic, &[&rest[..], &rest].concat()).await;
    let upstream = broker.uri(&topic, &format!("consumer-group-id={topic}"));
    let consumer = consume(&upstream, &server.uri());
    consumer.wait_for_output("partitions assigned").await;
    broker.write(&topic, &bootstraps).await;
    until("both rows", || async { server.sql("SELECT s FROM d.t") == "equal\nequal\n" }).await;

    let later = db.put(&table, 3, &["later".into()]).await;
    try_send(&source, later - 1, &topic, SIMPLE, "").await.assert_code(0);
    finish(consumer, &topic, &topic).await;
    assert_eq!(server.sql("SELECT s FROM d.t ORDER BY s"), "equal\nequal\nlater\n");
}

#[tokio::test]
async fn every_table_is_told_at_the_start_and_a_row_names_the_schema_of_the_last_ddl() {
    let (source, db) = tidb().await;
    db.create("idle", "id int").await;
    let mut table = db.create("t", "id int, body longtext").await;
    let start = source.now().await;
    add_column(&mut table, "n int");
    db.ddl(5, &table, "ALTER TABLE t ADD n INT").await;
    db.put(&table, 1, &["x".repeat(5000).as_str().into(), 7.into()]).await;

    let query =
        format!("{SIMPLE}&large-message-handle-option=handle-key-only&max-message-bytes=2000");
    let records = send(&source, start, &query, "sink.send-all-bootstrap-at-start = true").await;
    let mut events = Vec::from_iter(records.iter().map(value));
    events.retain(|event| event["type"] != "WATERMARK");
    let [idle, before, ddl, after, insert] = &events[..] else { panic!("{events:?}") };
    assert_eq!([&idle["type"], &idle["tableSchema"]["table"]], ["BOOTSTRAP", "idle"]);
    assert_eq!(ddl["preTableSchema"], before["tableSchema"]);
    assert_eq!(ddl["tableSchema"], after["tableSchema"]);
    assert_ne!(before["tableSchema"]["version"], after["tableSchema"]["version"]);
    assert_eq!(insert["schemaVersion"], after["tableSchema"]["version"]);
    assert_eq!([&insert["data"], &insert["handleKeyOnly"]], [&json!({"id": "1"}), &json!(true)]);
}
