//! Writes as SQL.

use std::fmt::{self, Write as _};

use foldhash::HashSet;
use spanfeed_schema::{Column, ColumnType, sql, text};
use spanfeed_tidb::stream::Cell;

use crate::json::inexact_doubles;
use crate::server::{LAX, STRICT};
use crate::window::Write;

/// Well within the smallest `max_allowed_packet` that servers come with.
const STATEMENT_BYTES: usize = 512 << 10;
const DELETES_PER_STATEMENT: usize = 200;

/// The writes of one transaction, by table. Of a row with an identity only the last is kept. Those
/// are all true at one moment of the source, so with deletes first their order does not matter.
pub(crate) fn arrange(mut writes: Vec<Write<'_>>) -> Vec<Write<'_>> {
    let mut seen = HashSet::default();
    writes.reverse();
    writes.retain(|write| {
        let identity = Vec::from_iter(write.shape.identity.iter().map(|&at| write.cells[at]));
        identity.is_empty() || seen.insert((&write.shape.name, identity))
    });
    writes.reverse();
    writes.sort_by_key(|write| {
        (&write.shape.name, !write.shape.identity.is_empty() && !write.is_delete)
    });
    writes
}

/// For writes that are [`arrange`]d.
pub(crate) fn statements(writes: &[Write<'_>]) -> Vec<String> {
    let mut statements = Vec::new();
    for run in writes.chunk_by(|a, b| a.is_like(b) && needs_lax(a) == needs_lax(b)) {
        let is_lax = needs_lax(&run[0]);
        statements.extend(is_lax.then(|| LAX.into()));
        match (run[0].is_delete, run[0].shape.identity.is_empty()) {
            (true, true) => {
                statements.extend(run.chunks(1).flat_map(delete).map(|it| it + " LIMIT 1"))
            }
            (true, false) => statements.extend(run.chunks(DELETES_PER_STATEMENT).flat_map(delete)),
            (false, _) => statements.extend(replace(run)),
        }
        statements.extend(is_lax.then(|| STRICT.into()));
    }
    statements
}

/// A source can hold what a strict session refuses: the ENUM value 0, and rows for which an expression
/// overflows. A lax session would also let text be cut, so it gets only text that is sure to fit.
fn needs_lax(write: &Write<'_>) -> bool {
    let cells = || write.shape.table.columns.iter().zip(&write.cells);
    let has_no_label = |(column, cell): (&Column, &Cell<'_>)| {
        column.kind == ColumnType::Enum && *cell == Some(b"0")
    };
    !write.is_delete
        && (write.shape.has_expressions || cells().any(has_no_label))
        && cells().all(|(column, cell)| cell.is_none_or(|cell| fits_charset(column, cell)))
}

fn fits_charset(column: &Column, cell: &[u8]) -> bool {
    match column.charset() {
        _ if !column.has_charset() || cell.is_ascii() => true,
        // TiCDC's formats give none.
        "utf8mb4" | "" => str::from_utf8(cell).is_ok(),
        "utf8" => str::from_utf8(cell).is_ok_and(|text| text.chars().all(|it| it.len_utf8() < 4)),
        // TiDB has checked it, and its GBK has only the euro sign beyond MySQL's.
        "gbk" => str::from_utf8(cell).is_ok_and(|text| !text.contains('€')),
        "latin1" => str::from_utf8(cell)
            .ok()
            .is_none_or(|text| text.chars().all(|it| matches!(it, '\0'..='\x7f' | '\u{a0}'..='ÿ'))),
        _ => false,
    }
}

fn replace(writes: &[Write<'_>]) -> Vec<String> {
    let shape = writes[0].shape;
    let mut names = Vec::from_iter(shape.written.iter().map(|&at| shape.names[at].clone()));
    names.extend(shape.own.iter().map(|column| sql::name(&column.name)));
    // To a counter, DEFAULT is 0 in this session's mode.
    let fresh = shape.own.iter().map(|it| if it.auto_increment { ",NULL" } else { ",DEFAULT" });
    let fresh = String::from_iter(fresh);
    let head = format!("REPLACE INTO {} ({}) VALUES ", shape.name, names.join(","));
    list(&head, ",", writes, |sql, write| {
        for (place, &at) in shape.written.iter().enumerate() {
            sql.extend((place > 0).then_some(','));
            match write.cells[at] {
                Some(cell) => push_value(sql, write, at, cell),
                None => sql.push_str("NULL"),
            }
        }
        sql.push_str(write.own.as_ref().unwrap_or(&fresh));
    })
}

fn delete(writes: &[Write<'_>]) -> Vec<String> {
    let shape = writes[0].shape;
    let columns = if shape.identity.is_empty() { &shape.written } else { &shape.identity };
    list(&format!("DELETE FROM {} WHERE ", shape.name), " OR ", writes, |sql, write| {
        push_match(sql, write, columns)
    })
}

/// The condition that a row has the values of `write` in `columns`.
pub(crate) fn push_match(sql: &mut String, write: &Write<'_>, columns: &[usize]) {
    let shape = write.shape;
    for (place, &at) in columns.iter().enumerate() {
        sql.extend([if place > 0 { " AND " } else { "" }, &shape.names[at]]);
        let Some(cell) = write.cells[at] else {
            sql.push_str(" IS NULL");
            continue;
        };
        let is_json = shape.json.contains(&at);
        sql.push_str(if is_json { " = CAST(" } else { " = " });
        push_value(sql, write, at, cell);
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
    let (mut statements, mut sql) = (Vec::new(), head.to_owned());
    for write in writes {
        let (end, is_first) = (sql.len(), sql.len() == head.len());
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
fn push_value(sql: &mut String, write: &Write<'_>, at: usize, cell: &[u8]) {
    let shape = write.shape;
    let column = &shape.table.columns[at];
    let push_cell = |sql: &mut String| match write.sent_ahead.iter().find(|(place, _)| *place == at)
    {
        Some((_, value)) => sql.push_str(value),
        None => push_literal(sql, column, cell),
    };
    let is_parsed_roughly =
        column.kind == ColumnType::Json && !shape.is_tidb && shape.json.contains(&at);
    let doubles = if is_parsed_roughly { inexact_doubles(cell) } else { Vec::new() };
    if doubles.is_empty() {
        return push_cell(sql);
    }
    sql.push_str("JSON_REPLACE(");
    push_cell(sql);
    for (path, number) in doubles {
        sql.push(',');
        push_literal(sql, column, path.as_bytes());
        write!(sql, ",{number:e}").expect("a string takes any write");
    }
    sql.push(')');
}

/// It holds no backslash, so it means the same in every SQL mode. A cell may come from anywhere, and
/// is written bare only if it is a number.
pub(crate) fn push_literal(sql: &mut String, column: &Column, cell: &[u8]) {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    let is_number = digits.first().is_some_and(u8::is_ascii_digit)
        && digits.splitn(2, |&byte| byte == b'.').flatten().all(u8::is_ascii_digit);
    // Widened, or the largest FLOAT would be out of range and none would equal its stored self.
    let float = match column.kind {
        ColumnType::Float => text::parse::<f32>(cell).map(f64::from),
        ColumnType::Double => text::parse::<f64>(cell),
        _ => None,
    };
    let written = match (float.filter(|it| it.is_finite()), str::from_utf8(cell)) {
        (Some(float), _) => write!(sql, "{float:e}"),
        (_, Ok(text))
            if is_number && (column.kind.is_counted() || column.kind == ColumnType::Decimal) =>
        {
            sql.write_str(text)
        }
        // TiDB takes a hex literal for bytes whatever stands before it, and makes no JSON of those.
        (_, Ok(text)) if column.kind == ColumnType::Json && text.contains('\\') => {
            write!(sql, "CONVERT(x'{}' USING utf8mb4)", Hex(cell))
        }
        (_, Ok(text)) if !column.holds_bytes() && text.contains(['\\', '\0']) => {
            write!(sql, "_utf8mb4 x'{}'", Hex(cell))
        }
        (_, Ok(text)) if !column.holds_bytes() => write!(sql, "'{}'", text.replace('\'', "''")),
        _ => write!(sql, "x'{}'", Hex(cell)),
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
