//! Runs a DDL of which only the text is known: one from TiCDC's formats, or from a redo log that
//! holds no definitions.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::definition::IndexPart;
use spanfeed_schema::sql::{self, ColumnClause};
use spanfeed_schema::{Action, ColumnType, Ddl, Flags};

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
    if ddl.action == Action::CREATE_TABLE {
        refuse_kept_rows(session, ddl).await?;
    }
    enter_zone(session, ddl, ts).await?;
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

/// The rows that follow replace none in a table without a key. A copy deletes none in any table.
async fn refuse_kept_rows(session: &mut Session<'_>, ddl: &Ddl) -> Result<()> {
    let Some(target) = session.table(&ddl.db, &ddl.table).await? else { return Ok(()) };
    let is_not_null = |part: &IndexPart| {
        let found = part.column().and_then(|name| target.column(name));
        found.is_some_and(|it| !it.column.has(Flags::NULLABLE))
    };
    let mut keys = target.indexes.iter().filter(|index| index.is_unique());
    let has_key = keys.any(|key| key.parts.iter().all(is_not_null));
    let table = sql::qualified(&ddl.db, &ddl.table);
    if (has_key && !ddl.begins_copy()) || !session.has_row(&table).await? {
        return Ok(());
    }
    if ddl.begins_copy() {
        return Err(Error::invalid(format!(
            "a copy of table {table} begins, and the target has one of that name with rows; drop, \
             rename or empty it, and start again"
        )));
    }
    Err(Error::invalid(format!(
        "the target's table {table} has rows and no key, so the source's would be added to them; \
         empty it, and start again"
    )))
}

/// Fails if the rows' values depend on a zone that neither the DDL nor the user has named.
async fn enter_zone(session: &mut Session<'_>, ddl: &Ddl, ts: Ts) -> Result<()> {
    let zone = session.server.zone.clone();
    let clauses = clauses_that_need_zone(session, ddl).await?;
    let Some(first) = clauses.first() else {
        return enter_offset(session, &zone.offset_at(ts)).await;
    };
    let source_offset = |clause: &ColumnClause| clause.source_offset(ddl.result.as_ref()?);
    if let Some(offset) = source_offset(first)
        && clauses.iter().all(|clause| source_offset(clause).as_ref() == Some(&offset))
    {
        return enter_offset(session, &offset).await;
    }
    if !session.server.is_zone_stated {
        return Err(Error::invalid(format!(
            "what it leaves in column {} of table {} depends on the time zone of the source's \
             session, which its text does not say; run it by hand in that zone and skip the DDL, or \
             give that zone as time-zone in the target's URI",
            sql::name(first.name()),
            sql::qualified(&ddl.db, &ddl.table)
        )));
    }
    match zone.name() {
        Some(name) => enter_named_zone(session, &name).await,
        None => enter_offset(session, &zone.offset_at(ts)).await,
    }
}

/// Those with which the target's rows would get other values in another time zone.
async fn clauses_that_need_zone(session: &mut Session<'_>, ddl: &Ddl) -> Result<Vec<ColumnClause>> {
    let clauses = sql::column_clauses(&ddl.query);
    if clauses.is_empty() {
        return Ok(clauses);
    }
    let Some(target) = session.table(&ddl.db, &ddl.table).await? else { return Ok(Vec::new()) };
    let table = sql::qualified(&ddl.db, &ddl.table);
    let mut zoned = Vec::new();
    for clause in clauses {
        let rows = match (&clause, target.column(clause.name())) {
            (ColumnClause::AddsInstant { .. }, None) => table.clone(),
            (ColumnClause::Redefines { name, is_timestamp }, Some(old))
                if (old.column.kind == ColumnType::Timestamp) != *is_timestamp =>
            {
                // NULL and zero are the same in every zone.
                format!("{table} WHERE CAST({} AS CHAR) REGEXP '[1-9]'", sql::name(name))
            }
            _ => continue,
        };
        if session.has_row(&rows).await? {
            zoned.push(clause);
        }
    }
    Ok(zoned)
}

async fn enter_offset(session: &mut Session<'_>, offset: &str) -> Result<()> {
    session.run(&format!("SET time_zone = '{offset}'")).await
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
