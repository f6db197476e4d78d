//! Removes or swaps the rows of the source's partitions.
//!
//! The target's partition of the same name holds the same rows only if its layout is the same, and
//! for HASH and KEY only in TiDB. Elsewhere the rows are found by a condition.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Exchange, Method, Partition, Partitioning, TableDefinition};
use spanfeed_schema::{Action, Column, ColumnType, Flags, sql};

use super::partitions::Layout;
use super::session::Session;
use crate::target_table::TargetTable;
use crate::types::{is_same_type, pads};

/// MySQL exchanges only tables that it stores alike, and none with a foreign key.
const UNLIKE_TABLES: [u16; 3] = [1731, 1736, 1740];

/// Empties the partitions that the DDL drops or truncates. Returns whether it leaves that to the drop.
pub(super) async fn remove(
    session: &mut Session<'_>,
    action: Action,
    before: &TableDefinition,
    after: &TableDefinition,
    target: &TargetTable,
) -> Result<bool> {
    let (Some(old), Some(new), Action::DROP_PARTITION | Action::TRUNCATE_PARTITION) =
        (&before.partitioning, &after.partitioning, action)
    else {
        return Ok(false);
    };
    let is_kept = |partition: &&Partition| new.partitions.iter().any(|it| it.id == partition.id);
    let emptied = Vec::from_iter(old.partitions.iter().filter(|it| !is_kept(it)));
    // A table whose rows cannot be told apart has been emptied, to be copied again.
    if emptied.is_empty()
        || (before.has_opaque_partitions() && !session.has_row(&before.to_string()).await?)
    {
        return Ok(false);
    }
    if !has_same_partitions(session, before, old, target).await? {
        let conditions = emptied.iter().map(|it| condition(before, old, it, target));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        session.run(&format!("DELETE FROM {after} WHERE {}", conditions.join(" OR "))).await?;
        return Ok(false);
    }
    if action == Action::TRUNCATE_PARTITION {
        let names = sql::names(emptied.iter().map(|it| &it.name));
        session.run(&format!("ALTER TABLE {after} TRUNCATE PARTITION {names}")).await?;
    }
    Ok(true)
}

/// The journal keeps it from running twice.
pub(super) async fn exchange(
    session: &mut Session<'_>,
    table: &TableDefinition,
    target: &TargetTable,
    exchange: &Exchange,
) -> Result<()> {
    let plain = &exchange.plain;
    let found =
        table.partitioning.as_ref().and_then(|it| Some((it, it.partition(&exchange.partition)?)));
    let (layout, partition) =
        found.ok_or_else(|| Error::invalid("a DDL's description is damaged"))?;
    let other = session.existing(plain).await?;
    if has_same_partitions(session, table, layout, target).await? {
        // The source has validated the rows, if it was asked to.
        let unchecked = match session.dialect.has_unvalidated_exchange() {
            true => " WITHOUT VALIDATION",
            false => "",
        };
        let name = sql::name(&partition.name);
        let statement =
            format!("ALTER TABLE {table} EXCHANGE PARTITION {name} WITH TABLE {plain}{unchecked}");
        if session.run_unless(&UNLIKE_TABLES, &statement).await? {
            return Ok(());
        }
    }

    let rows = condition(table, layout, partition, target)?;
    let belonging = condition(table, layout, partition, &other)?;
    if session.has_row(&format!("{plain} WHERE NOT {belonging}")).await? {
        return Err(Error::invalid(format!(
            "table {plain} has rows that do not belong in that partition of {table}; load both tables \
             into the target as they were at this ts, and skip the DDL"
        )));
    }
    let shared = target
        .columns
        .iter()
        .map(|it| &it.column)
        .filter(|column| !column.has(Flags::GENERATED) && other.column(&column.name).is_some());
    let columns = sql::names(shared.map(|column| &column.name));
    let held = sql::qualified(&plain.db, "spanfeed_exchange");
    let copy =
        |from: &str, to: &str| format!("INSERT INTO {to} ({columns}) SELECT {columns} FROM {from}");
    for statement in [
        format!("CREATE TEMPORARY TABLE {held} LIKE {plain}"),
        "BEGIN".into(),
        copy(&plain.to_string(), &held),
        format!("DELETE FROM {plain}"),
        copy(&format!("{table} WHERE {rows}"), &plain.to_string()),
        format!("DELETE FROM {table} WHERE {rows}"),
        copy(&held, &table.to_string()),
        "COMMIT".into(),
    ] {
        session.run(&statement).await?;
    }
    Ok(())
}

async fn has_same_partitions(
    session: &mut Session<'_>,
    table: &TableDefinition,
    layout: &Partitioning,
    target: &TargetTable,
) -> Result<bool> {
    let has_same_types =
        layout.columns.iter().all(|name| as_in_source(name, table, target) == sql::name(name));
    // TiDB hashes a TIMESTAMP in the zone of the session that writes it.
    let is_zoned = |name: &String| {
        table.column(name).is_some_and(|it| it.column.kind == ColumnType::Timestamp)
    };
    let hashes_alike = session.dialect.is_tidb() && !layout.columns.iter().any(is_zoned);
    let places_alike = hashes_alike || matches!(layout.method, Method::Range | Method::List);
    Ok(has_same_types && places_alike && Layout::read(session, table).await?.is(layout))
}

/// For the rows that TiDB puts into `partition`. It is never NULL.
fn condition(
    table: &TableDefinition,
    layout: &Partitioning,
    partition: &Partition,
    target: &TargetTable,
) -> Result<String> {
    let keys = match &layout.columns[..] {
        [] => vec![format!("({})", layout.expression)],
        columns => columns.iter().map(|name| as_in_source(name, table, target)).collect(),
    };
    let count = layout.partitions.len();
    let place = layout.partitions.iter().take_while(|it| *it != partition).count();
    let condition = match layout.method {
        Method::Range => {
            let previous = layout.partitions[..place].last().map_or(&[][..], |it| &it.less_than);
            format!("{} AND NOT {}", below(&keys, &partition.less_than), below(&keys, previous))
        }
        Method::List if partition.is_default => {
            let others = layout.partitions.iter().filter(|it| *it != partition);
            format!("NOT ({})", listed(&keys, others.flat_map(|it| &it.values)))
        }
        Method::List => listed(&keys, partition.values.iter()),
        Method::Hash => {
            format!("ABS(MOD(COALESCE(CAST({} AS SIGNED), 0), {count})) = {place}", keys[0])
        }
        Method::Key => {
            let bytes = layout.columns.iter().zip(&keys).map(|(name, value)| {
                hashed_bytes(value, &table.column(name)?.column, table.compares_bytes)
            });
            let bytes = bytes.collect::<Option<Vec<_>>>().ok_or_else(|| {
                Error::invalid(format!(
                    "the target cannot tell which rows of table {table} the source had in partition {}; \
                     load the table into the target as it was at this ts, and skip the DDL",
                    sql::name(&partition.name)
                ))
            })?;
            format!("CRC32(CONCAT({})) % {count} = {place}", bytes.join(", "))
        }
    };
    Ok(format!("({condition})"))
}

/// The value of the target's column, in the source's type and collation.
fn as_in_source(name: &str, table: &TableDefinition, target: &TargetTable) -> String {
    let value = sql::name(name);
    let (Some(source), Some(there)) = (table.column(name), target.column(name)) else {
        return value;
    };
    let source = &source.column;
    let digits = source.fraction_digits();
    let compares_alike = !source.has_charset() || table.compares_bytes == target.compares_bytes;
    match source.kind {
        _ if is_same_type(source, &there.column) && compares_alike => value,
        ColumnType::Date => format!("CAST({value} AS DATE)"),
        ColumnType::Datetime => format!("CAST({value} AS DATETIME({digits}))"),
        ColumnType::Time => format!("CAST({value} AS TIME({digits}))"),
        kind if kind.is_integer() && !there.column.kind.is_integer() => {
            format!("CAST({value} AS DECIMAL(20))")
        }
        _ if !source.has_charset() => value,
        _ if table.compares_bytes => format!("CAST({value} AS BINARY)"),
        _ => {
            let [charset, collation] = [source.charset(), &source.collation].map(sql::name);
            format!("(CONVERT({value} USING {charset}) COLLATE {collation})")
        }
    }
}

/// Whether `keys` come before `bounds`, with NULL before all values. Nothing is before no bounds.
fn below(keys: &[String], bounds: &[String]) -> String {
    keys.iter().zip(bounds).rev().fold("FALSE".into(), |rest, (key, bound)| match &**bound {
        "MAXVALUE" => "TRUE".into(),
        bound => format!("({key} IS NULL OR {key} < {bound} OR ({key} = {bound} AND {rest}))"),
    })
}

fn listed<'a>(keys: &[String], tuples: impl Iterator<Item = &'a Vec<String>>) -> String {
    let matches = tuples.map(|values| {
        let pairs = keys.iter().zip(values).map(|(key, value)| format!("{key} <=> {value}"));
        format!(" OR ({})", Vec::from_iter(pairs).join(" AND "))
    });
    format!("FALSE{}", String::from_iter(matches))
}

/// What TiDB's KEY partitioning hashes of a value: the sort key of its text, or a zero for NULL.
fn hashed_bytes(value: &str, column: &Column, compares_bytes: bool) -> Option<String> {
    let trimmed = if pads(column) { format!("RTRIM({value})") } else { value.into() };
    let bytes = match column.kind {
        kind if kind.is_integer() => format!("{value} + 0"),
        ColumnType::Date | ColumnType::Datetime | ColumnType::Time => value.into(),
        kind if column.holds_bytes() || (kind.is_string() && compares_bytes) => value.into(),
        _ if !column.hashes_as_text() => return None,
        _ if column.collation.ends_with("_bin") => trimmed,
        _ => format!("WEIGHT_STRING({trimmed})"),
    };
    Some(format!("COALESCE(CAST({bytes} AS BINARY), x'00')"))
}
