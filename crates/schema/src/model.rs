//! Tables and DDL as sinks see them. A redo log stores these as JSON, so fields are only ever added.

use std::fmt;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result};

use crate::definition::{Change, Index};

/// A table between two DDLs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct TableSchema {
    pub db: String,
    pub name: String,
    pub partitioned: bool,
    pub charset: String,
    /// Those of a row's images, in order. Virtual ones are not among them.
    pub columns: Vec<Column>,
    pub unique_keys: Vec<UniqueKey>,
    /// With their prefixes and expressions. `None` if whoever described the table did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique_indexes: Option<Vec<Index>>,
    /// The name and the expression of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub virtual_columns: Vec<(String, String)>,
    /// Its TiDB was set up without the new collations, and compares all text byte by byte.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compares_bytes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub flags: Flags,
    /// The length or the precision, and the fraction digits. -1 if not declared.
    pub length: i64,
    pub scale: i64,
    pub labels: Vec<String>,
    /// As a cell, or an expression such as `CURRENT_TIMESTAMP`.
    pub default: Option<String>,
    pub collation: String,
    pub zerofill: bool,
    pub auto_increment: bool,
    pub comment: String,
    /// It is generated, and a session in another time zone would compute another value.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub depends_on_zone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct UniqueKey {
    pub name: String,
    pub columns: Vec<usize>,
}

/// TiCDC's column flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Flags(pub u8);

/// A column's type, numbered as in MySQL. [`Flags::BINARY`] tells bytes from text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(into = "u8", try_from = "u8")]
pub enum ColumnType {
    TinyInt = 1,
    SmallInt = 2,
    Int = 3,
    Float = 4,
    Double = 5,
    Timestamp = 7,
    BigInt = 8,
    MediumInt = 9,
    Date = 10,
    Time = 11,
    Datetime = 12,
    Year = 13,
    #[default]
    Varchar = 15,
    Bit = 16,
    Vector = 225,
    Json = 245,
    Decimal = 246,
    Enum = 247,
    Set = 248,
    TinyText = 249,
    MediumText = 250,
    LongText = 251,
    Text = 252,
    Char = 254,
}

/// Types that differ only in size, or in what they make of a time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Exact,
    Float,
    Bit,
    Year,
    Moment,
    Time,
    Text,
    Label,
    Json,
    Vector,
}

/// One statement, on one table or database.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Ddl {
    pub action: Action,
    /// The names after it. `table` is empty for a database's DDL.
    pub db: String,
    pub table: String,
    /// The name before a rename, or that of the plain table of an exchange.
    pub other: Option<(String, String)>,
    /// To be run with `db` as the current database.
    pub query: String,
    /// The table after it, where that is known.
    pub result: Option<TableSchema>,
    /// `None` if only its text is known, as in TiCDC's formats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    /// It is for sinks that keep definitions. No message carries it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_quiet: bool,
}

/// TiDB's number for a kind of DDL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Action(pub u8);

impl Ddl {
    /// Its database and its table before it, which is what filters and dispatchers go by.
    pub fn names_before(&self) -> (&str, &str) {
        match &self.other {
            Some((db, table)) if self.action == Action::RENAME_TABLE => (db, table),
            _ => (&self.db, &self.table),
        }
    }
}

impl Action {
    pub const CREATE_DATABASE: Self = Self(1);
    pub const DROP_DATABASE: Self = Self(2);
    pub const CREATE_TABLE: Self = Self(3);
    pub const DROP_TABLE: Self = Self(4);
    pub const DROP_COLUMN: Self = Self(6);
    pub const DROP_INDEX: Self = Self(8);
    pub const TRUNCATE_TABLE: Self = Self(11);
    pub const RENAME_TABLE: Self = Self(14);
    pub const ADD_PARTITION: Self = Self(19);
    pub const DROP_PARTITION: Self = Self(20);
    pub const CREATE_VIEW: Self = Self(21);
    pub const ALTER_CHARSET: Self = Self(22);
    pub const TRUNCATE_PARTITION: Self = Self(23);
    pub const DROP_VIEW: Self = Self(24);
    pub const RECOVER_TABLE: Self = Self(25);
    pub const ALTER_DATABASE: Self = Self(26);
    pub const CREATE_SEQUENCE: Self = Self(34);
    pub const DROP_SEQUENCE: Self = Self(36);
    pub const EXCHANGE_PARTITION: Self = Self(42);
    pub const RENAME_TABLES: Self = Self(47);
    pub const CREATE_TABLES: Self = Self(60);
    pub const SEVERAL_CHANGES: Self = Self(61);
    pub const FLASHBACK_CLUSTER: Self = Self(62);
    pub const FLASHBACK_DATABASE: Self = Self(63);
    pub const REORGANIZE_PARTITION: Self = Self(64);
    pub const PARTITION_BY: Self = Self(71);
    pub const REMOVE_PARTITIONING: Self = Self(72);
}

impl Flags {
    pub const BINARY: u8 = 0x01;
    pub const HANDLE: u8 = 0x02;
    pub const GENERATED: u8 = 0x04;
    pub const PRIMARY: u8 = 0x08;
    pub const UNIQUE: u8 = 0x10;
    pub const MULTIPLE: u8 = 0x20;
    pub const NULLABLE: u8 = 0x40;
    pub const UNSIGNED: u8 = 0x80;
}

/// Each type, its name, and its name with the binary charset.
const KINDS: [(ColumnType, &str, &str); 24] = [
    (ColumnType::TinyInt, "tinyint", ""),
    (ColumnType::SmallInt, "smallint", ""),
    (ColumnType::Int, "int", ""),
    (ColumnType::Float, "float", ""),
    (ColumnType::Double, "double", ""),
    (ColumnType::Timestamp, "timestamp", ""),
    (ColumnType::BigInt, "bigint", ""),
    (ColumnType::MediumInt, "mediumint", ""),
    (ColumnType::Date, "date", ""),
    (ColumnType::Time, "time", ""),
    (ColumnType::Datetime, "datetime", ""),
    (ColumnType::Year, "year", ""),
    (ColumnType::Varchar, "varchar", "varbinary"),
    (ColumnType::Bit, "bit", ""),
    (ColumnType::Vector, "vector", ""),
    (ColumnType::Json, "json", ""),
    (ColumnType::Decimal, "decimal", ""),
    (ColumnType::Enum, "enum", ""),
    (ColumnType::Set, "set", ""),
    (ColumnType::TinyText, "tinytext", "tinyblob"),
    (ColumnType::MediumText, "mediumtext", "mediumblob"),
    (ColumnType::LongText, "longtext", "longblob"),
    (ColumnType::Text, "text", "blob"),
    (ColumnType::Char, "char", "binary"),
];

impl ColumnType {
    /// The type of this name, and whether it holds bytes.
    pub fn named(name: &str) -> Option<(Self, bool)> {
        let found = KINDS.iter().find(|(_, text, bytes)| [text, bytes].contains(&&name));
        found.filter(|_| !name.is_empty()).map(|(kind, text, _)| (*kind, *text != name))
    }

    pub fn family(self) -> Family {
        match self {
            Self::Float | Self::Double => Family::Float,
            Self::Bit => Family::Bit,
            Self::Year => Family::Year,
            Self::Date | Self::Datetime | Self::Timestamp => Family::Moment,
            Self::Time => Family::Time,
            Self::Enum | Self::Set => Family::Label,
            Self::Json => Family::Json,
            Self::Vector => Family::Vector,
            kind if kind.is_string() => Family::Text,
            _ => Family::Exact,
        }
    }

    #[inline]
    pub fn is_integer(self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::MediumInt | Self::Int | Self::BigInt)
    }

    /// Whether a cell of it is a whole number.
    #[inline]
    pub fn is_counted(self) -> bool {
        self.is_integer() || matches!(self, Self::Year | Self::Bit | Self::Enum | Self::Set)
    }

    /// TEXT or BLOB, of any size.
    #[inline]
    pub fn is_long(self) -> bool {
        matches!(self, Self::TinyText | Self::MediumText | Self::LongText | Self::Text)
    }

    #[inline]
    pub fn is_string(self) -> bool {
        self.is_long() || matches!(self, Self::Char | Self::Varchar)
    }
}

impl From<ColumnType> for u8 {
    fn from(kind: ColumnType) -> Self {
        kind as Self
    }
}

impl TryFrom<u8> for ColumnType {
    type Error = String;

    fn try_from(code: u8) -> Result<Self, String> {
        const OLD_VARCHAR: u8 = 253;
        let known = KINDS.iter().map(|(kind, ..)| *kind).find(|kind| *kind as u8 == code);
        known
            .or((code == OLD_VARCHAR).then_some(Self::Varchar))
            .ok_or_else(|| format!("column type {code} is unknown"))
    }
}

impl Column {
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags.0 & flag != 0
    }

    /// BINARY, VARBINARY or BLOB.
    #[inline]
    pub fn holds_bytes(&self) -> bool {
        self.kind.is_string() && self.has(Flags::BINARY)
    }

    /// Whether its values are text in some charset.
    pub fn has_charset(&self) -> bool {
        (self.kind.is_string() || matches!(self.kind, ColumnType::Enum | ColumnType::Set))
            && !self.holds_bytes()
    }

    /// Every collation's name begins with its charset's.
    pub fn charset(&self) -> &str {
        self.collation.split('_').next().unwrap_or_default()
    }

    /// Whether the conversion of its values to those of `other` depends on a time zone.
    pub fn crosses_zones_to(&self, other: &Self) -> bool {
        (self.kind == ColumnType::Timestamp) != (other.kind == ColumnType::Timestamp)
    }

    pub fn fraction_digits(&self) -> usize {
        self.scale.clamp(0, 6) as usize
    }

    /// The digits after the point of a DECIMAL.
    pub fn decimal_scale(&self) -> usize {
        self.scale.clamp(0, 30) as usize
    }

    /// Without its length or its attributes.
    pub fn type_name(&self) -> &'static str {
        let found = KINDS.iter().find(|(kind, ..)| *kind == self.kind);
        let (_, text, bytes) = found.expect("every kind is listed");
        if self.holds_bytes() { bytes } else { text }
    }

    /// ` unsigned` and ` zerofill`, where they apply.
    pub fn type_attributes(&self) -> &'static str {
        match (self.kind, self.has(Flags::UNSIGNED), self.zerofill) {
            (ColumnType::Year | ColumnType::Bit, ..) | (_, false, _) => "",
            (_, true, false) => " unsigned",
            (_, true, true) => " unsigned zerofill",
        }
    }

    /// As in `CREATE TABLE`.
    pub fn full_type(&self) -> String {
        let Self { kind, length, scale, .. } = *self;
        let size = match kind {
            ColumnType::Enum | ColumnType::Set => {
                let labels = self.labels.iter().map(|label| crate::sql::string(label));
                format!("({})", labels.collect::<Vec<_>>().join(","))
            }
            ColumnType::Decimal | ColumnType::Float | ColumnType::Double
                if length > 0 && scale >= 0 =>
            {
                format!("({length},{scale})")
            }
            ColumnType::Datetime | ColumnType::Timestamp | ColumnType::Time if scale > 0 => {
                format!("({scale})")
            }
            ColumnType::Char | ColumnType::Varchar if length >= 0 => format!("({length})"),
            ColumnType::Bit | ColumnType::Vector if length > 0 => format!("({length})"),
            _ if kind.is_integer() && length > 0 => format!("({length})"),
            _ => String::new(),
        };
        format!("{}{size}{}", self.type_name(), self.type_attributes())
    }

    /// What SQL shows for a cell of an ENUM or a SET.
    pub fn label(&self, cell: &[u8]) -> String {
        let number: u64 = crate::text::parse(cell).unwrap_or(0);
        let chosen = self.labels.iter().zip(0u64..).filter(|(_, place)| match self.kind {
            ColumnType::Enum => place + 1 == number,
            _ => *place < 64 && number >> place & 1 == 1,
        });
        chosen.map(|(label, _)| &**label).collect::<Vec<_>>().join(",")
    }
}

impl TableSchema {
    /// The columns that identify a row.
    pub fn handle(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].has(Flags::HANDLE))
    }

    /// The columns among `shown` that identify a row: the handle, or else a NOT NULL unique key.
    /// `None` if `shown` has the whole of neither.
    pub fn key_among(&self, shown: &[usize]) -> Option<Vec<usize>> {
        if self.handle().all(|at| shown.contains(&at)) {
            return Some(self.handle().collect());
        }
        let identifies = |at: &usize| shown.contains(at) && !self.columns[*at].has(Flags::NULLABLE);
        let key = self.unique_keys.iter().find(|key| key.columns.iter().all(identifies))?;
        Some(key.columns.clone())
    }

    pub fn column_named(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| crate::sql::same_name(&column.name, name))
    }
}

/// Its qualified name, as SQL.
impl fmt::Display for TableSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::sql::qualified(&self.db, &self.name))
    }
}

impl TableSchema {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are only strings and numbers")
    }

    /// What a heading says of its id. `None` if the id is gone.
    pub fn from_heading(heading: &[u8]) -> Result<Option<Self>> {
        if heading.is_empty() {
            return Ok(None);
        }
        Self::decode(heading).map(Some)
    }

    pub fn decode(heading: &[u8]) -> Result<Self> {
        let fits = |table: &Self| {
            table
                .unique_keys
                .iter()
                .flat_map(|key| &key.columns)
                .all(|&at| at < table.columns.len())
        };
        let table = serde_json::from_slice(heading).ok().filter(fits);
        table.ok_or_else(|| Error::invalid("a table's description is damaged"))
    }
}

impl Ddl {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are only strings and numbers")
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        serde_json::from_slice(value).map_err(|_| Error::invalid("a DDL's description is damaged"))
    }

    pub fn key(place: u32) -> Vec<u8> {
        [&b"t\0"[..], &place.to_be_bytes()].concat()
    }
}
