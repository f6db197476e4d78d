//! `canal-json`: one event a message, with every value a string.

use std::collections::BTreeMap;

use serde::Deserialize;
use spanfeed_core::Ts;
use spanfeed_schema::text::{write_integer, write_quoted};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, Flags, Image, RowOp, RowValues, TableSchema, Value, Zone, sql,
};

use super::{
    Extent, Form, Format, KEY_ONLY, RowEvent, Written, now_ms, push_shown, quoted, write_as_string,
};
use crate::{Messages, read_json};

const WATERMARK: &str = "TIDB_WATERMARK";

type Members = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    database: String,
    table: String,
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
}

/// All before a row's kind, and its types unless they depend on its values.
pub(super) fn fixed(form: &Form) -> [Vec<u8>; 2] {
    let (table, mut types) = (&form.table, Vec::new());
    let primary =
        form.shown.iter().map(|&at| &table.columns[at]).filter(|column| column.has(Flags::PRIMARY));
    let primary = Vec::from_iter(primary.map(|column| quoted(&column.name))).join(&b',');
    let mut head = opening(&table.db, &table.name);
    head.extend([&b"["[..], &primary, br#"],"isDdl":false,"type":""#].concat());
    if !table.columns.iter().any(|column| wider_type(column).is_some()) {
        write_types(form, &form.shown, &vec![Value::Null; table.columns.len()], &mut types);
    }
    [head, types]
}

#[inline]
pub(super) fn write_row<'a>(
    form: &'a Form,
    row: &RowValues<'_>,
    extent: Extent<'_>,
    now_ms: u64,
    messages: &mut Messages,
) -> Written<'a> {
    let (out, [head, types], columns) =
        (&mut messages.values, &form.fixed, form.columns_of(row, extent));
    out.extend_from_slice(head);
    out.extend_from_slice(match row.op() {
        RowOp::Insert => b"INSERT",
        RowOp::Update => b"UPDATE",
        RowOp::Delete => b"DELETE",
    });
    write_times(out, row.ts, now_ms);
    out.extend_from_slice(b"\"\"");
    if types.is_empty() || columns.len() < form.shown.len() {
        write_types(form, columns, row.image(), out);
    } else {
        out.extend_from_slice(types);
    }
    if row.is_update() {
        out.extend_from_slice(br#","old":["#);
        form.write_object(out, form.old_columns(row, columns), |out, at| {
            write_value(form, at, row.old[at], out)
        });
        out.extend_from_slice(br#"],"data":["#);
    } else {
        out.extend_from_slice(br#","old":null,"data":["#);
    }
    form.write_object(out, columns.iter().copied(), |out, at| {
        write_value(form, at, row.image()[at], out)
    });
    out.push(b']');
    if form.format.extension {
        write_extension(out, "commitTs", row.ts);
        match extent {
            Extent::Whole => {}
            Extent::KeyOnly => out.extend_from_slice(br#","onlyHandleKey":true"#),
            Extent::Claim(location) => {
                out.extend([&br#","claimCheckLocation":"#[..], &quoted(location)].concat())
            }
        }
        out.push(b'}');
    }
    out.push(b'}');
    messages.end(false, true);
    Ok(())
}

pub(super) fn write_ddl(format: &Format, ddl: &Ddl, ts: Ts, out: &mut Messages) {
    let kind = match ddl.action.0 {
        3 => "CREATE",
        4 => "ERASE",
        14 => "RENAME",
        11 => "TRUNCATE",
        7 | 9 | 32 => "CINDEX",
        8 | 10 | 33 => "DINDEX",
        5 | 6 | 12 | 13 | 15 | 17..=20 | 22 | 23 | 37 | 38 | 41 | 61 | 64 | 71 | 72 => "ALTER",
        _ => "QUERY",
    };
    write_rowless(ddl, kind, format.extension.then_some("commitTs"), ts, out);
}

pub(super) fn write_watermark(ts: Ts, out: &mut Messages) {
    write_rowless(&Ddl::default(), WATERMARK, Some("watermarkTs"), ts, out);
}

pub(super) fn decode(value: &[u8], zone: &Zone) -> Result<RowEvent, String> {
    let object: Object = read_json("the value", value)?;
    let extension = object
        .extension
        .ok_or("it has no _tidb member; the feed needs enable-tidb-extension=true")?;
    let (db, name, ts) = (object.database, object.table, Ts(extension.commit_ts));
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
    Ok(RowEvent::Row {
        table: TableSchema { db, name, columns, ..TableSchema::default() },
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
    [r#","_tidb":{""#, name, "\":"].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    write_integer(out, ts.0);
}

fn write_types(form: &Form, columns: &[usize], values: &[Value<'_>], out: &mut Vec<u8>) {
    out.extend_from_slice(br#","sqlType":"#);
    form.write_object(out, columns.iter().copied(), |out, at| {
        let column = &form.table.columns[at];
        let wider = wider_type(column).filter(|(most, _)| values[at].as_u64() > Some(*most));
        write_integer(out, wider.map_or_else(|| jdbc_type(column), |(_, code)| code));
    });
    out.extend_from_slice(br#","mysqlType":"#);
    form.write_object(out, columns.iter().copied(), |out, at| match &form.table.columns[at] {
        column if form.format.full_types => write_quoted(out, column.full_type().as_bytes()),
        column => ["\"", column.type_name(), column.type_attributes(), "\""]
            .iter()
            .for_each(|it| out.extend_from_slice(it.as_bytes())),
    });
}

pub(super) fn jdbc_type(column: &Column) -> i32 {
    match column.kind {
        _ if column.holds_bytes() => 2004,
        ColumnType::TinyText | ColumnType::MediumText | ColumnType::LongText | ColumnType::Text => {
            2005
        }
        ColumnType::TinyInt => -6,
        ColumnType::SmallInt => 5,
        ColumnType::MediumInt | ColumnType::Int | ColumnType::Enum => 4,
        ColumnType::BigInt => -5,
        ColumnType::Float => 7,
        ColumnType::Double => 8,
        ColumnType::Decimal => 3,
        ColumnType::Date => 91,
        ColumnType::Time => 92,
        ColumnType::Datetime | ColumnType::Timestamp => 93,
        ColumnType::Char => 1,
        ColumnType::Set | ColumnType::Bit => -7,
        ColumnType::Year | ColumnType::Varchar | ColumnType::Json | ColumnType::Vector => 12,
    }
}

/// The largest value that an unsigned column's signed type holds, and the type of those above it.
fn wider_type(column: &Column) -> Option<(u64, i32)> {
    match column.kind {
        _ if !column.has(Flags::UNSIGNED) => None,
        ColumnType::TinyInt => Some((i8::MAX as u64, 5)),
        ColumnType::SmallInt => Some((i16::MAX as u64, 4)),
        ColumnType::Int => Some((i32::MAX as u64, -5)),
        ColumnType::BigInt => Some((i64::MAX as u64, 3)),
        _ => None,
    }
}

#[inline]
fn write_value(form: &Form, at: usize, value: Value<'_>, out: &mut Vec<u8>) {
    let column = &form.table.columns[at];
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bytes(bytes) if column.holds_bytes() => {
            write_quoted(out, bytes.iter().copied().map(char::from).collect::<String>().as_bytes());
        }
        _ => write_as_string(out, form.format.zone.show(column, value)),
    }
}
