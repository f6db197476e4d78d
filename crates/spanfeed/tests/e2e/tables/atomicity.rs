//! `transaction-atomicity`: readers of the target see no half of a transaction.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::Datum;
use spanfeed_testkit::sql::Endpoint;
use spanfeed_testkit::{Cluster, Feed};

use super::{Tidb, config, path, row, tidb};
use crate::common::BINARY;

const ACCOUNTS: usize = 600;
const BALANCE: i64 = 100;

/// Its accounts are dealt out to its tables. Each transfer also counts itself in the first account.
struct Bank {
    db: Tidb,
    tables: Vec<Value>,
    balances: Vec<i64>,
    transfers: i64,
    random: fastrand::Rng,
}

impl Bank {
    async fn open(db: Tidb, names: &[&str]) -> Self {
        let mut tables = Vec::new();
        for name in names {
            tables.push(db.create(name, "id int, balance int, transfer int").await);
        }
        let balances = vec![BALANCE; ACCOUNTS];
        let bank = Self { db, tables, balances, transfers: 0, random: fastrand::Rng::with_seed(1) };
        bank.store(0..ACCOUNTS).await;
        bank
    }

    /// It takes in more rows than one connection would get without atomicity.
    async fn transfer(&mut self) {
        let accounts = self.random.choose_multiple(1..ACCOUNTS, 200);
        for pair in accounts.chunks(2) {
            let amount = self.random.i64(-50..50);
            self.balances[pair[0]] += amount;
            self.balances[pair[1]] -= amount;
        }
        self.transfers += 1;
        self.store(accounts.into_iter().chain([0])).await;
    }

    async fn store(&self, accounts: impl Iterator<Item = usize>) {
        let write = |id: usize| {
            let cells = [self.balances[id].into(), self.transfers.into()];
            row(&self.tables[id % self.tables.len()], id as i64, &cells)
        };
        self.db.commit(accounts.map(write)).await;
    }

    async fn work_through_kills(&mut self, feed: &mut Feed, source: &Cluster) {
        for _ in 0..5 {
            for _ in 0..12 {
                self.transfer().await;
            }
            feed.wait_for_metric("changes_sent_total", 1.0).await;
            feed.kill();
            feed.start().await;
        }
        feed.catch_up(source).await;
    }
}

/// Reads the total without pause, while the bank works and its feed is killed.
async fn assert_right_totals(atomicity: &str, tables: &[&str]) -> Mariadb {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql("CREATE USER root; GRANT ALL ON *.* TO root");
    let mut bank = Bank::open(db, tables).await;
    let uri = format!("{}?max-txn-row=8&transaction-atomicity={atomicity}", server.uri());
    let mut feed = Feed::new(BINARY, &source, &uri).args(&["--mode=table", "--copy"]);
    feed.start().await;
    feed.catch_up(&source).await;

    let selects = Vec::from_iter(tables.iter().map(|table| format!("SELECT * FROM d.{table}")));
    let query =
        format!("SELECT SUM(balance), MAX(transfer) FROM ({}) t", selects.join(" UNION ALL "));
    let mut session = Endpoint { addr: server.addr }.session().await;
    let is_over = AtomicBool::new(false);
    let work = async {
        bank.work_through_kills(&mut feed, &source).await;
        is_over.store(true, Ordering::Relaxed);
    };
    let read = async {
        let mut seen = Vec::<i64>::new();
        loop {
            let is_last = is_over.load(Ordering::Relaxed);
            let found = session.query(&query).await.remove(0);
            assert_eq!(found[0], (BALANCE * ACCOUNTS as i64).to_string(), "after {seen:?}");
            seen.push(found[1].parse().unwrap());
            seen.dedup();
            if is_last {
                return seen;
            }
        }
    };
    let ((), seen) = tokio::join!(work, read);
    assert!(seen.is_sorted() && seen.last() == Some(&bank.transfers), "{seen:?}");
    server
}

/// Under which ids the positions are kept. They are a stored format.
fn position_ids(server: &Mariadb) -> String {
    server.sql("SELECT table_id FROM tidb_cdc.spanfeed_position")
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_of_several_tables_always_see_the_right_total_with_feed() {
    let server = assert_right_totals("feed", &["a", "b", "c"]).await;
    assert_eq!(position_ids(&server), "-9223372036854775808\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_of_one_table_always_see_the_right_total_with_table() {
    let server = assert_right_totals("table", &["a"]).await;
    assert_eq!(position_ids(&server), "-7911436102240261570\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_larger_than_the_memory_is_committed_whole_or_not_at_all() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let table = db.create("t", "id int, text longtext").await;
    server.sql(
        "CREATE DATABASE d; \
         CREATE TABLE d.t (id INT PRIMARY KEY, text LONGTEXT CHARSET utf8mb4, CONSTRAINT low CHECK (id < 299))",
    );
    let start = source.now().await;
    db.commit((0..300).map(|id| row(&table, id, &[Datum::Bytes(vec![b'x'; 40_000])]))).await;
    let file = config("[sink]\ntransaction-atomicity = 'feed'");
    let end = format!("--target-ts={}", source.now().await);
    let mut feed = Feed::new(BINARY, &source, &server.uri())
        .args(&["--mode=table", &format!("--start-ts={start}")]);

    feed.run(&["--config", path(&file), &end]).await.assert_refused(&["`low`"]);
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "0\n");
    server.sql("ALTER TABLE d.t DROP CONSTRAINT low");
    feed.run(&["--config", path(&file), &end, "--memory=16MiB"]).await.assert_code(0);
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "300\n");

    // A writer that keeps to no position must not leave one behind.
    feed.run(&["--target-ts", &source.now().await.to_string()]).await.assert_code(0);
    assert_eq!(position_ids(&server), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn sync_points_are_refused_for_a_target_that_has_no_snapshots() {
    let ((source, _db), server) = tokio::join!(tidb(), Mariadb::start());
    let file = config("enable-sync-point = true");
    let mut feed = Feed::new(BINARY, &source, &server.uri()).args(&["--mode=table", "--copy"]);
    feed.run(&["--config", path(&file)]).await.assert_refused(&["enable-sync-point", "TiDB"]);
}
