//! Columns and their types. A redo log stores these as JSON, so fields are only ever added.

use serde::{Deserialize, Serialize};

use crate::quoting;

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
    /// A value's text, or an expression such as `CURRENT_TIMESTAMP`.
    pub default: Option<String>,
    pub collation: String,
    pub zerofill: bool,
    pub auto_increment: bool,
    pub comment: String,
    /// It is generated, and a session in another time zone would compute another value.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub depends_on_zone: bool,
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
    DateTime,
    Time,
    Text,
    Label,
    Json,
    Vector,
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
const TYPE_NAMES: [(ColumnType, &str, &str); 24] = [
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
        if name.is_empty() {
            return None;
        }
        let found = TYPE_NAMES.iter().find(|(_, text, bytes)| [text, bytes].contains(&&name));
        found.map(|(kind, text, _)| (*kind, *text != name))
    }

    pub fn family(self) -> Family {
        match self {
            Self::Float | Self::Double => Family::Float,
            Self::Bit => Family::Bit,
            Self::Year => Family::Year,
            Self::Date | Self::Datetime | Self::Timestamp => Family::DateTime,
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

    /// Whether its values are whole numbers.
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
        let known = TYPE_NAMES.iter().map(|(kind, ..)| *kind).find(|kind| *kind as u8 == code);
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

    /// Whether its values are whole numbers that can be negative, as TiDB stores them.
    #[inline]
    pub fn is_signed(&self) -> bool {
        matches!(self.kind, ColumnType::Time | ColumnType::Year)
            || (self.kind.is_integer() && !self.has(Flags::UNSIGNED))
    }

    /// BINARY, VARBINARY or BLOB.
    #[inline]
    pub fn holds_bytes(&self) -> bool {
        self.kind.is_string() && self.has(Flags::BINARY)
    }

    /// Whether TiDB's `KEY` partitioning hashes a text of the value that any server can compute.
    pub fn hashes_as_text(&self) -> bool {
        match self.kind {
            ColumnType::Date | ColumnType::Datetime | ColumnType::Time => true,
            _ if self.holds_bytes() => true,
            kind if kind.is_string() => ["utf8mb4", "utf8", "ascii"].contains(&self.charset()),
            kind => kind.is_integer(),
        }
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

    #[inline]
    pub fn fraction_digits(&self) -> u8 {
        self.scale.clamp(0, 6) as u8
    }

    /// The digits after the point of a DECIMAL.
    pub fn decimal_scale(&self) -> usize {
        self.scale.clamp(0, 30) as usize
    }

    /// Without its length or its attributes.
    pub fn type_name(&self) -> &'static str {
        let found = TYPE_NAMES.iter().find(|(kind, ..)| *kind == self.kind);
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
                let labels = self.labels.iter().map(|label| quoting::string(label));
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
}
