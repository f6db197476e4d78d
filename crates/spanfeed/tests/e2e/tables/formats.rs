//! Routing, and the options of the Kafka formats that no recording has.

mod glue;
mod guards;

use std::process::Command;

use apache_avro::types::Value as Avro;
use serde_json::{Value, json};
use spanfeed_testkit::kafka::{Broker, Record, Registry, frames};
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{Datum, add_column};
use spanfeed_testkit::{Cluster, Exit, Process, until};
use tempfile::TempDir;

use super::recorded::decode_avro;
use super::{Played, config, feed_until_now, make_unique, no_row, path, row, tidb};
use crate::common::{BINARY, run};

const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true";

pub(super) async fn try_send(
    source: &Cluster,
    start: u64,
    topic: &str,
    query: &str,
    toml: &str,
) -> Exit {
    let uri = Broker::shared().await.uri(topic, query);
    feed_until_now(source, &uri, start)
        .await
        .run(&["--tz=UTC", "--config", path(&config(toml))])
        .await
}

/// The records of all that has happened after `start`.
pub(super) async fn send(source: &Cluster, start: u64, query: &str, toml: &str) -> Vec<Record> {
    let broker = Broker::shared().await;
    let topic = broker.topic("rows");
    try_send(source, start, &topic, query, toml).await.assert_code(0);
    broker.read(&topic).await
}

pub(super) fn value(record: &Record) -> Value {
    serde_json::from_slice(record.value.as_ref().unwrap()).unwrap()
}

/// Those of canal-json that are rows.
fn rows(records: &[Record]) -> Vec<Value> {
    records.iter().map(value).filter(|event| event["data"].is_array()).collect()
}

#[tokio::test]
async fn each_format_with_ddl_marks_the_start_and_the_end_of_a_copy() {
    let ((source, db), registry) = tokio::join!(tidb(), Registry::start());
    let table = tidb::table("back", "id int, note varchar");
    let start = db.put(&table, 1, &["an old row".into()]).await;
    db.ddl(25, &table, "FLASHBACK TABLE back").await;
    let avro = format!("avro&schema-registry={}&avro-enable-watermark=true", registry.url);
    for protocol in
        ["canal-json", "open-protocol", "debezium", &avro, "simple", "canal", "maxwell", "craft"]
    {
        let query = format!("protocol={protocol}&enable-tidb-extension=true&partition-num=1");
        let mut story = Vec::new();
        for record in send(&source, start, &query, "").await {
            let text = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
            let landmarks = ["spanfeed: copy begins", "an old row", "spanfeed: copy ends"];
            story.extend(landmarks.iter().position(|words| text.contains(words)));
        }
        assert_eq!(story, [0, 1, 2], "{protocol}");
    }
}

#[tokio::test]
async fn dispatchers_choose_the_partitions_that_ticdc_chooses() {
    let (source, mut db) = tidb().await;
    db.db = tidb::database("test");
    db.ddl(1, &Value::Null, "").await;
    let (t1, mut t2, t3) = (
        db.create("t1", "a int").await,
        tidb::table("t2", "id int, a int, b int"),
        db.create("t3", "id int, b int").await,
    );
    make_unique(&mut t2);
    let start = db.ddl(3, &t2, "").await;
    let ts = db
        .commit([
            row(&t1, 11, &[]),
            row(&t2, 1, &[11.into(), 22.into()]),
            row(&t3, 1, &[Datum::Null]),
        ])
        .await;

    let crc =
        |text: &str| crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32IsoHdlc, text.as_bytes());
    let rule = |tables: &str, rest: &str| {
        format!("[[sink.dispatchers]]\nmatcher = ['test.{tables}']\n{rest}\n")
    };
    let by_columns = rule("t2", "partition = 'columns'\ncolumns = ['B', 'a']")
        + &rule("t3", "partition = 'columns'\ncolumns = ['b']");
    let by_index =
        rule("t2", "partition = 'index-value'\nindex = 'U'") + &rule("t1", "dispatcher = 'ts'");
    for (toml, expected) in [
        (String::new(), [15, 5, 3]),
        (
            by_columns + &rule("*", "partition = 'index-value'"),
            [2, 5, (crc("testt3") ^ crc("bnull")) % 16],
        ),
        (by_index, [ts % 16, (crc("testt2") ^ crc("a11")) % 16, 3]),
    ] {
        let records = send(&source, start, "protocol=canal-json&partition-num=16", &toml).await;
        let partition = |table| {
            records.iter().find(|record| value(record)["table"] == table).unwrap().partition as u64
        };
        assert_eq!(["t1", "t2", "t3"].map(partition), expected, "{toml}");
    }
}

#[tokio::test]
async fn each_table_has_its_topic_with_watermarks_even_when_idle_and_a_rename_goes_to_the_old() {
    let ((source, db), broker) = tokio::join!(tidb(), Broker::shared());
    let (mut table, _) = (db.create("old name", "id int").await, db.create("idle", "id int").await);
    let (start, topic) = (source.now().await, broker.topic("own"));
    table["name"] = tidb::name("new");
    db.ddl(14, &table, "").await;
    db.put(&table, 1, &[]).await;
    db.ddl(26, &Value::Null, "ALTER DATABASE d CHARSET utf8").await;
    let toml =
        format!("[[sink.dispatchers]]\nmatcher = ['d.*']\ntopic = '{topic}.{{schema}}-{{table}}'");
    try_send(&source, start, &topic, &format!("{CANAL}&partition-num=1"), &toml)
        .await
        .assert_code(0);
    for (ending, expected) in [
        ("", &["QUERY"][..]),
        (".d-old_name", &["RENAME"]),
        (".d-new", &["INSERT"]),
        (".d-idle", &[]),
    ] {
        let kinds = Vec::from_iter(
            broker
                .read(&format!("{topic}{ending}"))
                .await
                .iter()
                .map(|record| value(record)["type"].clone()),
        );
        assert_eq!(kinds.last().unwrap(), "TIDB_WATERMARK");
        assert_eq!(
            Vec::from_iter(kinds.into_iter().filter(|kind| kind != "TIDB_WATERMARK")),
            expected
        );
    }
}

#[tokio::test]
async fn a_tables_topic_that_takes_less_than_the_sinks_own_gets_batches_that_fit() {
    let ((source, db), broker) = tokio::join!(tidb(), Broker::shared());
    let (table, start) = (db.create("t", "id int").await, source.now().await);
    db.commit((0..1000).map(|id| row(&table, id, &[]))).await;
    for guarantee in ["at-least-once", "exactly-once"] {
        let (own, narrow) = (broker.topic("own"), broker.topic("narrow"));
        broker.create_topic(&narrow, 1, &[("max.message.bytes", "5000")]).await;
        let toml = format!("[[sink.dispatchers]]\nmatcher = ['d.*']\ntopic = '{narrow}'");
        let query = format!("{CANAL}&delivery-guarantee={guarantee}");
        try_send(&source, start, &own, &query, &toml).await.assert_code(0);
        let rows = rows(&broker.read(&narrow).await);
        let ids = rows.iter().map(|row| row["data"][0]["id"].as_str().unwrap().parse().unwrap());
        assert_eq!(ids.collect::<Vec<i64>>(), Vec::from_iter(0..1000));
    }
}

#[tokio::test]
async fn options_trim_the_images_and_keep_updates_whole() {
    let (source, db) = tidb().await;
    let mut table = tidb::table("t", "id int, u int, n varchar, secret int");
    make_unique(&mut table);
    db.ddl(3, &table, "").await;
    let start = db.put(&table, 1, &[1.into(), "a".into(), 7.into()]).await;
    db.put(&table, 1, &[2.into(), "a".into(), 7.into()]).await;
    db.commit([no_row(&table, 1)]).await;

    let kinds = Vec::from_iter(
        rows(&send(&source, start, CANAL, "").await).iter().map(|row| row["type"].clone()),
    );
    assert_eq!(kinds, ["DELETE", "INSERT", "DELETE"]);
    let toml = "[sink]\ndelete-only-output-handle-key-columns = true\nopen.output-old-value = false\n\
        kafka-config.output-raw-change-event = true\ncolumn-selectors = [{matcher = ['d.t'], columns = ['*', '!sec*']}]";
    let [update, delete] =
        &rows(&send(&source, start, "protocol=canal-json&content-compatible=true", toml).await)[..]
    else {
        panic!()
    };
    assert_eq!(
        [&update["old"], &update["data"]],
        [&json!([{"u": "1"}]), &json!([{"id": "1", "u": "2", "n": "a"}])]
    );
    assert_eq!((&update["mysqlType"]["n"], update.get("_tidb")), (&json!("varchar(255)"), None));
    assert_eq!([&delete["data"], &delete["sqlType"]], [&json!([{"id": "1"}]), &json!({"id": 4})]);

    let records = send(&source, start, "protocol=open-protocol", toml).await;
    let events = records
        .iter()
        .flat_map(|record| frames(record.value.as_ref().unwrap()))
        .filter(|event| !event.is_empty());
    let names = |event: &[u8]| {
        let images: std::collections::BTreeMap<String, serde_json::Map<_, _>> =
            serde_json::from_slice(event).unwrap();
        format!("{:?}", Vec::from_iter(images.iter().map(|(name, image)| (name, image.len()))))
    };
    assert_eq!(Vec::from_iter(events.map(names)), [r#"[("u", 3)]"#, r#"[("d", 1)]"#]);
}

#[tokio::test]
async fn a_row_key_is_added_and_old_values_are_left_out_as_ticdcs_settings_say() {
    let (source, db) = tidb().await;
    let table = db.create("t", "id int, n int").await;
    let start = db.put(&table, 1, &[1.into()]).await;
    db.put(&table, 1, &[2.into()]).await;
    db.commit([no_row(&table, 1)]).await;

    let toml = "enable-old-value = false";
    let query = format!("{CANAL}&output-row-key=true&required-acks=1");
    let [update, delete] = &rows(&send(&source, start, &query, toml).await)[..] else { panic!() };
    let key = base64_simd::STANDARD.encode_to_string(no_row(&table, 1).0);
    assert_eq!([&update["_tidb"]["rowkey"], &delete["_tidb"]["rowkey"]], [&key, &key]);
    // TiCDC kept them in this format whatever the setting said.
    assert_eq!([&update["old"][0]["n"], &delete["data"][0]["n"]], ["1", "2"]);

    let records = send(&source, start, "protocol=open-protocol", toml).await;
    let events = records.iter().flat_map(|record| frames(record.value.as_ref().unwrap()));
    let events: Vec<Value> =
        events.filter_map(|event| serde_json::from_slice(event).ok()).collect();
    let [update, delete] = &events[..] else { panic!("{events:?}") };
    assert_eq!((&update["u"]["n"]["v"], update.get("p")), (&json!(2), None));
    assert_eq!((&delete["d"]["id"]["v"], delete["d"].get("n")), (&json!(1), None));
}

#[tokio::test]
async fn debezium_has_updates_deletes_ddl_and_watermarks_and_keeps_a_null() {
    let (source, db) = tidb().await;
    let mut table = db.create("t", "id int").await;
    let start = db.put(&table, 1, &[]).await;
    let column = add_column(&mut table, "n int");
    (column["default"], column["origin_default"]) = ("5".into(), "5".into());
    db.ddl(5, &table, "ALTER TABLE t ADD n INT DEFAULT 5").await;
    db.put(&table, 1, &[Datum::Null]).await;
    db.commit([no_row(&table, 1)]).await;

    let records =
        send(&source, start, "protocol=debezium&enable-tidb-extension=true&partition-num=1", "")
            .await;
    let (marks, events): (Vec<_>, Vec<_>) =
        records.iter().map(value).partition(|event| event["payload"]["op"] == "m");
    assert_eq!(marks[0]["schema"]["name"], "default.watermark.Envelope");
    let [ddl, update, delete] = &events[..] else { panic!("{events:?}") };
    let change = &ddl["payload"]["tableChanges"][0];
    assert_eq!(
        [&change["type"], &change["id"], &change["table"]["columns"][1]["defaultValueExpression"]],
        ["ALTER", r#""d"."t""#, "5"]
    );
    assert_eq!(
        update["schema"]["fields"][0]["fields"][1],
        json!({"type": "int32", "optional": true, "field": "n", "tidb_type": "int"})
    );
    let images = |event: &Value| {
        json!([event["payload"]["op"], event["payload"]["before"], event["payload"]["after"]])
    };
    assert_eq!(images(update), json!(["u", {"id": 1, "n": 5}, {"id": 1, "n": null}]));
    assert_eq!(images(delete), json!(["d", {"id": 1, "n": null}, null]));

    let records = send(
        &source,
        start,
        "protocol=debezium&debezium-disable-schema=true&partition-num=1",
        "sink.debezium.output-old-value = false",
    )
    .await;
    assert_eq!(records[0].key.as_deref(), Some(&br#"{"payload":{"id":1}}"#[..]));
    assert_eq!(
        (
            records.len(),
            value(&records[0]).get("schema"),
            value(&records[0])["payload"].get("before")
        ),
        (2, None, None)
    );

    let query = "protocol=debezium&include.schema.changes=true&ignore.default.for.nullables=false\
                 &partition-num=1";
    let records = send(&source, start, query, "").await;
    assert_eq!(records.len(), 3);
    assert_eq!(value(&records[0])["payload"]["tableChanges"][0]["type"], "ALTER");
    assert_eq!(value(&records[1])["schema"]["fields"][0]["fields"][1]["default"], 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn avro_has_string_modes_and_watermarks_and_stops_at_a_schema_that_is_refused() {
    let (played, broker, registry) =
        tokio::join!(Played::start("table-types"), Broker::shared(), Registry::start());
    let query = format!(
        "protocol=avro&schema-registry={}&enable-tidb-extension=true&avro-enable-watermark=true\
         &avro-decimal-handling-mode=string&avro-bigint-unsigned-handling-mode=string",
        registry.url
    );
    let topic = broker.topic("avro");
    let numbers = config("filter.rules = ['types.numbers']");
    let flags = ["--config", path(&numbers)];
    played.feed(&broker.uri(&topic, &query)).run(&flags).await.assert_code(0);
    let (rows, marks): (Vec<_>, Vec<_>) =
        broker.read(&topic).await.into_iter().partition(|record| record.key.is_some());
    assert_eq!(
        marks.last().unwrap().value,
        Some([&[2][..], &played.end_ts.parse::<u64>().unwrap().to_be_bytes()].concat())
    );
    let schemas = registry.schemas();
    let records =
        rows.iter().flat_map(|record| &record.value).map(|value| decode_avro(value, &schemas).0);
    let fields =
        Vec::from_iter(records.flat_map(|record| {
            if let Avro::Record(fields) = record { fields } else { Vec::new() }
        }));
    for (name, text) in [("biu", "18446744073709551615"), ("money", "-99999999.99")] {
        assert!(
            fields.contains(&(name.into(), Avro::Union(1, Avro::String(text.into()).into()))),
            "{name}"
        );
    }
    let exit = played.feed(&broker.uri(&broker.topic("incompatible"), &query)).run(&flags).await;
    exit.assert_refused(&["table `types`.`numbers`", "409", "incompatible"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_is_too_large_stops_the_feed_or_goes_as_its_key_or_as_a_claim() {
    let ((source, db), broker, server) = tokio::join!(tidb(), Broker::shared(), Mariadb::start());
    let (start, table, claims) = (
        source.now().await,
        db.create("t", "id int, body longtext").await,
        TempDir::new().unwrap(),
    );
    db.commit([
        row(&table, 1, &["small".into()]),
        row(&table, 2, &["x".repeat(30_000).as_str().into()]),
    ])
    .await;
    let small_topic = async || {
        let topic = broker.topic("large");
        broker.create_topic(&topic, 1, &[("max.message.bytes", "10000")]).await;
        topic
    };
    let consume = |topic: &str, query: &str| {
        let mut command = Command::new(BINARY);
        command.args([
            "consume",
            "--mode=table",
            "--upstream-uri",
            &broker.uri(topic, query),
            "--downstream-uri",
            &server.uri(),
        ]);
        server.sql("DROP DATABASE IF EXISTS d; CREATE DATABASE d");
        command
    };
    try_send(&source, start, &small_topic().await, CANAL, "")
        .await
        .assert_refused(&["`d`.`t` at key", "too large"]);

    let topic = small_topic().await;
    try_send(
        &source,
        start,
        &topic,
        &format!("{CANAL}&large-message-handle-option=handle-key-only"),
        "",
    )
    .await
    .assert_code(0);
    let short = &rows(&broker.read(&topic).await)[1];
    assert_eq!(
        [&short["data"], &short["_tidb"]["onlyHandleKey"]],
        [&json!([{"id": "2"}]), &json!(true)]
    );
    run(&mut consume(&topic, "")).await.assert_refused(&["only the key", "claim-check"]);

    let storage = format!("claim-check-storage-uri=file://{}", claims.path().display());
    let raw_value = format!("{CANAL}&claim-check-raw-value=true");
    let simple_avro = "protocol=simple&encoding-format=avro&claim-check-raw-value=true";
    for format in [CANAL, "protocol=open-protocol", &raw_value, "protocol=simple", simple_avro] {
        let topic = small_topic().await;
        try_send(
            &source,
            start,
            &topic,
            &format!("{format}&large-message-handle-option=claim-check&{storage}"),
            "",
        )
        .await
        .assert_code(0);
        let _consumer = Process::spawn(&mut consume(&topic, &storage));
        until("both rows", || async {
            server.tables().get("d.t").is_some_and(|table| table.rows.len() == 2)
        })
        .await;
        assert_eq!(server.sql("SELECT LENGTH(body) FROM d.t ORDER BY id"), "5\n30000\n");
    }
}

#[tokio::test]
async fn text_that_is_not_utf8_stops_the_feed_until_its_column_is_left_out() {
    let (source, db) = tidb().await;
    let (table, start) = (db.create("t", "id int, s varchar").await, source.now().await);
    let latin1 = tidb::Datum::Bytes(b"caf\xe9".into());
    db.commit([row(&table, 1, &["plain".into()]), row(&table, 2, &[latin1])]).await;
    for query in [CANAL, "protocol=open-protocol", "protocol=debezium"] {
        let topic = Broker::shared().await.topic("rows");
        let exit = try_send(&source, start, &topic, query, "").await;
        exit.assert_refused(&["column s of table `d`.`t`", "not UTF-8", "column-selectors"]);
    }
    let toml = "[[sink.column-selectors]]\nmatcher = ['d.t']\ncolumns = ['id']";
    assert_eq!(rows(&send(&source, start, CANAL, toml).await).len(), 2);
}
