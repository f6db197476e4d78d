//! One value as TiDB stores it.

use std::borrow::Cow;

use spanfeed_schema::text::write_padded;
use spanfeed_schema::{Column, ColumnType, DateTime, Image, Time, Value};

use super::bytes::{Decoded, SHORT, finite, split, take_unsigned, word};
use super::json;
use crate::keys;

/// The bytes that a decimal gives to a group of this many digits.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

#[derive(Clone, Debug)]
pub(crate) enum Datum<'a> {
    Null,
    /// Its column says whether it has a sign.
    Int(i64),
    Float(f64),
    Bytes(Cow<'a, [u8]>),
    Decimal(&'a [u8]),
    Json(&'a [u8]),
    Vector(&'a [u8]),
}

impl<'a> Datum<'a> {
    /// Takes a flag and its payload, as in a key or a row of the first format.
    pub(super) fn take(from: &mut &'a [u8]) -> Decoded<Self> {
        Ok(match split(from, 1)?[0] {
            0x00 => Self::Null,
            0x01 => Self::Bytes(take_groups(from)?.into()),
            0x02 => {
                let length = usize::try_from(take_signed(from)?).map_err(|_| SHORT)?;
                Self::Bytes(split(from, length)?.into())
            }
            0x03 | 0x07 => Self::Int(keys::from_comparable(&word(from)?)),
            0x04 => Self::Int(i64::from_be_bytes(word(from)?)),
            0x05 => Self::float(word(from)?),
            0x06 => {
                let length = 2 + digit_groups(from)?.map(|it| GROUP_BYTES[it]).sum::<usize>();
                Self::Decimal(split(from, length)?)
            }
            0x08 => Self::Int(take_signed(from)?),
            0x09 => Self::Int(take_unsigned(from)?.cast_signed()),
            0x0a => Self::Json(split(from, json::length(from)?)?),
            0x14 => {
                let count = u32::from_le_bytes(*from.first_chunk().ok_or(SHORT)?);
                Self::Vector(split(from, 4 + 4 * count as usize)?)
            }
            _ => return Err("a value has an unknown flag"),
        })
    }

    /// A value of a row of the second format, which only its column explains.
    #[inline]
    pub(super) fn unflagged(bytes: &'a [u8], column: &Column) -> Decoded<Self> {
        Ok(match column.kind {
            kind if kind.is_string() => Self::Bytes(bytes.into()),
            ColumnType::Float | ColumnType::Double => Self::float(*bytes.as_array().ok_or(SHORT)?),
            ColumnType::Decimal => Self::Decimal(bytes),
            ColumnType::Json => Self::Json(bytes),
            ColumnType::Vector => Self::Vector(bytes),
            _ if !matches!(bytes.len(), 1 | 2 | 4 | 8) => return Err("a number has an odd length"),
            _ => {
                let is_negative = column.is_signed() && bytes[bytes.len() - 1] >= 0x80;
                let mut word = [if is_negative { 0xff } else { 0 }; 8];
                word[..bytes.len()].copy_from_slice(bytes);
                Self::Int(i64::from_le_bytes(word))
            }
        })
    }

    #[inline]
    pub(super) fn push_to(self, image: &mut Image, column: &Column) -> Decoded<()> {
        let value = match (&self, column.kind) {
            (Self::Null, _) => Value::Null,
            (Self::Bytes(bytes), kind) if kind.is_string() => Value::Bytes(bytes),
            (&Self::Int(index), ColumnType::Enum) if index as usize > column.labels.len() => {
                Value::UInt(0)
            }
            (&Self::Int(number), kind) if kind.is_counted() => match column.is_signed() {
                true => Value::Int(number),
                false => Value::UInt(number.cast_unsigned()),
            },
            (&Self::Int(packed), ColumnType::Date) => Value::Date(unpack_date(packed)),
            (&Self::Int(packed), ColumnType::Datetime | ColumnType::Timestamp) => {
                Value::DateTime(unpack(packed).with_fraction_digits(column.fraction_digits()))
            }
            (&Self::Int(nanos), ColumnType::Time) => {
                Value::Time(Time::new(nanos / 1000, column.fraction_digits()))
            }
            (&Self::Float(number), ColumnType::Float) => {
                Value::Float(finite(number as f32).unwrap_or(0.0))
            }
            (&Self::Float(number), ColumnType::Double) => {
                Value::Double(finite(number).unwrap_or(0.0))
            }
            (Self::Decimal(bytes), ColumnType::Decimal) => {
                return image.write_decimal(|out| write_decimal(bytes, out));
            }
            (Self::Json(bytes), ColumnType::Json) => {
                return image.write_json(|out| json::write(bytes, out));
            }
            (Self::Vector(bytes), ColumnType::Vector) => {
                return image.write_json(|out| write_vector(bytes, out));
            }
            _ => return Err("its value is of another type"),
        };
        image.push(value);
        Ok(())
    }

    fn float(word: [u8; 8]) -> Self {
        let bits = u64::from_be_bytes(word);
        Self::Float(f64::from_bits(if bits >> 63 == 1 { bits ^ (1 << 63) } else { !bits }))
    }
}

fn take_signed(from: &mut &[u8]) -> Decoded<i64> {
    take_unsigned(from).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

/// Groups of eight bytes, each followed by a count of its padding.
fn take_groups(from: &mut &[u8]) -> Decoded<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let [group @ .., marker] = word::<9>(from)?;
        let kept = marker.checked_sub(0xf7).ok_or("a string's padding is wrong")?;
        bytes.extend_from_slice(&group[..kept.into()]);
        if kept < 8 {
            return Ok(bytes);
        }
    }
}

#[inline]
fn unpack_date(packed: i64) -> DateTime {
    let bits = |shift: u32, count: u32| packed >> shift & ((1 << count) - 1);
    DateTime {
        year: (bits(46, 18) / 13) as u16,
        month: (bits(46, 18) % 13) as u8,
        day: bits(41, 5) as u8,
        ..DateTime::default()
    }
}

#[inline]
fn unpack(packed: i64) -> DateTime {
    let bits = |shift: u32, count: u32| packed >> shift & ((1 << count) - 1);
    DateTime {
        hour: bits(36, 5) as u8,
        minute: bits(30, 6) as u8,
        second: bits(24, 6) as u8,
        micros: bits(0, 24) as u32,
        ..unpack_date(packed)
    }
}

/// The digits of each group of a decimal, going by the precision and the scale that it begins with.
fn digit_groups(decimal: &[u8]) -> Decoded<impl Iterator<Item = usize> + use<>> {
    let &[precision, scale] = decimal.first_chunk().ok_or(SHORT)?;
    let whole = usize::from(precision.checked_sub(scale).ok_or("its scale exceeds its precision")?);
    let (scale, full) = (usize::from(scale), whole / 9 + usize::from(scale) / 9);
    let groups = [whole % 9].into_iter().chain(std::iter::repeat_n(9, full)).chain([scale % 9]);
    Ok(groups.filter(|&digits| digits > 0))
}

fn write_decimal(decimal: &[u8], out: &mut Vec<u8>) -> Decoded<()> {
    let groups = digit_groups(decimal)?;
    let scale = usize::from(decimal[1]);
    let mut rest = &decimal[2..];
    let is_negative = *rest.first().ok_or(SHORT)? < 0x80;
    let inverted = if is_negative { 0xff } else { 0 };
    let mut sign_bit = 0x80;
    let start = out.len();
    out.push(b'0');
    for digits in groups {
        let bytes = split(&mut rest, GROUP_BYTES[digits])?.iter();
        let bytes = bytes.map(|byte| byte ^ inverted ^ std::mem::take(&mut sign_bit));
        let group = bytes.fold(0, |sum, byte| sum << 8 | u32::from(byte));
        if group >= 10u32.pow(digits as u32) {
            return Err("a decimal has too many digits");
        }
        write_padded(out, group, digits);
    }
    let zeros = out[start..].iter().take_while(|&&digit| digit == b'0').count();
    let is_zero = zeros == out.len() - start;
    let needless = zeros.min(out.len() - start - scale - 1);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
    out.splice(start..start + needless, (is_negative && !is_zero).then_some(b'-'));
    Ok(())
}

fn write_vector(mut bytes: &[u8], out: &mut Vec<u8>) -> Decoded<()> {
    out.push(b'[');
    for index in 0..u32::from_le_bytes(word(&mut bytes)?) {
        if index > 0 {
            out.push(b',');
        }
        Value::Float(finite(f32::from_le_bytes(word(&mut bytes)?))?).write_text(out);
    }
    out.push(b']');
    Ok(())
}
