//! How to select a column so that all of its value comes back, and how to read the answer.

use spanfeed_schema::{Column, ColumnType, Family, Flags, Value, sql};

use crate::mapping::TableMapping;
use crate::target_table::TargetTable;

/// What MySQL's `latin1` has at 0x80 to 0x9f. Every other byte is the character of that number.
const LATIN1_SIGNS: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
/// TiDB turns a SET into a number by way of a DOUBLE.
const TIDB_SET_BITS_MAX: usize = f64::MANTISSA_DIGITS as usize;

pub(super) struct SelectedColumn {
    pub expression: String,
    /// An expression for the bytes of its text, if a collation could take other text for the same.
    exact: Option<String>,
    /// The type of the answer.
    column: Column,
    is_label: bool,
    converts_latin1: bool,
}

impl SelectedColumn {
    /// `None` if the target lacks the source's column at `at`.
    pub fn of(mapping: &TableMapping, target: &TargetTable, at: usize) -> Option<Self> {
        let source = &mapping.table.columns[at];
        let there = &target.column(&source.name)?.column;
        let is_wide_set = there.kind == ColumnType::Set && there.labels.len() > TIDB_SET_BITS_MAX;
        if mapping.unsure_labels.contains(&at) || (target.is_tidb && is_wide_set) {
            return Some(Self::by_label(source));
        }
        Some(Self::new(there, target.is_tidb))
    }

    pub fn value<'a>(&self, text: &'a [u8]) -> Value<'a> {
        if self.is_label {
            return self.number_of(text).map_or(Value::Bytes(text), Value::UInt);
        }
        Value::from_text(&self.column, text)
    }

    /// The condition that it shows `value` byte for byte. `None` if `=` says so.
    pub fn exact_match(&self, value: Value<'_>) -> Option<String> {
        let exact = self.exact.as_ref()?;
        let text = match value.as_bytes() {
            Some(text) => hex::encode(text),
            None if self.is_label && !value.is_null() => hex::encode(value.label(&self.column)),
            None => return None,
        };
        Some(format!("{exact} = x'{text}'"))
    }

    /// The sink writes text that is not UTF-8 as it is, and MySQL takes those bytes for `latin1`.
    pub fn shown_text(&self, text: &[u8]) -> Option<String> {
        if !self.converts_latin1 || str::from_utf8(text).is_ok() {
            return None;
        }
        let character = |&byte: &u8| {
            let sign = byte.checked_sub(0x80).and_then(|at| LATIN1_SIGNS.chars().nth(at.into()));
            sign.unwrap_or(byte.into())
        };
        Some(text.iter().map(character).collect())
    }

    fn new(there: &Column, is_tidb: bool) -> Self {
        let name = sql::name(&there.name);
        let is_text = there.kind.is_string() && there.has_charset();
        let is_latin1 = is_text && there.charset() == "latin1";
        let mut column = there.clone();
        let mut exact = is_text.then(|| utf8_bytes(&name));
        let expression = match there.kind.family() {
            Family::Label | Family::Bit | Family::Year => {
                column.flags.0 |= Flags::UNSIGNED;
                format!("CAST({name} AS UNSIGNED)")
            }
            // A FLOAT is shown with six digits, and has more.
            Family::Float => {
                column.kind = ColumnType::Double;
                format!("{name} + 0e0")
            }
            // TiDB keeps any bytes there, and would show `?` for those that are not UTF-8.
            _ if is_latin1 && is_tidb => exact.insert(format!("CAST({name} AS BINARY)")).clone(),
            _ => name,
        };
        Self { expression, exact, column, is_label: false, converts_latin1: is_latin1 && !is_tidb }
    }

    fn by_label(source: &Column) -> Self {
        Self {
            expression: sql::name(&source.name),
            exact: Some(utf8_bytes(&sql::name(&source.name))),
            column: source.clone(),
            is_label: true,
            converts_latin1: false,
        }
    }

    /// What the source stores for the labels in `text`. `None` if it lacks one.
    fn number_of(&self, text: &[u8]) -> Option<u64> {
        let place = |label: &[u8]| self.column.labels.iter().position(|it| it.as_bytes() == label);
        let number = match self.column.kind {
            ColumnType::Enum => place(text).map(|at| at as u64 + 1),
            _ => text
                .split(|byte| *byte == b',')
                .try_fold(0, |bits, label| Some(bits | 1u64.checked_shl(place(label)? as u32)?)),
        };
        number.or(text.is_empty().then_some(0))
    }
}

fn utf8_bytes(name: &str) -> String {
    format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)")
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::TableSchema;

    use super::*;
    use crate::target_table::{TargetColumn, parse_type};

    fn column(type_text: &str, collation: &str) -> Column {
        Column { name: "c".into(), collation: collation.into(), ..parse_type(type_text).unwrap() }
    }

    #[test]
    fn a_float_is_read_with_all_its_digits() {
        let selected = SelectedColumn::new(&column("float", ""), false);
        assert_eq!(selected.expression, "`c` + 0e0");
        assert_eq!(selected.value(b"0.10000000149011612"), Value::Double(0.1f32.into()));
    }

    #[test]
    fn only_mysql_reads_other_bytes_than_utf8_as_latin1() {
        let latin1 = column("varchar(9)", "latin1_bin");
        let mysql = SelectedColumn::new(&latin1, false);
        assert_eq!(mysql.shown_text(b"a\x80\x9f\xa0\xe9").as_deref(), Some("a€Ÿ\u{a0}é"));
        assert_eq!(mysql.shown_text("é".as_bytes()), None);
        assert_eq!(SelectedColumn::new(&latin1, true).shown_text(b"\xe9"), None);
    }

    #[test]
    fn a_key_of_text_or_of_unsure_labels_is_matched_by_its_bytes() {
        let expected = Some("CAST(CONVERT(`c` USING utf8mb4) AS BINARY) = x'62'");
        let text = SelectedColumn::new(&column("varchar(9)", "utf8mb4_bin"), false);
        assert_eq!(text.exact_match(Value::Bytes(b"b")).as_deref(), expected);
        let label = SelectedColumn::by_label(&column("enum('a','b')", ""));
        assert_eq!(label.exact_match(Value::UInt(2)).as_deref(), expected);
        assert_eq!(label.exact_match(Value::Null), None);
    }

    #[test]
    fn labels_that_the_target_does_not_show_whole_are_read_as_text_also_without_a_key() {
        let schema = TableSchema {
            columns: vec![column("enum('😀','😁')", "")],
            ..TableSchema::default()
        };
        let there = TargetColumn { column: column("enum('?','?')", ""), ..TargetColumn::default() };
        let target = TargetTable { columns: vec![there], ..TargetTable::default() };
        let selected =
            SelectedColumn::of(&TableMapping::new(&schema, &target), &target, 0).unwrap();
        assert_eq!(selected.expression, "`c`");
        assert_eq!(selected.value("😁".as_bytes()), Value::UInt(2));
    }

    #[test]
    fn labels_become_the_sources_numbers() {
        let set = SelectedColumn::by_label(&column("set('a','b','c')", ""));
        assert_eq!([set.value(b"a,c"), set.value(b"")], [Value::UInt(5), Value::UInt(0)]);
        assert_eq!(set.value(b"a,z"), Value::Bytes(b"a,z"));
        assert_eq!(
            SelectedColumn::by_label(&column("enum('a','b')", "")).value(b"b"),
            Value::UInt(2)
        );
    }
}
