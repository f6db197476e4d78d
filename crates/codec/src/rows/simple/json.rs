//! Writes messages as JSON.

use serde::Serialize;
use spanfeed_core::Ts;
use spanfeed_schema::text::{write_integer, write_quoted};
use spanfeed_schema::{ColumnType, RowOp, Value};

use super::message::{DdlMessage, RowMessage, VERSION};
use super::schema::Schema;
use crate::rows::format::now_ms;
use crate::rows::projection::Extent;
use crate::rows::spelling::write_as_string;
use crate::text::write_base64;

/// Any message but a row.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rowless<'a> {
    version: i64,
    r#type: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    sql: &'a str,
    commit_ts: u64,
    build_ts: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    table_schema: Option<&'a Schema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pre_table_schema: Option<&'a Schema>,
}

pub fn write_watermark(ts: Ts, out: &mut Vec<u8>) {
    push(out, &Rowless::new("WATERMARK", ts));
}

pub fn write_bootstrap(schema: &Schema, out: &mut Vec<u8>) {
    push(out, &Rowless { table_schema: Some(schema), ..Rowless::new("BOOTSTRAP", Ts::ZERO) });
}

pub fn write_ddl(ddl: &DdlMessage, out: &mut Vec<u8>) {
    let message = Rowless {
        sql: &ddl.sql,
        table_schema: ddl.schema.as_ref(),
        pre_table_schema: ddl.schema_before.as_ref(),
        ..Rowless::new(&ddl.kind, ddl.ts)
    };
    push(out, &message);
}

pub fn write_row(message: &RowMessage<'_>, out: &mut Vec<u8>) {
    let RowMessage { projection, row, .. } = message;
    out.extend_from_slice(br#"{"version":1,"database":"#);
    write_quoted(out, projection.table.schema.db.as_bytes());
    out.extend_from_slice(br#","table":"#);
    write_quoted(out, projection.table.schema.name.as_bytes());
    out.extend_from_slice(br#","tableID":"#);
    write_integer(out, projection.table.id);
    out.extend_from_slice(match row.op() {
        RowOp::Insert => br#","type":"INSERT","commitTs":"#,
        RowOp::Update => br#","type":"UPDATE","commitTs":"#,
        RowOp::Delete => br#","type":"DELETE","commitTs":"#,
    });
    write_integer(out, row.ts.0);
    out.extend_from_slice(br#","buildTs":"#);
    write_integer(out, message.now_ms);
    out.extend_from_slice(br#","schemaVersion":"#);
    write_integer(out, message.schema_version);
    if let Extent::Claim(location) = message.extent {
        out.extend_from_slice(br#","claimCheckLocation":"#);
        write_quoted(out, location.as_bytes());
    }
    if message.extent != Extent::Whole {
        out.extend_from_slice(br#","handleKeyOnly":true"#);
    }
    if let Some(checksums) = &message.checksums {
        out.extend_from_slice(br#","checksum":"#);
        push(out, checksums);
    }
    for (member, image) in [(r#","data":"#, &row.new), (r#","old":"#, &row.old)] {
        if !image.is_empty() {
            out.extend_from_slice(member.as_bytes());
            projection.write_object(out, message.columns.iter().copied(), |out, at| {
                write_value(message, at, image[at], out);
            });
        }
    }
    out.push(b'}');
}

impl<'a> Rowless<'a> {
    fn new(kind: &'a str, ts: Ts) -> Self {
        Self {
            version: VERSION,
            r#type: kind,
            sql: "",
            commit_ts: ts.0,
            build_ts: now_ms(),
            table_schema: None,
            pre_table_schema: None,
        }
    }
}

#[inline]
fn write_value(message: &RowMessage<'_>, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
    let column = message.projection.column(at);
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bytes(bytes) if column.holds_bytes() => {
            out.push(b'"');
            write_base64(out, bytes);
            out.push(b'"');
        }
        _ if column.kind == ColumnType::Timestamp => {
            out.extend_from_slice(br#"{"location":"#);
            write_quoted(out, message.location.as_bytes());
            out.extend_from_slice(br#","value":"#);
            write_as_string(out, message.projection.zone.show(column, value));
            out.push(b'}');
        }
        _ => write_as_string(out, value),
    }
}

fn push(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("a vector takes any value");
}
