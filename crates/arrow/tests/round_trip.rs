//! Values on their way to a Parquet file and back.

use std::sync::Arc;

use arrow_schema::Schema;
use spanfeed_arrow::{
    ColumnsBuilder, ParquetWriter, Types, read_images, read_parquet, writer_properties,
};
use spanfeed_core::Result;
use spanfeed_schema::ColumnType::*;
use spanfeed_schema::{Column, ColumnType, Flags, Image, Value};

fn column(kind: ColumnType, length: i64, scale: i64, flags: u8) -> Column {
    let labels = ["a", "b", "c"].map(String::from).to_vec();
    Column {
        name: "c".into(),
        kind,
        length,
        scale,
        flags: Flags(flags),
        labels,
        ..Column::default()
    }
}

/// Writes each text and a null to a Parquet file, and checks that the same values come back.
fn round_trip(types: Types, column: &Column, texts: &[&[u8]]) -> Result<()> {
    let values = texts.iter().map(|text| Value::from_text(column, text));
    let values = Vec::from_iter(values.chain([Value::Null]));
    let columns = std::slice::from_ref(column);
    let mut builder = ColumnsBuilder::new(columns, types);
    for value in &values {
        builder.push([*value])?;
    }
    let schema = Arc::new(Schema::new(vec![types.field(column)]));
    let mut writer = ParquetWriter::new(schema, writer_properties().build())?;
    writer.write(builder.finish())?;

    let batch = read_parquet(writer.finish()?)?.next().unwrap()?;
    let expected = Vec::from_iter(values.iter().map(|value| Image::from_iter([*value])));
    assert_eq!(read_images(columns, batch.columns())?, expected, "{}", column.full_type());
    Ok(())
}

#[test]
fn the_extremes_of_every_type_come_back_from_a_file() {
    let nines = "9".repeat(35);
    let widest = format!("-{nines}.999 {nines}.999");
    let too_wide = format!("-{nines}.{}", "9".repeat(30));
    for (column, data_type, texts) in [
        (column(TinyInt, 4, 0, 0), "Int32", "-128 127"),
        (column(Int, 11, 0, 0), "Int32", "-2147483648 2147483647"),
        (column(Int, 10, 0, Flags::UNSIGNED), "Int64", "0 4294967295"),
        (column(BigInt, 20, 0, 0), "Int64", "-9223372036854775808 9223372036854775807"),
        (column(BigInt, 20, 0, Flags::UNSIGNED), "Decimal128(20, 0)", "0 18446744073709551615"),
        (column(Bit, 63, 0, 0), "Int64", "9223372036854775807"),
        (column(Bit, 64, 0, 0), "Decimal128(20, 0)", "18446744073709551615"),
        (column(Year, 4, 0, Flags::UNSIGNED), "Int32", "0 2155"),
        (column(Float, -1, -1, 0), "Float32", "-0 0.1 3.4028235e38"),
        (column(Double, -1, -1, 0), "Float64", "-0 5e-324 1.7976931348623157e308"),
        (column(Decimal, 1, 0, 0), "Decimal128(1, 0)", "-9 0"),
        (column(Decimal, 5, 5, 0), "Decimal128(5, 5)", "-0.00001 0.00000 0.99990"),
        (column(Decimal, 38, 3, 0), "Decimal128(38, 3)", &widest),
        (column(Decimal, 65, 30, 0), "Utf8", &too_wide),
        (column(Date, 10, 0, 0), "Date32", "0000-01-01 1969-12-31 9999-12-31"),
        (column(Time, 10, 2, 0), "Int64", "-838:59:59.00 00:00:00.01"),
        (column(Enum, -1, 0, 0), "Utf8", "0 1 3"),
        (column(Set, -1, 0, 0), "Utf8", "0 5 7"),
        (column(Json, -1, 0, 0), "Utf8", "null [\"\\u0000\"]"),
        (column(Varchar, 9, 0, 0), "Utf8", " \0\n\"', é😀"),
    ] {
        assert_eq!(Types::default().data_type(&column).to_string(), data_type);
        let texts = Vec::from_iter(texts.split(' ').map(str::as_bytes));
        round_trip(Types::default(), &column, &texts).unwrap();
    }
    let moments: [&[u8]; 2] = [b"1969-12-31 23:59:59.999999", b"9999-12-31 23:59:59.999999"];
    for kind in [Datetime, Timestamp] {
        round_trip(Types::default(), &column(kind, 26, 6, 0), &moments).unwrap();
    }
    round_trip(Types::default(), &column(Text, 9, 0, Flags::BINARY), &[b"\xff\0", b""]).unwrap();
}

#[test]
fn what_the_natural_type_cannot_hold_is_refused_with_the_setting_that_carries_it() {
    let latin1 = Column { collation: "latin1_bin".into(), ..column(Varchar, 9, 0, 0) };
    for (column, text, advice) in [
        (column(Date, 10, 0, 0), &b"2023-02-31"[..], "dates-as-text"),
        (column(Timestamp, 19, 0, 0), b"0000-00-00 00:00:00", "dates-as-text"),
        (latin1, b"caf\xe9", "latin1-as-binary"),
    ] {
        let error = round_trip(Types::default(), &column, &[text]).unwrap_err().to_string();
        assert!(error.contains("column \"c\"") && error.contains(advice), "{error}");
        let lenient = Types { dates_as_text: true, latin1_as_binary: true };
        round_trip(lenient, &column, &[text]).unwrap();
    }
}

#[test]
fn a_number_is_never_rounded_or_cut() {
    for (column, text) in [
        (column(Decimal, 4, 2, 0), "1.234"),
        (column(Decimal, 4, 2, 0), "-100.00"),
        (column(Int, 11, 0, 0), "2147483648"),
        (column(Int, 11, 0, 0), "seven"),
    ] {
        let error = round_trip(Types::default(), &column, &[text.as_bytes()]).unwrap_err();
        assert!(error.to_string().contains("holds a value that is no"), "{error}");
    }
}

#[test]
fn a_damaged_file_is_an_error() {
    assert!(read_parquet(b"PAR1 and no more"[..].into()).is_err());
}
