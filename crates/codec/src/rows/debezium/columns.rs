//! A column's schema and values in `debezium`.

use serde_json::{Value, json};
use spanfeed_table::text::{
    Moment, parse, parse_duration, write_float, write_integer, write_quoted,
};
use spanfeed_table::{Column, Family, Flags, Kind};

use super::with;
use crate::rows::exactness::{DateMode, DecimalMode, Unfit, UnsignedMode, signed};
use crate::rows::{Format, decimal};
use crate::write_base64;

const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const EPOCH: &str = "1970-01-01 00:00:00";
const DAY_MICROS: i64 = 86_400_000_000;
/// Of the largest BIGINT UNSIGNED.
const UNSIGNED_DIGITS: i64 = 20;

/// What a mode puts in place of a column's usual type.
#[derive(Clone, Copy)]
enum Exact {
    Decimal { precision: i64, scale: usize },
    String,
}

pub(super) fn schema(format: &Format, column: &Column) -> Value {
    let mut schema = match exact_type(format, column) {
        Some(Exact::Decimal { precision, scale }) => json!({
            "type": "bytes",
            "name": CONNECT_DECIMAL,
            "version": 1,
            "parameters": {
                "scale": scale.to_string(),
                "connect.decimal.precision": precision.to_string(),
            },
        }),
        Some(Exact::String) => json!({"type": "string"}),
        None => usual_type(column),
    };
    schema["optional"] = column.has(Flags::NULLABLE).into();
    schema["field"] = column.name.as_str().into();
    if format.extension {
        schema["tidb_type"] = [column.type_name(), column.type_attributes()].concat().into();
    }
    with(schema, json!({"default": default(format, column)}))
}

#[inline]
pub(super) fn write_value(
    format: &Format,
    column: &Column,
    cell: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match exact_type(format, column) {
        Some(Exact::Decimal { scale, .. }) => {
            write_bytes(out, &decimal::unscaled(cell, scale).ok_or(Unfit::Malformed)?);
        }
        Some(Exact::String) => write_iso(column, cell, out),
        None => write_usual(format, column, cell, out)?,
    }
    Ok(())
}

#[inline]
fn exact_type(format: &Format, column: &Column) -> Option<Exact> {
    match column.kind {
        Kind::Decimal => match format.decimal_mode? {
            DecimalMode::Precise => {
                Some(Exact::Decimal { precision: column.length, scale: column.decimal_scale() })
            }
            DecimalMode::String => Some(Exact::String),
            DecimalMode::Double => None,
        },
        Kind::Big if column.has(Flags::UNSIGNED) => match format.unsigned_mode? {
            UnsignedMode::Precise => Some(Exact::Decimal { precision: UNSIGNED_DIGITS, scale: 0 }),
            UnsignedMode::String => Some(Exact::String),
            UnsignedMode::Long => None,
        },
        kind if kind.family() == Family::Moment => match format.date_mode? {
            DateMode::String => Some(Exact::String),
            DateMode::Epoch => None,
        },
        _ => None,
    }
}

fn usual_type(column: &Column) -> Value {
    let (kind, name) = match (column.kind, column.has(Flags::UNSIGNED)) {
        (Kind::Tiny, _) | (Kind::Small, false) => ("int16", ""),
        (Kind::Small | Kind::Medium, _) | (Kind::Int, false) => ("int32", ""),
        (Kind::Int | Kind::Big, _) => ("int64", ""),
        (Kind::Float, _) if column.scale < 0 => ("float", ""),
        (Kind::Float | Kind::Double | Kind::Decimal, _) => ("double", ""),
        (Kind::Date, _) => ("int32", "time.Date"),
        (Kind::Datetime, _) if column.scale <= 3 => ("int64", "time.Timestamp"),
        (Kind::Datetime, _) => ("int64", "time.MicroTimestamp"),
        (Kind::Timestamp, _) => ("string", "time.ZonedTimestamp"),
        (Kind::Time, _) => ("int64", "time.MicroTime"),
        (Kind::Year, _) => ("int32", "time.Year"),
        (Kind::Enum, _) => ("string", "data.Enum"),
        (Kind::Set, _) => ("string", "data.EnumSet"),
        (Kind::Bit, _) if column.length > 1 => ("bytes", "data.Bits"),
        (Kind::Bit, _) => ("boolean", ""),
        (Kind::Json, _) => ("string", "data.Json"),
        (Kind::Vector, _) => ("string", "data.TiDBVectorFloat32"),
        _ => ("string", ""),
    };
    let parameters = match name {
        "data.Enum" | "data.EnumSet" => Some(json!({"allowed": column.labels.join(",")})),
        "data.Bits" => Some(json!({"length": column.length.to_string()})),
        _ => None,
    };
    let optional = json!({
        "name": (!name.is_empty()).then(|| format!("io.debezium.{name}")),
        "version": (!name.is_empty() && column.kind != Kind::Vector).then_some(1),
        "parameters": parameters,
    });
    with(json!({"type": kind}), optional)
}

/// `None` also for a default that would not survive.
fn default(format: &Format, column: &Column) -> Option<Value> {
    let mut text = format.stated_default(column)?;
    if !column.kind.is_string() && text.eq_ignore_ascii_case("CURRENT_TIMESTAMP") {
        text = EPOCH;
    }
    let mut out = Vec::new();
    write_value(format, column, text.as_bytes(), &mut out).ok()?;
    serde_json::from_slice(&out).ok()
}

#[inline]
fn write_usual(
    format: &Format,
    column: &Column,
    cell: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match column.kind {
        _ if column.holds_bytes() => write_bytes(out, cell),
        Kind::Bit if column.length > 1 => {
            let bytes = parse::<u64>(cell).ok_or(Unfit::Malformed)?.to_le_bytes();
            write_bytes(out, &bytes[..(column.length.min(64) as usize).div_ceil(8)]);
        }
        Kind::Bit => out.extend_from_slice(if cell == b"0" { b"false" } else { b"true" }),
        Kind::Enum | Kind::Set => write_quoted(out, column.label(cell).as_bytes()),
        kind if kind.is_counted() => write_integer(out, signed(cell, format.unsigned_mode)?),
        Kind::Float => write_float(out, parse::<f32>(cell).ok_or(Unfit::Malformed)?),
        Kind::Double => write_float(out, parse::<f64>(cell).ok_or(Unfit::Malformed)?),
        Kind::Decimal => {
            let double: f64 = parse(cell).ok_or(Unfit::Malformed)?;
            if format.decimal_mode.is_none() && !decimal::survives_as(cell, double) {
                return Err(Unfit::Rounded);
            }
            write_float(out, double);
        }
        Kind::Time => write_integer(out, parse_duration(cell).ok_or(Unfit::Malformed)?),
        Kind::Date | Kind::Datetime | Kind::Timestamp => write_moment(format, column, cell, out)?,
        _ => write_quoted(out, cell),
    }
    Ok(())
}

fn write_moment(
    format: &Format,
    column: &Column,
    cell: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    let mut moment = Moment::parse(cell).ok_or(Unfit::Malformed)?;
    if format.adjusts_years {
        moment.year += match moment.year {
            ..70 => 2000,
            70..100 => 1900,
            _ => 0,
        };
    }
    match (moment.unix_micros(), column.kind) {
        (Some(_), Kind::Timestamp) => write_iso(column, cell, out),
        (Some(micros), Kind::Date) => write_integer(out, micros.div_euclid(DAY_MICROS)),
        (Some(micros), _) if column.scale <= 3 => write_integer(out, micros.div_euclid(1000)),
        (Some(micros), _) => write_integer(out, micros),
        (None, _) if format.date_mode.is_none() => return Err(Unfit::NoSuchDay),
        (None, Kind::Timestamp) => write_iso(column, EPOCH.as_bytes(), out),
        (None, _) if column.has(Flags::NULLABLE) => out.extend_from_slice(b"null"),
        (None, _) => out.push(b'0'),
    }
    Ok(())
}

/// A number or a time as a string, spelled as in ISO 8601.
fn write_iso(column: &Column, cell: &[u8], out: &mut Vec<u8>) {
    let mut text = String::from_utf8_lossy(cell).replace(' ', "T");
    if column.kind == Kind::Timestamp {
        text.push('Z');
    }
    write_quoted(out, text.as_bytes());
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    write_base64(out, bytes);
    out.push(b'"');
}
