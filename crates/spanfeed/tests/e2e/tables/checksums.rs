//! `[integrity]`, on rows that the test stores as TiDB 8.4 would.

use crc_fast::CrcAlgorithm;
use serde_json::{Value, json};
use spanfeed_testkit::Feed;
use spanfeed_testkit::kafka::{Broker, Record, Registry};
use spanfeed_testkit::sim::tidb::Write;
use tempfile::TempDir;

use super::formats::{send, try_send, value};
use super::recorded::decode_avro;
use super::simple::consume;
use super::{config, path, row, tidb};
use crate::common::BINARY;

const SIMPLE: &str = "protocol=simple&partition-num=1";
pub(super) const WARN: &str = "[integrity]\nintegrity-check-level = 'correctness'\n";
pub(super) const STOP: &str =
    "[integrity]\nintegrity-check-level = 'correctness'\ncorruption-handle-level = 'error'\n";

fn crc(bytes: &[u8]) -> u32 {
    crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, bytes) as u32
}

fn checked_row(table: &Value, id: i64, text: &str) -> Write {
    let (key, value) = row(table, id, &[text.into()]);
    let mut value = value.unwrap();
    value[1] |= 0x02;
    value.push(2);
    let handle = &key[key.len() - 8..];
    value.extend(crc(&[&value, handle].concat()).to_le_bytes());
    (key, Some(value))
}

/// What a consumer computes for such a row.
fn of_columns(id: i64, text: &str) -> u32 {
    crc(&[&id.to_le_bytes()[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat())
}

/// Those of the rows of `simple`.
pub(super) fn checksums(records: &[Record]) -> Vec<Value> {
    let rows = records.iter().map(value).filter(|event| event["schemaVersion"].is_number());
    rows.map(|event| event["checksum"].clone()).collect()
}

fn intact(current: u32, previous: u32) -> Value {
    json!({"version": 2, "corrupted": false, "current": current, "previous": previous})
}

#[tokio::test]
async fn checksums_reach_simple_and_avro_from_changes_from_a_copy_and_through_a_redo_log() {
    let ((source, db), broker, registry) =
        tokio::join!(tidb(), Broker::shared(), Registry::start());
    let table = db.create("t", "id int, s varchar").await;
    let start = source.now().await;
    db.commit([checked_row(&table, 1, "one")]).await;
    db.commit([checked_row(&table, 1, "two")]).await;
    db.put(&table, 2, &["unchecked".into()]).await;
    let [one, two] = ["one", "two"].map(|text| of_columns(1, text));

    let expected = [intact(one, 0), intact(two, one), Value::Null];
    assert_eq!(checksums(&send(&source, start, SIMPLE, STOP).await), expected);
    assert_eq!(checksums(&send(&source, start, SIMPLE, "").await), [const { Value::Null }; 3]);
    let log = TempDir::new().unwrap();
    let logged = format!(
        "{STOP}[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'",
        log.path().display()
    );
    assert_eq!(checksums(&send(&source, start, SIMPLE, &logged).await), expected);

    let topic = broker.topic("copied");
    let file = config(STOP);
    let mut copy = Feed::new(BINARY, &source, &broker.uri(&topic, SIMPLE));
    copy.start_with(&["--mode=table", "--copy", "--config", path(&file)]).await;
    copy.catch_up(&source).await;
    assert_eq!(checksums(&broker.read(&topic).await), [intact(two, 0), Value::Null]);

    let avro = format!(
        "protocol=avro&schema-registry={}&enable-tidb-extension=true&partition-num=1\
         &avro-decimal-handling-mode=string&avro-bigint-unsigned-handling-mode=string",
        registry.url
    );
    let records = send(&source, start, &avro, STOP).await;
    let fields = |record: &Record| {
        let (row, _) = decode_avro(record.value.as_ref().unwrap(), &registry.schemas());
        let row = Value::try_from(row).unwrap();
        json!([
            row["_tidb_row_level_checksum"],
            row["_tidb_corrupted"],
            row["_tidb_checksum_version"]
        ])
    };
    assert_eq!(
        Vec::from_iter(records.iter().map(fields)),
        [
            json!([one.to_string(), false, 2]),
            json!([two.to_string(), false, 2]),
            json!(["", false, 0])
        ]
    );
}

#[tokio::test]
async fn a_corrupted_row_stops_the_feed_or_is_marked() {
    let ((source, db), broker) = tokio::join!(tidb(), Broker::shared());
    let table = db.create("t", "id int, s varchar").await;
    let start = source.now().await;
    let (key, mut stored) = checked_row(&table, 1, "one");
    let bytes = stored.as_mut().unwrap();
    let last_letter = bytes.len() - 6;
    bytes[last_letter] = b'E';
    let ts = db.commit([(key, stored)]).await;

    let topic = broker.topic("corrupted");
    let exit = try_send(&source, start, &topic, SIMPLE, STOP).await;
    exit.assert_refused(&[
        "new row of table `d`.`t`",
        &format!("ts {ts} is corrupted"),
        "\"warn\"",
    ]);
    assert!(checksums(&broker.read(&topic).await).is_empty());

    let exit = try_send(&source, start, &topic, SIMPLE, WARN).await;
    assert!(exit.assert_code(0).stderr.contains("is corrupted, and is sent all the same"));
    let [checksum] = &checksums(&broker.read(&topic).await)[..] else { panic!() };
    assert_eq!(checksum["corrupted"], true);
    assert_ne!(checksum["current"], of_columns(1, "onE"));
}

#[tokio::test]
async fn consume_stops_at_a_row_that_has_changed_since_the_feed_checked_it() {
    let ((source, db), broker) = tokio::join!(tidb(), Broker::shared());
    let table = db.create("t", "id int, s varchar").await;
    let start = source.now().await;
    db.commit([checked_row(&table, 1, "honest")]).await;
    let mut records = send(&source, start, SIMPLE, STOP).await;
    for record in &mut records {
        let text = String::from_utf8(record.value.take().unwrap()).unwrap();
        record.value = Some(text.replace("honest", "forged").into());
    }
    let topic = broker.topic("changed");
    broker.create_topic(&topic, 1, &[]).await;
    broker.write(&topic, &records).await;
    let consumer = consume(&broker.uri(&topic, ""), "blackhole://");
    consumer.exit().await.assert_refused(&["`d`.`t`", "does not match its checksum"]);
}
