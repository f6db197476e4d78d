//! Rows and DDL as `watch` and `redo dump` print them. Values are strings, as SQL would show them.

use serde_json::json;
use spanfeed_core::Ts;
use spanfeed_core::key::Readable;
use spanfeed_schema::{
    Column, ColumnType, DdlEvent, Row, RowOp, RowValues, TableEvent, TableSchema, Value, Zone,
};

pub struct Printer {
    zone: Zone,
    as_json: bool,
}

/// What is printed of a row or a DDL.
struct Line<'a> {
    op: &'a str,
    db: &'a str,
    table: &'a str,
    /// As text, or as JSON members that each follow a comma.
    content: String,
    ts: Ts,
    start_ts: Ts,
}

impl Printer {
    pub fn new(zone: Zone, as_json: bool) -> Self {
        Self { zone, as_json }
    }

    /// Appends a line, with its newline, for each row or DDL.
    pub fn print(&self, event: &TableEvent, out: &mut Vec<u8>) {
        match event {
            TableEvent::Rows(rows) => {
                for row in rows {
                    self.write(self.row_line(row), out);
                }
            }
            TableEvent::Ddl(event) if !event.ddl.is_quiet => self.write(self.ddl_line(event), out),
            _ => {}
        }
    }

    fn write(&self, line: Line<'_>, out: &mut Vec<u8>) {
        let Line { op, db, table, content, ts, start_ts } = line;
        let text = if self.as_json {
            let db = json!(db);
            let table = json!(table);
            format!(
                r#"{{"op":"{op}","db":{db},"table":{table}{content},"ts":"{ts}","start_ts":"{start_ts}"}}"#
            )
        } else {
            let name = format!("{db}.{table}");
            let text = format!("{op:<6} {} {content}", name.trim_end_matches('.'));
            format!("{} {}", ts.time(), Readable(text.as_bytes()))
        };
        out.extend_from_slice(text.as_bytes());
        out.push(b'\n');
    }

    fn ddl_line<'a>(&self, event: &'a DdlEvent) -> Line<'a> {
        let DdlEvent { ddl, ts, start_ts, .. } = event;
        let content = if self.as_json {
            format!(r#","query":{}"#, json!(ddl.query))
        } else {
            ddl.query.clone()
        };
        Line { op: "ddl", db: &ddl.db, table: &ddl.table, content, ts: *ts, start_ts: *start_ts }
    }

    fn row_line<'a>(&self, row: &'a Row) -> Line<'a> {
        let table = &row.table().schema;
        let values = RowValues::of(row.view());
        let op = match values.op() {
            RowOp::Insert => "insert",
            RowOp::Update => "update",
            RowOp::Delete => "delete",
        };
        let content = if self.as_json {
            self.member("row", table, &values.new) + &self.member("old", table, &values.old)
        } else {
            self.text(table, &values)
        };
        let start_ts = row.view().start_ts;
        Line { op, db: &table.db, table: &table.name, content, ts: row.ts(), start_ts }
    }

    fn member(&self, name: &str, table: &TableSchema, image: &[Value<'_>]) -> String {
        if image.is_empty() {
            return String::new();
        }
        let pairs = table.columns.iter().zip(image).map(|(column, value)| {
            format!("{}:{}", json!(column.name), json!(self.show(column, *value)))
        });
        format!(r#","{name}":{{{}}}"#, Vec::from_iter(pairs).join(","))
    }

    fn text(&self, table: &TableSchema, row: &RowValues<'_>) -> String {
        let pair = |(at, column): (usize, &Column)| {
            let show = |value| self.show(column, value).unwrap_or_else(|| "NULL".into());
            let mut pair = format!("{}={}", column.name, show(row.image()[at]));
            if row.is_update() && row.old[at] != row.new[at] {
                pair += &format!(" (was {})", show(row.old[at]));
            }
            pair
        };
        Vec::from_iter(table.columns.iter().enumerate().map(pair)).join(", ")
    }

    /// Bytes, and text that is not UTF-8, are shown in hex. `None` for NULL.
    fn show(&self, column: &Column, value: Value<'_>) -> Option<String> {
        if value.is_null() {
            return None;
        }
        if matches!(column.kind, ColumnType::Enum | ColumnType::Set) {
            return Some(value.label(column));
        }
        Some(self.zone.show(column, value).with_text(|bytes| match str::from_utf8(bytes) {
            Ok(text) if !column.holds_bytes() => text.into(),
            _ => format!("0x{}", hex::encode(bytes)),
        }))
    }
}
