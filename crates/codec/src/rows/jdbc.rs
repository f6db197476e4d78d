//! The codes of `java.sql.Types`.

use spanfeed_schema::{Column, ColumnType, Flags, Value};

pub fn jdbc_type(column: &Column) -> i32 {
    match column.kind {
        _ if column.holds_bytes() => 2004,
        ColumnType::TinyText | ColumnType::MediumText | ColumnType::LongText | ColumnType::Text => {
            2005
        }
        ColumnType::TinyInt => -6,
        ColumnType::SmallInt => 5,
        ColumnType::MediumInt | ColumnType::Int | ColumnType::Enum => 4,
        ColumnType::BigInt => -5,
        ColumnType::Float => 7,
        ColumnType::Double => 8,
        ColumnType::Decimal => 3,
        ColumnType::Date => 91,
        ColumnType::Time => 92,
        ColumnType::Datetime | ColumnType::Timestamp => 93,
        ColumnType::Char => 1,
        ColumnType::Set | ColumnType::Bit => -7,
        ColumnType::Year | ColumnType::Varchar | ColumnType::Json | ColumnType::Vector => 12,
    }
}

/// As Canal has it, which gives a large unsigned number a wider type than its column's.
#[inline]
pub fn jdbc_type_of(column: &Column, value: Value<'_>) -> i32 {
    match wider_type(column) {
        Some((most, wider)) if value.as_u64() > Some(most) => wider,
        _ => jdbc_type(column),
    }
}

/// The largest value that an unsigned column's signed type holds, and the type of those above it.
pub fn wider_type(column: &Column) -> Option<(u64, i32)> {
    match column.kind {
        _ if !column.has(Flags::UNSIGNED) => None,
        ColumnType::TinyInt => Some((i8::MAX as u64, 5)),
        ColumnType::SmallInt => Some((i16::MAX as u64, 4)),
        ColumnType::Int => Some((i32::MAX as u64, -5)),
        ColumnType::BigInt => Some((i64::MAX as u64, 3)),
        _ => None,
    }
}
