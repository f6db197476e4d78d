//! `avro`, in Confluent's framing. Records are flat, so they are written straight from the values.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use spanfeed_core::Ts;
use spanfeed_schema::{Column, ColumnType, Ddl, Flags, RowValues, Value};

use super::exactness::{DecimalMode, Unfit, UnsignedMode, signed};
use super::{Form, Format, Written, decimal, push_json, sanitised};
use crate::Messages;

const OP_FIELD: &str = "_tidb_op";
const TIME_FIELDS: [&str; 2] = ["_tidb_commit_ts", "_tidb_commit_physical_time"];

/// What a column is in a record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Int,
    Long,
    Float,
    Double,
    Decimal,
    Bytes,
    String,
}

pub(super) fn schemas(form: &Form) -> [String; 2] {
    let names = field_names(form);
    let field_at = |at: &usize| field(&form.format, &form.table.columns[*at], &names[at]);
    let fields = |columns: &[usize]| Vec::from_iter(columns.iter().map(field_at));
    let mut value = fields(&form.shown);
    if form.format.extension {
        value.push(json!({"name": OP_FIELD, "type": "string", "default": ""}));
        value.extend(TIME_FIELDS.map(|name| json!({"name": name, "type": "long", "default": 0})));
    }
    let (name, namespace) =
        (sanitised(&form.table.name), format!("default.{}", sanitised(&form.table.db)));
    [fields(&form.handle), value].map(|fields| {
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
            .to_string()
    })
}

pub(super) fn write_row<'a>(
    form: &'a Form,
    row: &RowValues<'_>,
    messages: &mut Messages,
) -> Written<'a> {
    let record = |out: &mut Vec<u8>, framing: &[u8], columns: &[usize]| {
        out.extend_from_slice(framing);
        columns.iter().try_for_each(|&at| {
            let column = &form.table.columns[at];
            write_field(&form.format, column, row.image()[at], out).map_err(|unfit| (column, unfit))
        })
    };
    record(&mut messages.keys, &form.fixed[0], &form.handle)?;
    if !row.new.is_empty() {
        let out = &mut messages.values;
        record(out, &form.fixed[1], &form.shown)?;
        if form.format.extension {
            write_bytes(out, if row.is_update() { b"u" } else { b"c" });
            [row.ts.0, row.ts.unix_ms()]
                .into_iter()
                .for_each(|time| write_long(out, time.cast_signed()));
        }
    }
    messages.end(true, !row.new.is_empty());
    Ok(())
}

pub(super) fn write_ddl(ddl: &Ddl, ts: Ts, out: &mut Messages) {
    out.values.push(1);
    push_json(
        &mut out.values,
        &json!({"query": ddl.query, "type": ddl.action, "schema": ddl.db, "table": ddl.table, "commitTs": ts}),
    );
    out.end(false, true);
}

pub(super) fn write_watermark(ts: Ts, out: &mut Messages) {
    out.values.extend([2].into_iter().chain(ts.0.to_be_bytes()));
    out.end(false, true);
}

/// A name of its own for each column that is shown, by its place in the table.
///
/// TiCDC puts an underscore for each character that Avro does not allow. Where that would give two
/// fields one name, such characters are spelled out, as in Debezium's `avro_unicode`.
fn field_names(form: &Form) -> BTreeMap<usize, String> {
    let mut uses = BTreeMap::<String, usize>::new();
    for &at in &form.shown {
        *uses.entry(sanitised(&form.table.columns[at].name)).or_default() += 1;
    }
    let is_added =
        |name: &str| form.format.extension && (name == OP_FIELD || TIME_FIELDS.contains(&name));
    let mut names = BTreeMap::new();
    for &at in &form.shown {
        let own = &form.table.columns[at].name;
        let mut name = sanitised(own);
        if is_added(&name) || (uses[&name] > 1 && name != *own) {
            name = spelled_out(own);
            while uses.contains_key(&name) {
                name.push('_');
            }
            uses.insert(name.clone(), 1);
        }
        names.insert(at, name);
    }
    names
}

fn spelled_out(name: &str) -> String {
    let mut spelled = String::new();
    for c in name.chars() {
        if c.is_ascii_alphabetic() || (c.is_ascii_digit() && !spelled.is_empty()) {
            spelled.push(c);
        } else {
            spelled += &format!("_u{:04x}", u32::from(c));
        }
    }
    spelled
}

fn type_of(format: &Format, column: &Column) -> Type {
    match (column.kind, column.has(Flags::UNSIGNED)) {
        (ColumnType::BigInt, true) if format.unsigned_mode == Some(UnsignedMode::String) => {
            Type::String
        }
        (ColumnType::BigInt, _) | (ColumnType::Int, true) => Type::Long,
        (
            ColumnType::TinyInt
            | ColumnType::SmallInt
            | ColumnType::MediumInt
            | ColumnType::Int
            | ColumnType::Year,
            _,
        ) => Type::Int,
        (ColumnType::Float, _) => Type::Float,
        (ColumnType::Double, _) => Type::Double,
        (ColumnType::Decimal, _) if format.decimal_mode != Some(DecimalMode::String) => {
            Type::Decimal
        }
        (kind, _) if kind == ColumnType::Bit || column.holds_bytes() => Type::Bytes,
        _ => Type::String,
    }
}

/// A union's default must be of its first type, so this also decides where null is.
fn default_of<'a>(format: &Format, column: &'a Column) -> Option<Value<'a>> {
    let default = Value::from_text(column, format.stated_default(column)?.as_bytes());
    match type_of(format, column) {
        Type::Decimal => None,
        // A reader fills it into older records, so it must be the source's.
        Type::Long if signed(default, format.unsigned_mode) == Err(Unfit::Wrapped) => None,
        _ => Some(default),
    }
}

fn field(format: &Format, column: &Column, name: &str) -> Json {
    let tidb_type = match column.kind {
        ColumnType::BigInt => {
            format!("BIGINT{}", if column.has(Flags::UNSIGNED) { " UNSIGNED" } else { "" })
        }
        kind if kind.is_integer() => {
            format!("INT{}", if column.has(Flags::UNSIGNED) { " UNSIGNED" } else { "" })
        }
        kind if kind.is_string() => if column.holds_bytes() { "BLOB" } else { "TEXT" }.into(),
        ColumnType::Vector => "TiDBVECTORFloat32".into(),
        _ => column.type_name().to_uppercase(),
    };
    let (avro_type, mut parameters) = (type_of(format, column), json!({"tidb_type": tidb_type}));
    match column.kind {
        ColumnType::Enum | ColumnType::Set => {
            parameters["allowed"] =
                Vec::from_iter(column.labels.iter().map(|it| it.replace(',', r"\,")))
                    .join(",")
                    .into()
        }
        ColumnType::Bit => parameters["length"] = column.length.max(1).to_string().into(),
        _ => {}
    }
    let type_name =
        ["int", "long", "float", "double", "bytes", "bytes", "string"][avro_type as usize];
    let mut schema = json!({"type": type_name, "connect.parameters": parameters});
    if avro_type == Type::Decimal {
        (schema["logicalType"], schema["precision"], schema["scale"]) =
            ("decimal".into(), column.length.into(), column.decimal_scale().into());
    }
    let default = default_of(format, column).map(|value| default_json(column, avro_type, value));
    match (column.has(Flags::NULLABLE), default) {
        (true, None) => json!({"name": name, "type": ["null", schema], "default": null}),
        (true, Some(default)) => {
            json!({"name": name, "type": [schema, "null"], "default": default})
        }
        (false, None) => json!({"name": name, "type": schema}),
        (false, Some(default)) => json!({"name": name, "type": schema, "default": default}),
    }
}

fn default_json(column: &Column, avro_type: Type, default: Value<'_>) -> Json {
    let text = String::from_utf8_lossy(&default.to_text()).into_owned();
    match avro_type {
        Type::Int | Type::Long => json!(signed(default, Some(UnsignedMode::Long)).unwrap_or(0)),
        // A FLOAT keeps its shortest digits, which widening it would not.
        Type::Float | Type::Double => json!(text.parse::<f64>().unwrap_or(0.0)),
        Type::Bytes => {
            let bytes = bytes_of(default).unwrap_or_default();
            json!(String::from_iter(bytes.iter().copied().map(char::from)))
        }
        _ if matches!(column.kind, ColumnType::Enum | ColumnType::Set) => {
            json!(default.label(column))
        }
        _ => json!(text),
    }
}

fn write_field(
    format: &Format,
    column: &Column,
    value: Value<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    if column.has(Flags::NULLABLE) {
        let is_null_first = default_of(format, column).is_none();
        write_long(out, i64::from(value.is_null() != is_null_first));
        if value.is_null() {
            return Ok(());
        }
    }
    match (type_of(format, column), value) {
        (_, Value::Null) => return Err(Unfit::Malformed),
        (Type::Int | Type::Long, _) => write_long(out, signed(value, format.unsigned_mode)?),
        (Type::Float, Value::Float(number)) => out.extend(number.to_le_bytes()),
        (Type::Double, Value::Double(number)) => out.extend(number.to_le_bytes()),
        (Type::Float | Type::Double, _) => return Err(Unfit::Malformed),
        (Type::Decimal, _) => {
            let unscaled = decimal::unscaled(value, column.decimal_scale());
            write_bytes(out, &unscaled.ok_or(Unfit::Malformed)?);
        }
        (Type::Bytes, _) => write_bytes(out, &bytes_of(value).ok_or(Unfit::Malformed)?),
        (Type::String, _) if matches!(column.kind, ColumnType::Enum | ColumnType::Set) => {
            write_bytes(out, value.label(column).as_bytes())
        }
        (Type::String, _) => {
            let shown = format.zone.show(column, value);
            shown.with_text(|text| write_bytes(out, String::from_utf8_lossy(text).as_bytes()))
        }
    }
    Ok(())
}

/// Of a binary string or a BIT.
fn bytes_of(value: Value<'_>) -> Option<Cow<'_, [u8]>> {
    match value {
        Value::Bytes(bytes) => Some(bytes.into()),
        Value::UInt(bits) => {
            let zero_bytes = (bits.leading_zeros() as usize / 8).min(7);
            Some(bits.to_be_bytes()[zero_bytes..].to_vec().into())
        }
        _ => None,
    }
}

fn write_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = (number << 1 ^ number >> 63).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}
