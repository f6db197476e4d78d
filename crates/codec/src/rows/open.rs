//! TiCDC's open protocol. Its framing is that of TiKV-CDC's.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use spanfeed_core::Ts;
use spanfeed_schema::text::{write_float, write_integer, write_quoted};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, Flags, Image, RowOp, RowValues, TableSchema, Value, Zone,
};
use spanfeed_tidb::keys;

use super::{
    Extent, Form, KEY_ONLY, RowEvent, Written, push_json, push_shown, quoted, quoting,
    write_as_string,
};
use crate::open::{VERSION, framed, next_frame};
use crate::{Message, Messages, read_base64, read_json, write_base64};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Key {
    ts: u64,
    scm: String,
    tbl: String,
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

/// The names in a key.
pub(super) fn fixed(form: &Form) -> [Vec<u8>; 2] {
    [names(&form.table.db, &form.table.name), Vec::new()]
}

pub(super) fn push_row<'a>(
    form: &'a Form,
    row: &RowValues<'_>,
    extent: Extent<'_>,
    out: &mut Messages,
) -> Written<'a> {
    out.keys.extend_from_slice(&VERSION);
    write_row(form, row, extent, out);
    out.end(true, true);
    Ok(())
}

/// Appends one event.
pub(super) fn write_row(form: &Form, row: &RowValues<'_>, extent: Extent<'_>, out: &mut Messages) {
    framed(&mut out.keys, |out| {
        out.extend_from_slice(br#"{"ts":"#);
        write_integer(out, row.ts.0);
        out.extend_from_slice(&form.fixed[0]);
        let row_id = keys::row_id(row.key).filter(|&id| id != 0);
        for (name, number) in
            [(br#","rid":"#, row_id), (br#","ptn":"#, form.table.partitioned.then_some(form.id))]
        {
            if let Some(number) = number {
                out.extend_from_slice(name);
                write_integer(out, number);
            }
        }
        out.extend_from_slice(br#","t":1"#);
        match extent {
            Extent::Whole => {}
            Extent::KeyOnly => out.extend_from_slice(br#","ohk":true"#),
            Extent::Claim(location) => out.extend([&br#","ccl":"#[..], &quoted(location)].concat()),
        }
        out.push(b'}');
    });
    framed(&mut out.values, |out| {
        let columns = form.columns_of(row, extent);
        out.extend_from_slice(if row.op() == RowOp::Delete { br#"{"d":"# } else { br#"{"u":"# });
        form.write_object(out, columns.iter().copied(), |out, at| {
            write_column(form, at, row.image()[at], out)
        });
        let old = form.old_columns(row, columns);
        if row.is_update() && !form.format.without_old_values && old.clone().next().is_some() {
            out.extend_from_slice(br#","p":"#);
            form.write_object(out, old, |out, at| write_column(form, at, row.old[at], out));
        }
        out.push(b'}');
    });
}

pub(super) fn write_ddl(ddl: &Ddl, ts: Ts, out: &mut Messages) {
    out.keys.extend_from_slice(&VERSION);
    let key =
        [format!(r#"{{"ts":{ts}"#).as_bytes(), &names(&ddl.db, &ddl.table), br#","t":2}"#].concat();
    framed(&mut out.keys, |out| out.extend(key));
    framed(&mut out.values, |out| push_json(out, &json!({"q": ddl.query, "t": ddl.action})));
    out.end(true, true);
}

pub(super) fn decode(message: &Message<'_>, zone: &Zone) -> Result<Vec<RowEvent>, String> {
    let keys = message.key.and_then(|key| key.strip_prefix(&VERSION));
    let mut keys = keys.ok_or(
        "the key does not start with version 1; only canal-json and open-protocol can be read",
    )?;
    let (mut values, mut events) = (message.value.unwrap_or_default(), Vec::new());
    while !keys.is_empty() {
        let Key { ts, scm: db, tbl: name, t, ohk, ccl } =
            read_json("an event's key", next_frame(&mut keys)?)?;
        let (ts, value) = (Ts(ts), next_frame(&mut values)?);
        events.push(match t {
            1 if !ccl.is_empty() => RowEvent::Claim(ccl),
            1 if ohk => return Err(KEY_ONLY.into()),
            1 => read_row(
                TableSchema { db, name, ..TableSchema::default() },
                ts,
                &read_json("an event's value", value)?,
                zone,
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

fn write_column(form: &Form, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
    let column = &form.table.columns[at];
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
        _ => write_as_string(out, form.format.zone.show(column, value)),
    }
    out.push(b'}');
}

fn read_row(
    mut table: TableSchema,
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
        for (column, value) in
            table.columns.iter().zip(whole.values()).filter(|_| !given.is_empty())
        {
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
    Ok(RowEvent::Row { old: image(old)?, new: image(new)?, table, ts })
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
