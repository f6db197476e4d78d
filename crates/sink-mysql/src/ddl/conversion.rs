//! When a column's type changes, the target converts its own values, and this says for which
//! it might not come to the source's. The DDL carries such rows, unless they are too many. The rules for
//! MySQL come from converting edge values between each pair of types in MySQL 8.4 and in TiDB 8.5.

use spanfeed_schema::{Column, ColumnType, Family, Flags, sql};

use super::dialect::Dialect;
use crate::types::{holds, rounding};

const ANY: &str = "TRUE";
const NUMBER: &str = "^-?[0-9]+([.][0-9]+)?$";
const YEAR: &str = "^([0-9]{1,2}|19[0-9][1-9]|20[0-9]{2})$";
const MOMENT: &str = "^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,6})?)?$";
/// In JSON: members, whose order differs, and fractions and escapes, whose spelling does.
const UNSETTLED_JSON: &str = r"[{].*,|[0-9][.eE]|[\\\\]";
const DURATION: &str = "^-?[0-9]{2,3}:[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?$";

/// A condition for the rows whose value in column `name` the target may convert in another way.
pub(super) fn doubt(name: &str, from: &Column, to: &Column, dialect: &Dialect) -> Option<String> {
    let value = sql::name(name);
    let doubt = match (from.kind, to.kind) {
        // These take today's date.
        (
            ColumnType::Time,
            ColumnType::Date | ColumnType::Datetime | ColumnType::Timestamp | ColumnType::Year,
        ) => Some(ANY.into()),
        _ if dialect.is_tidb() || holds(to, from) => None,
        _ => mysql_doubt(&value, from, to),
    };
    let doubt = doubt.map(|condition| format!("({value} IS NOT NULL AND ({condition}))"));
    // The source has put the present time in their place. Where it came from another type, those
    // rows come with the DDL.
    let loses_null = from.has(Flags::NULLABLE)
        && !to.has(Flags::NULLABLE)
        && [from.kind, to.kind] == [ColumnType::Timestamp; 2];
    let conditions =
        Vec::from_iter(doubt.into_iter().chain(loses_null.then(|| format!("{value} IS NULL"))));
    (!conditions.is_empty()).then(|| conditions.join(" OR "))
}

fn mysql_doubt(value: &str, from: &Column, to: &Column) -> Option<String> {
    use Family::*;
    let text = format!("CONVERT({value} USING utf8mb4)");
    let has_fraction = format!("MICROSECOND({value}) <> 0");
    Some(match (from.kind.family(), to.kind.family()) {
        (Float, Exact) if to.kind.is_integer() => format!("ABS({value}) >= 9e18"),
        (Exact | Float | Label | Year | Bit, Exact | Float) | (Bit, Bit) => return None,
        (Text, Exact | Float) => {
            format!("{text} NOT REGEXP '{NUMBER}' OR {text} REGEXP '[[:space:]]'")
        }
        (Exact | Float, Bit) => format!("{value} < 0"),
        (Exact | Float | Text, Year) => format!("{text} NOT REGEXP '{YEAR}'"),
        (Exact | Float, Text) if from.zerofill => ANY.into(),
        (Float, Text) if rounding(from).is_some() => ANY.into(),
        // MySQL shows six digits of a FLOAT.
        (Float, Text) if from.kind == ColumnType::Float => {
            format!("{text} LIKE '%e%' OR CAST({text} AS FLOAT) <> {value}")
        }
        (Float, Text) => format!("{text} LIKE '%e%'"),
        (Year, Text) => format!("{value} = 0"),
        (Json, Text) => format!("{text} REGEXP '{UNSETTLED_JSON}'"),
        (Exact | Text | Label | DateTime | Time, Text) | (Text, Json) | (DateTime, Time) => {
            return None;
        }
        (Text, DateTime) => format!("{text} NOT REGEXP '{MOMENT}'"),
        (Text, Time) => format!("{text} NOT REGEXP '{DURATION}'"),
        // MySQL takes a number that is no label for a label's place.
        (Text | Label, Label) if to.kind == ColumnType::Enum => {
            format!("{text} REGEXP '[0-9]' AND {}", unlisted(value, to))
        }
        (Text | Label, Label) => unlisted(value, to),
        (DateTime | Time, Exact | Float) => has_fraction,
        (DateTime, DateTime) if to.kind == ColumnType::Date => {
            format!("TIME({value}) >= '23:59:59.5'")
        }
        // Rounding may take it past the end of its type.
        (DateTime, DateTime) => format!(
            "{has_fraction} AND DATE({value}) IN ('2038-01-18', '2038-01-19', '9999-12-31')"
        ),
        (Time, Time) => format!("{has_fraction} AND {value} < 0"),
        _ => ANY.into(),
    })
}

/// The values that are not made of `column`'s labels, letter for letter.
fn unlisted(value: &str, column: &Column) -> String {
    let text = format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)");
    let labels = column.labels.iter();
    if column.kind == ColumnType::Enum {
        format!("{text} NOT IN ({})", Vec::from_iter(labels.map(|it| sql::string(it))).join(", "))
    } else {
        let rest = labels.fold(format!("CONCAT(',', {text}, ',')"), |rest, label| {
            format!("REPLACE({rest}, {}, ',')", sql::string(&format!(",{label},")))
        });
        format!("{text} <> '' AND {rest} <> ','")
    }
}
