//! TiCDC's open protocol. Its framing is that of TiKV-CDC's.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::text::{write_float, write_integer, write_quoted};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, Flags, Image, RowId, RowOp, RowValues, TableSchema, Value,
    Zone,
};
use spanfeed_tidb::keys;

use super::compression::Compressed;
use super::format::{
    Capabilities, Decoded, Decoder, Format, KEY_ONLY, Protocol, RowEvent, TableEncoder,
    lacks_old_values,
};
use super::projection::{Extent, Projection, old_columns};
use super::quoting;
use super::reader::Reader;
use super::spelling::{push_json, push_shown, quoted, write_as_string};
use crate::framing::{self, VERSION, framed, next_frame};
use crate::message::{Message, Messages};
use crate::options::Options;
use crate::text::{read_base64, read_json, write_base64};

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["open-protocol", "default"],
    configure: |options| Ok(Arc::new(Open::read(options)?)),
    accept_options: |options| Open::read(options).map(drop),
    exclusive_options: &[],
    decoder: Some(DECODER),
};

pub(super) const DECODER: Decoder = Decoder {
    recognises: |message| message.key.is_some_and(|key| key.starts_with(&VERSION)),
    decode,
};

#[derive(Clone, Copy)]
struct Open {
    has_old_values: bool,
    deletes_only_keys: bool,
    only_updated_columns: bool,
}

struct OpenTable {
    format: Open,
    projection: Projection,
    /// The members of a key that name the table.
    names: Vec<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Key {
    ts: u64,
    scm: String,
    tbl: String,
    rid: Option<i64>,
    ptn: i64,
    t: u8,
    ohk: bool,
    ccl: String,
}

type Members<'a> = BTreeMap<String, Member<'a>>;

#[derive(Deserialize)]
struct Images<'a> {
    #[serde(default, borrow)]
    u: Members<'a>,
    #[serde(default, borrow, alias = "d")]
    p: Members<'a>,
}

#[derive(Deserialize)]
struct Member<'a> {
    t: ColumnType,
    f: u8,
    /// A number keeps its digits.
    #[serde(borrow)]
    v: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Statement {
    q: String,
    t: Action,
}

impl Open {
    fn read(options: &Options<'_>) -> Result<Self> {
        let lacks_old_values = lacks_old_values(options);
        Ok(Self {
            has_old_values: options.file_flag("open.output-old-value").unwrap_or(true)
                && !lacks_old_values,
            deletes_only_keys: lacks_old_values,
            only_updated_columns: options.is_on("only-output-updated-columns")?,
        })
    }
}

impl Format for Open {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: true,
            ddl_to_all_partitions: true,
            shares_messages: true,
            needs_key: false,
            marks_large_rows: true,
            claim_keeps_key: false,
            uses_registry: false,
            has_bootstraps: false,
            compressed: Compressed::Event,
        }
    }

    fn for_table(&self, mut projection: Projection) -> Box<dyn TableEncoder> {
        let table = &projection.table.schema;
        let format = if table.has_key() {
            *self
        } else {
            // Only the old image says which row an update replaces, and that it is no insert.
            Self { has_old_values: true, deletes_only_keys: false, only_updated_columns: false }
        };
        projection.deletes_only_keys |= format.deletes_only_keys && !projection.handle.is_empty();
        Box::new(OpenTable { format, names: names(&table.db, &table.name), projection })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        out.keys.extend_from_slice(&VERSION);
        let key =
            [format!(r#"{{"ts":{ts}"#).as_bytes(), &names(&ddl.db, &ddl.table), br#","t":2}"#]
                .concat();
        framed(&mut out.keys, |out| out.extend(key));
        framed(&mut out.values, |out| push_json(out, &json!({"q": ddl.query, "t": ddl.action})));
        out.end(true, true);
    }

    fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        framing::write_resolved(ts, out);
    }
}

impl TableEncoder for OpenTable {
    fn overhead_bytes(&self) -> usize {
        self.names.len() + self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        extent: Extent<'_>,
        _: u64,
        out: &mut Messages,
    ) -> Result<usize> {
        self.check(row)?;
        out.keys.extend_from_slice(&VERSION);
        self.write_event(row, extent, out);
        out.end(true, true);
        Ok(out.last_size())
    }

    fn extend(&self, row: &RowValues<'_>, size_max: usize, out: &mut Messages) -> bool {
        self.check(row).is_ok()
            && out.extend_last(size_max, |out| self.write_event(row, Extent::Whole, out))
    }
}

impl OpenTable {
    #[inline]
    fn check(&self, row: &RowValues<'_>) -> Result<()> {
        self.projection.check_texts(row)?;
        self.projection.check_local_times(row)
    }

    fn write_event(&self, row: &RowValues<'_>, extent: Extent<'_>, out: &mut Messages) {
        framed(&mut out.keys, |out| self.write_key(row, extent, out));
        framed(&mut out.values, |out| self.write_value(row, extent, out));
    }

    fn write_key(&self, row: &RowValues<'_>, extent: Extent<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"ts":"#);
        write_integer(out, row.ts.0);
        out.extend_from_slice(&self.names);
        if let Some(row_id) = keys::row_id(row.key).filter(|&id| id != 0) {
            out.extend_from_slice(br#","rid":"#);
            write_integer(out, row_id);
        }
        let table = &self.projection.table;
        if table.schema.partitioned {
            out.extend_from_slice(br#","ptn":"#);
            write_integer(out, table.id);
        }
        out.extend_from_slice(br#","t":1"#);
        match extent {
            Extent::Whole => {}
            Extent::KeyOnly => out.extend_from_slice(br#","ohk":true"#),
            Extent::Claim(location) => {
                out.extend_from_slice(br#","ccl":"#);
                write_quoted(out, location.as_bytes());
            }
        }
        out.push(b'}');
    }

    fn write_value(&self, row: &RowValues<'_>, extent: Extent<'_>, out: &mut Vec<u8>) {
        let Self { format, projection, .. } = self;
        let columns = projection.columns_of(row, extent);
        let image = row.image();
        out.extend_from_slice(if row.op() == RowOp::Delete { br#"{"d":"# } else { br#"{"u":"# });
        projection.write_object(out, columns.iter().copied(), |out, at| {
            write_column(projection, at, image[at], out)
        });
        let old = old_columns(row, columns, format.only_updated_columns);
        if row.is_update() && format.has_old_values && old.clone().next().is_some() {
            out.extend_from_slice(br#","p":"#);
            projection
                .write_object(out, old, |out, at| write_column(projection, at, row.old[at], out));
        }
        out.push(b'}');
    }
}

fn decode(message: &Message<'_>, reader: &mut Reader) -> Decoded {
    let keys = message.key.and_then(|key| key.strip_prefix(&VERSION));
    let mut keys = keys.ok_or("the key does not start with version 1")?;
    let mut values = message.value.unwrap_or_default();
    let mut events = Vec::new();
    while !keys.is_empty() {
        let Key { ts, scm: db, tbl: name, rid, ptn, t, ohk, ccl } =
            read_json("an event's key", next_frame(&mut keys)?)?;
        let ts = Ts(ts);
        let value = &*reader.inflate(next_frame(&mut values)?)?;
        events.push(match t {
            1 if !ccl.is_empty() => RowEvent::Claim(ccl),
            1 if ohk => return Err(KEY_ONLY.into()),
            1 => read_row(
                TableSchema { db, name, ..TableSchema::default() },
                rid.map(|row| RowId { partition: ptn, row }),
                ts,
                &read_json("an event's value", value)?,
                &reader.zone,
            )?,
            2 => {
                let Statement { q: query, t: action } = read_json("an event's value", value)?;
                RowEvent::Ddl(ts, Ddl { action, db, table: name, query, ..Ddl::default() })
            }
            3 => RowEvent::Watermark(ts),
            t => return Err(format!("t is {t}, which is none of 1, 2 and 3")),
        });
    }
    if values.is_empty() {
        Ok(events)
    } else {
        Err("the value has more events than the key".into())
    }
}

fn names(db: &str, table: &str) -> Vec<u8> {
    let given = [(br#","scm":"#, db), (br#","tbl":"#, table)]
        .into_iter()
        .filter(|(_, name)| !name.is_empty());
    given.flat_map(|(member, name)| [&member[..], &quoted(name)].concat()).collect()
}

fn write_column(projection: &Projection, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
    let column = projection.column(at);
    out.extend_from_slice(br#"{"t":"#);
    write_integer(out, u8::from(column.kind));
    out.extend_from_slice(if column.has(Flags::HANDLE) {
        br#","h":true,"f":"#
    } else {
        br#","f":"#
    });
    write_integer(out, column.flags.0);
    out.extend_from_slice(br#","v":"#);
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => write_integer(out, number),
        Value::UInt(number) => write_integer(out, number),
        Value::Float(number) => write_float(out, number),
        Value::Double(number) => write_float(out, number),
        Value::Bytes(bytes) if column.kind.is_long() => {
            out.push(b'"');
            write_base64(out, bytes);
            out.push(b'"');
        }
        Value::Bytes(bytes) if column.holds_bytes() => {
            write_quoted(out, quoting::quote(bytes).as_bytes())
        }
        _ => write_as_string(out, projection.zone.show(column, value)),
    }
    out.push(b'}');
}

fn read_row(
    mut table: TableSchema,
    id: Option<RowId>,
    ts: Ts,
    Images { u: new, p: old }: &Images<'_>,
    zone: &Zone,
) -> Result<RowEvent, String> {
    let whole = if new.is_empty() { old } else { new };
    let column = |(name, value): (&String, &Member<'_>)| Column {
        name: name.clone(),
        kind: value.t,
        flags: Flags(value.f),
        ..Column::default()
    };
    table.columns = whole.iter().map(column).collect();
    if whole.is_empty() {
        return Err("a row has no columns".into());
    }
    // An old image may hold only what has changed.
    let image = |given: &Members<'_>| -> Result<Image, String> {
        let mut image = Image::default();
        if given.is_empty() {
            return Ok(image);
        }
        for (column, value) in table.columns.iter().zip(whole.values()) {
            let text = given
                .get(&column.name)
                .unwrap_or(value)
                .v
                .map(|json| read_text(column, json.get()))
                .transpose()?;
            push_shown(&mut image, column, text.as_deref(), zone);
        }
        Ok(image)
    };
    let id = if table.has_key() { None } else { id };
    Ok(RowEvent::Row { old: image(old)?, new: image(new)?, table, id, ts })
}

fn read_text(column: &Column, json: &str) -> Result<Vec<u8>, String> {
    if !json.starts_with('"') {
        return Ok(json.into());
    }
    let text: String = read_json("a value", json.as_bytes())?;
    match column.kind {
        kind if kind.is_long() => read_base64("a long value", &text),
        _ if column.holds_bytes() => {
            quoting::unquote(&text).ok_or_else(|| "a binary value has a bad escape".into())
        }
        _ => Ok(text.into()),
    }
}
