//! Deletes one of the rows that have a change's old values.
//!
//! To `=`, `a` can be `A ` and 0 is -0. Deleting such another row would leave the target wrong.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use spanfeed_core::{Error, KEPT_BUFFER_BYTES_MAX, Result};
use spanfeed_schema::{Column, ColumnType, Value};

use super::stored::Positions;
use crate::server::Server;
use crate::statements::push_value;
use crate::window::{RowOrigin, Write};

/// A SET with more labels is not compared exactly as a number.
const SET_BITS_MAX: usize = f64::MANTISSA_DIGITS as usize;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    Exact,
    /// Not every server or dump keeps the sign of zero, or the spelling of a number in a document.
    /// Where no row is exactly the same, it has become one that has the same numbers.
    SameNumbers,
}

/// Fails if there is no such row. Returns whether the connection has grown.
pub(crate) async fn delete_one(
    server: &Server,
    connection: &mut Conn,
    positions: &Positions,
    write: &Write<'_>,
    origin: RowOrigin,
) -> Result<bool> {
    let table = &write.mapping.name;
    let refuse = |why: &str| {
        Error::invalid(format!(
            "table {table} has no key, and the source changed or deleted one of its rows at ts {}, but \
             {why}; {}",
            origin.ts,
            positions.advice(origin)
        ))
    };
    for how in [Match::Exact, Match::SameNumbers] {
        let condition = condition(write, how);
        if has_rival_dates(server, connection, write, &condition).await? {
            return Err(refuse(
                "that row is older than a DEFAULT CURRENT_DATE column, and the target has rows that \
                 differ from it and from one another only in that date",
            ));
        }
        let delete =
            connection.query_drop(format!("DELETE FROM {table} WHERE {condition} LIMIT 1"));
        let deleted = server.within(server.call_timeout, delete).await;
        deleted.map_err(|error| error.context(format_args!("DELETE FROM {table}")))?;
        if connection.affected_rows() > 0 {
            return Ok(condition.len() > KEPT_BUFFER_BYTES_MAX);
        }
    }
    Err(refuse("the target has no row with its values"))
}

/// Whether `condition` leaves open which day the target has in place of an unstored date.
async fn has_rival_dates(
    server: &Server,
    connection: &mut Conn,
    write: &Write<'_>,
    condition: &str,
) -> Result<bool> {
    let mapping = write.mapping;
    let unstored = mapping.written.iter().filter(|&&at| write.values[at].is_unstored_date());
    let names = Vec::from_iter(unstored.map(|&at| mapping.names[at].as_str())).join(", ");
    if names.is_empty() {
        return Ok(false);
    }
    let table = &mapping.name;
    let query =
        format!("SELECT DISTINCT {names} FROM {table} WHERE {condition} LIMIT 2 FOR UPDATE");
    let days = server.within(server.call_timeout, connection.query::<Row, _>(query)).await?;
    Ok(days.len() > 1)
}

fn condition(write: &Write<'_>, how: Match) -> String {
    let mut sql = "TRUE".to_owned();
    for (at, there) in &write.mapping.matched {
        sql.push_str(" AND ");
        sql.push_str(&column_condition(write, *at, there, how));
    }
    sql
}

/// `there` is the target's column.
fn column_condition(write: &Write<'_>, at: usize, there: &Column, how: Match) -> String {
    let name = &write.mapping.names[at];
    let value = write.values[at];
    let mut literal = String::new();
    push_value(&mut literal, write, at);
    let has_sign_of = |zero: f64| {
        let not = if zero.is_sign_negative() { "" } else { "NOT " };
        // After a plain `= 0`, TiDB would put that zero in place of the column.
        format!("ABS({name}) = 0 AND CAST({name} AS CHAR) {not}LIKE '-%'")
    };
    match (value, there.kind, how) {
        (Value::Null, ..) => format!("{name} IS NULL"),
        // The target got the day of the DDL or of the copy, perhaps in another time zone.
        _ if value.is_unstored_date() => format!("{name} <= {literal} + INTERVAL 1 DAY"),
        (_, ColumnType::Json, Match::Exact) => {
            format!("CAST({name} AS BINARY) = CAST(CAST({literal} AS JSON) AS BINARY)")
        }
        (_, ColumnType::Json, Match::SameNumbers) => format!("{name} = CAST({literal} AS JSON)"),
        (Value::Float(number), _, Match::Exact) if number == 0.0 => has_sign_of(number.into()),
        (Value::Double(number), _, Match::Exact) if number == 0.0 => has_sign_of(number),
        (Value::UInt(_), ColumnType::Set, _) if there.labels.len() > SET_BITS_MAX => {
            if !write.mapping.is_tidb {
                return format!("CAST({name} AS UNSIGNED) = {literal}");
            }
            format!("{} = x'{}'", utf8_bytes(name), hex::encode(value.label(there)))
        }
        (Value::Bytes(text) | Value::Json(text), kind, _)
            if kind.is_string() && there.has_charset() =>
        {
            // These are stored as they were given.
            let is_raw = str::from_utf8(text).is_err()
                || (write.mapping.is_tidb && there.charset() == "latin1");
            let bytes = if is_raw { format!("CAST({name} AS BINARY)") } else { utf8_bytes(name) };
            let exact = format!("{bytes} = CAST({literal} AS BINARY)");
            // Only the column's own comparison can use an index, and it fails for some charsets.
            let can_compare = text.is_ascii() || (!is_raw && there.charset() == "utf8mb4");
            if can_compare && !kind.is_long() {
                format!("{name} = {literal} AND {exact}")
            } else {
                exact
            }
        }
        _ => format!("{name} = {literal}"),
    }
}

fn utf8_bytes(name: &str) -> String {
    format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)")
}
