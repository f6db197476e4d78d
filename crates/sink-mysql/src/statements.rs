//! Writes as SQL.

use std::fmt::{self, Write as _};

use foldhash::HashSet;
use spanfeed_schema::{Column, ColumnType, Value, sql};

use crate::json::inexact_doubles;
use crate::server::{LAX, STRICT};
use crate::window::Write;

/// Well within the smallest `max_allowed_packet` that servers come with.
const STATEMENT_BYTES: usize = 512 << 10;
pub(crate) const DELETES_PER_STATEMENT: usize = 200;

/// What a write does about a row that has one of its unique values.
#[derive(Clone, Copy)]
pub(crate) enum OnConflict {
    Replace,
    Fail,
}

/// The writes of one transaction, by table. Of a row with an identity only the last is kept. Those
/// are all true at one moment of the source, so with deletes first their order does not matter.
pub(crate) fn arrange(mut writes: Vec<Write<'_>>) -> Vec<Write<'_>> {
    let mut seen = HashSet::default();
    writes.reverse();
    writes.retain(|write| {
        let identity = Vec::from_iter(write.mapping.identity.iter().map(|&at| write.values[at]));
        identity.is_empty() || seen.insert((&write.mapping.name, identity))
    });
    writes.reverse();
    writes.sort_by_key(|write| {
        (&write.mapping.name, !write.mapping.identity.is_empty() && !write.is_delete)
    });
    writes
}

/// For writes that are [`arrange`]d, and of which none [`Write::is_keyless_delete`].
pub(crate) fn statements(writes: &[Write<'_>], on_conflict: OnConflict) -> Vec<String> {
    let mut statements = Vec::new();
    for run in writes.chunk_by(|a, b| a.is_like(b) && needs_lax(a) == needs_lax(b)) {
        let is_lax = needs_lax(&run[0]);
        if is_lax {
            statements.push(LAX.into());
        }
        if run[0].is_delete {
            statements.extend(run.chunks(DELETES_PER_STATEMENT).flat_map(delete));
        } else {
            statements.extend(insert(run, on_conflict));
        }
        if is_lax {
            statements.push(STRICT.into());
        }
    }
    statements
}

/// A source can hold what a strict session refuses: the ENUM value 0, and rows for which an expression
/// overflows. A lax session would also let text be cut, so it gets only text that is sure to fit.
fn needs_lax(write: &Write<'_>) -> bool {
    let values = || write.mapping.table.columns.iter().zip(&write.values);
    let has_no_label = |(column, value): (&Column, &Value<'_>)| {
        column.kind == ColumnType::Enum && value.as_u64() == Some(0)
    };
    let is_sure_to_fit = |(column, value): (&Column, &Value<'_>)| {
        value.as_bytes().is_none_or(|text| fits_charset(column, text))
    };
    !write.is_delete
        && (write.mapping.has_expressions || values().any(has_no_label))
        && values().all(is_sure_to_fit)
}

fn fits_charset(column: &Column, bytes: &[u8]) -> bool {
    match column.charset() {
        _ if !column.has_charset() || bytes.is_ascii() => true,
        // TiCDC's formats give none.
        "utf8mb4" | "" => str::from_utf8(bytes).is_ok(),
        "utf8" => str::from_utf8(bytes).is_ok_and(|text| text.chars().all(|it| it.len_utf8() < 4)),
        // TiDB has checked it, and its GBK has only the euro sign beyond MySQL's.
        "gbk" => str::from_utf8(bytes).is_ok_and(|text| !text.contains('€')),
        "latin1" => str::from_utf8(bytes)
            .ok()
            .is_none_or(|text| text.chars().all(|it| matches!(it, '\0'..='\x7f' | '\u{a0}'..='ÿ'))),
        _ => false,
    }
}

fn insert(writes: &[Write<'_>], on_conflict: OnConflict) -> Vec<String> {
    let mapping = writes[0].mapping;
    let mut names = Vec::from_iter(mapping.written.iter().map(|&at| mapping.names[at].clone()));
    names.extend(mapping.own.iter().map(|column| sql::name(&column.name)));
    // To a counter, DEFAULT is 0 in this session's mode.
    let fresh = mapping.own.iter().map(|it| if it.auto_increment { ",NULL" } else { ",DEFAULT" });
    let fresh = String::from_iter(fresh);
    let verb = match on_conflict {
        // Without a key, no later write would bring back a row that this replaced.
        OnConflict::Replace if !mapping.identity.is_empty() => "REPLACE",
        OnConflict::Replace | OnConflict::Fail => "INSERT",
    };
    let head = format!("{verb} INTO {} ({}) VALUES ", mapping.name, names.join(","));
    list(&head, ",", writes, |sql, write| {
        for (place, &at) in mapping.written.iter().enumerate() {
            if place > 0 {
                sql.push(',');
            }
            push_value(sql, write, at);
        }
        sql.push_str(write.own.as_ref().unwrap_or(&fresh));
    })
}

fn delete(writes: &[Write<'_>]) -> Vec<String> {
    let mapping = writes[0].mapping;
    list(&format!("DELETE FROM {} WHERE ", mapping.name), " OR ", writes, |sql, write| {
        push_match(sql, write, &mapping.identity)
    })
}

/// The condition that a row has the values of `write` in `columns`.
pub(crate) fn push_match(sql: &mut String, write: &Write<'_>, columns: &[usize]) {
    let mapping = write.mapping;
    for (place, &at) in columns.iter().enumerate() {
        sql.extend([if place > 0 { " AND " } else { "" }, &mapping.names[at]]);
        if write.values[at].is_null() {
            sql.push_str(" IS NULL");
            continue;
        }
        let is_json = mapping.json.contains(&at);
        sql.push_str(if is_json { " = CAST(" } else { " = " });
        push_value(sql, write, at);
        sql.push_str(if is_json { " AS JSON)" } else { "" });
    }
}

/// Statements of `head` and some rows, each in brackets. Only one of a single row can be too long.
fn list(
    head: &str,
    between: &str,
    writes: &[Write<'_>],
    push_row: impl Fn(&mut String, &Write<'_>),
) -> Vec<String> {
    let mut statements = Vec::new();
    let mut sql = head.to_owned();
    for write in writes {
        let end = sql.len();
        let is_first = end == head.len();
        sql.extend([if is_first { "" } else { between }, "("]);
        push_row(&mut sql, write);
        sql.push(')');
        if sql.len() > STATEMENT_BYTES && !is_first {
            statements.push(sql[..end].to_owned());
            sql.replace_range(head.len()..end + between.len(), "");
        }
    }
    statements.push(sql);
    statements
}

/// The value of the column at `at`, as the target will read it exactly.
pub(crate) fn push_value(sql: &mut String, write: &Write<'_>, at: usize) {
    let mapping = write.mapping;
    let column = &mapping.table.columns[at];
    let value = write.values[at];
    let push_whole =
        |sql: &mut String| match write.sent_ahead.iter().find(|(place, _)| *place == at) {
            Some((_, variable)) => sql.push_str(variable),
            None => push_literal(sql, column, value),
        };
    let doubles = match value {
        Value::Json(text)
            if column.kind == ColumnType::Json
                && !mapping.is_tidb
                && mapping.json.contains(&at) =>
        {
            inexact_doubles(text)
        }
        _ => Vec::new(),
    };
    if doubles.is_empty() {
        return push_whole(sql);
    }
    sql.push_str("JSON_REPLACE(");
    push_whole(sql);
    for (path, number) in doubles {
        sql.push(',');
        push_string(sql, column, path.as_bytes());
        sql.push(',');
        push_double(sql, number);
    }
    sql.push(')');
}

/// It holds no backslash, so it means the same in every SQL mode. Only a number is written bare.
pub(crate) fn push_literal(sql: &mut String, column: &Column, value: Value<'_>) {
    match value {
        Value::Null => sql.push_str("NULL"),
        // Widened, or the largest FLOAT would be out of range and none would equal its stored self.
        Value::Float(number) => push_double(sql, number.into()),
        Value::Double(number) => push_double(sql, number),
        Value::Int(_) | Value::UInt(_) | Value::Decimal(_) => {
            value.with_text(|digits| sql.push_str(&String::from_utf8_lossy(digits)))
        }
        _ => value.with_text(|text| push_string(sql, column, text)),
    }
}

fn push_double(sql: &mut String, number: f64) {
    write!(sql, "{number:e}").expect("a string takes any write");
}

fn push_string(sql: &mut String, column: &Column, bytes: &[u8]) {
    let written = match str::from_utf8(bytes) {
        // TiDB takes a hex literal for bytes whatever stands before it, and makes no JSON of those.
        Ok(text) if column.kind == ColumnType::Json && text.contains('\\') => {
            write!(sql, "CONVERT(x'{}' USING utf8mb4)", Hex(bytes))
        }
        Ok(text) if !column.holds_bytes() && text.contains(['\\', '\0']) => {
            write!(sql, "_utf8mb4 x'{}'", Hex(bytes))
        }
        Ok(text) if !column.holds_bytes() => write!(sql, "'{}'", text.replace('\'', "''")),
        _ => write!(sql, "x'{}'", Hex(bytes)),
    };
    written.expect("a string takes any write");
}

/// Bytes as hex, written a little at a time, so that a large value is not held once more.
struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chunks(4096).try_for_each(|chunk| f.write_str(&hex::encode(chunk)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_is_written_bare_and_no_literal_has_a_backslash() {
        for (kind, text, expected) in [
            (ColumnType::BigInt, &b"18446744073709551615"[..], "18446744073709551615"),
            (ColumnType::Decimal, b"-0.50", "-0.50"),
            (ColumnType::Float, b"0.1", "1.0000000149011612e-1"),
            (ColumnType::Datetime, b"2024-05-06 07:08:09.10", "'2024-05-06 07:08:09.10'"),
            (ColumnType::Varchar, b"12", "'12'"),
            (ColumnType::Varchar, b"it's", "'it''s'"),
            (ColumnType::Varchar, b"\\", "_utf8mb4 x'5c'"),
            (ColumnType::Varchar, b"\xff", "x'ff'"),
            (ColumnType::Int, b"1 OR 1", "'1 OR 1'"),
        ] {
            let column = Column { kind, ..Column::default() };
            let mut sql = String::new();
            push_literal(&mut sql, &column, Value::from_text(&column, text));
            assert_eq!(sql, expected);
        }
    }
}
