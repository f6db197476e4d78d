//! A live TiDB that is named as its own target, or asked for a physical import.
//!
//! Any feed of tables keeps imports away from its whole source, so these tests have a process, and
//! with it a source, of their own. `e2e/tables/{own_tidb,imports}.rs` stage the same without TiDB.

use std::process::Command;

use spanfeed_testkit::sql::{LiveSource, live_source, mysql_target, tidb_target};
use spanfeed_testkit::{Exit, Feed, Process, eventually, free_addr};
use tempfile::TempDir;
use tokio::sync::Mutex;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
const OWN_TIDB: &str = "is the source's own TiDB";
const IMPORTING: &str = "running a physical import or a restore (import-into/";

/// An import of one test would refuse the feeds of another.
static TURN: Mutex<()> = Mutex::const_new(());

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn the_source_is_refused_as_a_target_whatever_its_user_may_see() {
    let _turn = TURN.lock().await;
    let source = live_source().await;
    source.tidb.session().await.query("CREATE USER IF NOT EXISTS powerless").await;
    for user in ["root", "powerless"] {
        let uri = format!("mysql://{user}@{}/", source.tidb.addr);
        feed(source, &uri).run(&[]).await.assert_refused(&[OWN_TIDB]);
        let line = check_line(source, &uri, "sink identity").await;
        assert!(line.starts_with("FAIL") && line.contains(OWN_TIDB), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn another_server_is_accepted_even_with_the_sources_cluster_id() {
    let _turn = TURN.lock().await;
    let (source, tidb, mysql) = tokio::join!(live_source(), tidb_target(), mysql_target());
    let cluster_id =
        spanfeed_testkit::Pd::new(vec![source.pd.to_string()], None).cluster_id().await;
    let row = format!("REPLACE INTO mysql.tidb VALUES ('cluster_id', '{cluster_id}', '')");
    tidb.session().await.query(&row).await;
    for target in [tidb, mysql] {
        target.session().await.query("CREATE USER IF NOT EXISTS powerless").await;
        for user in ["root", "powerless"] {
            let uri = format!("mysql://{user}@{}/", target.addr);
            let line = check_line(source, &uri, "sink identity").await;
            assert!(line.starts_with("ok"), "{line}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn import_into_is_refused_until_the_feed_has_ended() {
    let _turn = TURN.lock().await;
    let source = live_source().await;
    let (import, _folder) = prepare_import(source, "refused", 3).await;
    let mut session = source.tidb.session().await;
    let mut assert_refused = async |feed_id: &str| {
        let refusal = session.try_query(&import).await.unwrap_err().message;
        assert!(refusal.contains("found CDC changefeed") && refusal.contains(feed_id), "{refusal}");
    };

    let mut run = feed(source, "blackhole://");
    run.start().await;
    let id = run.saved()["feed"]["id"].as_str().unwrap().to_owned();
    assert_refused(&id).await;
    run.kill();
    assert_refused(&id).await;
    run.run(&["--target-ts=+1s"]).await.assert_code(0);

    let create = ["create", "-c", "orders", "--mode=table", "--sink-uri=blackhole://"];
    changefeed(source, &create).await.assert_code(0);
    assert_refused("[orders]").await;
    let data_dir = TempDir::new().unwrap();
    let mut server = Command::new(BINARY);
    server.args(["server", &format!("--pd=http://{}", source.pd)]);
    server.arg(format!("--addr={}", free_addr())).arg("--data-dir").arg(data_dir.path());
    let _node = Process::spawn(&mut server);
    changefeed(source, &["wait", "-c", "orders"]).await.assert_code(0);
    assert_refused("task/spanfeed-cluster-").await;

    changefeed(source, &["remove", "-c", "orders"]).await.assert_code(0);
    eventually("the import to be taken", || async {
        source.tidb.session().await.try_query(&import).await
    })
    .await;
    assert_eq!(session.query("SELECT COUNT(*) FROM refused.t").await, [["3"]]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn no_feed_starts_while_import_into_runs() {
    let _turn = TURN.lock().await;
    let source = live_source().await;
    let (import, _folder) = prepare_import(source, "slow", 100_000).await;
    let mut session = source.tidb.session().await;
    let job = session.query(&format!("{import} WITH detached, max_write_speed = '20KiB'")).await;

    let wait_for = async |verdict: &str| {
        eventually(&format!("check to say {verdict}"), || async {
            let line = check_line(source, "blackhole://", "source imports").await;
            if line.starts_with(verdict) { Ok(()) } else { Err(line) }
        })
        .await;
    };
    wait_for("FAIL").await;
    feed(source, "blackhole://").run(&[]).await.assert_refused(&[IMPORTING]);
    session.query(&format!("CANCEL IMPORT JOB {}", job[0][0])).await;
    wait_for("ok").await;
}

fn feed(source: LiveSource, uri: &str) -> Feed {
    Feed::with_source(BINARY, vec![format!("--pd={}", source.pd)], uri).args(&["--mode=table"])
}

async fn changefeed(source: LiveSource, args: &[&str]) -> Exit {
    let mut command = Command::new(BINARY);
    command.args(["cli", &format!("--pd=http://{}", source.pd), "changefeed"]).args(args);
    Process::spawn(&mut command).exit().await
}

/// What `check` prints for the check `name`.
async fn check_line(source: LiveSource, uri: &str, name: &str) -> String {
    let mut command = Command::new(BINARY);
    command.args(["check", "--mode=table", &format!("--pd={}", source.pd), "--sink-uri", uri]);
    let exit = Process::spawn(&mut command).exit().await;
    let line = exit.stdout.lines().find(|line| line.contains(name));
    line.unwrap_or_else(|| panic!("no {name} in {exit:?}")).to_owned()
}

/// Makes an empty table `db.t` and a file of `rows` rows. Returns the statement that imports it.
async fn prepare_import(source: LiveSource, db: &str, rows: u32) -> (String, TempDir) {
    let mut session = source.tidb.session().await;
    session.query(&format!("CREATE DATABASE {db}")).await;
    session.query(&format!("CREATE TABLE {db}.t (id INT PRIMARY KEY)")).await;
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("rows.csv");
    std::fs::write(&file, String::from_iter((0..rows).map(|id| format!("{id}\n")))).unwrap();
    (format!("IMPORT INTO {db}.t FROM '{}'", file.display()), folder)
}
