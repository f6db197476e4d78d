//! A table across nodes. The target refuses a row that overtakes a DDL, or that comes too late for one.

use serde_json::Value;
use spanfeed_testkit::Nodes;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{add_column, id_of, put_row, record_key};
use tempfile::TempDir;

use super::{Tidb, api_v1, config, make_unique, path};
use crate::common::{BINARY, run};

const IDS: [i64; 4] = [1, 2, 1001, 1002];

struct Spread {
    nodes: Nodes,
    server: Mariadb,
    db: Tidb,
    table: Value,
    round: i64,
}

impl Spread {
    async fn start(toml: &str) -> Self {
        let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
        let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
        nodes.start(2).await;
        let db = Tidb::on(nodes.source.txn()).await;
        let table = db.create("t", "id int, c0 int").await;
        nodes.source.split(record_key(id_of(&table), 1000)).await;
        nodes
            .create(
                "f",
                &server.uri(),
                &["--mode=table", "--copy", "--config", path(&config(toml))],
            )
            .await;
        nodes
            .wait_for_spans("f", "be on both nodes", |spans| {
                spans.len() == 2 && spans[0].node != spans[1].node
            })
            .await;
        Self { nodes, server, db, table, round: 0 }
    }

    /// Renames the column between two writes to both halves.
    async fn round(&mut self) {
        self.write().await;
        self.round += 1;
        self.table["cols"].as_array_mut().unwrap().pop();
        add_column(&mut self.table, &format!("c{} int", self.round));
        self.db
            .ddl(
                12,
                &self.table,
                &format!("ALTER TABLE t CHANGE c{} c{} INT", self.round - 1, self.round),
            )
            .await;
        self.write().await;
    }

    async fn write(&self) {
        self.db
            .commit(
                IDS.map(|id| {
                    put_row(id_of(&self.table), id, &[(2, (10 * id + self.round).into())])
                }),
            )
            .await;
    }

    fn assert_equal(&self) {
        let expected = IDS.map(|id| format!("{id}\t{}\n", 10 * id + self.round)).concat();
        assert_eq!(
            self.server.sql(&format!("SELECT id, c{} FROM d.t ORDER BY id", self.round)),
            expected
        );
    }

    async fn assert_replicated(&self) {
        self.nodes.catch_up("f").await;
        self.assert_equal();
        assert_eq!(self.nodes.detail("f").await["error_history"], Value::Null);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_and_ddl_keep_their_order_across_nodes_and_through_a_failover() {
    let mut spread = Spread::start("").await;
    for _ in 0..3 {
        spread.round().await;
    }
    spread.assert_replicated().await;
    for _ in 0..3 {
        spread.round().await;
    }
    spread.nodes.wait_for_checkpoint("f", spread.nodes.checkpoint("f").await + 1).await;
    let leader = spread.nodes.spans("f").await[0].node;
    spread.nodes[leader].kill();
    spread.round().await;
    spread.assert_replicated().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_gains_a_unique_key_comes_back_into_one_span() {
    let mut spread = Spread::start("").await;
    spread.round().await;
    make_unique(&mut spread.table);
    spread.db.ddl(7, &spread.table, "CREATE UNIQUE INDEX u ON t (c1)").await;
    spread.round().await;
    spread.assert_replicated().await;
    assert_eq!(spread.nodes.spans("f").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_of_several_spans_repairs_a_target_after_the_cluster_is_lost() {
    let (folder, bookmark) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let storage = format!("file://{}", folder.path().display());
    let mut spread = Spread::start(&format!(
        "[consistent]\nlevel = 'eventual'\nflush-interval = 100\nstorage = '{storage}'"
    ))
    .await;
    spread.round().await;
    spread.assert_replicated().await;

    spread.server.sql(
        "REVOKE SUPER, READ_ONLY ADMIN ON *.* FROM feed; SET GLOBAL read_only = 1; KILL USER feed",
    );
    for _ in 0..3 {
        spread.round().await;
    }
    let now = spread.nodes.source.now().await;
    spread.nodes.wait_for_detail("f", "log all", |it| it["resolved_ts"].as_u64() > Some(now)).await;
    (0..2).for_each(|index| spread.nodes[index].kill());
    spread.server.sql("SET GLOBAL read_only = 0; SELECT c1 FROM d.t");

    let mut apply = std::process::Command::new(BINARY);
    run(apply
        .args([
            "redo",
            "apply",
            "--storage",
            &storage,
            "--sink-uri",
            &spread.server.uri(),
            "--data-dir",
        ])
        .arg(bookmark.path()))
    .await
    .assert_code(0);
    spread.assert_equal();
}
