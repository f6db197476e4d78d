//! `run --copy` from a TiDB whose clients never pause.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use fastrand::Rng;
use spanfeed_testkit::sql::Endpoint;
use spanfeed_testkit::until;

use crate::fault::Outcome;
use crate::feeds::Plan;
use crate::run::Run;
use crate::script::{Script, Step, TableName};
use crate::scripts::{all_routes, chosen_routes};
use crate::source::values::{Values, pick};
use crate::source::writer::Writer;

const TABLES: [&str; 4] = ["account", "event", "tag", "late"];
const CLIENTS: u64 = 3;
/// Between two steps of the script.
const WRITES_PER_STEP: u64 = 12;

const SETUP: &str = "-- copy
CREATE DATABASE busy; USE busy;
CREATE TABLE account (id BIGINT PRIMARY KEY, code BIGINT NOT NULL UNIQUE, name VARCHAR(20), balance DECIMAL(10,2));
CREATE TABLE event (id INT, at TIMESTAMP(3) NULL, body JSON, PRIMARY KEY (id))
  PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (60), PARTITION p2 VALUES LESS THAN MAXVALUE);
CREATE TABLE tag (name VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY NONCLUSTERED, uses INT);
CREATE VIEW rich AS SELECT id FROM account WHERE balance > 50;
SET cte_max_recursion_depth = 10000;
INSERT INTO account WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 2000)
  SELECT n * 500000, n, CONCAT('name ', n), n % 100 FROM up;
-- feed starts
";

/// The copy begins in the middle of a DDL, and the first kill follows at once.
const UNDER_LOAD: &str = "
ALTER TABLE busy.tag ADD COLUMN since DATETIME DEFAULT CURRENT_TIMESTAMP;
-- hold: busy.account
ALTER TABLE busy.account ADD COLUMN a INT DEFAULT 7, ADD COLUMN b VARCHAR(10);
-- next state
-- feed starts
-- kill
-- release
ALTER TABLE busy.event TRUNCATE PARTITION p1;
ALTER TABLE busy.account DROP COLUMN code;
CREATE TABLE busy.late LIKE busy.tag;
ALTER TABLE busy.account MODIFY a VARCHAR(12);
-- kill
ALTER TABLE busy.event REORGANIZE PARTITION p0, p1 INTO (PARTITION low VALUES LESS THAN (60));
ALTER TABLE busy.account ADD INDEX by_name (name);
-- catch up
TRUNCATE TABLE busy.late;
-- kill
RENAME TABLE busy.tag TO busy.swap, busy.late TO busy.tag, busy.swap TO busy.late;
ALTER TABLE busy.event DROP PARTITION low;
ALTER TABLE busy.event REMOVE PARTITIONING;
";

#[derive(Default)]
struct Load {
    writes: AtomicU64,
    is_over: AtomicBool,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn a_copy_under_writes_and_ddl_ends_equal() {
    if let Err(fault) = copy_under_load().await {
        panic!("{fault}");
    }
}

async fn copy_under_load() -> Outcome {
    let setup = Script::parse(SETUP);
    let mut run = Run::begin(Plan::of(&setup, chosen_routes(all_routes())), false).await;
    for step in setup.steps.into_iter().take_while(|step| *step != Step::FeedStarts) {
        run.step(step).await?;
    }
    let load = Load::default();
    let tidb = run.source.tidb;
    let clients = futures::future::join_all((0..CLIENTS).map(|seed| load.write(tidb, seed)));
    let steps = async {
        let outcome = load.take_steps(&mut run).await;
        load.is_over.store(true, Ordering::Relaxed);
        outcome
    };
    tokio::join!(steps, clients).0?;
    run.finish().await?;
    run.clean_up().await;
    Ok(())
}

impl Load {
    async fn take_steps(&self, run: &mut Run) -> Outcome {
        for step in Script::parse(UNDER_LOAD).steps {
            run.step(step).await?;
            let goal = self.writes.load(Ordering::Relaxed) + WRITES_PER_STEP;
            until("more writes", || async { self.writes.load(Ordering::Relaxed) >= goal }).await;
        }
        Ok(())
    }

    async fn write(&self, tidb: Endpoint, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut session = tidb.session().await;
        while !self.is_over.load(Ordering::Relaxed) {
            let table = TableName::new("busy", pick(&mut random, &TABLES));
            let writer = Writer::new(&mut session, &table, Values::Tame, &mut random).await;
            let Some(sql) = writer.map(|mut writer| writer.any()) else { continue };
            if session.try_query(&sql).await.is_ok() && session.affected_rows() > 0 {
                self.writes.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}
