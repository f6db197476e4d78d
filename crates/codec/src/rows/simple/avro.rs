//! Writes messages in Avro. TiCDC's one schema serves every table, so no registry is needed.
//!
//! A union's value follows the number of its branch. In each union with null, that is the first.

use serde_json::Value as Json;
use spanfeed_core::Ts;
use spanfeed_schema::{ColumnType, Family, Flags, RowOp, Value};

use super::message::{DdlMessage, RowMessage, VERSION};
use super::schema::{ColumnSchema, DataType, IndexSchema, Schema};
use crate::rows::format::now_ms;
use crate::rows::projection::Extent;
use crate::rows::varint::{write_bytes, write_long};

/// The first byte. The schema is a union of twelve records, and a message is the last of them.
pub const MESSAGE: u8 = 11 << 1;
pub const DDL_KINDS: [&str; 8] =
    ["CREATE", "ALTER", "ERASE", "RENAME", "TRUNCATE", "CINDEX", "DINDEX", "QUERY"];

/// The branches of a message's payload.
pub mod payload {
    pub const WATERMARK: i64 = 0;
    pub const BOOTSTRAP: i64 = 1;
    pub const DDL: i64 = 2;
    pub const ROW: i64 = 3;
}

/// The branches of a column's value.
pub mod cell {
    pub const NULL: i64 = 0;
    pub const LONG: i64 = 1;
    pub const FLOAT: i64 = 2;
    pub const DOUBLE: i64 = 3;
    pub const STRING: i64 = 4;
    pub const BYTES: i64 = 5;
    pub const TIMESTAMP: i64 = 6;
    pub const UNSIGNED_BIGINT: i64 = 7;
}

pub fn write_watermark(ts: Ts, out: &mut Vec<u8>) {
    write_opening(payload::WATERMARK, out);
    write_long(out, ts.0.cast_signed());
    write_long(out, now_ms().cast_signed());
}

pub fn write_bootstrap(schema: &Schema, out: &mut Vec<u8>) {
    write_opening(payload::BOOTSTRAP, out);
    write_long(out, now_ms().cast_signed());
    write_schema(out, schema);
}

pub fn write_ddl(ddl: &DdlMessage, out: &mut Vec<u8>) {
    let kind = DDL_KINDS.iter().position(|kind| *kind == ddl.kind).expect("every kind is listed");
    write_opening(payload::DDL, out);
    write_long(out, kind as i64);
    write_string(out, &ddl.sql);
    write_long(out, ddl.ts.0.cast_signed());
    write_long(out, now_ms().cast_signed());
    write_optional(out, ddl.schema.as_ref(), write_schema);
    write_optional(out, ddl.schema_before.as_ref(), write_schema);
}

pub fn write_row(message: &RowMessage<'_>, out: &mut Vec<u8>) {
    let RowMessage { projection, row, .. } = message;
    let kind = match row.op() {
        RowOp::Insert => 0,
        RowOp::Update => 1,
        RowOp::Delete => 2,
    };
    let claim = match message.extent {
        Extent::Claim(location) => Some(location),
        Extent::Whole | Extent::KeyOnly => None,
    };
    write_opening(payload::ROW, out);
    write_string(out, &projection.table.schema.db);
    write_string(out, &projection.table.schema.name);
    write_long(out, projection.table.id);
    write_long(out, kind);
    write_long(out, row.ts.0.cast_signed());
    write_long(out, message.now_ms.cast_signed());
    write_long(out, message.schema_version.cast_signed());
    write_optional(out, claim, write_string);
    write_optional(out, (message.extent != Extent::Whole).then_some(true), write_boolean);
    write_optional(out, message.checksums, |out, checksums| {
        write_long(out, checksums.version);
        write_boolean(out, checksums.corrupted);
        write_long(out, checksums.current.into());
        write_long(out, checksums.previous.into());
    });
    for image in [&row.new, &row.old] {
        write_optional(out, (!image.is_empty()).then_some(image), |out, image| {
            write_list(out, message.columns, |out, &at| {
                write_string(out, &projection.column(at).name);
                write_value(message, at, image[at], out);
            });
        });
    }
}

/// The message's type has the same number as its payload's branch.
fn write_opening(payload: i64, out: &mut Vec<u8>) {
    out.push(MESSAGE);
    write_long(out, payload);
    write_long(out, payload);
    write_long(out, VERSION);
}

#[inline]
fn write_value(message: &RowMessage<'_>, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
    let column = message.projection.column(at);
    match value {
        Value::Null => write_long(out, cell::NULL),
        Value::Int(number) => {
            write_long(out, cell::LONG);
            write_long(out, number);
        }
        Value::UInt(number) => {
            let is_large = column.kind == ColumnType::BigInt && column.has(Flags::UNSIGNED);
            write_long(out, if is_large { cell::UNSIGNED_BIGINT } else { cell::LONG });
            write_long(out, number.cast_signed());
        }
        Value::Float(number) => {
            write_long(out, cell::FLOAT);
            out.extend(number.to_le_bytes());
        }
        Value::Double(number) => {
            write_long(out, cell::DOUBLE);
            out.extend(number.to_le_bytes());
        }
        _ if column.kind == ColumnType::Timestamp => {
            write_long(out, cell::TIMESTAMP);
            write_string(out, message.location);
            message.projection.zone.show(column, value).with_text(|text| write_bytes(out, text));
        }
        _ => {
            write_long(out, if column.holds_bytes() { cell::BYTES } else { cell::STRING });
            value.with_text(|text| write_bytes(out, text));
        }
    }
}

fn write_schema(out: &mut Vec<u8>, schema: &Schema) {
    write_string(out, &schema.db);
    write_string(out, &schema.table);
    write_long(out, schema.table_id);
    write_long(out, schema.version.cast_signed());
    write_list(out, &schema.columns, write_column);
    write_list(out, &schema.indexes, write_index);
}

fn write_column(out: &mut Vec<u8>, column: &ColumnSchema) {
    let DataType { mysql_type, charset, collate, length, decimal, elements, unsigned, zerofill } =
        &column.data_type;
    let family = ColumnType::named(mysql_type).map(|(kind, _)| kind.family());
    let is_number =
        matches!(family, Some(Family::Exact | Family::Float | Family::Bit | Family::Year));
    write_string(out, &column.name);
    write_string(out, mysql_type);
    write_string(out, charset);
    write_string(out, collate);
    write_long(out, *length);
    write_optional(out, (mysql_type == "decimal").then_some(*decimal), write_long);
    write_optional(out, (family == Some(Family::Label)).then_some(elements), |out, labels| {
        write_list(out, labels, |out, label| write_string(out, label));
    });
    write_optional(out, is_number.then_some(*unsigned), write_boolean);
    write_optional(out, is_number.then_some(*zerofill), write_boolean);
    write_boolean(out, column.nullable);
    // TiCDC has a BIT's own bytes here, which may be no text, and then no reader of Avro takes them.
    let default = match &column.default {
        Json::Null => None,
        Json::String(text) => Some(text.clone()),
        number => Some(number.to_string()),
    };
    write_optional(out, default.as_deref(), write_string);
}

fn write_index(out: &mut Vec<u8>, index: &IndexSchema) {
    write_string(out, &index.name);
    write_boolean(out, index.unique);
    write_boolean(out, index.primary);
    write_boolean(out, index.nullable);
    write_list(out, &index.columns, |out, name| write_string(out, name));
}

/// An array or a map, in one block.
fn write_list<T>(out: &mut Vec<u8>, items: &[T], mut write: impl FnMut(&mut Vec<u8>, &T)) {
    if !items.is_empty() {
        write_long(out, items.len() as i64);
    }
    for item in items {
        write(out, item);
    }
    write_long(out, 0);
}

fn write_optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    write_long(out, value.is_some().into());
    if let Some(value) = value {
        write(out, value);
    }
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    write_bytes(out, text.as_bytes());
}

fn write_boolean(out: &mut Vec<u8>, is_true: bool) {
    out.push(is_true.into());
}
