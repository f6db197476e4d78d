//! The value of one column in one row.

use std::hash::{Hash, Hasher};
use std::io::Write;

use crate::column::{Column, ColumnType};
use crate::decimal::Decimal;
use crate::temporal::{DateTime, Time};
use crate::text::{parse, write_integer};

/// It borrows its bytes from its row. Two values are equal if they have the same type and bits.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    /// A signed integer, or a YEAR.
    Int(i64),
    /// An unsigned integer, a BIT, an ENUM's index or a SET's bits.
    UInt(u64),
    Float(f32),
    Double(f64),
    Decimal(Decimal<'a>),
    Date(DateTime),
    /// A DATETIME, or a TIMESTAMP in UTC.
    DateTime(DateTime),
    Time(Time),
    /// A string, binary or not. Text need not be UTF-8: TiDB checks none of a `latin1` column.
    Bytes(&'a [u8]),
    /// The text of a JSON document, or of a VECTOR.
    Json(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Reads a value that comes as text: a default, or one from a message, a file or a SQL server.
    ///
    /// Text that is not of the column's type stays [`Value::Bytes`], for the target to judge. TiCDC
    /// spells an ENUM's default as its label, for one.
    pub fn from_text(column: &Column, text: &'a [u8]) -> Self {
        let typed = match column.kind {
            kind if kind.is_counted() => Self::integer(column, || parse(text), || parse(text)),
            ColumnType::Float => parse(text).filter(|it: &f32| it.is_finite()).map(Self::Float),
            ColumnType::Double => parse(text).filter(|it: &f64| it.is_finite()).map(Self::Double),
            ColumnType::Decimal => Decimal::parse(text).map(Self::Decimal),
            ColumnType::Date => DateTime::parse(text).map(Self::Date),
            ColumnType::Datetime | ColumnType::Timestamp => {
                DateTime::parse(text).map(Self::DateTime)
            }
            ColumnType::Time => Time::parse(text).map(Self::Time),
            ColumnType::Json | ColumnType::Vector => Some(Self::Json(text)),
            _ => None,
        };
        typed.unwrap_or(Self::Bytes(text))
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    /// The date that an old image shows on `day` for a row that is older than its
    /// `DEFAULT CURRENT_DATE` column. The row stores none, so a target got it with an earlier day.
    pub fn unstored_date(day: DateTime) -> Self {
        Self::Date(DateTime { micros: 1, fraction_digits: 6, ..day })
    }

    /// Whether it comes from [`Value::unstored_date`]. No other date has a time of day.
    #[inline]
    pub fn is_unstored_date(self) -> bool {
        matches!(self, Self::Date(DateTime { micros: 1, .. }))
    }

    /// `None` unless it is a whole number of zero or more.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::Int(number) => number.try_into().ok(),
            Self::UInt(number) => Some(number),
            _ => None,
        }
    }

    /// `None` unless it is a string or a document.
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Bytes(bytes) | Self::Json(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// What SQL shows for the value of an ENUM or a SET.
    pub fn label(self, column: &Column) -> String {
        let number = self.as_u64().unwrap_or(0);
        let is_chosen = |index: u64| match column.kind {
            ColumnType::Enum => index + 1 == number,
            _ => index < 64 && (number >> index) & 1 == 1,
        };
        let chosen = column.labels.iter().zip(0..).filter(|(_, index)| is_chosen(*index));
        Vec::from_iter(chosen.map(|(label, _)| label.as_str())).join(",")
    }

    /// Appends it as TiDB prints it, except that ENUM, SET and BIT are numbers. NULL has no text.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Int(number) => write_integer(out, number),
            Self::UInt(number) => write_integer(out, number),
            Self::Float(number) => write!(out, "{number}").expect("a vector takes any write"),
            Self::Double(number) => write!(out, "{number}").expect("a vector takes any write"),
            Self::Date(date) => date.write_date(out),
            Self::DateTime(date_time) => date_time.write(out),
            Self::Time(time) => time.write(out),
            Self::Decimal(Decimal { text }) | Self::Bytes(text) | Self::Json(text) => {
                out.extend_from_slice(text);
            }
        }
    }

    /// Lends `read` the text of [`Value::write_text`]. Strings and integers take no allocation.
    #[inline]
    pub fn with_text<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Int(number) => read(itoa::Buffer::new().format(number).as_bytes()),
            Self::UInt(number) => read(itoa::Buffer::new().format(number).as_bytes()),
            Self::Decimal(Decimal { text }) | Self::Bytes(text) | Self::Json(text) => read(text),
            _ => read(&self.to_text()),
        }
    }

    pub fn to_text(self) -> Vec<u8> {
        let mut text = Vec::with_capacity("2024-05-06 07:08:09.123456".len());
        self.write_text(&mut text);
        text
    }

    /// A number of the column's sign, or else of the other: not every format says whether a column is
    /// unsigned.
    #[inline]
    pub fn integer(
        column: &Column,
        as_i64: impl Fn() -> Option<i64>,
        as_u64: impl Fn() -> Option<u64>,
    ) -> Option<Self> {
        let signed = || as_i64().map(Self::Int);
        let unsigned = || as_u64().map(Self::UInt);
        if column.is_signed() { signed().or_else(unsigned) } else { unsigned().or_else(signed) }
    }
}

impl PartialEq for Value<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Int(one), Self::Int(other)) => one == other,
            (Self::UInt(one), Self::UInt(other)) => one == other,
            (Self::Float(one), Self::Float(other)) => one.to_bits() == other.to_bits(),
            (Self::Double(one), Self::Double(other)) => one.to_bits() == other.to_bits(),
            (Self::Decimal(one), Self::Decimal(other)) => one == other,
            (Self::Date(one), Self::Date(other)) => one == other,
            (Self::DateTime(one), Self::DateTime(other)) => one == other,
            (Self::Time(one), Self::Time(other)) => one == other,
            (Self::Bytes(one), Self::Bytes(other)) => one == other,
            (Self::Json(one), Self::Json(other)) => one == other,
            _ => false,
        }
    }
}

impl Eq for Value<'_> {}

impl Hash for Value<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => state.write_u8(0),
            Self::Int(number) => number.hash(state),
            Self::UInt(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Double(number) => number.to_bits().hash(state),
            Self::Decimal(decimal) => decimal.hash(state),
            Self::Date(date_time) | Self::DateTime(date_time) => date_time.hash(state),
            Self::Time(time) => time.hash(state),
            Self::Bytes(bytes) | Self::Json(bytes) => bytes.hash(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(kind: ColumnType) -> Column {
        Column { kind, ..Column::default() }
    }

    #[test]
    fn text_becomes_a_value_of_its_columns_type_and_comes_back_the_same() {
        for (kind, text, variant) in [
            (ColumnType::BigInt, "-9223372036854775808", "Int"),
            (ColumnType::BigInt, "18446744073709551615", "UInt"),
            (ColumnType::Bit, "5", "UInt"),
            (ColumnType::Year, "0", "Int"),
            (ColumnType::Float, "0.1", "Float"),
            (ColumnType::Double, "-0", "Double"),
            (ColumnType::Decimal, "-1234.500", "Decimal"),
            (ColumnType::Date, "0000-00-00", "Date"),
            (ColumnType::Timestamp, "2024-05-06 07:08:09.120", "DateTime"),
            (ColumnType::Time, "-838:59:59.000001", "Time"),
            (ColumnType::Json, r#"{"a": 1}"#, "Json"),
            (ColumnType::Varchar, "12", "Bytes"),
            (ColumnType::Enum, "red", "Bytes"),
            (ColumnType::Double, "NaN", "Bytes"),
            (ColumnType::Int, "1); DROP TABLE t", "Bytes"),
        ] {
            let value = Value::from_text(&column(kind), text.as_bytes());
            assert!(format!("{value:?}").starts_with(&format!("{variant}(")), "{value:?}");
            assert_eq!(value.to_text(), text.as_bytes());
            assert!(value.with_text(|lent| lent == text.as_bytes()));
        }
    }

    #[test]
    fn an_enum_counts_from_one_and_a_set_has_a_bit_for_each_label() {
        let labels = ["a", "b", "c"].map(String::from).to_vec();
        let label = |kind, number| {
            Value::UInt(number).label(&Column { labels: labels.clone(), ..column(kind) })
        };
        assert_eq!([label(ColumnType::Enum, 0), label(ColumnType::Enum, 3)], ["", "c"]);
        assert_eq!([label(ColumnType::Set, 0), label(ColumnType::Set, 5)], ["", "a,c"]);
    }
}
