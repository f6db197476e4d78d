//! Copies of single tables, within a feed that runs on. `testdata/tidb/copies` has the DDL that causes one.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{id_of, record_key};
use spanfeed_testkit::{Cluster, Feed, Nodes, Process, eventually, until};
use tempfile::{NamedTempFile, TempDir};

use super::recovery::redo;
use super::slow_ddl::block_ddl;
use super::states::wait_for_tables;
use super::{Tidb, api_v1, config, no_row, path, row, tidb};
use crate::common::{BINARY, run};

const ROWS: i64 = 2000;
const ONLY_OTHER: &str = "filter.rules = ['d.other']\n";
const BOTH: &str = "filter.rules = ['d.other', 'd.big']\n";

/// The tables `big` and `other`, and what they hold.
struct Tables {
    db: Tidb,
    big: Value,
    other: Value,
    big_rows: BTreeMap<i64, i64>,
    round: i64,
    random: fastrand::Rng,
}

impl Tables {
    async fn create(db: Tidb) -> Self {
        let big = db.create("big", "id int, n int").await;
        let other = db.create("other", "id int, n int").await;
        db.commit((0..ROWS).map(|id| row(&big, id, &[0.into()]))).await;
        db.put(&other, 1, &[0.into()]).await;
        let big_rows = (0..ROWS).map(|id| (id, 0)).collect();
        Self { db, big, other, big_rows, round: 0, random: fastrand::Rng::with_seed(1) }
    }

    /// Changes both, and rows all over `big`.
    async fn write(&mut self) -> u64 {
        self.round += 1;
        let mut writes = vec![row(&self.other, 1, &[self.round.into()])];
        for id in self.random.choose_multiple(0..ROWS + 100, 20) {
            if self.random.bool() {
                self.big_rows.insert(id, self.round);
                writes.push(row(&self.big, id, &[self.round.into()]));
            } else {
                self.big_rows.remove(&id);
                writes.push(no_row(&self.big, id));
            }
        }
        self.db.commit(writes).await
    }

    fn compare(&self, server: &Mariadb) -> Result<(), String> {
        let big = String::from_iter(self.big_rows.iter().map(|(id, n)| format!("{id}\t{n}\n")));
        let found = server.sql("SELECT * FROM d.other; SELECT * FROM d.big ORDER BY id");
        if found == format!("1\t{}\n{big}", self.round) {
            return Ok(());
        }
        Err(format!("{} lines in round {}: {found:.200}", found.lines().count(), self.round))
    }
}

/// A `run` that has copied `other`, and has been stopped.
async fn stopped_feed(source: &Cluster, uri: &str, file: &NamedTempFile) -> Feed {
    let mut feed =
        Feed::new(BINARY, source, uri).args(&["--mode=table", "--copy", "--config", path(file)]);
    feed.start().await;
    feed.catch_up(source).await;
    feed.stop().await;
    feed
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resync_mends_a_table_of_a_spread_feed_under_writes_and_the_loss_of_its_node() {
    let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    nodes.start(2).await;
    let mut tables = Tables::create(Tidb::on(nodes.source.txn()).await).await;
    nodes.source.split(record_key(id_of(&tables.big), ROWS / 2)).await;
    nodes.create("f", &server.uri(), &["--mode=table", "--copy"]).await;
    nodes.wait_for_spans("f", "be divided", |spans| spans.len() == 2).await;
    nodes.catch_up("f").await;
    server.sql("UPDATE d.big SET n = -1 WHERE id = 7; INSERT INTO d.big VALUES (-1, -1)");

    for (table, words) in [("d.absent", "has none of that name"), ("big", "write it as db.table")] {
        let resync = ["changefeed", "resync", "-c", "f", "--no-confirm", "--table", table];
        assert!(nodes.try_cli(&resync).await.assert_code(1).stderr.contains(words));
    }
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.big WHERE n = -1"), "2\n");

    let mut reader = block_ddl(&server, "d.big").await;
    nodes.changefeed("resync", "f", &["--no-confirm", "--table=D.Big"]).await;
    wait_for_tables(&nodes, &["/state"], "big copying, other replicating").await;
    reader.query("COMMIT").await;
    while server.sql("SELECT COUNT(*) FROM d.big WHERE n = -1") != "0\n" {
        tables.write().await;
    }
    let copier = nodes.spans("f").await[0].node;
    nodes[copier].kill();
    let asked = nodes.source.now().await;
    while nodes.checkpoint("f").await < asked {
        tables.write().await;
    }
    nodes.catch_up("f").await;
    tables.compare(&server).unwrap();
    wait_for_tables(&nodes, &["/state"], "big replicating, other replicating").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_an_update_adds_empties_the_targets_only_when_it_is_resynced() {
    let (mut nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    nodes.start(1).await;
    let mut tables = Tables::create(Tidb::on(nodes.source.txn()).await).await;
    let only_other = config(ONLY_OTHER);
    let flags = ["--mode=table", "--copy", "--config", path(&only_other)];
    nodes.create("f", &server.uri(), &flags).await;
    nodes.catch_up("f").await;
    server.sql("CREATE TABLE d.big (id INT PRIMARY KEY, n INT); INSERT INTO d.big VALUES (-1, -1)");

    nodes.changefeed("pause", "f", &[]).await;
    nodes.wait_for_spans("f", "stop", <[_]>::is_empty).await;
    tables.write().await;
    nodes.changefeed("update", "f", &["--no-confirm", "--config", path(&config(BOTH))]).await;
    nodes.changefeed("resume", "f", &[]).await;
    let detail = nodes.wait_for_state("f", "error").await;
    let message = detail["error"]["message"].as_str().unwrap();
    assert!(message.contains("`d`.`big` joins the feed") && !message.contains("--skip-ddl"));
    assert_eq!(server.sql("SELECT * FROM d.big"), "-1\t-1\n");

    tables.write().await;
    nodes.changefeed("resync", "f", &["--no-confirm", "--table=d.big"]).await;
    tables.write().await;
    nodes.catch_up("f").await;
    tables.compare(&server).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_passes_for_done_while_a_copy_is_half_way() {
    let ((source, db), server, restored) = tokio::join!(tidb(), Mariadb::start(), Mariadb::start());
    let mut tables = Tables::create(db).await;
    let storage = TempDir::new().unwrap();
    let log = format!(
        "[consistent]\nlevel = 'eventual'\nflush-interval = 50\nretention = '1h'\nstorage = 'file://{}'",
        storage.path().display()
    );
    let file = config(&format!("{ONLY_OTHER}{log}"));
    let mut feed = stopped_feed(&source, &server.uri(), &file).await;
    let whole_ts = feed.saved_checkpoint();

    // The target refuses the copy's later rows.
    server.sql("CREATE TABLE d.big (id INT PRIMARY KEY, n INT, CONSTRAINT low CHECK (id < 1000))");
    std::fs::write(&file, format!("{BOTH}{log}")).unwrap();
    tables.write().await;
    feed.run(&[]).await.assert_refused(&["`low`"]);
    let half_way_ts = feed.saved_checkpoint();
    assert!(half_way_ts > whole_ts);
    assert_eq!(feed.saved()["version"], 2);

    let end = format!("--target-ts={half_way_ts}");
    feed.run(&[&end]).await.assert_refused(&["copy cannot end by target-ts"]);
    feed.run(&["--target-has-data"]).await.assert_refused(&["while a table is being copied"]);
    let bookmark = TempDir::new().unwrap();
    let restore = async |args: &[&str]| {
        let mut apply = redo("apply", &storage, args);
        run(apply.args(["--sink-uri", &restored.uri(), "--data-dir"]).arg(bookmark.path())).await
    };
    restore(&[&format!("--start-ts={half_way_ts}")]).await.assert_refused(&["was copying a table"]);
    let exit = restore(&[&format!("--until={half_way_ts}")]).await;
    exit.assert_refused(&["lack rows", &format!("whole at ts {whole_ts}")]);

    server.sql("ALTER TABLE d.big DROP CONSTRAINT low");
    tables.write().await;
    feed.start().await;
    tables.write().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    assert_eq!(feed.saved()["version"], 1);
    tables.compare(&server).unwrap();
    restore(&["--until=latest"]).await.assert_code(0);
    tables.compare(&restored).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_marks_each_copys_start_and_end_and_consume_follows_them() {
    let ((source, db), server, broker) = tokio::join!(tidb(), Mariadb::start(), Broker::shared());
    let mut tables = Tables::create(db).await;
    let topic = broker.topic("copies");
    let uri = broker.uri(&topic, "protocol=canal-json&enable-tidb-extension=true&partition-num=1");
    let file = config(ONLY_OTHER);
    let mut feed = stopped_feed(&source, &uri, &file).await;
    std::fs::write(&file, BOTH).unwrap();
    for args in [&[][..], &["--resync-table=d.big"]] {
        feed.start_with(args).await;
        tables.write().await;
        feed.catch_up(&source).await;
        feed.stop().await;
    }

    let mut story = Vec::new();
    for record in broker.read(&topic).await {
        let event: Value = serde_json::from_slice(&record.value.unwrap()).unwrap();
        let sql = event["sql"].as_str().unwrap_or_default();
        match sql.split_once(" /* spanfeed: ") {
            Some((statement, mark)) => story.push(format!("{statement:.6} {mark}")),
            None if event["table"] == "big" => story.push("rows".into()),
            None => {}
        }
    }
    story.dedup();
    let first = ["CREATE copy begins */", "rows", "ALTER  copy ends */"];
    assert_eq!(story[..3], first);
    let second = story.iter().position(|it| it == "TRUNCA copy begins */").unwrap();
    assert_eq!(story[second + 1..second + 3], first[1..]);

    let consume = || {
        let mut consume = Command::new(BINARY);
        consume.args(["consume", "--mode=table", "--upstream-uri", &uri]);
        consume.args(["--downstream-uri", &server.uri()]);
        consume
    };
    server.sql("CREATE DATABASE d; CREATE TABLE d.big (id INT PRIMARY KEY, n INT)");
    server.sql("INSERT INTO d.big VALUES (-1, -1)");
    run(&mut consume()).await.assert_refused(&["a copy of table `d`.`big` begins"]);
    server.sql("DELETE FROM d.big");
    let consumer = Process::spawn(&mut consume());
    until("both tables", || async { server.sql("SHOW TABLES IN d") == "big\nother\n" }).await;
    eventually("an equal target", || async {
        consumer.assert_running();
        tables.compare(&server)
    })
    .await;
}
