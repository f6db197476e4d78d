//! From rows to arrays.

use arrow_array::ArrayRef;
use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder,
    Int32Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_schema::DataType;
use spanfeed_core::{Error, Result};
use spanfeed_schema::{Column, Decimal, Family, Value};

use crate::MICROS_PER_DAY;
use crate::types::Types;

/// Builds one array for each column, of the type that [`Types::data_type`] gives.
///
/// An array of text holds less than 2 GiB, so finish long before the rows come to that.
pub struct ColumnsBuilder {
    columns: Vec<(Column, Cells)>,
}

enum Cells {
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    /// Each unscaled value lies strictly between `-limit` and `limit`.
    Decimal {
        builder: Decimal128Builder,
        scale: usize,
        limit: u128,
    },
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
}

impl ColumnsBuilder {
    /// It takes no memory for rows until they come.
    pub fn new(columns: &[Column], types: Types) -> Self {
        let with_cells = |column: &Column| (column.clone(), Cells::new(types.data_type(column)));
        Self { columns: columns.iter().map(with_cells).collect() }
    }

    /// Columns beyond the last of `values` are null. After an error the builder must be dropped.
    #[inline]
    pub fn push<'a>(&mut self, values: impl IntoIterator<Item = Value<'a>>) -> Result<()> {
        let mut values = values.into_iter();
        for (column, cells) in &mut self.columns {
            match values.next() {
                None | Some(Value::Null) => cells.push_null(),
                Some(value) => cells.push(column, value).ok_or_else(|| refusal(column, value))?,
            }
        }
        Ok(())
    }

    /// The builder is left empty.
    pub fn finish(&mut self) -> Vec<ArrayRef> {
        self.columns.iter_mut().map(|(_, cells)| cells.finish()).collect()
    }
}

impl Cells {
    fn new(data_type: DataType) -> Self {
        match data_type {
            DataType::Int32 => Self::Int32(Int32Builder::with_capacity(0)),
            DataType::Int64 => Self::Int64(Int64Builder::with_capacity(0)),
            DataType::Float32 => Self::Float32(Float32Builder::with_capacity(0)),
            DataType::Float64 => Self::Float64(Float64Builder::with_capacity(0)),
            DataType::Decimal128(precision, scale) => Self::Decimal {
                builder: Decimal128Builder::with_capacity(0).with_data_type(data_type),
                scale: scale.unsigned_abs().into(),
                limit: 10u128.pow(precision.into()),
            },
            DataType::Date32 => Self::Date(Date32Builder::with_capacity(0)),
            DataType::Timestamp(..) => Self::Timestamp(
                TimestampMicrosecondBuilder::with_capacity(0).with_data_type(data_type),
            ),
            DataType::Binary => Self::Binary(BinaryBuilder::with_capacity(0, 0)),
            _ => Self::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    /// `None` if the array cannot hold the value exactly.
    #[inline]
    fn push(&mut self, column: &Column, value: Value<'_>) -> Option<()> {
        match (self, value) {
            (Self::Int32(builder), Value::Int(it)) => builder.append_value(it.try_into().ok()?),
            (Self::Int32(builder), Value::UInt(it)) => builder.append_value(it.try_into().ok()?),
            (Self::Int64(builder), Value::Int(it)) => builder.append_value(it),
            (Self::Int64(builder), Value::UInt(it)) => builder.append_value(it.try_into().ok()?),
            (Self::Int64(builder), Value::Time(time)) => builder.append_value(time.micros),
            (Self::Float32(builder), Value::Float(it)) => builder.append_value(it),
            (Self::Float64(builder), Value::Double(it)) => builder.append_value(it),
            (Self::Decimal { builder, scale: 0, .. }, Value::UInt(it)) => {
                builder.append_value(it.into());
            }
            (Self::Decimal { builder, scale, limit }, Value::Decimal(decimal)) => {
                let number = unscaled(decimal, *scale).filter(|it| it.unsigned_abs() < *limit)?;
                builder.append_value(number);
            }
            (Self::Date(builder), Value::Date(date)) => {
                let days = date.unix_micros()?.div_euclid(MICROS_PER_DAY);
                builder.append_value(days.try_into().ok()?);
            }
            (Self::Timestamp(builder), Value::DateTime(it)) => {
                builder.append_value(it.unix_micros()?);
            }
            (Self::Text(builder), Value::UInt(_)) if column.kind.family() == Family::Label => {
                builder.append_value(value.label(column));
            }
            (Self::Text(builder), value) => {
                value
                    .with_text(|text| str::from_utf8(text).map(|it| builder.append_value(it)))
                    .ok()?;
            }
            (Self::Binary(builder), Value::Bytes(bytes)) => builder.append_value(bytes),
            _ => return None,
        }
        Some(())
    }

    #[inline]
    fn push_null(&mut self) {
        match self {
            Self::Int32(builder) => builder.append_null(),
            Self::Int64(builder) => builder.append_null(),
            Self::Float32(builder) => builder.append_null(),
            Self::Float64(builder) => builder.append_null(),
            Self::Decimal { builder, .. } => builder.append_null(),
            Self::Date(builder) => builder.append_null(),
            Self::Timestamp(builder) => builder.append_null(),
            Self::Text(builder) => builder.append_null(),
            Self::Binary(builder) => builder.append_null(),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        let builder: &mut dyn ArrayBuilder = match self {
            Self::Int32(builder) => builder,
            Self::Int64(builder) => builder,
            Self::Float32(builder) => builder,
            Self::Float64(builder) => builder,
            Self::Decimal { builder, .. } => builder,
            Self::Date(builder) => builder,
            Self::Timestamp(builder) => builder,
            Self::Text(builder) => builder,
            Self::Binary(builder) => builder,
        };
        builder.finish()
    }
}

/// `decimal` times ten to the power of `scale`, if that is a whole number of 128 bits.
#[inline]
fn unscaled(decimal: Decimal<'_>, scale: usize) -> Option<i128> {
    let (whole, fraction) = decimal.significant_digits();
    let padding = scale.checked_sub(fraction.len())?;
    let mut number = 0i128;
    for digit in whole.iter().chain(fraction) {
        number = number.checked_mul(10)?.checked_add((digit - b'0').into())?;
    }
    number = number.checked_mul(10i128.checked_pow(padding as u32)?)?;
    Some(if decimal.is_negative() { -number } else { number })
}

#[cold]
fn refusal(column: &Column, value: Value<'_>) -> Error {
    let why = match value {
        Value::Date(_) | Value::DateTime(_) => format!(
            "{}, which no calendar has; dates-as-text=true carries such dates",
            String::from_utf8_lossy(&value.to_text())
        ),
        Value::Bytes(_) if column.charset() == "latin1" => {
            "text that is not UTF-8; latin1-as-binary=true carries it".to_owned()
        }
        Value::Bytes(_) if column.has_charset() => "text that is not UTF-8".to_owned(),
        _ => format!("a value that is no {}", column.full_type()),
    };
    Error::invalid(format!("column {:?} holds {why}", column.name))
}
