//! Each truncation leaves a table id behind. What is forgotten for it must not be missed.

use std::process::Command;

use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::sim::tidb::{self, Datum, Write, id_of};
use spanfeed_testkit::{Cluster, Feed};
use tempfile::TempDir;

use super::shop;
use crate::common::{BINARY, run};

const TRUNCATE_TABLE: u8 = 11;
const TRUNCATIONS: i64 = 60;
/// The definitions are then several times what a feed reads ahead, or a log's reader keeps.
const COLUMNS: usize = 200;
const IGNORE_TRUNCATIONS: &str =
    "[[filter.event-filters]]\nmatcher = ['*.*']\nignore-event = ['truncate table']\n";

fn commit(source: &Cluster, writes: impl IntoIterator<Item = Write>) -> u64 {
    source.sim().begin(DEFAULT).commit_in_one_phase(writes)
}

fn columns() -> String {
    (0..COLUMNS).map(|number| format!(", c{number} int")).collect()
}

/// `item` and `cart` each get the row `n` after the `n`th truncation of `cart`.
async fn backlog() -> (Cluster, u64) {
    let (source, item, _) = shop("id int, c0 int").await;
    let db = tidb::database("web");
    let mut cart = tidb::table("cart", &format!("id int{}", columns()));
    let start_ts = commit(&source, [tidb::put_database(&db), tidb::put_table(&db, &cart)]);
    for round in 1..=TRUNCATIONS {
        let old_id = id_of(&cart);
        let (old_key, _) = tidb::put_table(&db, &cart);
        cart["id"] = tidb::new_id().into();
        let mut job = tidb::job(TRUNCATE_TABLE, &db, &cart, "TRUNCATE cart");
        job["table_id"] = old_id.into();
        commit(&source, [(old_key, None), tidb::put_table(&db, &cart), tidb::put_job(&job)]);
        let cells = [(2, Datum::Int(round))];
        commit(&source, [&item, &cart].map(|table| tidb::put_row(id_of(table), round, &cells)));
    }
    (source, start_ts)
}

/// A feed with the file `toml`, which it keeps in `folder`.
fn feed(source: &Cluster, uri: &str, start_ts: u64, folder: &TempDir, toml: &str) -> Feed {
    let file = folder.path().join("feed.toml");
    std::fs::write(&file, toml).unwrap();
    Feed::new(BINARY, source, uri).args(&[
        "--mode=table",
        &format!("--start-ts={start_ts}"),
        &format!("--config={}", file.display()),
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sink_gets_the_rows_of_each_id_once() {
    let (source, start_ts) = backlog().await;
    let folder = TempDir::new().unwrap();
    let mut feed = feed(&source, "blackhole://", start_ts, &folder, IGNORE_TRUNCATIONS);
    feed.start().await;
    feed.catch_up(&source).await;
    assert_eq!(feed.metric("changes_sent_total").await as i64, 2 * TRUNCATIONS);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sink_behind_a_redo_log_gets_them_too() {
    let (source, start_ts) = backlog().await;
    let folder = TempDir::new().unwrap();
    let storage = format!("file://{}/log", folder.path().display());
    let toml = format!("[consistent]\nlevel = 'eventual'\nstorage = '{storage}'\n");
    let mut feed = feed(&source, "blackhole://", start_ts, &folder, &(toml + IGNORE_TRUNCATIONS));
    feed.start().await;
    feed.catch_up(&source).await;

    assert_eq!(feed.metric("changes_sent_total").await as i64, 2 * TRUNCATIONS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn redo_apply_forgets_no_id_that_has_rows_to_come() {
    let (source, start_ts) = backlog().await;
    let folder = TempDir::new().unwrap();
    let storage = format!("file://{}/log", folder.path().display());
    let mut feed =
        feed(&source, &format!("redo://{storage}"), start_ts, &folder, IGNORE_TRUNCATIONS);
    feed.run(&[&format!("--target-ts={}", source.now().await)]).await.assert_code(0);

    let server = Mariadb::start().await;
    server.sql(&format!(
        "CREATE DATABASE shop COLLATE utf8mb4_bin; CREATE TABLE shop.item (id INT PRIMARY KEY, c0 INT); \
         CREATE DATABASE web COLLATE utf8mb4_bin; CREATE TABLE web.cart (id INT PRIMARY KEY{})",
        columns()
    ));
    let mut apply = Command::new(BINARY);
    apply.args(["redo", "apply", "--until=latest", "--storage", &storage]);
    apply.args([format!("--start-ts={start_ts}"), format!("--sink-uri={}", server.uri())]);
    run(apply.arg("--data-dir").arg(folder.path().join("apply"))).await.assert_code(0);
    for table in ["shop.item", "web.cart"] {
        let count = server.sql(&format!("SELECT COUNT(*) FROM {table} WHERE id = c0"));
        assert_eq!(count.trim(), TRUNCATIONS.to_string(), "{table}");
    }
}
