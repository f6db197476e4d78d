//! Hashes of rows, which are equal where the values are, whatever types hold them.

use std::hash::{DefaultHasher, Hasher};

use spanfeed_core::key::Readable;
use spanfeed_schema::{
    Column, ColumnType, DateTime, Decimal, Image, ImageRef, TableSchema, Time, Value, Zone, sql,
    text,
};

use super::json;

/// Of each string in a row without a key, this much is kept to name the row.
const NAMING_BYTES_MAX: usize = 40;

/// Stands for a row's key, or for the whole of a row without one. It is wide enough that no two meet.
pub(super) type RowId = u128;

pub(super) struct Digester {
    columns: Vec<Column>,
    roles: Vec<Role>,
    /// In the sink's order. Empty if the table has no key.
    key: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digest {
    pub id: RowId,
    pub hash: u64,
    pub row_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Key,
    Value,
}

impl Digester {
    pub fn new(schema: &TableSchema, key: &[usize]) -> Self {
        let role =
            |at: usize| if key.is_empty() || key.contains(&at) { Role::Key } else { Role::Value };
        Self {
            columns: schema.columns.clone(),
            roles: (0..schema.columns.len()).map(role).collect(),
            key: key.to_vec(),
        }
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// `scratch` only saves allocations.
    pub fn digest(&self, row: ImageRef<'_>, scratch: &mut Image) -> Digest {
        scratch.clear();
        self.push_all(Role::Key, row, scratch);
        let key = scratch.view().as_bytes();
        let id = (u128::from(hash(0, key)) << 64) | u128::from(hash(1, key));
        self.push_all(Role::Value, row, scratch);
        Digest { id, hash: hash(2, scratch.view().as_bytes()), row_bytes: row.as_bytes().len() }
    }

    /// The row's key. Without one, enough of its values to name it.
    pub fn key_of(&self, row: ImageRef<'_>) -> Image {
        if self.has_key() {
            return self.key.iter().filter_map(|&at| row.values().nth(at)).collect();
        }
        let mut image = Image::default();
        for value in row.values() {
            image.push(match value.as_bytes() {
                Some(bytes) => Value::Bytes(&bytes[..bytes.len().min(NAMING_BYTES_MAX)]),
                None => value,
            });
        }
        image
    }

    /// Takes what [`Self::key_of`] gave.
    pub fn describe_key(&self, key: ImageRef<'_>, zone: &Zone) -> String {
        let places =
            if self.has_key() { self.key.clone() } else { (0..self.roles.len()).collect() };
        let parts = places.into_iter().zip(key.values()).map(|(at, value)| {
            let column = &self.columns[at];
            format!("{}={}", sql::name(&column.name), show_as(column, zone.show(column, value)))
        });
        format!("({})", Vec::from_iter(parts).join(", "))
    }

    pub fn differing_columns(&self, one: ImageRef<'_>, other: ImageRef<'_>) -> Vec<usize> {
        let mut differing = Vec::new();
        for (at, (one, other)) in one.values().zip(other.values()).enumerate() {
            let [one, other] = [one, other].map(|value| {
                let mut image = Image::default();
                push_normal(&self.columns[at], value, &mut image);
                image
            });
            if one != other {
                differing.push(at);
            }
        }
        differing
    }

    fn push_all(&self, role: Role, row: ImageRef<'_>, out: &mut Image) {
        for (at, value) in row.values().enumerate() {
            if self.roles[at] == role {
                push_normal(&self.columns[at], value, out);
            }
        }
    }
}

/// Pushes the one form that `value` has in all the types that can hold the source's `column`.
fn push_normal(column: &Column, value: Value<'_>, out: &mut Image) {
    let is_document = matches!(column.kind, ColumnType::Json | ColumnType::Vector);
    match value {
        Value::Int(number) if number >= 0 => out.push(Value::UInt(number.cast_unsigned())),
        // The sum turns -0 into 0. SQL takes them for equal, and not every column can store both.
        Value::Float(number) => out.push(Value::Double(f64::from(number) + 0.0)),
        Value::Double(number) => out.push(Value::Double(number + 0.0)),
        Value::Decimal(decimal) => push_decimal(decimal, out),
        Value::Date(moment) | Value::DateTime(moment) => {
            out.push(Value::DateTime(DateTime { fraction_digits: 0, ..moment }));
        }
        Value::Time(time) => out.push(Value::Time(Time { fraction_digits: 0, ..time })),
        Value::Bytes(text) | Value::Json(text) if is_document => {
            out.write_json(|out| json::write_normal(text, out));
        }
        _ => out.push(value),
    }
}

fn push_decimal(decimal: Decimal<'_>, out: &mut Image) {
    let (whole, fraction) = decimal.significant_digits();
    let size = if whole.is_empty() { Some(0) } else { text::parse::<u64>(whole) };
    let integer = match size {
        Some(size) if !decimal.is_negative() || size == 0 => Some(Value::UInt(size)),
        Some(size) => 0i64.checked_sub_unsigned(size).map(Value::Int),
        None => None,
    };
    match integer {
        Some(integer) if fraction.is_empty() => out.push(integer),
        _ => out.write_decimal(|out| {
            out.extend(decimal.is_negative().then_some(b'-'));
            out.extend_from_slice(whole);
            out.push(b'.');
            out.extend_from_slice(fraction);
        }),
    }
}

fn hash(salt: u8, bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write_u8(salt);
    hasher.write(bytes);
    hasher.finish()
}

/// As a client of the source would see it. What only the target's wider type can hold stays as it is.
fn show_as(column: &Column, value: Value<'_>) -> String {
    let labels = column.labels.len();
    let has_labels = |number: u64| match column.kind {
        ColumnType::Enum => number <= labels as u64,
        ColumnType::Set => (u64::BITS - number.leading_zeros()) as usize <= labels,
        _ => false,
    };
    match value {
        Value::Double(number)
            if column.kind == ColumnType::Float && f64::from(number as f32) == number =>
        {
            show(Value::Float(number as f32))
        }
        _ if value.as_u64().is_some_and(has_labels) => {
            show(Value::Bytes(value.label(column).as_bytes()))
        }
        _ => show(value),
    }
}

fn show(value: Value<'_>) -> String {
    let text = value.to_text();
    match value {
        Value::Null => "NULL".into(),
        Value::Int(_) | Value::UInt(_) | Value::Float(_) | Value::Double(_) | Value::Decimal(_) => {
            Readable(&text).to_string()
        }
        _ => format!("\"{}\"", Readable(&text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ColumnType::{
        BigInt, Char, Date, Datetime, Decimal, Double, Float, Int, Json, LongText, Text, Time,
        Timestamp, Varchar, Vector,
    };

    fn column(kind: ColumnType) -> Column {
        Column { name: format!("{kind:?}"), kind, ..Column::default() }
    }

    fn digester(kinds: &[ColumnType], key: &[usize]) -> Digester {
        let columns = kinds.iter().copied().map(column).collect();
        Digester::new(&TableSchema { columns, ..TableSchema::default() }, key)
    }

    fn digest(digester: &Digester, values: &[Value<'_>]) -> (RowId, u64) {
        let row = Image::from_iter(values.iter().copied());
        let Digest { id, hash, .. } = digester.digest(row.view(), &mut Image::default());
        (id, hash)
    }

    #[test]
    fn a_wider_type_changes_no_digest_and_one_digit_does() {
        for (source, text, target, same, other) in [
            (Int, "-5", Decimal, "-5.00", "-5.01"),
            (Int, "0", Decimal, "-0.0", "0.1"),
            (
                BigInt,
                "-9223372036854775808",
                Decimal,
                "-9223372036854775808",
                "9223372036854775808",
            ),
            (Decimal, "1.50", Decimal, "001.5000", "15.0"),
            (Decimal, "-0.5", Decimal, "-0.50", "0.50"),
            (Float, "0.1", Double, "0.10000000149011612", "0.1"),
            (Double, "-0", Double, "0", "5e-324"),
            (Date, "2024-05-06", Datetime, "2024-05-06 00:00:00", "2024-05-06 00:00:01"),
            (
                Timestamp,
                "2024-05-06 07:08:09.1",
                Timestamp,
                "2024-05-06 07:08:09.100",
                "2024-05-06 07:08:09.101",
            ),
            (Time, "-01:00:00", Time, "-01:00:00.000", "01:00:00.000"),
            (
                Json,
                r#"{"aa": 2, "b": 1}"#,
                LongText,
                r#"{"b": 1, "aa": 2.0}"#,
                r#"{"b": 1, "aa": 2.1}"#,
            ),
            (Vector, "[1,2.5]", LongText, "[1,2.5]", "[1,2.6]"),
            (Char, "a", Varchar, "a", "a "),
            (Varchar, "[1]", Text, "[1]", "[1.0]"),
        ] {
            let digester = digester(&[source], &[0]);
            let of = |kind, text: &str| {
                digest(&digester, &[Value::from_text(&column(kind), text.as_bytes())])
            };
            assert_eq!(of(source, text), of(target, same), "{source:?} {text}");
            assert_ne!(of(source, text).0, of(target, other).0, "{source:?} {text}");
        }
    }

    #[test]
    fn a_key_shows_as_a_client_of_the_source_would_see_it() {
        let zone = Zone::named("+09:00").unwrap();
        let noon = Value::from_text(&column(Timestamp), b"2020-07-01 12:00:00");
        for (kind, value, shown) in [
            (Float, Value::Double(f64::from(0.1f32)), "0.1"),
            (Float, Value::Double(0.123456789012), "0.123456789012"),
            (ColumnType::Enum, Value::UInt(2), r#""b""#),
            (ColumnType::Enum, Value::UInt(3), "3"),
            (ColumnType::Set, Value::UInt(3), r#""a,b""#),
            (ColumnType::Set, Value::UInt(4), "4"),
            (Timestamp, noon, r#""2020-07-01 21:00:00""#),
            (Datetime, noon, r#""2020-07-01 12:00:00""#),
        ] {
            let mut digester = digester(&[kind], &[0]);
            digester.columns[0].labels = vec!["a".into(), "b".into()];
            let key = Image::from_iter([value]);
            assert_eq!(digester.describe_key(key.view(), &zone), format!("(`{kind:?}`={shown})"));
        }
    }

    #[test]
    fn the_id_covers_the_key_and_the_hash_every_column() {
        let keyed = digester(&[Int, Varchar], &[0]);
        let row = [Value::Int(1), Value::Bytes(b"")];
        let (id, hash) = digest(&keyed, &row);
        let with_null = [row[0], Value::Null];
        assert_eq!(digest(&keyed, &with_null).0, id);
        assert_ne!(digest(&keyed, &with_null).1, hash);
        let [one, other] = [row, with_null].map(Image::from_iter);
        assert_eq!(keyed.differing_columns(one.view(), other.view()), [1]);
        assert_eq!(
            keyed.describe_key(keyed.key_of(one.view()).view(), &Zone::default()),
            "(`Int`=1)"
        );

        let keyless = digester(&[Int, Varchar], &[]);
        assert_ne!(digest(&keyless, &row).0, digest(&keyless, &with_null).0);
        let name = keyless.describe_key(keyless.key_of(one.view()).view(), &Zone::default());
        assert_eq!(name, "(`Int`=1, `Varchar`=\"\")");
    }
}
