//! Sync points, from a live TiDB into another.

use std::sync::atomic::{AtomicBool, Ordering};

use spanfeed_testkit::sql::{Endpoint, Session, live_source, tidb_target};
use spanfeed_testkit::{Feed, Pd, until};
use tempfile::NamedTempFile;

use crate::locks::Lock;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
const SETTINGS: &str = "enable-sync-point = true
sync-point-interval = '1s'
filter.rules = ['synced.*']";
const SETUP: [&str; 5] = [
    "CREATE DATABASE synced",
    "CREATE TABLE synced.a (id INT PRIMARY KEY, balance INT)",
    "CREATE TABLE synced.b LIKE synced.a",
    "INSERT INTO synced.a WITH RECURSIVE up (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 99) \
     SELECT n, 100 FROM up",
    "INSERT INTO synced.b SELECT * FROM synced.a",
];
const ACCOUNTS: &str = "SELECT balance FROM (SELECT 'a' AS t, a.* FROM synced.a UNION ALL \
    SELECT 'b', b.* FROM synced.b) accounts ORDER BY t, id";
/// A TiDB reads no snapshot until its collector has first run, or this says what that would.
const ALLOW_SNAPSHOTS: &str = "INSERT IGNORE INTO mysql.tidb VALUES ('tikv_gc_safe_point', '20200101-00:00:00.000 +0000', '')";
const TOTAL: i64 = 20_000;
const POINTS_PER_RUN: usize = 4;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn at_each_sync_point_the_target_equals_the_source_across_kills() {
    let _lock = Lock::database("synced").await;
    let (source, target) = tokio::join!(live_source(), tidb_target());
    let pd = Pd::new(vec![source.pd.to_string()], None);
    let mut upstream = source.tidb.session().await;
    let mut downstream = target.session().await;
    for session in [&mut upstream, &mut downstream] {
        session.query("DROP DATABASE IF EXISTS synced").await;
        session.query(ALLOW_SNAPSHOTS).await;
    }
    downstream.query("DROP TABLE IF EXISTS tidb_cdc.syncpoint_v1").await;
    for statement in SETUP {
        upstream.query(statement).await;
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, SETTINGS).unwrap();
    let mut feed = Feed::with_source(BINARY, vec![format!("--pd={}", source.pd)], &target.uri())
        .args(&["--mode=table", "--copy", "--gc-ttl=600", "--config"])
        .args(&[file.path().to_str().unwrap()]);

    let is_over = AtomicBool::new(false);
    let runs = async {
        for run in 1..=3 {
            feed.start().await;
            let has_points = || async { points(target).await.len() >= run * POINTS_PER_RUN };
            until("more sync points", has_points).await;
            feed.kill();
        }
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(runs, transfer_until(source.tidb, &is_over));

    let points = points(target).await;
    let mut states = Vec::new();
    for point in &points {
        let expected = accounts_at(&mut upstream, &point[0]).await;
        assert_eq!(accounts_at(&mut downstream, &point[1]).await, expected, "at {point:?}");
        assert_eq!(expected.iter().sum::<i64>(), TOTAL);
        states.push(expected);
    }
    states.dedup();
    assert!(states.len() > POINTS_PER_RUN, "the bank stood still");
    let published = downstream.query("SELECT @@GLOBAL.tidb_external_ts").await;
    assert!(points.iter().rev().take(2).any(|point| point[1] == published[0][0]));

    feed.run(&[&format!("--target-ts={}", pd.now().await)]).await.assert_code(0);
}

/// Each one's ts in the source, and in the target.
async fn points(target: Endpoint) -> Vec<Vec<String>> {
    let query = "SELECT primary_ts, secondary_ts FROM tidb_cdc.syncpoint_v1 ORDER BY primary_ts";
    target.session().await.try_text(query).await.unwrap_or_default()
}

async fn accounts_at(session: &mut Session, ts: &str) -> Vec<i64> {
    session.query(&format!("SET tidb_snapshot = '{ts}'")).await;
    let rows = session.query(ACCOUNTS).await;
    session.query("SET tidb_snapshot = ''").await;
    rows.iter().map(|row| row[0].parse().unwrap()).collect()
}

async fn transfer_until(tidb: Endpoint, is_over: &AtomicBool) {
    let mut session = tidb.session().await;
    let mut random = fastrand::Rng::with_seed(1);
    while !is_over.load(Ordering::Relaxed) {
        let amount = random.i64(1..50);
        session.query("BEGIN").await;
        for (table, sign) in [("a", '-'), ("b", '+')] {
            let rest = random.u8(..10);
            let update = format!(
                "UPDATE synced.{table} SET balance = balance {sign} {amount} WHERE id % 10 = {rest}"
            );
            session.query(&update).await;
        }
        session.query("COMMIT").await;
    }
}
