//! What keeps a consumer from getting a value, a key or a name that the source did not have.

use apache_avro::types::Value as Avro;
use serde_json::{Value, json};
use spanfeed_testkit::Feed;
use spanfeed_testkit::kafka::{Broker, Registry};
use spanfeed_testkit::sim::tidb::{Datum, id_of, job, put_job, put_table};

use super::{rows, send, try_send, value};
use crate::common::BINARY;
use crate::tables::recorded::decode_avro;
use crate::tables::{feed_until_now, make_unique, no_row, row, tidb};

const DEBEZIUM: &str = "protocol=debezium&partition-num=1";
const DATE: u8 = 10;
const NOT_NULL: u32 = 1;
const UNSIGNED: u32 = 32;

/// As TiDB stores a date with a whole hour.
fn packed(year: i64, month: i64, day: i64, hour: i64) -> Datum {
    Datum::Int((year * 13 + month) << 46 | day << 41 | hour << 36)
}

fn avro_query(registry: &Registry) -> String {
    format!("protocol=avro&partition-num=1&schema-registry={}", registry.url)
}

async fn topic() -> String {
    Broker::shared().await.topic("guard")
}

#[tokio::test]
async fn debezium_tells_a_copied_row_from_an_insert() {
    let ((source, db), broker, topic) = tokio::join!(tidb(), Broker::shared(), topic());
    let table = db.create("t", "id int").await;
    db.put(&table, 1, &[]).await;
    let mut feed = Feed::new(BINARY, &source, &broker.uri(&topic, DEBEZIUM));
    feed.start_with(&["--mode=table", "--copy"]).await;
    feed.wait_for_checkpoint(db.put(&table, 2, &[]).await).await;

    let payloads = broker.read(&topic).await.into_iter().map(|it| value(&it)["payload"].take());
    let events = payloads.map(|it| json!([it["op"], it["source"]["snapshot"], it["after"]["id"]]));
    assert_eq!(Value::from_iter(events), json!([["r", "true", 1], ["c", "false", 2]]));
}

#[tokio::test]
async fn debezium_keeps_an_early_year_and_stops_at_a_day_that_no_calendar_has() {
    let (source, db) = tidb().await;
    let mut table = tidb::table("t", "id int, day timestamp");
    table["cols"][1]["type"]["Tp"] = DATE.into();
    let start = db.ddl(3, &table, "").await;
    let days = async |more: &str| {
        let records = send(&source, start, &format!("{DEBEZIUM}{more}"), "").await;
        Value::from_iter(records.iter().map(|it| value(it)["payload"]["after"]["day"].take()))
    };
    db.put(&table, 1, &[packed(70, 1, 2, 0)]).await;
    assert_eq!(days("").await, json!([-693_959]));
    assert_eq!(days("&enable.time.adjuster=true").await, json!([1]));

    db.put(&table, 2, &[packed(2023, 2, 31, 0)]).await;
    let exit = try_send(&source, start, &topic().await, DEBEZIUM, "").await;
    exit.assert_refused(&["column day of table `d`.`t`", "date.handling.mode=string"]);
    assert_eq!(days("&date.handling.mode=string").await, json!(["0070-01-02", "2023-02-31"]));
}

#[tokio::test]
async fn a_timestamp_in_a_repeated_hour_stops_the_feed() {
    let ((source, db), broker) = tokio::join!(tidb(), Broker::shared());
    let table = db.create("t", "id int, at timestamp").await;
    let start = source.now().await;
    let run = async |query: &str| {
        let topic = topic().await;
        let mut feed = feed_until_now(&source, &broker.uri(&topic, query), start).await;
        (feed.run(&["--tz=America/New_York"]).await, topic)
    };
    // New York's clocks showed 01:00 at both moments.
    db.put(&table, 1, &[packed(2024, 11, 3, 5)]).await;
    run("protocol=canal-json").await.0.assert_code(0);
    db.put(&table, 2, &[packed(2024, 11, 3, 6)]).await;

    let setting = "allow-ambiguous-timestamps=true";
    for query in ["protocol=canal-json", "protocol=open-protocol"] {
        run(query).await.0.assert_refused(&["column at of table `d`.`t`", "UTC", setting]);
    }
    let (exit, topic) = run(&format!("protocol=canal-json&{setting}")).await;
    exit.assert_code(0);
    assert_eq!(rows(&broker.read(&topic).await)[1]["data"][0]["at"], "2024-11-03 01:00:00");
}

#[tokio::test]
async fn a_records_key_is_a_unique_key_that_the_column_selectors_have_kept() {
    let (source, db) = tidb().await;
    let mut nullable = tidb::table("nullable", "id int, u int");
    make_unique(&mut nullable);
    db.ddl(3, &nullable, "").await;
    let mut table = tidb::table("t", "id int, u int");
    make_unique(&mut table);
    table["cols"][1]["type"]["Flag"] = NOT_NULL.into();
    db.ddl(3, &table, "").await;
    let start = db.put(&table, 1, &[7.into()]).await;
    db.commit([no_row(&table, 1)]).await;
    let only_u = |table: &str| {
        format!("sink.column-selectors = [{{matcher = ['d.{table}'], columns = ['u']}}]")
    };

    let records = send(&source, start, DEBEZIUM, &only_u("t")).await;
    let key: Value = serde_json::from_slice(records[0].key.as_ref().unwrap()).unwrap();
    assert_eq!(key["payload"], json!({"u": 7}));
    let exit = try_send(&source, start, &topic().await, DEBEZIUM, &only_u("nullable")).await;
    exit.assert_refused(&["`d`.`nullable`", "NOT NULL unique key"]);
}

#[tokio::test]
async fn avro_refuses_two_tables_under_one_subject() {
    let ((source, db), registry) = tokio::join!(tidb(), Registry::start());
    let query = avro_query(&registry);
    let before = source.now().await;
    let tables = [db.create("a.b", "id int").await, db.create("a_b", "id int").await];
    let start = source.now().await;
    db.commit(tables.iter().map(|table| row(table, 1, &[]))).await;
    let words = ["`d`.`a.b`", "`d`.`a_b`", "share the Avro subject", "sink.dispatchers"];

    // These topics differ, and their subjects do not.
    let own = topic().await;
    let by_table =
        format!("sink.dispatchers = [{{matcher = ['*.*'], topic = '{own}{{schema}}{{table}}'}}]");
    for toml in ["", &by_table] {
        try_send(&source, start, &own, &query, toml).await.assert_refused(&words);
    }
    assert_eq!(registry.schemas(), []);
    // From here, the tables are created while the feed runs.
    try_send(&source, before, &own, &query, "").await.assert_refused(&words);
}

#[tokio::test]
async fn avro_gives_each_column_a_field_of_its_own() {
    let ((source, db), registry) = tokio::join!(tidb(), Registry::start());
    let columns = "id int, 名前 int, 年齢 int, a-b int, a_b int, é int, _tidb_op int";
    let table = tidb::table("t", columns);
    let start = db.ddl(3, &table, "").await;
    db.put(&table, 1, &Vec::from_iter((2..=7).map(Datum::Int))).await;

    let query = avro_query(&registry) + "&enable-tidb-extension=true";
    let records = send(&source, start, &query, "").await;
    let (record, _) = decode_avro(records[0].value.as_ref().unwrap(), &registry.schemas());
    let Avro::Record(fields) = record else { panic!("{record:?}") };
    let names = ["_u540d_u524d", "_u5e74_u9f62", "a_u002db", "a_b", "_", "_u005ftidb_u005fop"];
    let expected = (2..)
        .zip(names)
        .map(|(number, name)| (name.to_owned(), Avro::Union(1, Avro::Int(number).into())));
    assert_eq!(fields[1..7], Vec::from_iter(expected));
}

#[tokio::test]
async fn avro_states_no_default_that_would_replace_a_null_or_that_is_false() {
    let ((source, db), registry) = tokio::join!(tidb(), Registry::start());
    let mut table = tidb::table("t", "id int, nullable int, required int, big bigint");
    for (at, flags, default) in [(1, 0, 5), (2, NOT_NULL, 5), (3, NOT_NULL | UNSIGNED, u64::MAX)] {
        table["cols"][at]["type"]["Flag"] = flags.into();
        table["cols"][at]["default"] = default.to_string().into();
    }
    let start = db.ddl(3, &table, "").await;
    db.put(&table, 1, &[Datum::Null, 2.into(), 3.into()]).await;

    let records = send(&source, start, &avro_query(&registry), "").await;
    let schemas = registry.schemas();
    let (record, (_, schema)) = decode_avro(records[0].value.as_ref().unwrap(), &schemas);
    let Avro::Record(values) = record else { panic!("{record:?}") };
    assert_eq!(values[1].1, Avro::Union(0, Avro::Null.into()));
    let fields = &schema.parse::<Value>().unwrap()["fields"];
    let defaults = [1, 2, 3].map(|at| fields[at].get("default"));
    assert_eq!(defaults, [Some(&Value::Null), Some(&json!(5)), None]);
}

/// If the sink kept any of the first table's ids, the second would be refused its subject.
#[tokio::test]
async fn a_truncated_and_dropped_table_is_forgotten() {
    let ((source, db), registry) = tokio::join!(tidb(), Registry::start());
    let old = db.create("first", "id int").await;
    let start = source.now().await;
    db.put(&old, 1, &[]).await;
    let emptied = tidb::table("first", "id int");
    let mut truncate = job(11, &db.db, &emptied, "TRUNCATE first");
    truncate["table_id"] = id_of(&old).into();
    let unlisted = (put_table(&db.db, &old).0, None);
    db.commit([unlisted, put_table(&db.db, &emptied), put_job(&truncate)]).await;
    db.put(&emptied, 2, &[]).await;
    db.ddl(4, &emptied, "DROP TABLE first").await;
    let second = db.create("second", "id int").await;
    db.put(&second, 3, &[]).await;

    let records = send(&source, start, &avro_query(&registry), "").await;
    let schemas = registry.schemas();
    let tables = records.iter().map(|record| {
        let (_, (_, schema)) = decode_avro(record.key.as_ref().unwrap(), &schemas);
        schema.parse::<Value>().unwrap()["name"].take()
    });
    assert_eq!(Vec::from_iter(tables), ["first", "first", "second"]);
}

/// A black hole reads a format's settings, and reaches nothing.
#[tokio::test]
async fn a_registrys_password_needs_tls_or_loopback_or_consent() {
    let (source, _db) = tidb().await;
    let start = source.now().await;
    let run = async |rest: &str| {
        let uri = format!("blackhole://?protocol=avro&schema-registry={rest}");
        feed_until_now(&source, &uri, start).await.run(&[]).await
    };
    let exit = run("http://ada:hunter2@registry.invalid").await;
    exit.assert_refused(&["schema registry", "https", "allow-cleartext-secrets=true"]);
    assert!(!exit.stderr.contains("hunter2"));
    run("http://ada:hunter2@registry.invalid&allow-cleartext-secrets=true").await.assert_code(0);
}
