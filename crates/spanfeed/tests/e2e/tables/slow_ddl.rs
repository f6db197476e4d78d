//! A DDL that takes the target long holds only its own table.

use serde_json::Value;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{add_column, id_of, put_row, record_key};
use spanfeed_testkit::sql::{Endpoint, Session};
use spanfeed_testkit::{Feed, Nodes, until};
use tempfile::TempDir;

use super::recovery::redo;
use super::states::wait_for_tables;
use super::{Tidb, api_v1, config, path, row, tidb};
use crate::common::{BINARY, run};

/// The lane of `d.slow` in the journal. It is a stored format.
const LANE: &str = "/0ea65e235c94bcc4";

/// Neither has a key, so a row that is written twice or not at all shows. Each gets one in each round.
struct Tables {
    db: Tidb,
    slow: Value,
    quick: Value,
    rounds: i64,
}

impl Tables {
    async fn create(db: Tidb) -> Self {
        let [mut slow, mut quick] = ["slow", "quick"].map(|name| tidb::table(name, "round int"));
        for table in [&mut slow, &mut quick] {
            table["pk_is_handle"] = false.into();
            table["cols"][0]["type"]["Flag"] = 0.into();
            db.ddl(3, table, "").await;
        }
        Self { db, slow, quick, rounds: 0 }
    }

    async fn write(&mut self) {
        self.rounds += 1;
        let new_row = |table| put_row(id_of(table), self.rounds, &[(1, self.rounds.into())]);
        self.db.commit([&self.slow, &self.quick].map(new_row)).await;
    }

    /// Waits until the target has the round's row of `quick`.
    async fn write_through(&mut self, server: &Mariadb) {
        self.write().await;
        let query = format!("SELECT 1 FROM d.quick WHERE round = {}", self.rounds);
        until("the quick table's row", || async { !server.sql(&query).is_empty() }).await;
    }

    async fn alter(&mut self, table: &str, column: &str) -> u64 {
        let info = if table == "slow" { &mut self.slow } else { &mut self.quick };
        add_column(info, &format!("{column} int"));
        self.db.ddl(5, info, &format!("ALTER TABLE {table} ADD {column} INT")).await
    }

    /// `columns` are those that `slow` has gained.
    fn assert_equal(&self, server: &Mariadb, columns: &str) {
        let expected = String::from_iter((1..=self.rounds).map(|round| format!("{round}\n")));
        for table in ["slow", "quick"] {
            let rows = server.sql(&format!("SELECT round FROM d.{table} ORDER BY round"));
            assert_eq!(rows, expected, "{table}");
        }
        server.sql(&format!("SELECT {columns} FROM d.slow"));
        assert_eq!(lanes(server), "");
    }
}

/// No DDL on `table` ends until this session commits.
pub(super) async fn block_ddl(server: &Mariadb, table: &str) -> Session {
    server.sql("CREATE USER root; GRANT ALL ON *.* TO root");
    let mut reader = Endpoint { addr: server.addr }.session().await;
    reader.query("BEGIN").await;
    reader.query(&format!("SELECT * FROM {table}")).await;
    reader
}

fn lanes(server: &Mariadb) -> String {
    server.sql("SELECT RIGHT(feed, 17) FROM tidb_cdc.spanfeed_ddl WHERE feed LIKE '%/%'")
}

async fn wait_for_journal_to_pass_the_ddl(server: &Mariadb) {
    let query = "SELECT 1 FROM tidb_cdc.spanfeed_ddl feed, tidb_cdc.spanfeed_ddl lane \
        WHERE feed.version = 2 AND lane.feed LIKE '%/%' AND feed.ts > lane.ts";
    until("the feed's row to pass the lane's", || async { !server.sql(query).is_empty() }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn other_tables_go_on_through_kills_and_the_held_one_catches_up() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql(
        "CREATE USER modest IDENTIFIED BY 'secret'; GRANT ALL ON d.* TO modest; \
         GRANT CREATE, SELECT, INSERT, DELETE ON tidb_cdc.* TO modest",
    );
    let mut tables = Tables::create(db).await;
    let late = tables.db.create("late", "id int").await;
    let file = config("filter.rules = ['d.slow', 'd.quick']");
    let mut feed = Feed::new(BINARY, &source, &format!("mysql://modest:secret@{}/", server.addr))
        .args(&["--mode=table", "--copy", "--config", path(&file)]);
    feed.start().await;
    tables.write().await;
    feed.catch_up(&source).await;

    let mut reader = block_ddl(&server, "d.slow").await;
    let mut ddl_ts = Vec::new();
    for (slow_column, quick_column) in [("a", "x"), ("b", "y")] {
        ddl_ts.push(tables.alter("slow", slow_column).await);
        tables.write_through(&server).await;
        tables.alter("quick", quick_column).await;
        tables.write_through(&server).await;
        wait_for_journal_to_pass_the_ddl(&server).await;
        tables.write_through(&server).await;
        feed.kill();
        feed.start().await;
    }
    tables.write_through(&server).await;
    assert_eq!(lanes(&server), format!("{LANE}\n"));
    assert!(feed.checkpoint().await < ddl_ts[0]);

    // A table that is loaded as of the checkpoint would lack what the others have had since.
    feed.kill();
    tables.db.commit([row(&late, 1, &[])]).await;
    let earlier = std::fs::read(&file).unwrap();
    std::fs::write(&file, "filter.rules = ['d.*']").unwrap();
    feed.run(&["--target-has-data"]).await.assert_refused(&["past its checkpoint"]);
    std::fs::write(&file, earlier).unwrap();

    feed.start().await;
    tables.write_through(&server).await;
    reader.query("COMMIT").await;
    tables.write().await;
    feed.catch_up(&source).await;
    tables.assert_equal(&server, "a, b");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spread_feed_joins_its_spans_to_hold_a_table_and_its_log_repairs_both() {
    let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    nodes.start(2).await;
    let mut tables = Tables::create(Tidb::on(nodes.source.txn()).await).await;
    nodes.source.split(&record_key(id_of(&tables.quick), 0)[..9]).await;
    let storage = TempDir::new().unwrap();
    let file = config(&format!(
        "[consistent]\nlevel = 'eventual'\nflush-interval = 100\nstorage = 'file://{}'",
        storage.path().display()
    ));
    nodes.create("f", &server.uri(), &["--mode=table", "--copy", "--config", path(&file)]).await;
    nodes.wait_for_spans("f", "be divided", |spans| spans.len() == 2).await;
    tables.write().await;
    nodes.catch_up("f").await;

    let mut reader = block_ddl(&server, "d.slow").await;
    tables.alter("slow", "a").await;
    tables.write_through(&server).await;
    let listed = wait_for_tables(&nodes, &["/state"], "quick replicating, slow held").await;
    assert_eq!(listed[1]["reason"], "ALTER TABLE slow ADD a INT");
    until("the quick table's checkpoint to pass the held one's", || async {
        let listed = nodes.api("changefeeds/f/tables").await["items"].take();
        listed[0]["checkpoint"].as_str() > listed[1]["checkpoint"].as_str()
    })
    .await;
    tables.alter("quick", "x").await;
    tables.write_through(&server).await;

    // A copy of several steps ends although no checkpoint passes it.
    let joined = tidb::table("joined", "id int");
    tables.db.commit((0..500).map(|id| row(&joined, id, &[]))).await;
    tables.db.ddl(25, &joined, "FLASHBACK TABLE joined").await;
    tables.write_through(&server).await;
    until("the copy", || async { server.sql("SELECT COUNT(*) FROM d.joined") == "500\n" }).await;
    wait_for_journal_to_pass_the_ddl(&server).await;
    tables.write_through(&server).await;

    (0..2).for_each(|index| nodes[index].kill());
    reader.query("COMMIT").await;
    let bookmark = TempDir::new().unwrap();
    let mut repair = redo("apply", &storage, &["--sink-uri", &server.uri(), "--data-dir"]);
    run(repair.arg(bookmark.path())).await.assert_code(0);
    tables.assert_equal(&server, "a");
}
