//! Holds a DDL in each of its states.
//!
//! After each step, TiDB's metadata lock waits for the transactions that used the table under an older
//! schema. So two transactions that take turns let the DDL take one step at a time.

use std::time::{Duration, Instant};

use serde_json::Value;
use spanfeed_testkit::sql::{Endpoint, Session};
use spanfeed_testkit::{DEADLINE, http};
use tokio::task::JoinHandle;

use super::Answer;
use crate::script::TableName;

/// Shorter than that of other waits, since a run has dozens of states.
const POLL: Duration = Duration::from_millis(20);
/// `mysql.tidb_ddl_job`. Any table would do.
const SOME_TABLE_ID: i64 = (1 << 48) - 2;

pub struct HeldDdl {
    ddl: JoinHandle<(Session, Answer)>,
    tables: Vec<TableName>,
    /// Has read the tables under the schema before the current state.
    holder: Session,
    /// Asks about the DDL, and is the next holder.
    spare: Session,
    /// Gives the schema version of the job's latest step.
    version_query: String,
    /// Gives the schema version that new statements see.
    status_url: String,
    version: u64,
}

impl HeldDdl {
    pub async fn start(
        tidb: Endpoint,
        tables: &[TableName],
        mut client: Session,
        sql: String,
    ) -> Self {
        let mut holder = tidb.session().await;
        let mut spare = tidb.session().await;
        let version_query = version_query(&mut spare, tables).await;
        let status_url = status_url(&mut spare).await;
        begin_and_read(&mut holder, tables).await;
        let ddl = tokio::spawn(async move {
            let answer = client.try_query(&sql).await.map(|_| 0);
            (client, answer)
        });
        let tables = tables.to_vec();
        let mut held = Self { ddl, tables, holder, spare, version_query, status_url, version: 0 };
        held.wait_for_step().await;
        held
    }

    pub fn has_ended(&self) -> bool {
        self.ddl.is_finished()
    }

    pub async fn advance(&mut self) {
        begin_and_read(&mut self.spare, &self.tables).await;
        self.holder.query("ROLLBACK").await;
        std::mem::swap(&mut self.holder, &mut self.spare);
        self.wait_for_step().await;
    }

    pub async fn release(mut self) -> (Session, Answer) {
        self.holder.query("ROLLBACK").await;
        self.ddl.await.unwrap()
    }

    /// Returns once the job has taken a step and TiDB has loaded its schema, or once the DDL has ended.
    async fn wait_for_step(&mut self) {
        let start = Instant::now();
        let mut loaded = 0;
        while !self.has_ended() {
            // Asking about the job costs the store far more, so that waits for a new schema.
            let earlier = std::mem::replace(&mut loaded, self.loaded_version().await);
            if loaded > earlier.max(self.version) {
                let version = self.spare.query(&self.version_query).await[0][0].parse().unwrap();
                if self.version < version && version <= loaded {
                    self.version = version;
                    return;
                }
            }
            assert!(start.elapsed() < DEADLINE, "the DDL on {} takes no step", self.tables[0]);
            tokio::time::sleep(POLL).await;
        }
    }

    async fn loaded_version(&self) -> u64 {
        let answer = http().get(&self.status_url).send().await.unwrap();
        answer.json::<Value>().await.unwrap()["schema_version"].as_u64().unwrap()
    }
}

async fn begin_and_read(session: &mut Session, tables: &[TableName]) {
    session.query("BEGIN").await;
    for table in tables {
        // In some states, a table that is being dropped or renamed has no such name.
        let _ = session.try_query(&format!("SELECT 1 FROM {} LIMIT 1", table.quoted())).await;
    }
}

async fn version_query(session: &mut Session, tables: &[TableName]) -> String {
    let mut query =
        "SELECT IFNULL(MAX(version), 0) FROM mysql.tidb_mdl_info WHERE FALSE".to_owned();
    for TableName { database, table } in tables {
        let lookup = format!(
            "SELECT tidb_table_id FROM information_schema.tables \
             WHERE table_schema = '{database}' AND table_name = '{table}'"
        );
        for row in session.query(&lookup).await {
            query += &format!(" OR FIND_IN_SET('{}', table_ids)", row[0]);
        }
    }
    query
}

async fn status_url(session: &mut Session) -> String {
    let rows = session.query("SELECT status_port FROM information_schema.tidb_servers_info").await;
    format!("http://127.0.0.1:{}/db-table/{SOME_TABLE_ID}", rows[0][0])
}
