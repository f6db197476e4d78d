//! Runs a DDL of which only the text is known: one from TiCDC's formats, or from a redo log that
//! holds no definitions.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::sql::{self, ColumnClause};
use spanfeed_schema::{Action, ColumnType, Ddl};

use super::session::Session;
use super::zones::UNKNOWN_ZONE;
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
    let zoned_column = column_that_needs_zone(session, ddl).await?;
    if let Some(column) = &zoned_column
        && !session.server.is_zone_stated
    {
        return Err(Error::invalid(format!(
            "what it leaves in column {column} of table {table} depends on the time zone of the \
             source's session, which its text does not say; run it by hand in that zone and skip the \
             DDL, or give that zone as time-zone in the target's URI"
        )));
    }
    match zoned_column.and(session.server.zone.name()) {
        Some(zone) => enter_named_zone(session, &zone).await?,
        None => {
            let offset = session.server.zone.offset_at(ts);
            session.run(&format!("SET time_zone = '{offset}'")).await?;
        }
    }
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

/// The first column in which the target's rows would get other values in another time zone.
async fn column_that_needs_zone(session: &mut Session<'_>, ddl: &Ddl) -> Result<Option<String>> {
    let clauses = sql::column_clauses(&ddl.query);
    if clauses.is_empty() {
        return Ok(None);
    }
    let Some(target) = session.table(&ddl.db, &ddl.table).await? else { return Ok(None) };
    let table = sql::qualified(&ddl.db, &ddl.table);
    for clause in &clauses {
        let (name, rows) = match clause {
            ColumnClause::AddsInstant { name } if target.column(name).is_none() => {
                (name, table.clone())
            }
            ColumnClause::AddsInstant { .. } => continue,
            ColumnClause::Redefines { name, is_timestamp } => {
                let Some(old) = target.column(name) else { continue };
                if (old.column.kind == ColumnType::Timestamp) == *is_timestamp {
                    continue;
                }
                // NULL and zero are the same in every zone.
                (name, format!("{table} WHERE CAST({} AS CHAR) REGEXP '[1-9]'", sql::name(name)))
            }
        };
        if session.has_row(&rows).await? {
            return Ok(Some(sql::name(name)));
        }
    }
    Ok(None)
}

/// Its offset at the DDL's ts would be wrong for a time of another season.
async fn enter_named_zone(session: &mut Session<'_>, zone: &str) -> Result<()> {
    let zone = sql::string(zone);
    if session.run_unless(&UNKNOWN_ZONE, &format!("SET time_zone = {zone}")).await? {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "it must run in the time zone {zone}, which the target does not know; load its time zone \
         tables, and start again"
    )))
}
