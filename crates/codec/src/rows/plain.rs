//! Rows and DDL as `watch` and `redo dump` print them. Values are strings, as SQL would show them.

use std::collections::HashMap;

use serde_json::json;
use spanfeed_core::key::Readable;
use spanfeed_core::{ChangeRef, Result};
use spanfeed_schema::{Column, ColumnType, Ddl, TableSchema, Zone};
use spanfeed_tidb::stream::{Cell, Entry, Row, no_heading};

/// Prints a stream of tables.
pub struct Printer {
    zone: Zone,
    as_json: bool,
    tables: HashMap<i64, TableSchema>,
}

impl Printer {
    pub fn new(zone: Zone, as_json: bool) -> Self {
        Self { zone, as_json, tables: HashMap::new() }
    }

    /// Appends a line, with its newline, for a row or a DDL.
    pub fn print(&mut self, change: ChangeRef<'_>, out: &mut Vec<u8>) -> Result<()> {
        let (op, db, table, members, text) = match Entry::of(change.key) {
            Entry::Heading(id) => {
                match TableSchema::from_heading(change.value)? {
                    Some(table) => self.tables.insert(id, table),
                    None => self.tables.remove(&id),
                };
                return Ok(());
            }
            Entry::Ddl(_) => {
                let Ddl { db, table, query, is_quiet, .. } = Ddl::decode(change.value)?;
                if is_quiet {
                    return Ok(());
                }
                ("ddl", db, table, format!(r#","query":{}"#, json!(query)), query)
            }
            Entry::Row(id) => {
                let (table, mut row) =
                    (self.tables.get(&id).ok_or_else(|| no_heading(id))?, Row::default());
                row.read(change, table)?;
                let (members, text) = if self.as_json {
                    (self.members(table, &row), String::new())
                } else {
                    (String::new(), self.text(table, &row))
                };
                (
                    row.choose(["insert", "update", "delete"]),
                    table.db.clone(),
                    table.name.clone(),
                    members,
                    text,
                )
            }
        };
        let line = if self.as_json {
            let (db, table, ChangeRef { ts, start_ts, .. }) = (json!(db), json!(table), change);
            format!(
                r#"{{"op":"{op}","db":{db},"table":{table}{members},"ts":"{ts}","start_ts":"{start_ts}"}}"#
            )
        } else {
            let line = format!("{op:<6} {} {text}", [db, table].join(".").trim_end_matches('.'));
            format!("{} {}", change.ts.time(), Readable(line.as_bytes()))
        };
        out.extend(line.bytes().chain([b'\n']));
        Ok(())
    }

    fn members(&self, table: &TableSchema, row: &Row<'_>) -> String {
        let image = |name: &str, cells: &[Cell<'_>]| {
            let pairs = table.columns.iter().zip(cells).map(|(column, cell)| {
                format!("{}:{}", json!(column.name), json!(self.show(column, *cell)))
            });
            if cells.is_empty() {
                String::new()
            } else {
                format!(r#","{name}":{{{}}}"#, Vec::from_iter(pairs).join(","))
            }
        };
        image("row", &row.new) + &image("old", &row.old)
    }

    fn text(&self, table: &TableSchema, row: &Row<'_>) -> String {
        let pair = |(at, column): (usize, &Column)| {
            let show =
                |cells: &[Cell<'_>]| self.show(column, cells[at]).unwrap_or_else(|| "NULL".into());
            let was = if row.is_update() && row.old[at] != row.new[at] {
                format!(" (was {})", show(&row.old))
            } else {
                String::new()
            };
            format!("{}={}{was}", column.name, show(row.image()))
        };
        Vec::from_iter(table.columns.iter().enumerate().map(pair)).join(", ")
    }

    /// Bytes, and text that is not UTF-8, are shown in hex.
    fn show(&self, column: &Column, cell: Cell<'_>) -> Option<String> {
        let cell = self.zone.show(column, cell?);
        Some(match str::from_utf8(&cell) {
            _ if matches!(column.kind, ColumnType::Enum | ColumnType::Set) => column.label(&cell),
            Ok(text) if !column.holds_bytes() => text.into(),
            _ => format!("0x{}", hex::encode(&cell)),
        })
    }
}
