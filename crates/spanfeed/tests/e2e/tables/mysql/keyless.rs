//! Tables without a key end with the source's rows, however often their changes are sent.

use std::fs;
use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::{DisconnectProxy, Mariadb};
use spanfeed_testkit::sim::tidb::{Write, id_of, put_row, record_key};
use spanfeed_testkit::{Exit, Feed, Nodes, Process, until};

use crate::common::{BINARY, testdata};
use crate::tables::{Played, Tidb, api_v1, config, feed_until_now, no_row, path, recovery, tidb};

const COUNTS: &str = "SELECT n, COUNT(*) FROM d.t GROUP BY n ORDER BY n";
const NOT_NULL: u8 = 1;
const DATE: u8 = 10;

fn keyless(columns: &str) -> Value {
    let mut table = tidb::table("t", columns);
    table["pk_is_handle"] = false.into();
    table["cols"][0]["type"]["Flag"] = 0.into();
    table
}

/// Gives each of these rows `n` in its first column.
fn rows(table: &Value, row_ids: impl IntoIterator<Item = i64>, n: i64) -> Vec<Write> {
    row_ids.into_iter().map(|row_id| put_row(id_of(table), row_id, &[(1, n.into())])).collect()
}

/// The first statements that its error says to run.
fn advice(exit: &Exit) -> &str {
    exit.stderr.split_once("run `").unwrap().1.split_once('`').unwrap().0
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_arrive_once_through_a_killed_copy_lost_answers_and_a_second_writer() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let table = keyless("n int");
    db.ddl(3, &table, "").await;
    db.commit(rows(&table, (0..600).map(|at| 7 * at), 1)).await;
    source.split(record_key(id_of(&table), 2000)).await;
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (n INT)");
    let cutter = DisconnectProxy::after(server.addr, &["COMMIT"; 8]).await;
    let uri = format!("{}?worker-count=2&max-txn-row=10", cutter.uri);
    let mut feeds =
        [(); 2].map(|()| Feed::new(BINARY, &source, &uri).args(&["--mode=table", "--copy"]));
    feeds[0].start_with(&["--rate-limit=10"]).await;
    until("a part of the copy", || async { !server.sql(COUNTS).is_empty() }).await;
    feeds[0].kill();
    assert_ne!(server.sql(COUNTS), "1\t600\n");

    let copied = source.now().await;

    db.commit(rows(&table, (0..100).map(|at| 7 * at), 2)).await;
    db.commit((50..150).map(|at| no_row(&table, 7 * at))).await;
    db.commit(rows(&table, 5000..5100, 2)).await;
    let end = format!("--target-ts={}", source.now().await);
    for name in ["checkpoint.json", "pins.json"] {
        fs::copy(feeds[0].data_dir().join(name), feeds[1].data_dir().join(name)).unwrap();
    }
    for feed in &mut feeds {
        feed.spawn(&[&end]);
    }
    for feed in &feeds {
        feed.process().exit().await.assert_code(0);
    }
    assert!(cutter.has_made_every_cut());
    assert_eq!(server.sql(COUNTS), "1\t450\n2\t150\n");

    // A new feed from an older ts would apply the same changes again.
    let mut again = feed_until_now(&source, &server.uri(), copied).await;
    let exit = again.run(&[]).await;
    exit.assert_refused(&["rows would be doubled"]);
    server.sql(" DELETE FROM d.t; INSERT INTO d.t SELECT 1 + (seq <= 100) FROM d.seq_1_to_600");
    server.sql(advice(&exit));
    again.run(&[]).await.assert_code(0);
    assert_eq!(server.sql(COUNTS), "1\t450\n2\t150\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_finds_a_row_from_an_earlier_day_and_one_that_finds_none_stops_the_feed() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let mut table = keyless("n int, day int");
    table["cols"][1]["type"]["Tp"] = DATE.into();
    table["cols"][1]["origin_default"] = "CURRENT_DATE".into();
    db.ddl(3, &table, "").await;
    let start = db
        .commit([rows(&table, 1..=2, 1), rows(&table, [3], 2), rows(&table, [4], 3)].concat())
        .await;
    for row_id in [1, 3, 4] {
        db.commit([no_row(&table, row_id)]).await;
    }
    server.sql(
        "CREATE DATABASE d; CREATE TABLE d.t (n INT, day DATE); INSERT INTO d.t VALUES \
         (1, NULL), (1, '2020-01-02'), (1, '2020-01-02'), (2, '2020-01-01'), (2, '2020-01-02')",
    );
    let mut feed = feed_until_now(&source, &server.uri(), start).await;
    feed.run(&[]).await.assert_refused(&["`d`.`t` has no key", "only in that date"]);
    server.sql("DELETE FROM d.t WHERE day = '2020-01-01'");
    let exit = feed.run(&[]).await;
    exit.assert_refused(&["`d`.`t` has no key", "no row with its values"]);

    // The error's own advice gets it past that change.
    server.sql("DELETE FROM d.t; INSERT INTO d.t VALUES (1, '2020-01-02')");
    server.sql(advice(&exit));
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t"), "1\t2020-01-02\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_refuses_to_add_its_rows_to_those_that_are_kept() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let table = keyless("n int");
    db.ddl(3, &table, "").await;
    db.commit(rows(&table, [1], 1)).await;
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (n INT); INSERT INTO d.t VALUES (1)");
    let mut feed = Feed::new(BINARY, &source, &server.uri());
    let exit = feed.run(&["--mode=table", "--copy", "--existing=keep"]).await;
    exit.assert_refused(&["`d`.`t` has no key", "empty it"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_loses_its_key_comes_into_one_span_and_outlasts_its_node() {
    let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    nodes.start(2).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let mut table = tidb::table("t", "n int");
    // Its handle is its key, and then the hidden id of the same rows.
    db.ddl(3, &table, "").await;
    nodes.source.split(record_key(id_of(&table), 1000)).await;
    nodes.create("f", &server.uri(), &["--mode=table", "--copy"]).await;
    nodes.wait_for_spans("f", "be two", |spans| spans.len() == 2).await;
    db.commit([rows(&table, [1], 1), rows(&table, [1001], 1001)].concat()).await;

    table["pk_is_handle"] = false.into();
    table["cols"][0]["type"]["Flag"] = NOT_NULL.into();
    db.ddl(33, &table, "ALTER TABLE t DROP PRIMARY KEY").await;
    db.commit(rows(&table, [2, 1002], 1)).await;
    until("the repeats", || async { server.sql(COUNTS).starts_with("1\t3") }).await;
    let spans = nodes.spans("f").await;
    assert_eq!(spans.len(), 1);
    nodes[spans[0].node].kill();
    db.commit([no_row(&table, 1001), no_row(&table, 2)]).await;
    nodes.catch_up("f").await;
    assert_eq!(server.sql(COUNTS), "1\t2\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_tells_a_repeated_message_from_an_equal_row_or_stops() {
    let ((source, db), server, broker) = tokio::join!(tidb(), Mariadb::start(), Broker::shared());
    let table = keyless("n int");
    let start = db.ddl(3, &table, "").await;
    db.commit(rows(&table, 1..=3, 1)).await;
    db.commit([rows(&table, [1], 2), vec![no_row(&table, 2)]].concat()).await;
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (n INT)");
    let file = config("sink.open.output-old-value = false");
    let consume = |topic: &str| {
        let upstream = broker.uri(topic, &format!("consumer-group-id={topic}"));
        let mut command = Command::new(BINARY);
        command.args(["consume", "--mode=table", "--upstream-uri", &upstream]);
        Process::spawn(command.args(["--downstream-uri", &server.uri()]))
    };
    let mut records = Vec::new();
    for protocol in ["open-protocol", "canal-json&enable-tidb-extension=true"] {
        let [sent, doubled] = ["sent", "doubled"].map(|stem| broker.topic(stem));
        let uri = broker.uri(&sent, &format!("partition-num=1&protocol={protocol}"));
        let mut feed = feed_until_now(&source, &uri, start).await;
        feed.run(&["--config", path(&file)]).await.assert_code(0);
        records = broker.read(&sent).await;
        let twice = Vec::from_iter(records.iter().flat_map(|it| [it.clone(), it.clone()]));
        broker.create_topic(&doubled, 1, &[]).await;
        broker.write(&doubled, &twice).await;

        server.sql("DELETE FROM d.t");
        let consumer = consume(&doubled);
        until("all to be committed", || async {
            consumer.assert_running();
            broker.committed(&doubled, &doubled).await == twice.len() as i64
        })
        .await;
        assert_eq!(server.sql(COUNTS), "1\t1\n2\t1\n", "{protocol}");
    }

    for value in records.iter_mut().flat_map(|record| &mut record.value) {
        *value = String::from_utf8_lossy(value).replace("rowkey", "unknown").into();
    }
    let unnamed = broker.topic("unnamed");
    broker.create_topic(&unnamed, 1, &[]).await;
    broker.write(&unnamed, &records).await;
    let exit = consume(&unnamed).exit().await;
    assert!(exit.assert_code(1).stderr.contains("comes without a row id"), "{exit:?}");
}

/// `testdata/position-v1.sql` says that the target has one of the two equal rows of `table-keys`.
#[tokio::test(flavor = "multi_thread")]
async fn the_frozen_position_is_read_and_no_other_version() {
    let (played, server) = tokio::join!(Played::start("table-keys"), Mariadb::start());
    played.player.finish().await;
    recovery::load(&server, &played.json("before"));
    let file = config("filter.rules = ['shop.keyless']");
    let mut feed = Feed::with_source(BINARY, played.player.flags(), &server.uri()).args(&[
        "--config",
        path(&file),
        "--start-ts",
        &played.start_ts,
    ]);
    let just_after = played.start_ts.parse::<u64>().unwrap() + 1;
    feed.run(&[&format!("--target-ts={just_after}")]).await.assert_code(0);
    let frozen = fs::read_to_string(testdata("position-v1.sql")).unwrap();
    server.sql(&frozen.replace("{feed}", feed.saved()["feed"]["id"].as_str().unwrap()));

    let to_end = ["--target-ts", &played.end_ts];
    server.sql("UPDATE tidb_cdc.spanfeed_position SET version = 2");
    feed.run(&to_end).await.assert_refused(&["needs a newer spanfeed"]);
    server.sql("UPDATE tidb_cdc.spanfeed_position SET version = 1");
    feed.run(&to_end).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM shop.keyless"), "1\n1\n");
}
