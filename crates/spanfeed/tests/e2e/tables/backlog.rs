//! A backlog of rows and DDL that is larger than `--disk`.

use serde_json::Value;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{add_column, id_of, put_row, record_key};
use spanfeed_testkit::{Cluster, Exit, Nodes};

use super::{Tidb, api_v1, events, make_unique, tidb};
use crate::common::{BINARY, command, run};

const ROWS: i64 = 600;
const ROUNDS: i64 = 12;
const CRAMPED: [&str; 4] = ["--memory", "4MiB", "--disk", "1MiB"];

fn text(round: i64, id: i64) -> String {
    format!("{round}/{id:0>240}")
}

/// Writes every row in each round, and renames the column after every fourth. That is about 4 MB.
async fn write_backlog(db: &Tidb, table: &mut Value) {
    for round in 1..=ROUNDS {
        let row = |id| put_row(id_of(table), id, &[(2, text(round, id).as_str().into())]);
        db.commit((0..ROWS).map(row)).await;
        if round % 4 == 0 {
            let old = round - 4;
            table["cols"].as_array_mut().unwrap().pop();
            add_column(table, &format!("c{round} varchar"));
            db.ddl(12, table, &format!("ALTER TABLE t CHANGE c{old} c{round} VARCHAR(255)")).await;
        }
    }
}

async fn watch(source: &Cluster, start_ts: u64, limits: &[&str]) -> Exit {
    let [start, end] = [start_ts, source.now().await].map(|ts| ts.to_string());
    let args = ["--mode=table", "-o", "json", "--start-ts", &start, "--target-ts", &end];
    run(command("watch", source, &args).args(limits)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn one_table_with_a_unique_key_goes_through_with_every_row_and_ddl_once_and_in_order() {
    let (source, db) = tidb().await;
    let mut table = db.create("t", "id int, c0 varchar").await;
    make_unique(&mut table);
    let start_ts = db.ddl(7, &table, "CREATE UNIQUE INDEX u ON t (c0)").await;
    write_backlog(&db, &mut table).await;

    let (roomy, cramped) =
        tokio::join!(watch(&source, start_ts, &[]), watch(&source, start_ts, &CRAMPED));
    let expected = events(&roomy.assert_code(0).stdout);
    assert!(expected.len() as i64 > ROWS * ROUNDS);
    assert!(events(&cramped.assert_code(0).stdout) == expected, "the events differ");
    assert!(cramped.stderr.contains("does not fit on disk"), "{}", cramped.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_transaction_that_is_larger_than_the_disk_stops_the_feed() {
    let (source, db) = tidb().await;
    let table = db.create("t", "id int, c0 varchar").await;
    let start_ts = source.now().await;
    let row = |id| put_row(id_of(&table), id, &[(2, "x".repeat(40_000).as_str().into())]);
    db.commit((0..100).map(row)).await;
    watch(&source, start_ts, &CRAMPED).await.assert_refused(&["a transaction", "--disk"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn spans_on_two_nodes_keep_rows_and_ddl_in_order_while_each_cuts_its_backlog() {
    let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    let mut nodes =
        nodes.config("[scheduler]\nsplit-regions = 2").args(&["--memory=4MiB", "--disk=512KiB"]);
    nodes.start(2).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let mut table = db.create("t", "id int, c0 varchar").await;
    nodes.source.split(record_key(id_of(&table), ROWS / 2)).await;
    nodes.create("f", &server.uri(), &["--mode=table", "--copy"]).await;
    nodes
        .wait_for_spans("f", "be on both nodes", |spans| {
            spans.len() == 2 && spans[0].node != spans[1].node
        })
        .await;
    nodes.changefeed("pause", "f", &[]).await;
    write_backlog(&db, &mut table).await;
    nodes.changefeed("resume", "f", &[]).await;

    nodes.catch_up("f").await;
    let expected = String::from_iter((0..ROWS).map(|id| text(ROUNDS, id) + "\n"));
    assert!(server.sql(&format!("SELECT c{ROUNDS} FROM d.t ORDER BY id")) == expected);
    assert_eq!(nodes.detail("f").await["error_history"], Value::Null);
    let logs = [0, 1].map(|index| nodes[index].log()).concat();
    assert!(logs.contains("does not fit on disk"), "{logs}");
}
