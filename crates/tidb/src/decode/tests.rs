use serde_json::json;
use spanfeed_schema::{ColumnType, Value};

use super::*;

/// Decodes a row of a table whose one column, with id 2, has this type.
fn cell(field: serde_json::Value, value: &[u8]) -> Result<String, String> {
    let info = json!({"cols": [{"id": 2, "name": "c", "state": 5, "type": field}]});
    let decoder = Decoder::new(&serde_json::from_value(info).unwrap(), "d", 1, &Zone::default())?;
    let mut image = Image::default();
    decoder.decode(&keys::record(1, 1), value, spanfeed_core::Ts(1), &mut image)?;
    let texts = image.view().values().map(Value::to_text);
    Ok(texts.map(|text| String::from_utf8_lossy(&text).into_owned()).collect())
}

fn second_format(data: &[u8]) -> Vec<u8> {
    [&[0x80, 0, 1, 0, 0, 0, 2][..], &(data.len() as u16).to_le_bytes(), data].concat()
}

const SAMPLES: [(u8, i64, &str, &str); 13] = [
    (1, 0, "c8", "-56"),
    (3, 0, "c800", "200"),
    (5, -1, "4007ffffffffffff", "-1.5"),
    (11, 1, "00d197a6", "-00:00:01.5"),
    (12, 3, "c0d40109724cb319", "2024-05-06 07:08:09.120"),
    (7, 0, "00", "0000-00-00 00:00:00"),
    (246, 2, "06027b2dc7", "-1234.56"),
    (246, 1, "0c018c0000002205", "12000000034.5"),
    (246, 2, "020285", "0.05"),
    (225, 0, "020000000000803f00000040", "[1,2]"),
    (247, 0, "09", "0"),
    (245, 0, "01010000001c0000001300000001000914000000610100000000000000", r#"{"a": 1}"#),
    (245, 0, "03010000000d0000000401000000", "[true]"),
];

#[test]
fn stored_values_print_as_tidb_prints_them() {
    for (kind, scale, data, text) in SAMPLES {
        let value = second_format(&hex::decode(data).unwrap());
        assert_eq!(cell(json!({"Tp": kind, "Decimal": scale}), &value).as_deref(), Ok(text));
    }
}

#[test]
fn json_that_contains_itself_is_refused() {
    let value = second_format(&hex::decode("03020000001200000003000000000300000000").unwrap());
    assert!(cell(json!({"Tp": 245}), &value).unwrap_err().contains("refers to itself"));
}

#[test]
fn a_document_or_a_vector_with_a_number_that_json_cannot_spell_is_refused() {
    for (kind, data) in [(245, "0b000000000000f87f"), (225, "010000000000807f")] {
        let value = second_format(&hex::decode(data).unwrap());
        assert!(cell(json!({"Tp": kind}), &value).unwrap_err().contains("not finite"));
    }
}

#[test]
fn a_default_that_its_type_cannot_hold_is_no_value() {
    let cell = |kind, text| literal(&spanfeed_schema::Column { kind, ..Default::default() }, text);
    assert_eq!(cell(ColumnType::Time, "-838:59:59").as_deref(), Some("-838:59:59"));
    for (kind, text) in [
        (ColumnType::Time, "-838:9:2147483647.31800"),
        (ColumnType::Time, "2562047788:00:54.999999"),
        (ColumnType::Float, "1e39"),
        (ColumnType::Double, "NaN"),
        (ColumnType::Decimal, "inf"),
    ] {
        assert_eq!(cell(kind, text), None, "{text}");
    }
}

#[test]
fn damaged_rows_are_errors_and_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..20_000 {
        let (kind, scale, data, _) = SAMPLES[random.usize(..SAMPLES.len())];
        let data = hex::decode(data).unwrap();
        let first_format = [&[8, 4, random.u8(..0x16)], &data[..]].concat();
        let mut value = if random.bool() { second_format(&data) } else { first_format };
        let at = random.usize(..value.len());
        value[at] = random.u8(..);
        value.truncate(random.usize(1..2 * value.len()));
        refused += usize::from(cell(json!({"Tp": kind, "Decimal": scale}), &value).is_err());
    }
    assert!(refused > 5000, "{refused}");
}
