//! The Arrow type of each column. All are types that Iceberg has too, so none is unsigned.

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use spanfeed_core::{Result, Uri};
use spanfeed_schema::{Column, ColumnType, Flags};

/// Holds every number of 64 bits.
const UNSIGNED_64: DataType = DataType::Decimal128(20, 0);
/// Of a DECIMAL that declares none.
const DEFAULT_PRECISION: u8 = 10;

/// The choices for columns that can hold values which their natural type cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Types {
    /// DATE, DATETIME and TIMESTAMP are text, which can say `0000-00-00`. A TIMESTAMP is in UTC.
    pub dates_as_text: bool,
    /// TiDB lets a `latin1` column hold any bytes.
    pub latin1_as_binary: bool,
}

impl Types {
    /// From the parameters `dates-as-text` and `latin1-as-binary`, which errors name.
    pub fn read(uri: &Uri) -> Result<Self> {
        Ok(Self {
            dates_as_text: uri.flag("dates-as-text")?.unwrap_or(false),
            latin1_as_binary: uri.flag("latin1-as-binary")?.unwrap_or(false),
        })
    }

    /// It may always be null, so that files from before and after a change of the column agree.
    pub fn field(self, column: &Column) -> Field {
        Field::new(&column.name, self.data_type(column), true)
    }

    pub fn data_type(self, column: &Column) -> DataType {
        use ColumnType::*;
        let is_unsigned = column.has(Flags::UNSIGNED);
        match column.kind {
            Int if is_unsigned => DataType::Int64,
            TinyInt | SmallInt | MediumInt | Int | Year => DataType::Int32,
            BigInt if is_unsigned => UNSIGNED_64,
            Bit if column.length >= 64 => UNSIGNED_64,
            // A TIME can be negative or longer than a day, so it is a count of microseconds.
            BigInt | Bit | Time => DataType::Int64,
            Float => DataType::Float32,
            Double => DataType::Float64,
            Decimal => decimal_type(column),
            Date | Datetime | Timestamp if self.dates_as_text => DataType::Utf8,
            Date => DataType::Date32,
            Datetime => DataType::Timestamp(TimeUnit::Microsecond, None),
            Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Enum | Set | Json | Vector => DataType::Utf8,
            Char | Varchar | TinyText | Text | MediumText | LongText => {
                let is_raw_latin1 = self.latin1_as_binary && column.charset() == "latin1";
                if column.holds_bytes() || is_raw_latin1 {
                    DataType::Binary
                } else {
                    DataType::Utf8
                }
            }
        }
    }
}

/// Few readers have more than 38 digits, so a wider one is its text.
fn decimal_type(column: &Column) -> DataType {
    let scale = column.decimal_scale() as u8;
    let precision = match column.length {
        ..=0 => DEFAULT_PRECISION,
        length => u8::try_from(length).unwrap_or(u8::MAX),
    };
    if precision > DECIMAL128_MAX_PRECISION {
        return DataType::Utf8;
    }
    DataType::Decimal128(precision.max(scale), scale.cast_signed())
}
