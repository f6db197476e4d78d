//! `avro`, in the framing of a schema registry. Records are flat, so they are written straight from the values.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Checksum, Column, ColumnType, Ddl, Flags, RowValues, Value, Zone};

use super::compression::Compressed;
use super::decimal;
use super::exactness::{DecimalMode, MALFORMED, Unfit, UnsignedMode, signed, stated_default};
use super::format::{Capabilities, Format, Protocol, TableEncoder, checks_integrity, refuse_flag};
use super::projection::{Extent, Projection};
use super::spelling::{push_json, sanitised};
use super::varint::{write_bytes, write_long};
use crate::message::Messages;
use crate::options::Options;

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["avro", "flat-avro"],
    configure,
    accept_options,
    exclusive_options: &[],
    decoder: None,
};

const DECIMAL_OPTION: &str = "avro-decimal-handling-mode";
const DECIMAL_MODES: [(&str, DecimalMode); 2] =
    [("precise", DecimalMode::Precise), ("string", DecimalMode::String)];
const UNSIGNED_OPTION: &str = "avro-bigint-unsigned-handling-mode";
const UNSIGNED_MODES: [(&str, UnsignedMode); 2] =
    [("long", UnsignedMode::Long), ("string", UnsignedMode::String)];

const TOO_LARGE: Unfit = "a number that is too large for a long; add \
    avro-bigint-unsigned-handling-mode=string to the sink URI, or \
    avro-bigint-unsigned-handling-mode=long to send it as a negative number";

const OP_FIELD: &str = "_tidb_op";
const TIME_FIELDS: [&str; 2] = ["_tidb_commit_ts", "_tidb_commit_physical_time"];
const CHECKSUM_FIELDS: [&str; 3] =
    ["_tidb_row_level_checksum", "_tidb_corrupted", "_tidb_checksum_version"];

#[derive(Clone, Copy)]
struct Avro {
    extension: bool,
    /// And DDL, in a framing of TiCDC's own.
    has_watermarks: bool,
    has_checksums: bool,
    decimal_mode: Option<DecimalMode>,
    unsigned_mode: Option<UnsignedMode>,
    states_nullable_defaults: bool,
}

struct AvroTable {
    format: Avro,
    projection: Projection,
    /// For each of the table's columns, whether null is the first type of its union.
    is_null_first: Vec<bool>,
    /// What comes before a key's record, and before a value's. Empty until the schemas have ids.
    key_header: Vec<u8>,
    value_header: Vec<u8>,
}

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

fn configure(options: &Options<'_>) -> Result<Arc<dyn Format>> {
    accept_options(options)?;
    let extension = options.is_on("enable-tidb-extension")?;
    let avro = Avro {
        extension,
        has_watermarks: options.is_on("avro-enable-watermark")? && extension,
        has_checksums: checks_integrity(options),
        decimal_mode: options.choice(DECIMAL_OPTION, &DECIMAL_MODES)?,
        unsigned_mode: options.choice(UNSIGNED_OPTION, &UNSIGNED_MODES)?,
        states_nullable_defaults: options.flag("ignore.default.for.nullables")? == Some(false),
    };
    let has_exact_texts = avro.decimal_mode == Some(DecimalMode::String)
        && avro.unsigned_mode == Some(UnsignedMode::String);
    if avro.has_checksums && !(extension && has_exact_texts) {
        return Err(Error::invalid(format!(
            "for consumers to verify checksums, avro needs enable-tidb-extension=true, \
             {DECIMAL_OPTION}=string and {UNSIGNED_OPTION}=string"
        )));
    }
    Ok(Arc::new(avro))
}

fn accept_options(options: &Options<'_>) -> Result<()> {
    // With another format, the modes may be any word.
    options.text(DECIMAL_OPTION);
    options.text(UNSIGNED_OPTION);
    refuse_flag(options, "avro-include-before-value")?;
    options.flag("avro-enable-watermark")?;
    Ok(())
}

impl Format for Avro {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: self.has_watermarks,
            ddl_to_all_partitions: true,
            shares_messages: false,
            needs_key: true,
            marks_large_rows: false,
            claim_keeps_key: true,
            uses_registry: true,
            has_bootstraps: false,
            compressed: Compressed::Nothing,
        }
    }

    fn for_table(&self, mut projection: Projection) -> Box<dyn TableEncoder> {
        if self.has_checksums {
            projection.table.schema.sort_by_column_id(&mut projection.shown);
        }
        let columns = projection.table.schema.columns.iter();
        Box::new(AvroTable {
            format: *self,
            is_null_first: columns.map(|column| default_of(self, column).is_none()).collect(),
            projection,
            key_header: Vec::new(),
            value_header: Vec::new(),
        })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        if !self.has_watermarks {
            return;
        }
        let event = json!({
            "query": ddl.query,
            "type": ddl.action,
            "schema": ddl.db,
            "table": ddl.table,
            "commitTs": ts,
        });
        out.values.push(1);
        push_json(&mut out.values, &event);
        out.end(false, true);
    }

    fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        out.values.push(2);
        out.values.extend(ts.0.to_be_bytes());
        out.end(false, true);
    }
}

impl TableEncoder for AvroTable {
    fn overhead_bytes(&self) -> usize {
        self.key_header.len() + self.value_header.len() + self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        _: Extent<'_>,
        _: u64,
        messages: &mut Messages,
    ) -> Result<usize> {
        let projection = &self.projection;
        projection.check_texts(row)?;
        projection.check_local_times(row)?;
        messages.keys.extend_from_slice(&self.key_header);
        self.write_record(row, &projection.handle, &mut messages.keys)?;
        let has_value = !row.new.is_empty();
        if has_value {
            let out = &mut messages.values;
            out.extend_from_slice(&self.value_header);
            self.write_record(row, &projection.shown, out)?;
            if self.format.extension {
                write_bytes(out, if row.is_update() { b"u" } else { b"c" });
                write_long(out, row.ts.0.cast_signed());
                write_long(out, row.ts.unix_ms().cast_signed());
            }
            if self.format.has_checksums {
                write_checksum(row.new_checksum, out);
            }
        }
        messages.end(true, has_value);
        Ok(messages.last_size())
    }

    fn schemas(&self) -> Option<[String; 2]> {
        let Self { format, projection, .. } = self;
        let names = field_names(format, projection);
        let field_at = |at: &usize| field(format, projection.column(*at), &names[at]);
        let fields = |columns: &[usize]| Vec::from_iter(columns.iter().map(field_at));
        let mut value = fields(&projection.shown);
        if format.extension {
            value.push(json!({"name": OP_FIELD, "type": "string", "default": ""}));
            value.extend(
                TIME_FIELDS.map(|name| json!({"name": name, "type": "long", "default": 0})),
            );
        }
        if format.has_checksums {
            let [checksum, is_corrupted, version] = CHECKSUM_FIELDS;
            value.push(json!({"name": checksum, "type": "string", "default": ""}));
            value.push(json!({"name": is_corrupted, "type": "boolean", "default": false}));
            value.push(json!({"name": version, "type": "int", "default": 0}));
        }
        let name = sanitised(&projection.table.schema.name);
        let namespace = format!("default.{}", sanitised(&projection.table.schema.db));
        Some([fields(&projection.handle), value].map(|fields| {
            json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
                .to_string()
        }))
    }

    fn set_schema_headers(&mut self, [key_header, value_header]: [Vec<u8>; 2]) {
        self.key_header = key_header;
        self.value_header = value_header;
    }
}

impl AvroTable {
    fn write_record(
        &self,
        row: &RowValues<'_>,
        columns: &[usize],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Self { format, projection, .. } = self;
        let image = row.image();
        for &at in columns {
            let column = projection.column(at);
            let value = image[at];
            if column.has(Flags::NULLABLE) {
                write_long(out, i64::from(value.is_null() != self.is_null_first[at]));
                if value.is_null() {
                    continue;
                }
            }
            write_value(format, &projection.zone, column, value, out)
                .map_err(|unfit| projection.refuse(row, at, unfit))?;
        }
        Ok(())
    }
}

/// A name of its own for each column that is shown, by its place in the table.
///
/// TiCDC puts an underscore for each character that Avro does not allow. Where that would give two
/// fields one name, such characters are spelled out, as in Debezium's `avro_unicode`.
fn field_names(format: &Avro, projection: &Projection) -> BTreeMap<usize, String> {
    let mut uses = BTreeMap::<String, usize>::new();
    for &at in &projection.shown {
        *uses.entry(sanitised(&projection.column(at).name)).or_default() += 1;
    }
    let is_added = |name: &str| {
        (format.extension && (name == OP_FIELD || TIME_FIELDS.contains(&name)))
            || (format.has_checksums && CHECKSUM_FIELDS.contains(&name))
    };
    let mut names = BTreeMap::new();
    for &at in &projection.shown {
        let own = &projection.column(at).name;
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

fn type_of(format: &Avro, column: &Column) -> Type {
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
fn default_of<'a>(format: &Avro, column: &'a Column) -> Option<Value<'a>> {
    let default = Value::from_text(
        column,
        stated_default(column, format.states_nullable_defaults)?.as_bytes(),
    );
    match type_of(format, column) {
        Type::Decimal => None,
        // A reader fills it into older records, so it must be the source's.
        Type::Long if signed(default, format.unsigned_mode, TOO_LARGE) == Err(TOO_LARGE) => None,
        _ => Some(default),
    }
}

fn field(format: &Avro, column: &Column, name: &str) -> Json {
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
    let avro_type = type_of(format, column);
    let mut parameters = json!({"tidb_type": tidb_type});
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
        schema["logicalType"] = "decimal".into();
        schema["precision"] = column.length.into();
        schema["scale"] = column.decimal_scale().into();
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
        Type::Int | Type::Long => {
            json!(signed(default, Some(UnsignedMode::Long), TOO_LARGE).unwrap_or(0))
        }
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

fn write_value(
    format: &Avro,
    zone: &Zone,
    column: &Column,
    value: Value<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match (type_of(format, column), value) {
        (_, Value::Null) => return Err(MALFORMED),
        (Type::Int | Type::Long, _) => {
            write_long(out, signed(value, format.unsigned_mode, TOO_LARGE)?)
        }
        (Type::Float, Value::Float(number)) => out.extend(number.to_le_bytes()),
        (Type::Double, Value::Double(number)) => out.extend(number.to_le_bytes()),
        (Type::Float | Type::Double, _) => return Err(MALFORMED),
        (Type::Decimal, _) => {
            let unscaled = decimal::unscaled(value, column.decimal_scale());
            write_bytes(out, &unscaled.ok_or(MALFORMED)?);
        }
        (Type::Bytes, _) => write_bytes(out, &bytes_of(value).ok_or(MALFORMED)?),
        (Type::String, _) if matches!(column.kind, ColumnType::Enum | ColumnType::Set) => {
            write_bytes(out, value.label(column).as_bytes())
        }
        (Type::String, _) => {
            let shown = zone.show(column, value);
            shown.with_text(|text| write_bytes(out, String::from_utf8_lossy(text).as_bytes()))
        }
    }
    Ok(())
}

/// A row without one has the fields' defaults.
fn write_checksum(checksum: Option<Checksum>, out: &mut Vec<u8>) {
    let text = checksum.map(|checksum| checksum.value.to_string()).unwrap_or_default();
    let Checksum { is_corrupted, version, .. } = checksum.unwrap_or_default();
    write_bytes(out, text.as_bytes());
    out.push(is_corrupted.into());
    write_long(out, version.into());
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
