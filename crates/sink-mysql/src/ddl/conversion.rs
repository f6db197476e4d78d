//! When a column's type changes, the source converts its values and sends none of them. The target
//! must convert its own, and this says for which values it might not come to the same.

use spanfeed_table::{Column, Flags, Kind, sql};

use super::dialect::Dialect;
use crate::types::{holds, rounding};

const ANY: &str = "TRUE";
const INTEGER: &str = "^-?[0-9]{1,18}$";
const DECIMAL: &str = "^-?[0-9]{1,18}([.][0-9]{1,18})?$";
const MOMENT: &str = "^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,6})?)?$";
const DURATION: &str = "^-?[0-9]{2,3}:[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?$";

/// Whether the values' conversion depends on the session's time zone.
pub(super) fn crosses_zones(from: &Column, to: &Column) -> bool {
    (from.kind == Kind::Timestamp) != (to.kind == Kind::Timestamp)
}

/// A condition for the rows whose value in column `name` the target may convert in another way.
pub(super) fn doubt(name: &str, from: &Column, to: &Column, dialect: &Dialect) -> Option<String> {
    let value = sql::name(name);
    let doubt = match (from.kind, to.kind) {
        // These take today's date.
        (Kind::Time, Kind::Date | Kind::Datetime | Kind::Timestamp | Kind::Year) => {
            Some(ANY.into())
        }
        _ if dialect.is_tidb() || holds(to, from) => None,
        _ => mysql_doubt(&value, from, to),
    };
    let doubt = doubt.map(|condition| format!("({value} IS NOT NULL AND ({condition}))"));
    // The source has put the present time in their place.
    let loses_null =
        from.has(Flags::NULLABLE) && !to.has(Flags::NULLABLE) && to.kind == Kind::Timestamp;
    let conditions =
        Vec::from_iter(doubt.into_iter().chain(loses_null.then(|| format!("{value} IS NULL"))));
    (!conditions.is_empty()).then(|| conditions.join(" OR "))
}

fn mysql_doubt(value: &str, from: &Column, to: &Column) -> Option<String> {
    let is_exact = |kind: Kind| kind.is_integer() || kind == Kind::Decimal;
    let is_float = |kind: Kind| matches!(kind, Kind::Float | Kind::Double);
    let is_moment = |kind: Kind| matches!(kind, Kind::Date | Kind::Datetime | Kind::Timestamp);
    let is_label = |kind: Kind| matches!(kind, Kind::Enum | Kind::Set);
    let unlike =
        |pattern: &str| Some(format!("CONVERT({value} USING utf8mb4) NOT REGEXP '{pattern}'"));
    match (from.kind, to.kind) {
        (_, to_kind) if is_float(to_kind) && rounding(to).is_some() => Some(ANY.into()),
        (from, to) if (is_exact(from) || is_float(from)) && (is_exact(to) || is_float(to)) => None,
        (kind, to) if is_exact(kind) && to.is_string() => from.zerofill.then(|| ANY.into()),
        (from, to) if from.is_string() && to.is_string() => None,
        (from, to) if from.is_string() && to.is_integer() => unlike(INTEGER),
        (from, to) if from.is_string() && (to == Kind::Decimal || is_float(to)) => unlike(DECIMAL),
        (from, to) if from.is_string() && is_moment(to) => unlike(MOMENT),
        (from, Kind::Time) if from.is_string() => unlike(DURATION),
        (from, Kind::Json) if from.is_string() => None,
        (from, Kind::Date) if is_moment(from) => Some(format!("TIME({value}) >= '23:59:59.5'")),
        (from, to) if is_moment(from) && (is_moment(to) || to == Kind::Time) => None,
        (Kind::Time, Kind::Time) => None,
        (from, to) if (is_moment(from) || from == Kind::Time) && to.is_string() => None,
        (from, to) if is_label(from) && (to.is_string() || to.is_integer()) => None,
        (from, kind) if (is_label(from) || from.is_string()) && is_label(kind) => {
            unlisted(value, to)
        }
        (Kind::Year | Kind::Bit, to) if to.is_integer() => None,
        (Kind::Bit, Kind::Bit) => None,
        _ => Some(ANY.into()),
    }
}

/// The values that are not made of `column`'s labels, letter for letter.
fn unlisted(value: &str, column: &Column) -> Option<String> {
    let text = format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)");
    let labels = column.labels.iter();
    Some(if column.kind == Kind::Enum {
        format!("{text} NOT IN ({})", Vec::from_iter(labels.map(|it| sql::string(it))).join(", "))
    } else {
        let rest = labels.fold(format!("CONCAT(',', {text}, ',')"), |rest, label| {
            format!("REPLACE({rest}, {}, ',')", sql::string(&format!(",{label},")))
        });
        format!("{text} <> '' AND {rest} <> ','")
    })
}
