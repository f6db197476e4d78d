//! The codes of `java.sql.Types`.

use spanfeed_schema::{Column, ColumnType};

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
