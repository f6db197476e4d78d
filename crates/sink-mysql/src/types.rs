//! Whether one column can take the place of another.

use spanfeed_schema::{Column, ColumnType, Flags};

/// Whether `wide` stores every value of `narrow` as it is. NULL is left aside.
pub(crate) fn holds(wide: &Column, narrow: &Column) -> bool {
    let has_digits = wide.fraction_digits() >= narrow.fraction_digits();
    let has_sign = !wide.has(Flags::UNSIGNED) || narrow.has(Flags::UNSIGNED);
    match (wide.kind, narrow.kind) {
        (to, from) if to.is_integer() && from.is_integer() => {
            has_sign && magnitude_bits(wide) >= magnitude_bits(narrow)
        }
        (ColumnType::Decimal, from) if from.is_integer() || from == ColumnType::Decimal => {
            has_sign && whole_digits(wide) >= whole_digits(narrow) && scale(wide) >= scale(narrow)
        }
        (ColumnType::Float | ColumnType::Double, ColumnType::Float)
        | (ColumnType::Double, ColumnType::Double) => {
            has_sign && (rounding(wide).is_none() || is_same_type(wide, narrow))
        }
        (ColumnType::Bit, ColumnType::Bit) => wide.length.max(1) >= narrow.length.max(1),
        (ColumnType::Year, ColumnType::Year)
        | (ColumnType::Date | ColumnType::Datetime, ColumnType::Date) => true,
        (ColumnType::Datetime | ColumnType::Timestamp | ColumnType::Time, from) => {
            wide.kind == from && has_digits
        }
        // Their cells are numbers, so each label must keep its place.
        (ColumnType::Enum | ColumnType::Set, from) => {
            let mut pairs = wide.labels.iter().zip(&narrow.labels);
            wide.kind == from
                && wide.labels.len() >= narrow.labels.len()
                && pairs.all(|(one, other)| may_be_same_label(one, other))
        }
        (ColumnType::Json, ColumnType::Json) => true,
        (ColumnType::Vector, ColumnType::Vector) => {
            wide.length <= 0 || wide.length == narrow.length
        }
        (ColumnType::LongText, ColumnType::Json) => wide.charset() == "utf8mb4",
        (ColumnType::LongText | ColumnType::MediumText, ColumnType::Vector) => true,
        (to, from) if to.is_string() && from.is_string() => holds_strings(wide, narrow),
        _ => false,
    }
}

/// Whether the two differ at most in how a server shows them.
pub(crate) fn is_same_type(one: &Column, other: &Column) -> bool {
    let is_alike = one.kind == other.kind
        && one.type_attributes() == other.type_attributes()
        && (!one.has_charset() || one.collation == other.collation);
    match one.kind {
        ColumnType::Float | ColumnType::Double => is_alike && rounding(one) == rounding(other),
        _ => is_alike && holds(one, other) && holds(other, one),
    }
}

/// Whether two values that differ in `source` differ in `target` too.
pub(crate) fn tells_apart(target: &Column, source: &Column) -> bool {
    let to = &*target.collation;
    let from = &*source.collation;
    let rules = |collation: &str| collation.replacen("utf8mb4_", "utf8_", 1);
    !target.kind.is_string()
        || target.holds_bytes()
        || from.is_empty()
        || rules(to) == rules(from)
        || (to.ends_with("_bin") && (!pads(target) || pads(source)))
}

/// Whether spaces at the end of a value do not count.
pub(crate) fn pads(column: &Column) -> bool {
    column.has_charset()
        && !["_0900_", "_nopad_"].iter().any(|mark| column.collation.contains(mark))
}

fn holds_strings(wide: &Column, narrow: &Column) -> bool {
    // TiDB's `latin1` is bytes in all but name.
    let keeps_bytes =
        wide.holds_bytes() && wide.kind != ColumnType::Char && narrow.charset() == "latin1";
    if wide.holds_bytes() != narrow.holds_bytes() && !keeps_bytes {
        return false;
    }
    let has_characters = wide.holds_bytes()
        || [narrow.charset(), "utf8mb4"].contains(&wide.charset())
        || ["ascii", ""].contains(&narrow.charset());
    has_characters
        && match wide.kind {
            // BINARY pads its values, and CHAR trims them.
            ColumnType::Char if wide.holds_bytes() => {
                narrow.kind == ColumnType::Char && size(wide) == size(narrow)
            }
            ColumnType::Char => narrow.kind == ColumnType::Char && size(wide) >= size(narrow),
            ColumnType::Varchar => size(wide) >= size(narrow),
            _ if narrow.kind.is_long() => size(wide) >= size(narrow),
            _ => size(wide) >= size(narrow) * character_bytes_max(wide),
        }
}

/// In characters for CHAR and VARCHAR, and in bytes for the rest.
pub(crate) fn size(column: &Column) -> i64 {
    match column.kind {
        ColumnType::TinyText => (1 << 8) - 1,
        ColumnType::Text => (1 << 16) - 1,
        ColumnType::MediumText => (1 << 24) - 1,
        ColumnType::LongText => (1 << 32) - 1,
        _ if column.length < 0 => 1,
        _ => column.length,
    }
}

fn character_bytes_max(column: &Column) -> i64 {
    match column.charset() {
        _ if column.holds_bytes() => 1,
        "ascii" | "latin1" => 1,
        "gbk" => 2,
        "utf8" => 3,
        _ => 4,
    }
}

fn magnitude_bits(integer: &Column) -> u32 {
    let bits = match integer.kind {
        ColumnType::TinyInt => 8,
        ColumnType::SmallInt => 16,
        ColumnType::MediumInt => 24,
        ColumnType::Int => 32,
        _ => 64,
    };
    bits - u32::from(!integer.has(Flags::UNSIGNED))
}

fn whole_digits(number: &Column) -> i64 {
    match number.kind {
        ColumnType::Decimal if number.length > 0 => number.length - scale(number),
        ColumnType::Decimal => 10,
        _ => i64::from((1u128 << magnitude_bits(number)).ilog10() + 1),
    }
}

fn scale(number: &Column) -> i64 {
    if number.kind == ColumnType::Decimal { number.scale.max(0) } else { 0 }
}

/// The digits of `FLOAT(m, d)`.
pub(crate) fn rounding(float: &Column) -> Option<(i64, i64)> {
    (float.length > 0 && float.scale >= 0).then_some((float.length, float.scale))
}

/// Servers show escapes in different ways, and MySQL shows `?` for a character of four bytes.
fn may_be_same_label(one: &str, other: &str) -> bool {
    let unescaped = |character: char| match character {
        '\\' => None,
        '\n' => Some('n'),
        '\r' => Some('r'),
        '\0' => Some('0'),
        _ => Some(character),
    };
    let [one, other] =
        [one, other].map(|label| Vec::from_iter(label.chars().filter_map(unescaped)));
    let may_be_same = |(one, other): (&char, &char)| {
        one == other || (*one.min(other) == '?' && one.max(other).len_utf8() == 4)
    };
    one.len() == other.len() && one.iter().zip(&other).all(may_be_same)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target_table::parse_type;

    /// A type, and perhaps a slash and its collation.
    fn column(text: &str) -> Column {
        let (text, collation) = text.split_once('/').unwrap_or((text, "utf8mb4_bin"));
        Column { collation: collation.into(), ..parse_type(text).unwrap() }
    }

    #[test]
    fn a_wider_type_holds_a_narrower_one_and_never_the_reverse() {
        for (wide, narrow) in [
            ("bigint", "int unsigned"),
            ("decimal(20,0)", "bigint unsigned"),
            ("decimal(12,4)", "decimal(10,2)"),
            ("double", "float"),
            ("float", "float(5,2)"),
            ("datetime(6)", "datetime(3)"),
            ("enum('a','b','c')", "enum('a','b')"),
            ("varchar(5)", "char(5)"),
            ("varchar(5)", "varchar(5)/utf8_bin"),
            ("text", "varchar(16383)"),
            ("varbinary(4)", "binary(4)"),
            ("longtext", "json"),
        ] {
            assert!(holds(&column(wide), &column(narrow)), "{wide} holds {narrow}");
            assert!(!holds(&column(narrow), &column(wide)), "{narrow} does not hold {wide}");
        }
    }

    #[test]
    fn some_types_hold_neither_way() {
        for (one, other) in [
            ("int", "int unsigned"),
            ("decimal(10,4)", "decimal(10,2)"),
            ("enum('a','b')", "enum('b','a')"),
            ("datetime", "timestamp"),
            ("binary(4)", "binary(5)"),
            ("blob", "text"),
        ] {
            assert!(!holds(&column(one), &column(other)), "{one}, {other}");
            assert!(!holds(&column(other), &column(one)), "{other}, {one}");
        }
    }

    #[test]
    fn a_collation_may_be_stricter_than_the_sources_and_no_looser() {
        let tells = |target: &str, source: &str| {
            tells_apart(&column(&format!("text/{target}")), &column(&format!("text/{source}")))
        };
        assert!(tells("utf8mb4_bin", "utf8mb4_general_ci"));
        assert!(tells("utf8mb4_0900_bin", "utf8mb4_bin"));
        assert!(tells("utf8mb4_general_ci", "utf8_general_ci"));
        assert!(!tells("utf8mb4_0900_ai_ci", "utf8mb4_bin"));
        assert!(!tells("utf8mb4_bin", "utf8mb4_0900_ai_ci"));
        assert!(!tells("utf8mb4_unicode_ci", "utf8mb4_general_ci"));
    }
}
