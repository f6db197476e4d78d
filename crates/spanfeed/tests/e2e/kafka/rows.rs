//! Topics of tables: their limits, their partitions, and where `consume` starts in them.

use std::ops::Range;

use serde_json::Value;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::{eventually, until};
use tempfile::NamedTempFile;

use super::*;
use crate::tables::{Tidb, config, path, row, tidb};

pub const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true";
pub const COLUMNS: &str = "id int, body varchar";
const DROP_TABLE: u8 = 4;

/// A feed of all that happens from now on.
pub async fn table_feed(source: &Cluster, uri: &str) -> Feed {
    let start_ts = source.now().await.to_string();
    Feed::new(BINARY, source, uri).args(&["--mode=table", "--start-ts", &start_ts])
}

pub async fn insert(tidb: &Tidb, table: &Value, ids: Range<i64>) {
    tidb.commit(ids.map(|id| row(table, id, &["x".into()]))).await;
}

/// A feed's file that sends every table to the topic of `expression`.
pub fn routed_to(expression: &str) -> NamedTempFile {
    config(&format!("[[sink.dispatchers]]\nmatcher = ['d.*']\ntopic = '{expression}'"))
}

pub fn count_inserts(records: &[Record]) -> usize {
    let event = |record: &Record| serde_json::from_slice::<Value>(record.value.as_ref().unwrap());
    records.iter().filter(|record| event(record).unwrap()["type"] == "INSERT").count()
}

async fn target() -> Mariadb {
    let server = Mariadb::start().await;
    server.sql("CREATE DATABASE d");
    server
}

fn consume_rows(upstream: &str, server: &Mariadb) -> Process {
    consume(upstream, &server.uri(), &["--mode=table"])
}

/// Waits until `d.ready` exists and `d.t` has the row `last`, and returns how many rows it has then.
async fn count_through(server: &Mariadb, consumer: &Process, last: i64) -> String {
    until("the last row", || async {
        consumer.assert_running();
        server.sql("SHOW TABLES FROM d") == "ready\nt\n"
            && !server.sql(&format!("SELECT id FROM d.t WHERE id = {last}")).is_empty()
    })
    .await;
    server.sql("SELECT COUNT(*) FROM d.t").trim().to_owned()
}

async fn wait_for_count(server: &Mariadb, consumer: &Process, count: usize) {
    eventually("every row", || async {
        consumer.assert_running();
        let found = server.tables().get("d.t").map(|table| table.rows.len());
        if found == Some(count) { Ok(()) } else { Err(found) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_gets_every_row_as_the_feed_uses_more_partitions_and_fewer() {
    let ((source, tidb), server, broker) = tokio::join!(tidb(), target(), Broker::shared());
    let topic = broker.topic("growing");
    let mut feed = table_feed(&source, &broker.uri(&topic, CANAL)).await;
    let mut send = async |partitions: u32, table: &Value, ids: Range<i64>| {
        let file = config(&format!(
            "[sink.kafka-config]\npartition-num = {partitions}\n\
             [[sink.dispatchers]]\nmatcher = ['d.*']\npartition = 'index-value'"
        ));
        feed.start_with(&["--config", path(&file)]).await;
        insert(&tidb, table, ids).await;
        feed.catch_up(&source).await;
        feed.stop().await;
    };
    let table = tidb.create("t", COLUMNS).await;
    let upstream = broker.uri(&topic, &format!("consumer-group-id={topic}"));
    send(2, &table, 0..100).await;
    let consumer = consume_rows(&upstream, &server);
    wait_for_count(&server, &consumer, 100).await;

    // Two of these get no watermark.
    broker.add_partitions(&topic, 6).await;
    send(4, &table, 100..200).await;
    wait_for_count(&server, &consumer, 200).await;
    stop(&consumer).await;

    // The partitions that the feed gives up still hold rows.
    send(4, &table, 200..300).await;
    send(2, &table, 300..400).await;
    let consumer = consume_rows(&format!("{upstream}&partition-num=2"), &server);
    wait_for_count(&server, &consumer, 400).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_repeats_no_drop_and_jumps_no_gap_whatever_becomes_of_its_offsets() {
    let ((source, tidb), server, broker) = tokio::join!(tidb(), target(), Broker::shared());
    let topic = broker.topic("dropped");
    let mut feed =
        table_feed(&source, &broker.uri(&topic, &format!("{CANAL}&partition-num=1"))).await;
    feed.start().await;
    let first = tidb.create("t", COLUMNS).await;
    insert(&tidb, &first, 100..110).await;
    tidb.ddl(DROP_TABLE, &first, "DROP TABLE t").await;
    let table = tidb.create("t", COLUMNS).await;
    tidb.create("ready", COLUMNS).await;
    let upstream = broker.uri(&topic, "");
    // Gives the count of rows, and the consumer's group.
    let apply = async |id: i64| {
        insert(&tidb, &table, id..id + 1).await;
        let consumer = consume_rows(&upstream, &server);
        let count = count_through(&server, &consumer, id).await;
        stop(&consumer).await;
        let log = consumer.stderr();
        let at = log.find("spanfeed-consume-").unwrap();
        (count, log[at..].split(['"', '\n']).next().unwrap().to_owned())
    };
    assert_eq!(apply(1).await.0, "1");

    // The DROP would take this row away, and the first table's rows would add to the count.
    server.sql("INSERT INTO d.t VALUES (50, 'ours')");
    let (count, group) = apply(2).await;
    assert_eq!(count, "3");
    broker.expire_offsets(&group).await;
    assert_eq!(apply(3).await.0, "4");

    broker.expire_offsets(&group).await;
    broker.delete_records(&topic, 1).await;
    let exit = consume_rows(&upstream, &server).exit().await;
    exit.assert_refused(&["below offset 1 of partition 0", "--target-has-data"]);
}

#[tokio::test]
async fn consume_stops_if_kafka_refuses_its_offsets() {
    let broker = Broker::shared().await;
    let [keys, rows] = ["keys", "rows"].map(|stem| broker.topic(stem));
    tokio::join!(broker.create_topic(&keys, 1, &[]), broker.create_topic(&rows, 1, &[]));
    let group = format!("consumer-group-id={keys}");
    let member = consume(&broker.uri(&keys, &group), "blackhole://", &[]);
    member.wait_for_output("partitions assigned").await;
    let outsider = consume(&broker.uri(&rows, &group), "blackhole://", &["--mode=table"]);
    outsider.exit().await.assert_refused(&["another program", "consumer-group-id"]);
}

#[tokio::test]
async fn each_topic_has_its_own_size_limit() {
    let ((source, tidb), broker) = tokio::join!(tidb(), Broker::shared());
    let [own, wide] = ["own", "wide"].map(|stem| broker.topic(stem));
    broker.create_topic(&own, 1, &[("max.message.bytes", "5000")]).await;
    broker.create_topic(&wide, 1, &[("max.message.bytes", "50000")]).await;
    let table = tidb.create("t", COLUMNS).await;
    let routing = routed_to(&wide);
    let mut feed = table_feed(&source, &broker.uri(&own, CANAL)).await;
    feed.start_with(&["--config", path(&routing)]).await;
    tidb.put(&table, 1, &["x".repeat(30_000).as_str().into()]).await;
    feed.catch_up(&source).await;
    tidb.put(&table, 2, &["x".repeat(60_000).as_str().into()]).await;
    feed.process()
        .exit()
        .await
        .assert_refused(&["too large", &format!("topic {wide} takes 49872")]);
    assert_eq!(count_inserts(&broker.read(&wide).await), 1);
}

#[tokio::test]
async fn a_tables_topic_keeps_its_count_of_partitions_too() {
    let ((source, tidb), broker) = tokio::join!(tidb(), Broker::shared());
    let [own, routed] = ["own", "routed"].map(|stem| broker.topic(stem));
    let table = tidb.create("t", COLUMNS).await;
    let routing = routed_to(&routed);
    let mut feed =
        table_feed(&source, &broker.uri(&own, &format!("{CANAL}&partition-num=2"))).await;
    for id in [1, 2] {
        feed.start_with(&["--config", path(&routing)]).await;
        insert(&tidb, &table, id..id + 1).await;
        feed.catch_up(&source).await;
        feed.stop().await;
        broker.add_partitions(&routed, 4 + id as usize).await;
    }
    // Every partition in use gets watermarks.
    let records = broker.read(&routed).await;
    assert_eq!(records.iter().map(|record| record.partition).max(), Some(1));
    assert_eq!(count_inserts(&records), 2);
}
