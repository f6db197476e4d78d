//! `canal-json`: one event a message, with every value a string.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::text::{write_integer, write_quoted};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, Flags, Image, RowOp, RowValues, TableSchema, Value, Zone, sql,
};

use super::compression::Compressed;
use super::ddl_kind::ddl_kind;
use super::format::{
    Capabilities, Decoded, Decoder, Format, KEY_ONLY, Protocol, RowEvent, TableEncoder, now_ms,
};
use super::jdbc::{jdbc_type_of, wider_type};
use super::projection::{Extent, Projection, old_columns};
use super::reader::{Reader, row_id};
use super::spelling::{push_shown, quoted, write_as_string};
use crate::message::{Message, Messages};
use crate::options::Options;
use crate::text::{read_base64, read_json, write_base64};

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["canal-json"],
    configure,
    accept_options: |options| Canal::read(options).map(drop),
    exclusive_options: &["include.schema.changes"],
    decoder: Some(Decoder {
        recognises: |message| message.value.is_some_and(|value| value.starts_with(b"{")),
        decode,
    }),
};

const WATERMARK: &str = "TIDB_WATERMARK";

#[derive(Clone, Copy)]
struct Canal {
    extension: bool,
    has_ddl: bool,
    /// `mysqlType` has each column's whole type, as Canal itself writes it.
    full_types: bool,
    only_updated_columns: bool,
    /// Every row has its record key, and not only one of a table without a key.
    has_row_keys: bool,
}

struct CanalTable {
    format: Canal,
    projection: Projection,
    /// All before a row's kind.
    head: Vec<u8>,
    /// The members for the columns' types. Empty if they depend on a row's values.
    types: Vec<u8>,
}

type Members = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    database: String,
    table: String,
    pk_names: Option<Vec<String>>,
    is_ddl: bool,
    r#type: String,
    sql: String,
    mysql_type: Option<BTreeMap<String, String>>,
    data: Option<[Members; 1]>,
    old: Option<[Members; 1]>,
    #[serde(rename = "_tidb")]
    extension: Option<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Extension {
    commit_ts: u64,
    watermark_ts: u64,
    only_handle_key: bool,
    claim_check_location: String,
    rowkey: String,
}

fn configure(options: &Options<'_>) -> Result<Arc<dyn Format>> {
    let canal = Canal::read(options)?;
    if canal.extension && !canal.has_ddl {
        return Err(Error::invalid(
            "canal-json with enable-tidb-extension must have its DDL, which `consume` relies on; \
             leave out include.schema.changes=false",
        ));
    }
    Ok(Arc::new(canal))
}

impl Canal {
    fn read(options: &Options<'_>) -> Result<Self> {
        let full_types = options.is_on("content-compatible")?;
        Ok(Self {
            extension: options.is_on("enable-tidb-extension")?,
            has_ddl: options.flag("include.schema.changes")?.unwrap_or(true),
            has_row_keys: options.is_on("output-row-key")?,
            full_types,
            only_updated_columns: options.is_on("only-output-updated-columns")? || full_types,
        })
    }

    fn write_types(
        &self,
        projection: &Projection,
        columns: &[usize],
        values: &[Value<'_>],
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(br#","sqlType":"#);
        projection.write_object(out, columns.iter().copied(), |out, at| {
            write_integer(out, jdbc_type_of(projection.column(at), values[at]));
        });
        out.extend_from_slice(br#","mysqlType":"#);
        projection.write_object(out, columns.iter().copied(), |out, at| {
            let column = projection.column(at);
            if self.full_types {
                return write_quoted(out, column.full_type().as_bytes());
            }
            out.push(b'"');
            out.extend_from_slice(column.type_name().as_bytes());
            out.extend_from_slice(column.type_attributes().as_bytes());
            out.push(b'"');
        });
    }
}

impl Format for Canal {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: self.extension,
            ddl_to_all_partitions: false,
            shares_messages: false,
            needs_key: false,
            marks_large_rows: self.extension,
            claim_keeps_key: true,
            uses_registry: false,
            has_bootstraps: false,
            compressed: Compressed::Value,
        }
    }

    fn for_table(&self, projection: Projection) -> Box<dyn TableEncoder> {
        let table = &projection.table.schema;
        let shown = projection.shown.iter().map(|&at| projection.column(at));
        let primary = shown.filter(|column| column.has(Flags::PRIMARY));
        let primary = Vec::from_iter(primary.map(|column| quoted(&column.name))).join(&b',');
        let mut head = opening(&table.db, &table.name);
        head.extend([&b"["[..], &primary, br#"],"isDdl":false,"type":""#].concat());
        let mut types = Vec::new();
        if !table.columns.iter().any(|column| wider_type(column).is_some()) {
            let nulls = vec![Value::Null; table.columns.len()];
            self.write_types(&projection, &projection.shown, &nulls, &mut types);
        }
        Box::new(CanalTable { format: *self, projection, head, types })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        if !self.has_ddl {
            return;
        }
        let kind = ddl_kind(ddl.action);
        write_rowless(ddl, kind, self.extension.then_some("commitTs"), ts, out);
    }

    fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        write_rowless(&Ddl::default(), WATERMARK, Some("watermarkTs"), ts, out);
    }
}

impl TableEncoder for CanalTable {
    fn overhead_bytes(&self) -> usize {
        self.head.len() + self.types.len() + self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        extent: Extent<'_>,
        now_ms: u64,
        messages: &mut Messages,
    ) -> Result<usize> {
        let Self { format, projection, head, types } = self;
        projection.check_texts(row)?;
        projection.check_local_times(row)?;
        let columns = projection.columns_of(row, extent);
        let image = row.image();
        let out = &mut messages.values;
        out.extend_from_slice(head);
        out.extend_from_slice(match row.op() {
            RowOp::Insert => b"INSERT",
            RowOp::Update => b"UPDATE",
            RowOp::Delete => b"DELETE",
        });
        write_times(out, row.ts, now_ms);
        out.extend_from_slice(b"\"\"");
        if types.is_empty() || columns.len() < projection.shown.len() {
            format.write_types(projection, columns, image, out);
        } else {
            out.extend_from_slice(types);
        }
        if row.is_update() {
            out.extend_from_slice(br#","old":["#);
            let old = old_columns(row, columns, format.only_updated_columns);
            projection
                .write_object(out, old, |out, at| write_value(projection, at, row.old[at], out));
            out.extend_from_slice(br#"],"data":["#);
        } else {
            out.extend_from_slice(br#","old":null,"data":["#);
        }
        projection.write_object(out, columns.iter().copied(), |out, at| {
            write_value(projection, at, image[at], out)
        });
        out.push(b']');
        if format.extension {
            write_extension(out, "commitTs", row.ts);
            // Nothing else tells a message that is sent again from that of an equal row.
            if projection.handle.is_empty() || format.has_row_keys {
                out.extend_from_slice(br#","rowkey":""#);
                write_base64(out, row.key);
                out.push(b'"');
            }
            match extent {
                Extent::Whole => {}
                Extent::KeyOnly => out.extend_from_slice(br#","onlyHandleKey":true"#),
                Extent::Claim(location) => {
                    out.extend_from_slice(br#","claimCheckLocation":"#);
                    write_quoted(out, location.as_bytes());
                }
            }
            out.push(b'}');
        }
        out.push(b'}');
        messages.end(false, true);
        Ok(messages.last_size())
    }
}

fn decode(message: &Message<'_>, reader: &mut Reader) -> Decoded {
    Ok(vec![read_event(message.value.unwrap_or_default(), &reader.zone)?])
}

fn read_event(value: &[u8], zone: &Zone) -> Result<RowEvent, String> {
    let object: Object = read_json("the value", value)?;
    if object.r#type.is_empty() {
        return Err("it has no type".into());
    }
    let extension = object
        .extension
        .ok_or("it has no _tidb member; the feed needs enable-tidb-extension=true")?;
    let Object { database: db, table: name, .. } = object;
    let ts = Ts(extension.commit_ts);
    match &*object.r#type {
        WATERMARK => return Ok(RowEvent::Watermark(Ts(extension.watermark_ts))),
        _ if ts == Ts::ZERO => return Err("it has no commitTs".into()),
        _ if !extension.claim_check_location.is_empty() => {
            return Ok(RowEvent::Claim(extension.claim_check_location));
        }
        _ if extension.only_handle_key => return Err(KEY_ONLY.into()),
        kind if object.is_ddl => {
            // Only the actions that a sink treats apart need to be told.
            let begins = |word: &str| {
                object
                    .sql
                    .trim_start()
                    .get(..word.len())
                    .is_some_and(|it| it.eq_ignore_ascii_case(word))
            };
            let action = match kind {
                "CREATE" if !name.is_empty() => Action::CREATE_TABLE,
                "RENAME" => Action::RENAME_TABLE,
                _ if name.is_empty() && begins("CREATE") => Action::CREATE_DATABASE,
                _ if name.is_empty() && begins("DROP") => Action::DROP_DATABASE,
                _ if sql::is_exchange(&object.sql) => Action::EXCHANGE_PARTITION,
                _ => Action::default(),
            };
            return Ok(RowEvent::Ddl(
                ts,
                Ddl { action, db, table: name, query: object.sql, ..Ddl::default() },
            ));
        }
        _ => {}
    }
    let ([data], types) =
        object.data.zip(object.mysql_type).ok_or("it has no data or no mysqlType")?;
    let column = |name: &String| {
        let word = types.get(name)?.split(['(', ' ']).next()?;
        let (kind, holds_bytes) = ColumnType::named(word)?;
        Some(Column {
            name: name.clone(),
            kind,
            flags: Flags(if holds_bytes { Flags::BINARY } else { 0 }),
            ..Column::default()
        })
    };
    let columns = data
        .keys()
        .map(column)
        .collect::<Option<Vec<_>>>()
        .filter(|it| !it.is_empty())
        .ok_or("a column's type is unknown")?;
    // An old image may hold only what has changed.
    let image = |over: &Members| -> Result<Image, String> {
        let mut image = Image::default();
        for (column, value) in columns.iter().zip(data.values()) {
            let bytes = |text: &String| match column.holds_bytes() {
                true => text
                    .chars()
                    .map(u8::try_from)
                    .collect::<Result<_, _>>()
                    .map_err(|_| "a binary value holds no byte"),
                false => Ok(text.clone().into_bytes()),
            };
            let text: Option<Vec<u8>> =
                over.get(&column.name).unwrap_or(value).as_ref().map(bytes).transpose()?;
            push_shown(&mut image, column, text.as_deref(), zone);
        }
        Ok(image)
    };
    let (old, new) = match &*object.r#type {
        "INSERT" => (Image::default(), image(&data)?),
        "DELETE" => (image(&data)?, Image::default()),
        "UPDATE" => (image(&object.old.unwrap_or_default()[0])?, image(&data)?),
        _ => return Err("its type is none of INSERT, UPDATE and DELETE".into()),
    };
    let has_primary_key = object.pk_names.is_some_and(|names| !names.is_empty());
    let key = read_base64("rowkey", &extension.rowkey)?;
    Ok(RowEvent::Row {
        table: TableSchema { db, name, columns, ..TableSchema::default() },
        id: if has_primary_key { None } else { row_id(&key) },
        ts,
        old,
        new,
    })
}

fn opening(db: &str, table: &str) -> Vec<u8> {
    [
        &br#"{"id":0,"database":"#[..],
        &quoted(db),
        br#","table":"#,
        &quoted(table),
        br#","pkNames":"#,
    ]
    .concat()
}

fn write_rowless(ddl: &Ddl, kind: &str, extension: Option<&str>, ts: Ts, messages: &mut Messages) {
    let out = &mut messages.values;
    out.extend(opening(&ddl.db, &ddl.table));
    out.extend(format!(r#"null,"isDdl":{},"type":"{kind}"#, kind != WATERMARK).bytes());
    write_times(out, ts, now_ms());
    write_quoted(out, ddl.query.as_bytes());
    out.extend_from_slice(br#","sqlType":null,"mysqlType":null,"data":null,"old":null"#);
    if let Some(name) = extension {
        write_extension(out, name, ts);
        out.push(b'}');
    }
    out.push(b'}');
    messages.end(false, true);
}

#[inline]
fn write_times(out: &mut Vec<u8>, ts: Ts, now_ms: u64) {
    out.extend_from_slice(br#"","es":"#);
    write_integer(out, ts.unix_ms());
    out.extend_from_slice(br#","ts":"#);
    write_integer(out, now_ms);
    out.extend_from_slice(br#","sql":"#);
}

#[inline]
fn write_extension(out: &mut Vec<u8>, name: &str, ts: Ts) {
    out.extend_from_slice(br#","_tidb":{""#);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    write_integer(out, ts.0);
}

#[inline]
fn write_value(projection: &Projection, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
    let column = projection.column(at);
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bytes(bytes) if column.holds_bytes() => {
            write_quoted(out, bytes.iter().copied().map(char::from).collect::<String>().as_bytes());
        }
        _ => write_as_string(out, projection.zone.show(column, value)),
    }
}
