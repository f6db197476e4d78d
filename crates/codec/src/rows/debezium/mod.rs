//! `debezium`, in TiCDC's envelope.

mod columns;
mod envelope;
mod options;

use std::sync::Arc;

use serde_json::{Value as Json, json};
use spanfeed_core::{Result, Ts};
use spanfeed_schema::text::{write_integer, write_quoted};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, Flags, RowOp, RowValues, TableSchema, Value,
};

use self::envelope::{CONNECTOR, ddl_schema, envelope, fields, structure, with};
use self::options::Debezium;
use super::compression::Compressed;
use super::format::{Capabilities, Format, Protocol, TableEncoder, now_ms};
use super::jdbc::jdbc_type;
use super::projection::{Extent, Projection};
use super::spelling::{push_json, sanitised};
use crate::message::Messages;

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["debezium"],
    configure: |options| Ok(Arc::new(Debezium::read(options)?)),
    accept_options: |options| Debezium::read(options).map(drop),
    exclusive_options: &[
        "decimal.handling.mode",
        "bigint.unsigned.handling.mode",
        "date.handling.mode",
        "enable.time.adjuster",
        "include.schema.changes",
    ],
    decoder: None,
};

const CLUSTER: &str = "default";

struct DebeziumTable {
    format: Debezium,
    projection: Projection,
    /// What follows the payload in a key, and in a value.
    key_ending: Vec<u8>,
    value_ending: Vec<u8>,
}

impl Format for Debezium {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: self.extension,
            ddl_to_all_partitions: true,
            shares_messages: false,
            needs_key: true,
            marks_large_rows: false,
            claim_keeps_key: true,
            uses_registry: false,
            has_bootstraps: false,
            compressed: Compressed::KeyAndValue,
        }
    }

    fn for_table(&self, projection: Projection) -> Box<dyn TableEncoder> {
        let table = &projection.table.schema;
        let name = table.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
        let prefix = format!("{CLUSTER}.{}.{name}", sanitised(&table.db));
        let fields = |columns: &[usize]| {
            Vec::from_iter(columns.iter().map(|&at| columns::schema(self, projection.column(at))))
        };
        let image = |name| {
            let image = structure(&format!("{prefix}.Value"), true, fields(&projection.shown));
            with(image, json!({"field": name}))
        };
        let key = structure(&format!("{prefix}.Key"), false, fields(&projection.handle));
        let value = envelope(&prefix, vec![image("before"), image("after")]);
        Box::new(DebeziumTable {
            format: *self,
            projection,
            key_ending: ending(self, &key),
            value_ending: ending(self, &value),
        })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, messages: &mut Messages) {
        if !self.has_ddl {
            return;
        }
        let kind = match ddl.action {
            // Foreign keys and TTL.
            Action(9 | 10 | 65 | 67) | Action::RECOVER_TABLE => return,
            Action::CREATE_TABLE | Action::CREATE_VIEW => "CREATE",
            Action::DROP_TABLE | Action::DROP_VIEW | Action::DROP_INDEX => "DROP",
            _ => "ALTER",
        };
        let mut id = format!("\"{}\".\"{}\"", ddl.db, ddl.table);
        if ddl.action == Action::RENAME_TABLE
            && let Some((old_db, old_table)) = &ddl.other
        {
            id = format!("\"{old_db}\".\"{old_table}\",{id}");
        }
        let mut changes = Vec::new();
        if !ddl.table.is_empty() && ddl.action != Action::TRUNCATE_TABLE {
            changes
                .push(json!({"type": kind, "id": id, "table": ddl.result.as_ref().map(describe)}));
        }

        let key = structure(
            &format!("{CONNECTOR}.SchemaChangeKey"),
            false,
            fields("databaseName:string"),
        );
        let out = &mut messages.keys;
        out.extend_from_slice(br#"{"payload":{"databaseName":"#);
        write_quoted(out, ddl.db.as_bytes());
        out.push(b'}');
        out.extend(ending(self, &key));

        let out = &mut messages.values;
        write_opening(out, &ddl.db, &ddl.table, ts, now_ms(), false);
        out.extend_from_slice(br#","databaseName":"#);
        write_quoted(out, ddl.db.as_bytes());
        out.extend_from_slice(br#","schemaName":null,"ddl":"#);
        write_quoted(out, ddl.query.as_bytes());
        out.extend_from_slice(br#","tableChanges":"#);
        push_json(out, &changes.into());
        out.push(b'}');
        out.extend(ending(self, &ddl_schema()));
        messages.end(true, true);
    }

    fn write_watermark(&self, ts: Ts, messages: &mut Messages) {
        let prefix = format!("{CLUSTER}.watermark");
        let key = structure(&format!("{prefix}.Key"), false, Vec::new());
        messages.keys.extend_from_slice(br#"{"payload":{}"#);
        messages.keys.extend(ending(self, &key));

        let out = &mut messages.values;
        write_opening(out, "", "", ts, now_ms(), false);
        out.extend_from_slice(br#","transaction":null,"op":"m"}"#);
        out.extend(ending(self, &envelope(&prefix, Vec::new())));
        messages.end(true, true);
    }
}

impl TableEncoder for DebeziumTable {
    fn overhead_bytes(&self) -> usize {
        self.key_ending.len() + self.value_ending.len() + self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        _: Extent<'_>,
        now_ms: u64,
        messages: &mut Messages,
    ) -> Result<usize> {
        let projection = &self.projection;
        // Every TIMESTAMP is in UTC, so none is ambiguous.
        projection.check_texts(row)?;
        // As in Debezium, the records of a table without a key have none, and so share none.
        let has_key = !projection.handle.is_empty();
        if has_key {
            messages.keys.extend_from_slice(br#"{"payload":"#);
            self.write_image(row, &projection.handle, row.image(), &mut messages.keys)?;
            messages.keys.extend_from_slice(&self.key_ending);
        }

        let table = &projection.table.schema;
        let out = &mut messages.values;
        write_opening(out, &table.db, &table.name, row.ts, now_ms, row.is_copied);
        out.extend_from_slice(br#","transaction":null,"op":"#);
        out.extend_from_slice(match row.op() {
            RowOp::Insert if row.is_copied => br#""r""#,
            RowOp::Insert => br#""c""#,
            RowOp::Update => br#""u""#,
            RowOp::Delete => br#""d""#,
        });
        if self.format.has_old_values || !row.is_update() || !has_key {
            out.extend_from_slice(br#","before":"#);
            self.write_image(row, projection.columns_of(row, Extent::Whole), &row.old, out)?;
        }
        out.extend_from_slice(br#","after":"#);
        self.write_image(row, &projection.shown, &row.new, out)?;
        out.push(b'}');
        out.extend_from_slice(&self.value_ending);
        messages.end(has_key, true);
        Ok(messages.last_size())
    }
}

impl DebeziumTable {
    /// An image that the row lacks is null.
    fn write_image(
        &self,
        row: &RowValues<'_>,
        shown: &[usize],
        image: &[Value<'_>],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if image.is_empty() {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        let Self { format, projection, .. } = self;
        let mut first_unfit = None;
        projection.write_object(out, shown.iter().copied(), |out, at| {
            if let Err(unfit) = columns::write_value(format, projection.column(at), image[at], out)
            {
                first_unfit.get_or_insert((at, unfit));
            }
        });
        match first_unfit {
            Some((at, unfit)) => Err(projection.refuse(row, at, unfit)),
            None => Ok(()),
        }
    }
}

fn write_opening(out: &mut Vec<u8>, db: &str, table: &str, ts: Ts, now_ms: u64, is_copied: bool) {
    out.extend_from_slice(br#"{"payload":{"source":{"version":"2.4.0.Final","connector":"TiCDC","name":"default","ts_ms":"#);
    write_integer(out, ts.unix_ms());
    out.extend_from_slice(br#","snapshot":"#);
    write_quoted(out, if is_copied { b"true" } else { b"false" });
    out.extend_from_slice(br#","db":"#);
    write_quoted(out, db.as_bytes());
    out.extend_from_slice(br#","table":"#);
    write_quoted(out, table.as_bytes());
    out.extend_from_slice(br#","server_id":0,"gtid":null,"file":"","pos":0,"row":0,"thread":0,"query":null,"commit_ts":"#);
    write_integer(out, ts.0);
    out.extend_from_slice(br#","cluster_id":"default"},"ts_ms":"#);
    write_integer(out, now_ms);
}

fn describe(table: &TableSchema) -> Json {
    let column = |(column, position): (&Column, usize)| {
        let name = [column.type_name(), column.type_attributes()].concat().to_uppercase();
        let is_labelled = matches!(column.kind, ColumnType::Enum | ColumnType::Set);
        let default = column.default.as_ref().map(|text| match is_labelled {
            true => Value::from_text(column, text.as_bytes()).label(column),
            false => text.clone(),
        });
        let labels = column.labels.iter().map(|label| format!("'{label}'"));
        let charset = column.collation.split('_').next();
        json!({
            "name": column.name,
            "jdbcType": jdbc_type(column),
            "nativeType": null,
            "comment": Some(&column.comment).filter(|it| !it.is_empty()),
            "defaultValueExpression": default,
            "enumValues": is_labelled.then(|| Vec::from_iter(labels)),
            "typeName": name,
            "typeExpression": name,
            "charsetName": charset.filter(|it| !["", "binary"].contains(it)),
            "length": column.length.max(0),
            "scale": (column.scale > 0).then_some(column.scale),
            "position": position,
            "optional": column.has(Flags::NULLABLE),
            "autoIncremented": column.auto_increment,
            "generated": column.auto_increment,
        })
    };
    let primary = table.columns.iter().filter(|column| column.has(Flags::PRIMARY));
    json!({
        "defaultCharsetName": table.charset,
        "primaryKeyColumnNames": Vec::from_iter(primary.map(|column| &column.name)),
        "columns": Vec::from_iter(table.columns.iter().zip(1..).map(column)),
        "comment": null,
    })
}

fn ending(format: &Debezium, schema: &Json) -> Vec<u8> {
    if format.has_schema { format!(r#","schema":{schema}}}"#).into() } else { "}".into() }
}
