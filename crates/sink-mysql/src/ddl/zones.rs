//! Changes a column's type to or from TIMESTAMP, where the result depends on a time zone.

use spanfeed_core::{Error, Result};
use spanfeed_table::definition::{Change, ColumnDefinition, Strays};
use spanfeed_table::sql::{self, create};
use spanfeed_table::stream::cells;
use spanfeed_table::{Column, Table};

use super::alter::Sides;
use super::columns;
use super::session::Session;
use crate::own_columns;
use crate::shape::Shape;
use crate::statements::{arrange, statements};
use crate::window::Write;

const ENTER_UTC: &str = "SET time_zone = '+00:00'";
const UNKNOWN_ZONE: [u16; 1] = [1298];

/// Converts the columns that are due, in the source's zone and without their defaults, which are
/// in UTC. Returns whether there were any.
pub(super) async fn convert(
    session: &mut Session<'_>,
    sides: &Sides<'_>,
    change: &Change,
) -> Result<bool> {
    let due = |new: &ColumnDefinition| {
        let (old, there) =
            (sides.before.column_with_id(new.id)?, &columns::found(sides, new)?.column);
        let is_due =
            old.column.crosses_zones_to(&new.column) && there.crosses_zones_to(&new.column);
        let column = Column { name: there.name.clone(), ..new.column.clone() };
        is_due.then(|| ColumnDefinition { column, default: None, ..new.clone() })
    };
    let due = Vec::from_iter(
        sides.after.columns.iter().filter(|it| it.generated.is_none()).filter_map(due),
    );
    if due.is_empty() {
        return Ok(false);
    }
    let (table, zone) = (sides.after, sql::string(&change.zone));
    let enter_zone = format!("SET time_zone = {zone}");
    if !session.run_unless(&UNKNOWN_ZONE, &enter_zone).await? {
        return Err(Error::invalid(format!(
            "the source converted table {table} in the time zone {zone}, which the target does not \
             know; load its time zone tables, and start again"
        )));
    }
    // A stray whose key is converted could not be found again, and might meet another row.
    if let Some(strays) = &change.strays
        && due.iter().any(|it| is_in_unique_key(sides, &it.column.name))
    {
        session.run(ENTER_UTC).await?;
        write(session, strays, &strays.before, true).await?;
        session.run(&enter_zone).await?;
    }
    for column in &due {
        session
            .run(&format!("ALTER TABLE {table} MODIFY COLUMN {}", create::column(column, "")))
            .await?;
    }
    session.run(ENTER_UTC).await?;
    Ok(true)
}

/// Deletes the strays as they were before the DDL, or writes them as they are after it.
pub(super) async fn write(
    session: &mut Session<'_>,
    strays: &Strays,
    table: &Table,
    is_delete: bool,
) -> Result<()> {
    let damaged = || Error::invalid("a DDL's description is damaged");
    let shape = Shape::read(session.server, session.connection, table).await?;
    if shape.identity.is_empty() {
        return Err(Error::invalid(format!(
            "clients converted some rows of table {table} in their own time zones, and without a key \
             those cannot be found; load the table into the target as it was at this ts, and skip the DDL"
        )));
    }
    let images = strays.images(is_delete).ok_or_else(damaged)?;
    let mut writes = Vec::new();
    for image in &images {
        let cells = Vec::from_iter(cells(image));
        if cells.len() != table.columns.len() {
            return Err(damaged());
        }
        writes.push(Write { shape: &shape, is_delete, cells, own: None });
    }
    let mut writes = arrange(writes);
    let kept = own_columns::read(session.connection, &mut writes).await;
    kept.map_err(|error| session.server.failure(&error))?;
    for statement in statements(&writes) {
        session.run(&statement).await?;
    }
    Ok(())
}

fn is_in_unique_key(sides: &Sides<'_>, column: &str) -> bool {
    let keys = sides.target.indexes.iter().filter(|index| index.is_unique());
    keys.flat_map(|index| &index.parts).any(|part| part.column() == Some(column))
}
