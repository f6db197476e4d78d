//! `avro`, in Confluent's framing. Records are flat, so they are written straight from the cells.

use serde_json::{Value, json};
use spanfeed_core::Ts;
use spanfeed_table::stream::{Cell, Row};
use spanfeed_table::text::parse;
use spanfeed_table::{Column, Ddl, Flags, Kind};

use super::{Form, Format, Written, push_json, sanitised};
use crate::Messages;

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
    let fields = |columns: &[usize]| {
        Vec::from_iter(columns.iter().map(|&at| field(&form.format, &form.table.columns[at])))
    };
    let mut value = fields(&form.shown);
    if form.format.extension {
        value.push(json!({"name": "_tidb_op", "type": "string", "default": ""}));
        value.extend(
            ["_tidb_commit_ts", "_tidb_commit_physical_time"]
                .map(|name| json!({"name": name, "type": "long", "default": 0})),
        );
    }
    let (name, namespace) =
        (sanitised(&form.table.name), format!("default.{}", sanitised(&form.table.db)));
    [fields(&form.handle), value].map(|fields| {
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
            .to_string()
    })
}

pub(super) fn write_row<'a>(form: &'a Form, row: &Row<'_>, messages: &mut Messages) -> Written<'a> {
    let record = |out: &mut Vec<u8>, framing: &[u8], columns: &[usize]| {
        out.extend_from_slice(framing);
        columns.iter().try_for_each(|&at| {
            let column = &form.table.columns[at];
            write_field(&form.format, column, row.image()[at], out).ok_or(column)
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

fn type_of(format: &Format, column: &Column) -> Type {
    match (column.kind, column.has(Flags::UNSIGNED)) {
        (Kind::Big, true) if format.big_unsigned_as_strings => Type::String,
        (Kind::Big, _) | (Kind::Int, true) => Type::Long,
        (Kind::Tiny | Kind::Small | Kind::Medium | Kind::Int | Kind::Year, _) => Type::Int,
        (Kind::Float, _) => Type::Float,
        (Kind::Double, _) => Type::Double,
        (Kind::Decimal, _) if !format.decimals_as_strings => Type::Decimal,
        (kind, _) if kind == Kind::Bit || column.holds_bytes() => Type::Bytes,
        _ => Type::String,
    }
}

/// A union's default must be of its first type, so this also decides where null is.
fn default_of<'a>(format: &Format, column: &'a Column) -> Option<&'a str> {
    column.default.as_deref().filter(|_| type_of(format, column) != Type::Decimal)
}

fn field(format: &Format, column: &Column) -> Value {
    let tidb_type = match column.kind {
        Kind::Big => {
            format!("BIGINT{}", if column.has(Flags::UNSIGNED) { " UNSIGNED" } else { "" })
        }
        kind if kind.is_integer() => {
            format!("INT{}", if column.has(Flags::UNSIGNED) { " UNSIGNED" } else { "" })
        }
        kind if kind.is_string() => if column.holds_bytes() { "BLOB" } else { "TEXT" }.into(),
        Kind::Vector => "TiDBVECTORFloat32".into(),
        _ => column.type_name().to_uppercase(),
    };
    let (avro_type, mut parameters) = (type_of(format, column), json!({"tidb_type": tidb_type}));
    match column.kind {
        Kind::Enum | Kind::Set => {
            parameters["allowed"] =
                Vec::from_iter(column.labels.iter().map(|it| it.replace(',', r"\,")))
                    .join(",")
                    .into()
        }
        Kind::Bit => parameters["length"] = column.length.max(1).to_string().into(),
        _ => {}
    }
    let name = ["int", "long", "float", "double", "bytes", "bytes", "string"][avro_type as usize];
    let mut schema = json!({"type": name, "connect.parameters": parameters});
    if avro_type == Type::Decimal {
        (schema["logicalType"], schema["precision"], schema["scale"]) =
            ("decimal".into(), column.length.into(), column.scale.max(0).into());
    }
    let default = default_of(format, column).map(|text| match avro_type {
        Type::Int | Type::Long => json!(text.parse::<i128>().unwrap_or(0) as i64),
        Type::Float | Type::Double => json!(text.parse::<f64>().unwrap_or(0.0)),
        Type::Bytes => json!(String::from_iter(
            bytes_of(column, text.as_bytes()).into_iter().flatten().map(char::from)
        )),
        _ if matches!(column.kind, Kind::Enum | Kind::Set) => json!(column.label(text.as_bytes())),
        _ => json!(text),
    });
    let name = sanitised(&column.name);
    match (column.has(Flags::NULLABLE), default) {
        (true, None) => json!({"name": name, "type": ["null", schema], "default": null}),
        (true, Some(default)) => {
            json!({"name": name, "type": [schema, "null"], "default": default})
        }
        (false, None) => json!({"name": name, "type": schema}),
        (false, Some(default)) => json!({"name": name, "type": schema, "default": default}),
    }
}

/// `None` if the cell is not of the column's type.
fn write_field(format: &Format, column: &Column, cell: Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
    if column.has(Flags::NULLABLE) {
        write_long(out, i64::from(cell.is_some() != default_of(format, column).is_some()));
        if cell.is_none() {
            return Some(());
        }
    }
    let cell = cell?;
    match type_of(format, column) {
        Type::Int | Type::Long => write_long(out, parse::<i128>(cell)? as i64),
        Type::Float => out.extend(parse::<f32>(cell)?.to_le_bytes()),
        Type::Double => out.extend(parse::<f64>(cell)?.to_le_bytes()),
        Type::Decimal => write_bytes(out, &unscaled(cell, column.scale.clamp(0, 30) as usize)?),
        Type::Bytes => write_bytes(out, &bytes_of(column, cell)?),
        Type::String if matches!(column.kind, Kind::Enum | Kind::Set) => {
            write_bytes(out, column.label(cell).as_bytes())
        }
        Type::String => {
            write_bytes(out, String::from_utf8_lossy(&format.zone.show(column, cell)).as_bytes())
        }
    }
    Some(())
}

fn bytes_of(column: &Column, cell: &[u8]) -> Option<Vec<u8>> {
    if column.kind != Kind::Bit {
        return Some(cell.into());
    }
    let bits = parse::<u64>(cell)?;
    Some(bits.to_be_bytes()[(bits.leading_zeros() as usize / 8).min(7)..].into())
}

/// A decimal times ten to the `scale`, in the fewest bytes of two's complement.
fn unscaled(text: &[u8], scale: usize) -> Option<Vec<u8>> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) =
        text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let (sign, mut bytes) = (if text.starts_with('-') { -1 } else { 1 }, [0u8; 48]);
    for digit in format!("{whole}{fraction:0<scale$.scale$}").chars() {
        let mut carry = sign * digit.to_digit(10)?.cast_signed();
        for byte in bytes.iter_mut().rev() {
            carry += 10 * i32::from(*byte);
            (*byte, carry) = (carry as u8, carry >> 8);
        }
    }
    let needless = bytes
        .array_windows()
        .take_while(|[first, next]| *first == (next.cast_signed() >> 7).cast_unsigned());
    Some(bytes[needless.count()..].into())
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
