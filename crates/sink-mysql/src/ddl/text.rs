//! Runs a DDL of which only the text is known: one from TiCDC's formats, or from a redo log that
//! holds no definitions.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Action, Ddl, sql};

use super::session::Session;
use crate::errors::TABLE_EXISTS;

/// What it would create is there, or what it would drop is not: somebody has run it by hand.
const DONE_ALREADY: [u16; 12] =
    [1007, 1008, 1050, 1051, 1060, 1061, 1068, 1091, 1507, 1517, 1826, 4092];

pub(super) async fn run(session: &mut Session<'_>, ddl: &Ddl, ts: Ts) -> Result<()> {
    if ![Action::CREATE_DATABASE, Action::DROP_DATABASE].contains(&ddl.action) {
        session.run(&format!("USE {}", sql::name(&ddl.db))).await?;
    }
    let table = sql::qualified(&ddl.db, &ddl.table);
    if sql::adds_column_with_present_time(&ddl.query) && session.has_row(&table).await? {
        return Err(Error::invalid(format!(
            "it would give the rows of table {table} the target's time, and its text does not say the \
             source's; add the column by hand with the source's value, and skip the DDL"
        )));
    }
    session.run(&format!("SET time_zone = '{}'", session.server.zone.offset_at(ts))).await?;
    let harmless = match ddl.action {
        Action::CREATE_TABLE => &TABLE_EXISTS[..],
        Action::RENAME_TABLE => &[],
        // An error about one clause says nothing of the others.
        _ if sql::has_several_clauses(&ddl.query) => &[],
        _ => &DONE_ALREADY,
    };
    if !session.run_unless(harmless, &ddl.query).await? {
        tracing::warn!(
            "the target already shows the effect of {:.300}",
            format!("{:?}", ddl.query)
        );
    }
    Ok(())
}
