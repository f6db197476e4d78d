//! From arrays back to rows.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, DecimalType, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use jiff::SignedDuration;
use spanfeed_core::{Error, Result};
use spanfeed_schema::{Column, ColumnType, DateTime, Family, Image, Time, Value};

use crate::MICROS_PER_DAY;

/// The reverse of [`ColumnsBuilder`](crate::ColumnsBuilder), whatever its [`Types`](crate::Types)
/// were. `arrays` has one array for each of `columns`.
pub fn read_images(columns: &[Column], arrays: &[ArrayRef]) -> Result<Vec<Image>> {
    let rows = arrays.first().map_or(0, |array| array.len());
    if arrays.len() != columns.len() || arrays.iter().any(|array| array.len() != rows) {
        return Err(Error::invalid("the rows do not have one value for each column"));
    }
    let mut images = vec![Image::default(); rows];
    for (column, array) in columns.iter().zip(arrays) {
        for (row, image) in images.iter_mut().enumerate() {
            push_cell(image, column, array, row).ok_or_else(|| {
                Error::invalid(format!(
                    "column {:?} holds a value of type {} that is no {}",
                    column.name,
                    array.data_type(),
                    column.full_type()
                ))
            })?;
        }
    }
    Ok(images)
}

fn push_cell(image: &mut Image, column: &Column, array: &ArrayRef, row: usize) -> Option<()> {
    if array.is_null(row) {
        image.push(Value::Null);
        return Some(());
    }
    let decimal_text;
    let value = match array.data_type() {
        DataType::Int32 => integer(column, array.as_primitive::<Int32Type>().value(row).into())?,
        DataType::Int64 => integer(column, array.as_primitive::<Int64Type>().value(row))?,
        DataType::Float32 => Value::Float(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => Value::Double(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale) => {
            let number = array.as_primitive::<Decimal128Type>().value(row);
            decimal_text = Decimal128Type::format_decimal(number, DECIMAL128_MAX_PRECISION, *scale);
            Value::from_text(column, decimal_text.as_bytes())
        }
        DataType::Date32 => {
            let days = i64::from(array.as_primitive::<Date32Type>().value(row));
            Value::Date(date_time(days.checked_mul(MICROS_PER_DAY)?, 0)?)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            Value::DateTime(date_time(micros, column.fraction_digits())?)
        }
        DataType::Utf8 if column.kind.family() == Family::Label => {
            Value::UInt(label_number(column, array.as_string::<i32>().value(row))?)
        }
        DataType::Utf8 => Value::from_text(column, array.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => Value::Bytes(array.as_binary::<i32>().value(row)),
        _ => return None,
    };
    image.push(value);
    Some(())
}

fn integer(column: &Column, number: i64) -> Option<Value<'static>> {
    if column.kind == ColumnType::Time {
        return Some(Value::Time(Time {
            micros: number,
            fraction_digits: column.fraction_digits(),
        }));
    }
    Value::integer(column, || Some(number), || number.try_into().ok())
}

fn date_time(unix_micros: i64, fraction_digits: u8) -> Option<DateTime> {
    let epoch = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let civil = epoch.checked_add(SignedDuration::from_micros(unix_micros)).ok()?;
    Some(DateTime {
        year: civil.year().try_into().ok()?,
        month: civil.month().cast_unsigned(),
        day: civil.day().cast_unsigned(),
        hour: civil.hour().cast_unsigned(),
        minute: civil.minute().cast_unsigned(),
        second: civil.second().cast_unsigned(),
        micros: civil.subsec_nanosecond().cast_unsigned() / 1000,
        fraction_digits,
    })
}

/// An ENUM's index, or a SET's bits.
fn label_number(column: &Column, text: &str) -> Option<u64> {
    let index = |label: &str| column.labels.iter().position(|it| it == label);
    if column.kind == ColumnType::Enum {
        // A lax SQL mode stores index 0 for a wrong label, and SQL shows that as empty.
        return index(text).map(|at| at as u64 + 1).or(text.is_empty().then_some(0));
    }
    if text.is_empty() {
        return Some(0);
    }
    text.split(',').try_fold(0, |bits, label| Some(bits | 1u64.checked_shl(index(label)? as u32)?))
}
