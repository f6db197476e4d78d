//! `maxwell`, as TiCDC writes it: one JSON object a message.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use spanfeed_core::{Result, Ts};
use spanfeed_schema::text::{write_float, write_integer, write_quoted};
use spanfeed_schema::{Action, Column, ColumnType, Ddl, RowOp, RowValues, TableSchema, Value};

use super::compression::Compressed;
use super::format::{Capabilities, Format, Protocol, TableEncoder};
use super::projection::{Extent, Projection, old_columns};
use super::spelling::{push_json, write_as_string};
use crate::framing::VERSION;
use crate::message::Messages;
use crate::text::write_base64;

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["maxwell"],
    configure: |_| Ok(Arc::new(Maxwell)),
    accept_options: |_| Ok(()),
    exclusive_options: &[],
    decoder: None,
};

struct Maxwell;

struct MaxwellTable {
    projection: Projection,
}

impl Format for Maxwell {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: false,
            ddl_to_all_partitions: true,
            shares_messages: false,
            needs_key: false,
            marks_large_rows: false,
            claim_keeps_key: true,
            uses_registry: false,
            has_bootstraps: false,
            compressed: Compressed::Nothing,
        }
    }

    fn for_table(&self, projection: Projection) -> Box<dyn TableEncoder> {
        Box::new(MaxwellTable { projection })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        let mut key = json!({"ts": ts, "scm": ddl.db, "t": 2});
        if !ddl.table.is_empty() {
            key["tbl"] = ddl.table.clone().into();
        }
        let before = ddl.change.as_ref().and_then(|change| change.schema_before.as_ref());
        let (db_before, name_before) = if before.is_some() { ddl.names_before() } else { ("", "") };
        let value = json!({
            "type": ddl_type(ddl.action),
            "database": ddl.db,
            "table": ddl.table,
            "old": describe(db_before, name_before, before),
            "def": describe(&ddl.db, &ddl.table, ddl.result.as_ref().or(before)),
            "ts": ts,
            "sql": ddl.query,
        });
        push_json(&mut out.keys, &key);
        push_json(&mut out.values, &value);
        out.end(true, true);
    }

    /// It has none.
    fn write_watermark(&self, _: Ts, _: &mut Messages) {}
}

impl TableEncoder for MaxwellTable {
    fn overhead_bytes(&self) -> usize {
        self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        _: Extent<'_>,
        _: u64,
        messages: &mut Messages,
    ) -> Result<usize> {
        let projection = &self.projection;
        projection.check_texts(row)?;
        projection.check_local_times(row)?;
        messages.keys.extend_from_slice(&VERSION);
        let out = &mut messages.values;
        out.extend_from_slice(br#"{"database":"#);
        write_quoted(out, projection.table.schema.db.as_bytes());
        out.extend_from_slice(br#","table":"#);
        write_quoted(out, projection.table.schema.name.as_bytes());
        out.extend_from_slice(match row.op() {
            RowOp::Insert => br#","type":"insert","ts":"#,
            RowOp::Update => br#","type":"update","ts":"#,
            RowOp::Delete => br#","type":"delete","ts":"#,
        });
        write_integer(out, row.ts.unix_ms() / 1000);
        let columns = projection.columns_of(row, Extent::Whole);
        if !row.new.is_empty() {
            out.extend_from_slice(br#","data":"#);
            projection.write_object(out, columns.iter().copied(), |out, at| {
                self.write_value(at, row.new[at], out);
            });
        }
        let old = old_columns(row, columns, row.is_update());
        if !row.old.is_empty() && old.clone().next().is_some() {
            out.extend_from_slice(br#","old":"#);
            projection.write_object(out, old, |out, at| self.write_value(at, row.old[at], out));
        }
        out.push(b'}');
        messages.end(true, true);
        Ok(messages.last_size())
    }
}

impl MaxwellTable {
    fn write_value(&self, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
        let column = self.projection.column(at);
        match value {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Int(number) => write_integer(out, number),
            Value::UInt(number) => write_integer(out, number),
            Value::Float(number) => write_float(out, number),
            Value::Double(number) => write_float(out, number),
            Value::Bytes(bytes) if column.holds_bytes() => {
                out.push(b'"');
                write_base64(out, bytes);
                out.push(b'"');
            }
            _ => write_as_string(out, self.projection.zone.show(column, value)),
        }
    }
}

fn describe(db: &str, name: &str, table: Option<&TableSchema>) -> Json {
    let column = |column: &Column| json!({"type": column_type(column), "name": column.name});
    let columns = table.map(|table| Vec::from_iter(table.columns.iter().map(column)));
    json!({"database": db, "table": name, "columns": columns, "primary-key": null})
}

fn column_type(column: &Column) -> &'static str {
    match column.kind {
        ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::MediumInt => "int",
        ColumnType::Timestamp => "datetime",
        ColumnType::Double => "float",
        kind if kind.is_string() || kind == ColumnType::Vector => "string",
        _ => column.type_name(),
    }
}

/// Where Maxwell has no name, TiCDC gives TiDB's.
fn ddl_type(action: Action) -> &'static str {
    match action.0 {
        1 => "database-create",
        2 => "database-drop",
        26 => "database-alter",
        3 => "table-create",
        4 => "table-drop",
        21 => "create view",
        24 => "drop view",
        25 => "recover table",
        32 => "add primary key",
        61 => "alter table multi-schema change",
        64 => "alter table reorganize partition",
        65 => "alter table ttl",
        67 => "alter table no_ttl",
        71 => "alter table partition by",
        72 => "alter table remove partitioning",
        _ => "table-alter",
    }
}
