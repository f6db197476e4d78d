//! Keeps from a sink the rows of the tables that the user has asked to copy again, until that copy
//! begins. So a feed that one of them has stopped gets there.
//!
//! This stands behind the redo log, which may have those rows already.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::definition::Occasion;
use spanfeed_schema::{DdlEvent, TableEvent, sql};
use spanfeed_sink::{Inbox, Input, Outbox, Sink, with_stage};

use crate::copy_plan::{CopyRequest, RequestedTables};

/// Each database and name, and the ts at which its copy begins.
struct SuspendedTables(Vec<(String, String, Ts)>);

pub(crate) fn suspend_tables(sink: Box<dyn Sink>, requests: &[CopyRequest]) -> Box<dyn Sink> {
    let mut tables = Vec::new();
    for request in requests {
        if let RequestedTables::Named(names) = &request.tables {
            tables.extend(names.iter().map(|(db, name)| (db.clone(), name.clone(), request.ts)));
        }
    }
    if tables.is_empty() {
        return sink;
    }
    with_stage(sink, move |inbox, outbox| SuspendedTables(tables).forward(inbox, outbox))
}

impl SuspendedTables {
    async fn forward(mut self, mut inbox: Inbox, outbox: Outbox) -> Result<()> {
        while let Some(mut input) = inbox.recv().await {
            match &mut input {
                Input::Table(TableEvent::Rows(rows)) => rows.retain(|row| {
                    let schema = &row.table().schema;
                    !self.has(&schema.db, &schema.name, row.ts())
                }),
                Input::Table(TableEvent::Ddl(event)) => self.adapt(event)?,
                Input::Barrier(barrier) => self.0.retain(|(.., ts)| *ts > barrier.through),
                _ => {}
            }
            outbox.send(input);
        }
        Ok(())
    }

    fn has(&self, db: &str, name: &str, ts: Ts) -> bool {
        self.0.iter().any(|(own_db, own_name, until)| {
            ts < *until && sql::same_name(own_name, name) && sql::same_name(own_db, db)
        })
    }

    fn adapt(&self, event: &mut DdlEvent) -> Result<()> {
        let ddl = &mut event.ddl;
        let is_suspended = self.has(&ddl.db, &ddl.table, event.ts);
        // The user has said that the target's rows may go.
        if is_suspended
            && let Some(change) = &mut ddl.change
            && change.occasion == Occasion::Joined
        {
            change.occasion = Occasion::Recopy;
        }
        let Some((other_db, other_name)) = &ddl.other else { return Ok(()) };
        let is_other_suspended = self.has(other_db, other_name, event.ts);
        let spoiled = match (is_suspended, is_other_suspended) {
            (false, true) => sql::qualified(&ddl.db, &ddl.table),
            (true, false) if ddl.names_before() == (&*ddl.db, &*ddl.table) => {
                sql::qualified(other_db, other_name)
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!(
            "the DDL at ts {ts} moves the rows of a table whose resync has not begun into {spoiled}; \
             resync {spoiled} too, or if the feed no longer has it, pass --skip-ddl {ts}",
            ts = event.ts
        )))
    }
}
