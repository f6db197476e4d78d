//! Lines by eye, and there and back under every dialect.

use std::sync::Arc;

use futures::FutureExt;
use spanfeed_core::{Mode, Result, Ts};
use spanfeed_schema::{
    Column, ColumnType, DateTime, Flags, Image, PhysicalTable, RowValues, TableSchema, Value, Zone,
};
use spanfeed_sink::Options;
use spanfeed_tidb::keys;

use super::{CsvEncoder, CsvReader, Dialect};
use crate::format::{FileEncoder, ReadRow};

fn dialect(csv: serde_json::Value) -> Result<Dialect> {
    let mut options = Options::new("file:///x".parse().unwrap(), Mode::Table);
    options.file =
        Arc::new(serde_json::from_value(serde_json::json!({"sink": {"csv": csv}})).unwrap());
    Dialect::read(&options, "\r\n")?.checked()
}

fn column(kind: ColumnType) -> Column {
    Column { name: "c".into(), kind, ..Column::default() }
}

/// A change of row 7 of `d.t`, at ts 9.
fn encode(
    dialect: &Dialect,
    zone: &Zone,
    columns: &[Column],
    old: &[Value],
    new: &[Value],
) -> Result<Vec<u8>> {
    let schema = TableSchema {
        db: "d".into(),
        name: "t".into(),
        columns: columns.to_vec(),
        ..Default::default()
    };
    let encoder = CsvEncoder {
        dialect: dialect.clone(),
        zone: zone.clone(),
        allows_ambiguous_timestamps: false,
    };
    let table = Arc::new(PhysicalTable { id: 1, schema });
    let mut file = Box::new(Arc::new(encoder).begin_file(table, (0..columns.len()).collect()));
    let key = keys::record(1, 7);
    file.push(&RowValues {
        key: &key,
        ts: Ts(9),
        old: old.to_vec(),
        new: new.to_vec(),
        ..RowValues::default()
    })?;
    Ok(file.finish().now_or_never().unwrap()?.concat())
}

fn cell(csv: serde_json::Value, kind: ColumnType, value: Value) -> Result<String> {
    let line = encode(&dialect(csv)?, &Zone::default(), &[column(kind)], &[], &[value])?;
    Ok(String::from_utf8(line).unwrap().trim_end().rsplit(',').next().unwrap().to_owned())
}

#[test]
fn floats_are_spelt_as_go_prints_them() {
    for (value, expected) in [
        (Value::Double(0.0), "0"),
        (Value::Double(999_999.5), "999999.5"),
        (Value::Double(1e6), "1e+06"),
        (Value::Double(-1.5e300), "-1.5e+300"),
        (Value::Double(0.000_012), "1.2e-05"),
        (Value::Float(0.0001), "0.0001"),
    ] {
        assert_eq!(cell(serde_json::json!({}), ColumnType::Double, value).unwrap(), expected);
    }
}

#[test]
fn a_value_that_would_be_read_as_another_is_refused() {
    let bare = serde_json::json!({"quote": "", "null": "NULL"});
    let error = cell(bare, ColumnType::Varchar, Value::Bytes(b"NULL")).unwrap_err();
    assert!(error.to_string().contains("spelt as NULL is"), "{error}");

    let second_half_past_two = Value::DateTime(DateTime::parse(b"2024-10-27 01:30:00").unwrap());
    let berlin = Zone::named("Europe/Berlin").unwrap();
    let usual = dialect(serde_json::json!({})).unwrap();
    let error =
        encode(&usual, &berlin, &[column(ColumnType::Timestamp)], &[], &[second_half_past_two]);
    assert!(error.unwrap_err().to_string().contains("shows twice"));
}

#[test]
fn a_dialect_in_which_cells_could_run_together_is_refused() {
    for (name, value) in [
        ("delimiter", ""),
        ("delimiter", "...."),
        ("delimiter", "."),
        ("delimiter", "\n"),
        ("delimiter", "\""),
        ("quote", "''"),
        ("null", "a,b"),
        ("null", "0"),
    ] {
        let error = dialect(serde_json::json!({name: value})).unwrap_err().to_string();
        assert!(error.contains(name), "{name} = {value:?}: {error}");
    }
}

#[test]
fn any_text_comes_back_from_a_whole_line_and_nothing_from_a_part_of_one() {
    let binary = Column { flags: Flags(Flags::BINARY), ..column(ColumnType::Varchar) };
    let columns = [column(ColumnType::Varchar), binary, column(ColumnType::Text)];
    let zone = Zone::default();
    let mut random = fastrand::Rng::with_seed(1);
    for (delimiter, quote, null_text) in [
        (",", "\"", "\\N"),
        (",", "", "\\N"),
        ("||", "", "\\N"),
        ("|;|", "", "\\N"),
        ("\t", "'", ""),
        ("/", "", "\\N"),
    ] {
        let dialect = dialect(serde_json::json!({
            "delimiter": delimiter, "quote": quote, "null": null_text,
            "include-commit-ts": true, "output-old-value": true, "output-handle-key": true,
        }))
        .unwrap();
        let reader = CsvReader { dialect: &dialect, columns: &columns, zone: &zone };
        for _ in 0..200 {
            let texts = [(); 6].map(|()| {
                let text = (0..random.usize(..5))
                    .map(|_| *random.choice(b",\"'|;\t\\Nn\r\n\0\xff").unwrap());
                Some(Vec::from_iter(text)).filter(|_| random.u8(..8) > 0)
            });
            let values =
                texts.each_ref().map(|text| text.as_deref().map_or(Value::Null, Value::Bytes));
            let (old, new) = values.split_at(3);
            let lines = encode(&dialect, &zone, &columns, old, new).unwrap();
            let expected = ReadRow {
                ts: Ts(9),
                row_id: Some(7),
                is_update: true,
                old: Image::from_iter(old.iter().copied()),
                new: Image::from_iter(new.iter().copied()),
            };
            let mut input = &lines[..];
            assert_eq!(reader.take_row(&mut input), Ok(Some(expected)), "{}", lines.escape_ascii());
            assert!(input.is_empty());
            let mut part = &lines[..random.usize(..lines.len())];
            assert_eq!(reader.take_row(&mut part), Ok(None), "{}", lines.escape_ascii());
        }
    }
}
