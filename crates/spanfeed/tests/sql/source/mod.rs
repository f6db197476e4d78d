//! The clients of a live TiDB.

mod hold;
pub mod values;
pub mod writer;

use std::collections::{BTreeMap, BTreeSet};

use spanfeed_testkit::sql::{Endpoint, Refusal, Session};

use self::hold::HeldDdl;
use crate::judge::JUDGE_SETTINGS;
use crate::script::{Statement, TableName};

/// Sessions by name, which take turns.
pub struct Clients {
    /// For questions about the schema. No script changes its settings.
    pub inspector: Session,
    tidb: Endpoint,
    sessions: BTreeMap<String, Session>,
    in_transaction: BTreeSet<String>,
    held: Option<(Statement, HeldDdl)>,
}

/// The number of rows that a statement changed.
pub type Answer = Result<u64, Refusal>;

impl Clients {
    pub async fn connect(tidb: Endpoint) -> Self {
        let mut inspector = tidb.session().await;
        inspector.query(JUDGE_SETTINGS).await;
        let sessions = BTreeMap::new();
        Self { inspector, tidb, sessions, in_transaction: BTreeSet::new(), held: None }
    }

    pub async fn execute(&mut self, statement: &Statement) -> Answer {
        if statement.is_ddl() {
            self.commit_all().await;
        }
        match statement.verb().as_str() {
            "BEGIN" => _ = self.in_transaction.insert(statement.session.clone()),
            "COMMIT" | "ROLLBACK" if !statement.sql.contains(" TO ") => {
                self.in_transaction.remove(&statement.session);
            }
            _ => {}
        }
        let mut session = self.take_session(&statement.session).await;
        let answer = session.try_query(&statement.sql).await.map(|_| session.affected_rows());
        self.sessions.insert(statement.session.clone(), session);
        answer
    }

    pub fn close_default_session(&mut self) {
        self.sessions.remove("");
    }

    /// Returns once clients see the DDL's first state, or once it has ended.
    pub async fn hold(&mut self, tables: &[TableName], ddl: &Statement) {
        assert!(self.held.is_none(), "another DDL is still held");
        self.in_transaction.remove(&ddl.session);
        let session = self.take_session(&ddl.session).await;
        let held = HeldDdl::start(self.tidb, tables, session, ddl.sql.clone()).await;
        self.held = Some((ddl.clone(), held));
    }

    /// Whether a DDL is in one of its states.
    pub fn is_holding(&self) -> bool {
        self.held.as_ref().is_some_and(|(_, held)| !held.has_ended())
    }

    pub async fn next_state(&mut self) {
        self.commit_all().await;
        if let Some((_, held)) = &mut self.held {
            held.advance().await;
        }
    }

    /// Lets the held DDL finish, if there is one.
    pub async fn release(&mut self) -> Option<(Statement, Answer)> {
        self.commit_all().await;
        let (ddl, held) = self.held.take()?;
        let (session, answer) = held.release().await;
        self.sessions.insert(ddl.session.clone(), session);
        Some((ddl, answer))
    }

    /// A DDL waits for the transactions that have used its tables, and nobody else would end them.
    async fn commit_all(&mut self) {
        for name in std::mem::take(&mut self.in_transaction) {
            // One that loses a conflict has ended too.
            let _ = self.sessions.get_mut(&name).unwrap().try_query("COMMIT").await;
        }
    }

    async fn take_session(&mut self, name: &str) -> Session {
        if let Some(session) = self.sessions.remove(name) {
            return session;
        }
        let mut session = self.tidb.session().await;
        // Sessions take turns, so a lock that one meets is never released while it waits.
        session.query("SET innodb_lock_wait_timeout = 1").await;
        session
    }
}
