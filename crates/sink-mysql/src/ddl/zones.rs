//! Changes a column's type to or from TIMESTAMP, where the result depends on a time zone.

use spanfeed_core::{Error, Result};
use spanfeed_schema::Column;
use spanfeed_schema::definition::ColumnDefinition;
use spanfeed_schema::sql::{self, create};

use super::alteration::Alteration;
use super::session::Session;

const ENTER_UTC: &str = "SET time_zone = '+00:00'";
pub(super) const UNKNOWN_ZONE: [u16; 1] = [1298];

/// Converts the columns that are due, in the source's zone and without their defaults, which are
/// in UTC. Returns whether there were any.
pub(super) async fn convert(
    session: &mut Session<'_>,
    alteration: &Alteration<'_>,
    zone: &str,
) -> Result<bool> {
    let due = |new: &ColumnDefinition| {
        let old = alteration.before.column_with_id(new.id)?;
        let there = &alteration.target_column(new)?.column;
        let is_due =
            old.column.crosses_zones_to(&new.column) && there.crosses_zones_to(&new.column);
        let column = Column { name: there.name.clone(), ..new.column.clone() };
        is_due.then(|| ColumnDefinition { column, default: None, ..new.clone() })
    };
    let due = Vec::from_iter(
        alteration.after.columns.iter().filter(|it| it.generated.is_none()).filter_map(due),
    );
    if due.is_empty() {
        return Ok(false);
    }
    let table = alteration.after;
    enter(session, alteration, zone).await?;
    for column in &due {
        session
            .run(&format!("ALTER TABLE {table} MODIFY COLUMN {}", create::column(column, "")))
            .await?;
    }
    session.run(ENTER_UTC).await?;
    Ok(true)
}

/// Fails if the DDL has a zone, and the target does not know it.
pub(super) async fn check(
    session: &mut Session<'_>,
    alteration: &Alteration<'_>,
    zone: &str,
) -> Result<()> {
    if zone.is_empty() {
        return Ok(());
    }
    enter(session, alteration, zone).await?;
    session.run(ENTER_UTC).await
}

async fn enter(session: &mut Session<'_>, alteration: &Alteration<'_>, zone: &str) -> Result<()> {
    // A temporary table has no rows to convert, and so no zone.
    let zone = sql::string(if zone.is_empty() { "+00:00" } else { zone });
    if session.run_unless(&UNKNOWN_ZONE, &format!("SET time_zone = {zone}")).await? {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the source converted table {} in the time zone {zone}, which the target does not know; load \
         its time zone tables, and start again",
        alteration.after
    )))
}
