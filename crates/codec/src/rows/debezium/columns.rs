//! A column's schema and values in `debezium`.

use serde_json::{Value, json};
use spanfeed_schema::text::{
    Moment, parse, parse_duration, write_float, write_integer, write_quoted,
};
use spanfeed_schema::{Column, ColumnType, Family, Flags};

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
        ColumnType::Decimal => match format.decimal_mode? {
            DecimalMode::Precise => {
                Some(Exact::Decimal { precision: column.length, scale: column.decimal_scale() })
            }
            DecimalMode::String => Some(Exact::String),
            DecimalMode::Double => None,
        },
        ColumnType::BigInt if column.has(Flags::UNSIGNED) => match format.unsigned_mode? {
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
        (ColumnType::TinyInt, _) | (ColumnType::SmallInt, false) => ("int16", ""),
        (ColumnType::SmallInt | ColumnType::MediumInt, _) | (ColumnType::Int, false) => {
            ("int32", "")
        }
        (ColumnType::Int | ColumnType::BigInt, _) => ("int64", ""),
        (ColumnType::Float, _) if column.scale < 0 => ("float", ""),
        (ColumnType::Float | ColumnType::Double | ColumnType::Decimal, _) => ("double", ""),
        (ColumnType::Date, _) => ("int32", "time.Date"),
        (ColumnType::Datetime, _) if column.scale <= 3 => ("int64", "time.Timestamp"),
        (ColumnType::Datetime, _) => ("int64", "time.MicroTimestamp"),
        (ColumnType::Timestamp, _) => ("string", "time.ZonedTimestamp"),
        (ColumnType::Time, _) => ("int64", "time.MicroTime"),
        (ColumnType::Year, _) => ("int32", "time.Year"),
        (ColumnType::Enum, _) => ("string", "data.Enum"),
        (ColumnType::Set, _) => ("string", "data.EnumSet"),
        (ColumnType::Bit, _) if column.length > 1 => ("bytes", "data.Bits"),
        (ColumnType::Bit, _) => ("boolean", ""),
        (ColumnType::Json, _) => ("string", "data.Json"),
        (ColumnType::Vector, _) => ("string", "data.TiDBVectorFloat32"),
        _ => ("string", ""),
    };
    let parameters = match name {
        "data.Enum" | "data.EnumSet" => Some(json!({"allowed": column.labels.join(",")})),
        "data.Bits" => Some(json!({"length": column.length.to_string()})),
        _ => None,
    };
    let optional = json!({
        "name": (!name.is_empty()).then(|| format!("io.debezium.{name}")),
        "version": (!name.is_empty() && column.kind != ColumnType::Vector).then_some(1),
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
        ColumnType::Bit if column.length > 1 => {
            let bytes = parse::<u64>(cell).ok_or(Unfit::Malformed)?.to_le_bytes();
            write_bytes(out, &bytes[..(column.length.min(64) as usize).div_ceil(8)]);
        }
        ColumnType::Bit => out.extend_from_slice(if cell == b"0" { b"false" } else { b"true" }),
        ColumnType::Enum | ColumnType::Set => write_quoted(out, column.label(cell).as_bytes()),
        kind if kind.is_counted() => write_integer(out, signed(cell, format.unsigned_mode)?),
        ColumnType::Float => write_float(out, parse::<f32>(cell).ok_or(Unfit::Malformed)?),
        ColumnType::Double => write_float(out, parse::<f64>(cell).ok_or(Unfit::Malformed)?),
        ColumnType::Decimal => {
            let double: f64 = parse(cell).ok_or(Unfit::Malformed)?;
            if format.decimal_mode.is_none() && !decimal::survives_as(cell, double) {
                return Err(Unfit::Rounded);
            }
            write_float(out, double);
        }
        ColumnType::Time => write_integer(out, parse_duration(cell).ok_or(Unfit::Malformed)?),
        ColumnType::Date | ColumnType::Datetime | ColumnType::Timestamp => {
            write_moment(format, column, cell, out)?
        }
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
        (Some(_), ColumnType::Timestamp) => write_iso(column, cell, out),
        (Some(micros), ColumnType::Date) => write_integer(out, micros.div_euclid(DAY_MICROS)),
        (Some(micros), _) if column.scale <= 3 => write_integer(out, micros.div_euclid(1000)),
        (Some(micros), _) => write_integer(out, micros),
        (None, _) if format.date_mode.is_none() => return Err(Unfit::NoSuchDay),
        (None, ColumnType::Timestamp) => write_iso(column, EPOCH.as_bytes(), out),
        (None, _) if column.has(Flags::NULLABLE) => out.extend_from_slice(b"null"),
        (None, _) => out.push(b'0'),
    }
    Ok(())
}

/// A number or a time as a string, spelled as in ISO 8601.
fn write_iso(column: &Column, cell: &[u8], out: &mut Vec<u8>) {
    let mut text = String::from_utf8_lossy(cell).replace(' ', "T");
    if column.kind == ColumnType::Timestamp {
        text.push('Z');
    }
    write_quoted(out, text.as_bytes());
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    write_base64(out, bytes);
    out.push(b'"');
}
