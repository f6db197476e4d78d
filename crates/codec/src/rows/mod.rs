//! TiCDC's formats for rows and DDL.

mod avro;
mod canal;
mod debezium;
mod decimal;
mod exactness;
mod open;
pub mod plain;
mod quoting;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::text::write_quoted;
use spanfeed_schema::{Column, ColumnType, Ddl, Flags, Image, RowValues, TableSchema, Value, Zone};

use self::exactness::Unfit;
pub use self::exactness::{DateMode, DecimalMode, UnsignedMode};
use crate::{Message, Messages};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowProtocol {
    #[default]
    Canal,
    Open,
    Debezium,
    Avro,
}

/// A protocol with its options.
#[derive(Clone, Debug, Default)]
pub struct Format {
    pub protocol: RowProtocol,
    pub zone: Zone,
    pub extension: bool,
    pub only_updated_columns: bool,
    pub full_types: bool,
    pub deletes_only_keys: bool,
    pub without_old_values: bool,
    pub without_schema: bool,
    /// `None` leaves it to the protocol.
    pub includes_ddl: Option<bool>,
    pub decimal_mode: Option<DecimalMode>,
    pub unsigned_mode: Option<UnsignedMode>,
    pub date_mode: Option<DateMode>,
    /// The years 0 to 99 are sent as 1970 to 2069.
    pub adjusts_years: bool,
    pub allows_ambiguous_timestamps: bool,
    pub states_nullable_defaults: bool,
    pub avro_watermarks: bool,
}

/// One table in one format, with all that is the same for each row made beforehand.
pub struct Form {
    pub format: Format,
    pub table: TableSchema,
    /// The physical table.
    id: i64,
    /// The columns that messages show, and those of them that identify a row.
    shown: Vec<usize>,
    handle: Vec<usize>,
    /// Those of them that messages show as text, and as times in the feed's zone that must be unambiguous.
    texts: Vec<usize>,
    local_times: Vec<usize>,
    /// Each column's name in quotes, with a colon.
    labels: Vec<Vec<u8>>,
    /// What these are depends on the protocol.
    fixed: [Vec<u8>; 2],
}

/// How much of a row a message holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent<'a> {
    Whole,
    /// The row is too large.
    KeyOnly,
    /// The same, and the whole is stored at this location.
    Claim(&'a str),
}

/// What a message says.
pub enum RowEvent {
    /// TIMESTAMP values are in UTC again.
    Row {
        table: TableSchema,
        ts: Ts,
        old: Image,
        new: Image,
    },
    Ddl(Ts, Ddl),
    Watermark(Ts),
    Claim(String),
}

const KEY_ONLY: &str =
    "it holds only the key of a row that was too large; the feed must use claim-check";

impl RowProtocol {
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase() {
            "canal-json" => Self::Canal,
            "open-protocol" | "default" => Self::Open,
            "debezium" => Self::Debezium,
            "avro" | "flat-avro" => Self::Avro,
            _ => return None,
        })
    }
}

impl Format {
    /// Appends the message for a DDL, if the format has one.
    pub fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        if !self.has_ddl() {
            return;
        }
        match self.protocol {
            RowProtocol::Canal => canal::write_ddl(self, ddl, ts, out),
            RowProtocol::Open => open::write_ddl(ddl, ts, out),
            RowProtocol::Debezium => debezium::write_ddl(self, ddl, ts, out),
            RowProtocol::Avro => avro::write_ddl(ddl, ts, out),
        }
    }

    fn has_ddl(&self) -> bool {
        self.includes_ddl.unwrap_or(match self.protocol {
            RowProtocol::Canal | RowProtocol::Open => true,
            // Debezium keeps DDL in a topic of its own, so its decoders expect only rows.
            RowProtocol::Debezium => self.extension,
            RowProtocol::Avro => self.avro_watermarks,
        })
    }

    /// The default that a schema states. Kafka Connect reads a null as its field's default, so a
    /// nullable column has none unless the user asks.
    #[inline]
    fn stated_default<'a>(&self, column: &'a Column) -> Option<&'a str> {
        if column.has(Flags::NULLABLE) && !self.states_nullable_defaults {
            return None;
        }
        column.default.as_deref()
    }

    /// Otherwise DDL goes to the first.
    pub fn sends_ddl_to_all_partitions(&self) -> bool {
        self.protocol != RowProtocol::Canal
    }

    pub fn has_watermarks(&self) -> bool {
        match self.protocol {
            RowProtocol::Open => true,
            RowProtocol::Canal | RowProtocol::Debezium => self.extension,
            RowProtocol::Avro => self.avro_watermarks,
        }
    }

    pub fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        match self.protocol {
            RowProtocol::Canal => canal::write_watermark(ts, out),
            RowProtocol::Open => crate::open::push_resolved(out, ts),
            RowProtocol::Debezium => debezium::write_watermark(self, ts, out),
            RowProtocol::Avro => avro::write_watermark(ts, out),
        }
    }
}

/// Reads canal-json with the extension, or open-protocol. `zone` is that of the feed that wrote it.
pub fn decode(message: &Message<'_>, zone: &Zone) -> Result<Vec<RowEvent>> {
    let (name, events) = match message.value {
        Some(value @ [b'{', ..]) => {
            ("canal-json", canal::decode(value, zone).map(|event| vec![event]))
        }
        _ => ("open-protocol", open::decode(message, zone)),
    };
    events
        .map_err(|why| Error::invalid(format!("not a valid {name} message of a table feed: {why}")))
}

impl Form {
    pub fn new(format: &Format, table: TableSchema, id: i64, shown: Vec<usize>) -> Self {
        let label = |column: &Column| [&quoted(&column.name)[..], b":"].concat();
        let is_text = |column: &Column| column.kind.is_string() && !column.holds_bytes();
        let mut local_times = Vec::new();
        // `debezium` has every TIMESTAMP in UTC.
        if format.protocol != RowProtocol::Debezium && !format.allows_ambiguous_timestamps {
            local_times.extend(
                shown.iter().filter(|&&at| table.columns[at].kind == ColumnType::Timestamp),
            );
        }
        let mut form = Self {
            format: format.clone(),
            labels: table.columns.iter().map(label).collect(),
            handle: table.key_among(&shown).unwrap_or_default(),
            local_times,
            texts: shown.iter().copied().filter(|&at| is_text(&table.columns[at])).collect(),
            fixed: Default::default(),
            table,
            id,
            shown,
        };
        form.fixed = match format.protocol {
            RowProtocol::Canal => canal::fixed(&form),
            RowProtocol::Open => open::fixed(&form),
            RowProtocol::Debezium => debezium::fixed(&form),
            RowProtocol::Avro => Default::default(),
        };
        form
    }

    /// For Avro: the schemas of the key and of the value. Their ids go to [`Form::set_schema_ids`].
    pub fn avro_schemas(&self) -> [String; 2] {
        avro::schemas(self)
    }

    pub fn set_schema_ids(&mut self, ids: [u32; 2]) {
        self.fixed = ids.map(|id| [&[0][..], &id.to_be_bytes()].concat());
    }

    /// About what a row whose images take `bytes` adds to the messages.
    #[inline]
    pub fn size_estimate(&self, bytes: usize) -> usize {
        self.fixed[0].len() + self.fixed[1].len() + 64 * self.labels.len() + 2 * bytes + 256
    }

    /// Appends one message, and returns its size. `now_ms` is the time of encoding.
    #[inline]
    pub fn write(
        &self,
        row: &RowValues<'_>,
        extent: Extent<'_>,
        now_ms: u64,
        out: &mut Messages,
    ) -> Result<usize> {
        let refuse = |(column, unfit): (&Column, Unfit)| {
            Error::invalid(format!(
                "at ts {}, column {} of table {} holds {}",
                row.ts,
                column.name,
                self.table,
                unfit.explain(self.format.protocol)
            ))
        };
        self.check_text(row).map_err(refuse)?;
        let written = match self.format.protocol {
            RowProtocol::Canal => canal::write_row(self, row, extent, now_ms, out),
            RowProtocol::Open => open::push_row(self, row, extent, out),
            RowProtocol::Debezium => debezium::write_row(self, row, now_ms, out),
            RowProtocol::Avro => avro::write_row(self, row, out),
        };
        written.map_err(refuse)?;
        Ok(out.last_size())
    }

    /// Adds a row to the last message, if the protocol allows that and it stays within `size_max`.
    #[inline]
    pub fn extend(&self, row: &RowValues<'_>, size_max: usize, out: &mut Messages) -> bool {
        self.format.protocol == RowProtocol::Open
            && self.check_text(row).is_ok()
            && out.extend_last(size_max, |out| open::write_row(self, row, Extent::Whole, out))
    }

    /// Whether the values that every protocol shows as text can be read back from it.
    #[inline]
    fn check_text(&self, row: &RowValues<'_>) -> Written<'_> {
        let values = |at: usize| [row.old.get(at), row.new.get(at)].into_iter().flatten().copied();
        // TiDB checks no bytes of a `latin1` column, and those of others only by default.
        for &at in &self.texts {
            if values(at).filter_map(Value::as_bytes).any(|text| str::from_utf8(text).is_err()) {
                return Err((&self.table.columns[at], Unfit::NotUtf8));
            }
        }
        let zone = &self.format.zone;
        for &at in &self.local_times {
            let column = &self.table.columns[at];
            if values(at).any(|value| zone.read(column, zone.show(column, value)) != value) {
                return Err((column, Unfit::RepeatedHour));
            }
        }
        Ok(())
    }

    #[inline]
    fn columns_of(&self, row: &RowValues<'_>, extent: Extent<'_>) -> &[usize] {
        let only_keys =
            extent != Extent::Whole || (self.format.deletes_only_keys && row.new.is_empty());
        if only_keys { &self.handle } else { &self.shown }
    }

    /// Those of `columns` that an update's old image shows.
    #[inline]
    fn old_columns<'a>(
        &'a self,
        row: &'a RowValues<'_>,
        columns: &'a [usize],
    ) -> impl Iterator<Item = usize> + Clone + 'a {
        columns
            .iter()
            .copied()
            .filter(|&at| !self.format.only_updated_columns || row.old[at] != row.new[at])
    }

    /// A JSON object with a member for each of `columns`.
    #[inline]
    fn write_object(
        &self,
        out: &mut Vec<u8>,
        columns: impl Iterator<Item = usize>,
        mut member: impl FnMut(&mut Vec<u8>, usize),
    ) {
        out.push(b'{');
        for (place, at) in columns.enumerate() {
            out.extend((place > 0).then_some(b','));
            out.extend_from_slice(&self.labels[at]);
            member(out, at);
        }
        out.push(b'}');
    }
}

/// The error has the column whose value a message cannot carry.
type Written<'a> = Result<(), (&'a Column, Unfit)>;

pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_quoted(&mut out, text.as_bytes());
    out
}

fn push_json(out: &mut Vec<u8>, value: &serde_json::Value) {
    serde_json::to_writer(out, value).expect("a vector takes any value");
}

/// Adds a value that a message has shown as text to an image.
fn push_shown(image: &mut Image, column: &Column, text: Option<&[u8]>, zone: &Zone) {
    match text {
        Some(text) => image.push(zone.read(column, Value::from_text(column, text))),
        None => image.push(Value::Null),
    }
}

/// Appends a value's text as a JSON string.
#[inline]
fn write_as_string(out: &mut Vec<u8>, value: Value<'_>) {
    if let Some(text) = value.as_bytes() {
        return write_quoted(out, text);
    }
    // Numbers and times hold nothing to escape.
    out.push(b'"');
    value.write_text(out);
    out.push(b'"');
}

/// For Avro's names, and Debezium's.
fn sanitised(name: &str) -> String {
    let lead = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    lead.to_owned() + &name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
