//! A row before or after a change: one value for each column, packed into one buffer.
//!
//! Each value is a tag and its payload. That packing lives in memory and in spill files only, so it
//! may change in any release. The values can follow a checksum, which no comparison looks at.

use spanfeed_core::KEPT_BUFFER_BYTES_MAX;

use crate::checksum::Checksum;
use crate::decimal::Decimal;
use crate::temporal::{DateTime, Time};
use crate::value::Value;

const NULL: u8 = 0;
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const DOUBLE: u8 = 4;
const DECIMAL: u8 = 5;
const DATE: u8 = 6;
const DATE_TIME: u8 = 7;
const TIME: u8 = 8;
const BYTES: u8 = 9;
const JSON: u8 = 10;
const CHECKSUM: u8 = 11;

/// An image under construction. One without values stands for no row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image(Vec<u8>);

/// An image whose bytes belong to someone else.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct ImageRef<'a>(pub(crate) &'a [u8]);

impl Image {
    /// Takes what [`ImageRef::as_bytes`] gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn view(&self) -> ImageRef<'_> {
        ImageRef(&self.0)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Gives back the memory that a large row has taken.
    #[inline]
    pub fn shrink(&mut self) {
        if self.0.capacity() > KEPT_BUFFER_BYTES_MAX / 2 {
            self.0 = Vec::new();
        }
    }

    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        match value {
            Value::Null => self.0.push(NULL),
            Value::Int(number) => self.push_fixed(INT, number.to_le_bytes()),
            Value::UInt(number) => self.push_fixed(UINT, number.to_le_bytes()),
            Value::Float(number) => self.push_fixed(FLOAT, number.to_le_bytes()),
            Value::Double(number) => self.push_fixed(DOUBLE, number.to_le_bytes()),
            Value::Decimal(decimal) => self.push_bytes(DECIMAL, decimal.text),
            Value::Date(date) => self.push_fixed(DATE, pack(date)),
            Value::DateTime(date_time) => self.push_fixed(DATE_TIME, pack(date_time)),
            Value::Time(time) => {
                self.push_fixed(TIME, time.micros.to_le_bytes());
                self.0.push(time.fraction_digits);
            }
            Value::Bytes(bytes) => self.push_bytes(BYTES, bytes),
            Value::Json(text) => self.push_bytes(JSON, text),
        }
    }

    /// Pushes each of `values`.
    #[inline]
    pub fn append(&mut self, values: ImageRef<'_>) {
        self.0.extend_from_slice(values.as_bytes());
    }

    /// For an image of a row, which has no checksum yet.
    pub fn set_checksum(&mut self, checksum: Checksum) {
        self.0.splice(..0, [CHECKSUM].into_iter().chain(checksum.to_bytes()));
    }

    /// Pushes the decimal whose sign, digits and point `write` appends.
    #[inline]
    pub fn write_decimal<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.0.push(DECIMAL);
        write_with_length(&mut self.0, write)
    }

    /// Pushes the document whose text `write` appends.
    #[inline]
    pub fn write_json<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.0.push(JSON);
        write_with_length(&mut self.0, write)
    }

    #[inline]
    fn push_fixed<const N: usize>(&mut self, tag: u8, payload: [u8; N]) {
        self.0.push(tag);
        self.0.extend_from_slice(&payload);
    }

    #[inline]
    fn push_bytes(&mut self, tag: u8, bytes: &[u8]) {
        self.push_fixed(tag, (bytes.len() as u32).to_le_bytes());
        self.0.extend_from_slice(bytes);
    }
}

impl<'a> FromIterator<Value<'a>> for Image {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut image = Self::default();
        for value in values {
            image.push(value);
        }
        image
    }
}

impl<'a> ImageRef<'a> {
    /// The old image of an insert, and the new one of a delete.
    pub const NONE: Self = Self(&[]);

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Its packing, which is the same for equal values.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        match self.0 {
            [CHECKSUM, rest @ ..] => rest.get(Checksum::BYTES..).unwrap_or_default(),
            values => values,
        }
    }

    /// `None` unless the feed checks integrity, and TiDB stored a checksum with the row.
    #[inline]
    pub fn checksum(self) -> Option<Checksum> {
        self.0.strip_prefix(&[CHECKSUM])?.first_chunk().copied().map(Checksum::from_bytes)
    }

    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || take_value(&mut rest))
    }
}

impl PartialEq for ImageRef<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

/// Appends what `write` appends, after its length in four bytes, little-endian.
#[inline]
pub(crate) fn write_with_length<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    let outcome = write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    outcome
}

#[inline]
fn take_value<'a>(rest: &mut &'a [u8]) -> Option<Value<'a>> {
    Some(match *rest.split_off_first()? {
        NULL => Value::Null,
        INT => Value::Int(i64::from_le_bytes(take_fixed(rest)?)),
        UINT => Value::UInt(u64::from_le_bytes(take_fixed(rest)?)),
        FLOAT => Value::Float(f32::from_le_bytes(take_fixed(rest)?)),
        DOUBLE => Value::Double(f64::from_le_bytes(take_fixed(rest)?)),
        DECIMAL => Value::Decimal(Decimal { text: take_bytes(rest)? }),
        DATE => Value::Date(unpack(take_fixed(rest)?)),
        DATE_TIME => Value::DateTime(unpack(take_fixed(rest)?)),
        TIME => {
            let micros = i64::from_le_bytes(take_fixed(rest)?);
            Value::Time(Time { micros, fraction_digits: *rest.split_off_first()? })
        }
        BYTES => Value::Bytes(take_bytes(rest)?),
        JSON => Value::Json(take_bytes(rest)?),
        _ => return None,
    })
}

#[inline]
fn take_fixed<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.as_array().copied()
}

#[inline]
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take_fixed(rest)?);
    rest.split_off(..length as usize)
}

#[inline]
fn pack(date_time: DateTime) -> [u8; 12] {
    let DateTime { year, month, day, hour, minute, second, micros, fraction_digits } = date_time;
    let [y0, y1] = year.to_le_bytes();
    let [m0, m1, m2, m3] = micros.to_le_bytes();
    [y0, y1, month, day, hour, minute, second, fraction_digits, m0, m1, m2, m3]
}

#[inline]
fn unpack(packed: [u8; 12]) -> DateTime {
    let [y0, y1, month, day, hour, minute, second, fraction_digits, m0, m1, m2, m3] = packed;
    let year = u16::from_le_bytes([y0, y1]);
    let micros = u32::from_le_bytes([m0, m1, m2, m3]);
    DateTime { year, month, day, hour, minute, second, micros, fraction_digits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_each_type_comes_back_as_it_was_pushed() {
        let date_time = DateTime::parse(b"9999-12-31 23:59:58.999999").unwrap();
        let values = [
            Value::Null,
            Value::Int(i64::MIN),
            Value::UInt(u64::MAX),
            Value::Float(-0.0),
            Value::Double(f64::MAX),
            Value::Decimal(Decimal::parse(b"-1.50").unwrap()),
            Value::Date(DateTime::default()),
            Value::DateTime(date_time),
            Value::Time(Time::new(-1_500_000, 1)),
            Value::Bytes(b""),
            Value::Bytes(b"\xff\0"),
            Value::Json(b"[1]"),
        ];
        let image = Image::from_iter(values);
        assert_eq!(Vec::from_iter(image.view().values()), values);

        let checksum = Checksum { value: 7, version: 2, is_corrupted: true };
        let mut checked = image.clone();
        checked.set_checksum(checksum);
        assert_eq!(Vec::from_iter(checked.view().values()), values);
        assert_eq!(checked.view(), image.view());
        assert_eq!([image.view().checksum(), checked.view().checksum()], [None, Some(checksum)]);
    }
}
