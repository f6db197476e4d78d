//! A column's schema and values in `debezium`.

use serde_json::{Value as Json, json};
use spanfeed_schema::text::{write_float, write_integer, write_quoted};
use spanfeed_schema::{Column, ColumnType, DateTime, Family, Flags, Value};

use super::envelope::with;
use super::options::{DateMode, Debezium};
use crate::rows::decimal;
use crate::rows::exactness::{DecimalMode, MALFORMED, Unfit, UnsignedMode, signed, stated_default};
use crate::text::write_base64;

const ROUNDED: Unfit = "a decimal that a double would round; add decimal.handling.mode=precise or \
    decimal.handling.mode=string to the sink URI, or decimal.handling.mode=double to send it rounded";
const TOO_LARGE: Unfit = "a number that is too large for an int64; add \
    bigint.unsigned.handling.mode=precise or bigint.unsigned.handling.mode=string to the sink URI, or \
    bigint.unsigned.handling.mode=long to send it as a negative number";
const NO_SUCH_DAY: Unfit = "a date that no calendar has, such as 0000-00-00; add \
    date.handling.mode=string to the sink URI, or date.handling.mode=epoch to send it as null or as \
    1970-01-01";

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

pub(super) fn schema(format: &Debezium, column: &Column) -> Json {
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
    format: &Debezium,
    column: &Column,
    value: Value<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match exact_type(format, column) {
        _ if value.is_null() => out.extend_from_slice(b"null"),
        Some(Exact::Decimal { scale, .. }) => {
            write_bytes(out, &decimal::unscaled(value, scale).ok_or(MALFORMED)?);
        }
        Some(Exact::String) => write_iso(column, value, out),
        None => write_usual(format, column, value, out)?,
    }
    Ok(())
}

#[inline]
fn exact_type(format: &Debezium, column: &Column) -> Option<Exact> {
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
        kind if kind.family() == Family::DateTime => match format.date_mode? {
            DateMode::String => Some(Exact::String),
            DateMode::Epoch => None,
        },
        _ => None,
    }
}

fn usual_type(column: &Column) -> Json {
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
fn default(format: &Debezium, column: &Column) -> Option<Json> {
    let mut text = stated_default(column, format.states_nullable_defaults)?;
    if !column.kind.is_string() && text.eq_ignore_ascii_case("CURRENT_TIMESTAMP") {
        text = EPOCH;
    }
    let mut out = Vec::new();
    write_value(format, column, Value::from_text(column, text.as_bytes()), &mut out).ok()?;
    serde_json::from_slice(&out).ok()
}

#[inline]
fn write_usual(
    format: &Debezium,
    column: &Column,
    value: Value<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match (value, column.kind) {
        (Value::Bytes(bytes), _) if column.holds_bytes() => write_bytes(out, bytes),
        (Value::Bytes(text), kind) if kind.is_string() => write_quoted(out, text),
        (Value::Json(text), _) => write_quoted(out, text),
        (Value::UInt(bits), ColumnType::Bit) if column.length > 1 => {
            write_bytes(out, &bits.to_le_bytes()[..(column.length.min(64) as usize).div_ceil(8)]);
        }
        (Value::UInt(0), ColumnType::Bit) => out.extend_from_slice(b"false"),
        (Value::UInt(_), ColumnType::Bit) => out.extend_from_slice(b"true"),
        (_, ColumnType::Enum | ColumnType::Set) => {
            write_quoted(out, value.label(column).as_bytes())
        }
        (Value::Int(_) | Value::UInt(_), _) => {
            write_integer(out, signed(value, format.unsigned_mode, TOO_LARGE)?)
        }
        (Value::Float(number), _) => write_float(out, number),
        (Value::Double(number), _) => write_float(out, number),
        (Value::Decimal(decimal), _) => {
            let double = decimal.to_f64();
            if format.decimal_mode.is_none() && !decimal.survives_as(double) {
                return Err(ROUNDED);
            }
            write_float(out, double);
        }
        (Value::Time(time), _) => write_integer(out, time.micros),
        (Value::Date(date_time) | Value::DateTime(date_time), _) => {
            write_date_time(format, column, date_time, out)?
        }
        (Value::Null | Value::Bytes(_), _) => return Err(MALFORMED),
    }
    Ok(())
}

fn write_date_time(
    format: &Debezium,
    column: &Column,
    date_time: DateTime,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    let mut adjusted = date_time;
    if format.adjusts_years {
        adjusted.year += match adjusted.year {
            ..70 => 2000,
            70..100 => 1900,
            _ => 0,
        };
    }
    match (adjusted.unix_micros(), column.kind) {
        (Some(_), ColumnType::Timestamp) => write_iso(column, Value::DateTime(date_time), out),
        (Some(micros), ColumnType::Date) => write_integer(out, micros.div_euclid(DAY_MICROS)),
        (Some(micros), _) if column.scale <= 3 => write_integer(out, micros.div_euclid(1000)),
        (Some(micros), _) => write_integer(out, micros),
        (None, _) if format.date_mode.is_none() => return Err(NO_SUCH_DAY),
        (None, ColumnType::Timestamp) => {
            write_iso(column, Value::from_text(column, EPOCH.as_bytes()), out)
        }
        (None, _) if column.has(Flags::NULLABLE) => out.extend_from_slice(b"null"),
        (None, _) => out.push(b'0'),
    }
    Ok(())
}

/// A number or a time as a string, spelled as in ISO 8601.
fn write_iso(column: &Column, value: Value<'_>, out: &mut Vec<u8>) {
    let mut text = value.to_text();
    if let Some(space) = text.iter_mut().find(|byte| **byte == b' ') {
        *space = b'T';
    }
    if column.kind == ColumnType::Timestamp {
        text.push(b'Z');
    }
    write_quoted(out, &text);
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    write_base64(out, bytes);
    out.push(b'"');
}
