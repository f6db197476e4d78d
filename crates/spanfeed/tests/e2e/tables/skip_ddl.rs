//! `--skip-ddl`, past a `DROP TABLE` that the target's user may not run.

use std::process::Command;

use serde_json::json;
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::{Nodes, Placed, Process, until};
use tempfile::TempDir;

use super::*;

const DROP_TABLE: u8 = 4;

/// A source that has dropped `gone` between two rows of `kept`, and a target that refuses the drop.
struct Scene {
    server: Mariadb,
    uri: String,
    start_ts: u64,
    drop_ts: String,
}

impl Scene {
    async fn on(source: &Cluster) -> Self {
        let server = Mariadb::start().await;
        server.sql(
            "CREATE DATABASE d; CREATE TABLE d.kept (id INT PRIMARY KEY); \
             CREATE TABLE d.gone (id INT PRIMARY KEY); CREATE USER careful IDENTIFIED BY 'secret'; \
             GRANT ALL ON tidb_cdc.* TO careful; GRANT ALL ON d.* TO careful; \
             REVOKE DROP ON d.* FROM careful",
        );
        let db = Tidb::on(source.txn()).await;
        let kept = db.create("kept", "id int").await;
        let gone = db.create("gone", "id int").await;
        let start_ts = source.now().await;
        db.put(&kept, 1, &[]).await;
        let drop_ts = db.ddl(DROP_TABLE, &gone, "DROP TABLE gone").await.to_string();
        db.put(&kept, 2, &[]).await;
        let uri = format!("mysql://careful:secret@{}/", server.addr);
        Self { server, uri, start_ts, drop_ts }
    }

    fn rows(&self) -> String {
        self.server.sql("SELECT id FROM d.kept ORDER BY id")
    }

    #[track_caller]
    fn assert_skipped(&self, log: &str) {
        assert_eq!(self.rows(), "1\n2\n");
        assert_eq!(self.server.sql("SHOW TABLES FROM d"), "gone\nkept\n");
        assert!(log.contains(&self.log_line()), "{log}");
    }

    fn log_line(&self) -> String {
        format!("skipped the DDL at ts {}: \"DROP TABLE", self.drop_ts)
    }
}

fn redo(verb: &str, storage: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["redo", verb, "--storage", &format!("file://{}", storage.path().display())]);
    command.args(args);
    command
}

#[tokio::test(flavor = "multi_thread")]
async fn run_goes_on_as_the_same_feed_and_its_redo_log_keeps_the_ddl() {
    let source = Cluster::start(api_v1()).await;
    let scene = Scene::on(&source).await;
    let storage = TempDir::new().unwrap();
    let file = config(&format!(
        "[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'",
        storage.path().display()
    ));
    let feed = feed_until_now(&source, &scene.uri, scene.start_ts).await;
    let mut feed = feed.args(&["--config", path(&file)]);

    // A read-only target is tried for ever, so the log runs ahead and keeps its files.
    scene.server.sql("SET GLOBAL read_only = 1");
    feed.start_with(&["--skip-ddl", &scene.drop_ts]).await;
    until("the log to have the DDL", || async {
        run(&mut redo("dump", &storage, &[])).await.stdout.contains("DROP TABLE")
    })
    .await;
    feed.kill();
    scene.server.sql("SET GLOBAL read_only = 0");

    feed.run(&[]).await.assert_refused(&["DROP TABLE", &scene.drop_ts]);
    let id = feed.saved()["feed"]["id"].clone();
    feed.run(&["--skip-ddl=1"]).await.assert_refused(&["DROP TABLE", &scene.drop_ts]);
    assert_eq!(scene.rows(), "1\n");

    let exit = feed.run(&["--skip-ddl", &format!("1,{}", scene.drop_ts)]).await;
    scene.assert_skipped(&exit.assert_code(0).stderr);
    assert_eq!(feed.saved()["feed"]["id"], id);
}

#[tokio::test(flavor = "multi_thread")]
async fn redo_apply_goes_on_without_the_ddl() {
    let source = Cluster::start(api_v1()).await;
    let scene = Scene::on(&source).await;
    let storage = TempDir::new().unwrap();
    let archive = format!("redo://file://{}", storage.path().display());
    feed_until_now(&source, &archive, scene.start_ts).await.run(&[]).await.assert_code(0);

    let data_dir = TempDir::new().unwrap();
    let start_ts = scene.start_ts.to_string();
    let args = ["--sink-uri", &scene.uri, "--until=latest", "--start-ts", &start_ts];
    let mut apply = redo("apply", &storage, &args);
    apply.arg("--data-dir").arg(data_dir.path());
    run(&mut apply).await.assert_refused(&["DROP TABLE", &scene.drop_ts]);
    let exit = run(apply.args(["--skip-ddl", &scene.drop_ts])).await;
    scene.assert_skipped(&exit.assert_code(0).stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_goes_on_without_the_ddl() {
    let (source, broker) = tokio::join!(Cluster::start(api_v1()), Broker::shared());
    let scene = Scene::on(&source).await;
    let topic = broker.topic("skip-ddl");
    let sink = broker.uri(&topic, "protocol=open-protocol");
    feed_until_now(&source, &sink, scene.start_ts).await.run(&[]).await.assert_code(0);

    let upstream = broker.uri(&topic, &format!("consumer-group-id={topic}"));
    let mut consume = Command::new(BINARY);
    consume.args(["consume", "--mode=table", "--upstream-uri", &upstream]);
    consume.args(["--downstream-uri", &scene.uri]);
    run(&mut consume).await.assert_refused(&["DROP TABLE", &scene.drop_ts]);
    let consumer = Process::spawn(consume.args(["--skip-ddl", &scene.drop_ts]));
    until("the row after the DDL", || async {
        consumer.assert_running();
        scene.rows() == "1\n2\n"
    })
    .await;
    scene.assert_skipped(&consumer.stderr());
}

#[tokio::test(flavor = "multi_thread")]
async fn resume_goes_on_without_the_ddl_by_every_route() {
    let mut nodes = Nodes::new(BINARY, api_v1()).await;
    nodes.start(1).await;
    let scene = Scene::on(&nodes.source).await;
    let start_ts = scene.start_ts.to_string();
    let feeds = ["pd", "server", "v1"];
    for feed in feeds {
        nodes.create(feed, &scene.uri, &["--mode=table", "--start-ts", &start_ts]).await;
        let detail = nodes.wait_for_state(feed, "error").await;
        assert!(detail["error"]["message"].as_str().unwrap().contains(&scene.drop_ts), "{detail}");
    }

    for (ts, why) in [(start_ts, "has passed it"), (u64::MAX.to_string(), "in the future")] {
        let exit = nodes.try_cli(&["changefeed", "resume", "-c", "pd", "--skip-ddl", &ts]).await;
        assert!(exit.assert_code(1).stderr.contains(why), "{exit:?}");
    }

    let many = vec![&*scene.drop_ts; 1025].join(",");
    let exit = nodes.try_cli(&["changefeed", "resume", "-c", "pd", "--skip-ddl", &many]).await;
    assert!(exit.assert_code(1).stderr.contains("at most 1024"), "{exit:?}");

    let skip = ["--skip-ddl", &scene.drop_ts];
    nodes.changefeed("resume", "pd", &skip).await;
    let mut cli = Command::new(BINARY);
    cli.args(["cli", "--server", &nodes[0].url(""), "changefeed", "resume", "-c", "server"]);
    run(cli.args(skip)).await.assert_code(0);
    let body = json!({"skip_ddl": [scene.drop_ts.parse::<u64>().unwrap()]});
    nodes.post("changefeeds/v1/resume", &body.to_string()).await;
    for feed in feeds {
        nodes.catch_up(feed).await;
    }
    scene.assert_skipped(&nodes[0].log());
    // A script that gives the command again, now that the feed has passed the DDL, does not fail.
    nodes.changefeed("resume", "pd", &skip).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_span_that_runs_hears_of_the_ddl_to_skip() {
    let mut nodes = Nodes::new(BINARY, api_v1()).await;
    nodes.start(1).await;
    let scene = Scene::on(&nodes.source).await;
    let start_ts = scene.start_ts.to_string();
    // A read-only target is tried for ever, so the span neither fails nor gets to the DDL.
    scene.server.sql("SET GLOBAL read_only = 1; GRANT DROP ON d.* TO careful");
    nodes.create("f", &scene.uri, &["--mode=table", "--start-ts", &start_ts]).await;
    nodes[0].process().wait_for_output("trying again").await;
    let first = nodes.spans("f").await[0].id;

    nodes.changefeed("resume", "f", &["--skip-ddl", &scene.drop_ts]).await;
    let is_new = |spans: &[Placed]| spans.first().is_some_and(|span| span.id != first);
    nodes.wait_for_spans("f", "start again", is_new).await;
    scene.server.sql("SET GLOBAL read_only = 0");
    nodes.catch_up("f").await;
    scene.assert_skipped(&nodes[0].log());
}

#[tokio::test]
async fn only_a_ts_of_a_feed_of_tables_is_taken() {
    let source = Cluster::start(Options::default()).await;
    let mut feed = Feed::new(BINARY, &source, "blackhole://");
    feed.run(&["--skip-ddl=5"]).await.assert_refused(&["--skip-ddl is for tables"]);
    for text in ["0", "-10m", "2026-03-01", ""] {
        let exit = feed.run(&["--mode=table", &format!("--skip-ddl={text}")]).await;
        exit.assert_refused(&["expected the DDL's ts"]);
    }
}
