//! One record of TiCDC's redo log.

use rmpv::ValueRef;
use spanfeed_core::Ts;
use spanfeed_schema::{Action, Column, ColumnType, Ddl, Flags, Image, TableSchema, Value, Zone};

const MALFORMED: &str = "a record lacks a field";
const UNEVEN: &str = "the lists of a row's columns disagree";

pub(crate) enum Event {
    Row {
        table: TableSchema,
        old: Image,
        new: Image,
    },
    /// With its place among those of its ts.
    Ddl(u64, Ddl),
}

impl Event {
    pub fn read(record: &ValueRef<'_>, zone: &Zone) -> Result<(Ts, Self), String> {
        let is_row = field(record, "type").as_u64().ok_or(MALFORMED)? == 1;
        let part = field(record, if is_row { "row" } else { "ddl" });
        let inner = field(part, if is_row { "row" } else { "ddl" });
        let ts = Ts(field(inner, "commit-ts").as_u64().ok_or(MALFORMED)?);
        let names = if is_row { field(inner, "table") } else { field(part, "table-name") };
        let db = text(field(names, "db-name"));
        let name = text(field(names, "tbl-name"));
        if !is_row {
            let action =
                field(part, "type").as_u64().and_then(|it| it.try_into().ok()).ok_or(MALFORMED)?;
            let ddl = Ddl {
                action: Action(action),
                db,
                table: name,
                query: text(field(inner, "query")),
                ..Ddl::default()
            };
            return Ok((ts, Self::Ddl(field(inner, "seq").as_u64().unwrap_or(0), ddl)));
        }
        let mut table = TableSchema { db, name, ..TableSchema::default() };
        let mut image = |which| -> Result<Image, String> {
            let mut image = Image::default();
            let mut columns = Vec::new();
            let abouts = list(inner, which);
            let values = list(part, which);
            if abouts.len() != values.len() {
                return Err(UNEVEN.into());
            }
            // A virtual column leaves a hole.
            for (about, value) in abouts.iter().zip(values).filter(|(it, _)| **it != ValueRef::Nil)
            {
                let byte = |of, name| {
                    field(of, name).as_u64().and_then(|it| u8::try_from(it).ok()).ok_or(MALFORMED)
                };
                let kind = ColumnType::try_from(byte(about, "type")?)?;
                let flags = Flags(byte(value, "flag")?);
                let column =
                    Column { name: text(field(about, "name")), kind, flags, ..Column::default() };
                image.push(zone.read(&column, read_value(&column, value)?));
                columns.push(column);
            }
            if !columns.is_empty() {
                let names = columns.iter().map(|column| &column.name);
                if !table.columns.is_empty() && names.ne(table.columns.iter().map(|it| &it.name)) {
                    return Err(UNEVEN.into());
                }
                table.columns = columns;
            }
            Ok(image)
        };
        let old = image("pre-columns")?;
        let new = image("columns")?;
        if table.columns.is_empty() {
            return Err(MALFORMED.into());
        }
        Ok((ts, Self::Row { table, old, new }))
    }
}

/// Nil if there is none.
pub(super) fn field<'a>(map: &'a ValueRef<'a>, name: &str) -> &'a ValueRef<'a> {
    let ValueRef::Map(fields) = map else { return &ValueRef::Nil };
    let is_named =
        |key: &ValueRef<'_>| matches!(key, ValueRef::String(key) if key.as_str() == Some(name));
    fields.iter().find(|(key, _)| is_named(key)).map_or(&ValueRef::Nil, |(_, value)| value)
}

fn list<'a>(map: &'a ValueRef<'a>, name: &str) -> &'a [ValueRef<'a>] {
    if let ValueRef::Array(items) = field(map, name) { items } else { &[] }
}

fn text(value: &ValueRef<'_>) -> String {
    if let ValueRef::String(text) = value {
        String::from_utf8_lossy(text.as_bytes()).into()
    } else {
        String::new()
    }
}

fn read_value<'a>(column: &Column, value: &'a ValueRef<'a>) -> Result<Value<'a>, &'static str> {
    const UNKNOWN: &str = "a column's value is of an unknown kind";
    if *field(value, "value-is-empty-bytes") == ValueRef::Boolean(true) {
        return Ok(Value::from_text(column, b""));
    }
    Ok(match field(value, "column") {
        ValueRef::Nil => Value::Null,
        ValueRef::Integer(number) => {
            Value::integer(column, || number.as_i64(), || number.as_u64()).ok_or(UNKNOWN)?
        }
        &ValueRef::F32(number) if number.is_finite() => Value::Float(number),
        &ValueRef::F64(number)
            if column.kind == ColumnType::Float && (number as f32).is_finite() =>
        {
            Value::Float(number as f32)
        }
        &ValueRef::F64(number) if number.is_finite() => Value::Double(number),
        ValueRef::String(text) => Value::from_text(column, text.as_bytes()),
        ValueRef::Binary(bytes) => Value::from_text(column, bytes),
        _ => return Err(UNKNOWN),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map<'a>(fields: Vec<(&'a str, ValueRef<'a>)>) -> ValueRef<'a> {
        ValueRef::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// Reads a row whose images have columns of these names, and so many new values.
    fn read(old: &[&'static str], new: &[&'static str], new_values: usize) -> Option<String> {
        let about = |names: &[&'static str]| {
            let column =
                |&name: &&'static str| map(vec![("name", name.into()), ("type", 3.into())]);
            ValueRef::Array(names.iter().map(column).collect())
        };
        let values = |count| ValueRef::Array(vec![map(vec![("flag", 0.into())]); count]);
        let inner = [("commit-ts", 9.into()), ("pre-columns", about(old)), ("columns", about(new))];
        let part = vec![
            ("row", map(inner.into())),
            ("pre-columns", values(old.len())),
            ("columns", values(new_values)),
        ];
        Event::read(&map(vec![("type", 1.into()), ("row", map(part))]), &Zone::default()).err()
    }

    #[test]
    fn a_row_whose_lists_disagree_is_damaged_and_loses_no_column_in_silence() {
        assert_eq!(read(&["a", "b"], &["a", "b"], 2), None);
        assert_eq!(read(&[], &["a", "b"], 1).as_deref(), Some(UNEVEN));
        assert_eq!(read(&["b", "a"], &["a", "b"], 2).as_deref(), Some(UNEVEN));
        assert_eq!(read(&[], &[], 0).as_deref(), Some(MALFORMED));
    }
}
