//! TiDB's checksum of a row's columns, which consumers compute again from a message.

use crc_fast::{CrcAlgorithm, Digest};

use crate::column::{Column, ColumnType};
use crate::text::parse;
use crate::value::Value;

/// What was learned of an image from the checksum that TiDB stored with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    /// That of [`Checksum::of_columns`]. For a corrupted row it is the stored one.
    pub value: u32,
    /// Which of TiDB's checksums the row was stored with.
    pub version: u8,
    pub is_corrupted: bool,
}

impl Checksum {
    pub(crate) const BYTES: usize = 6;

    /// `cells` must be in the order of their columns' ids.
    pub fn of_columns<'a>(cells: impl IntoIterator<Item = (&'a Column, Value<'a>)>) -> u32 {
        let mut crc = Digest::new(CrcAlgorithm::Crc32IsoHdlc);
        for (column, value) in cells {
            match value {
                Value::Null => {}
                Value::Int(number) => crc.update(&number.to_le_bytes()),
                Value::UInt(number) => crc.update(&number.to_le_bytes()),
                Value::Float(number) => crc.update(&f64::from(number).to_le_bytes()),
                Value::Double(number) => crc.update(&number.to_le_bytes()),
                Value::Json(text) if column.kind == ColumnType::Vector => {
                    add_vector(&mut crc, text)
                }
                _ => value.with_text(|text| {
                    crc.update(&(text.len() as u32).to_le_bytes());
                    crc.update(text);
                }),
            }
        }
        crc.finalize() as u32
    }

    /// A redo log stores these bytes.
    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        let [a, b, c, d] = self.value.to_le_bytes();
        [self.version, self.is_corrupted.into(), a, b, c, d]
    }

    pub(crate) fn from_bytes([version, is_corrupted, value @ ..]: [u8; Self::BYTES]) -> Self {
        Self { value: u32::from_le_bytes(value), version, is_corrupted: is_corrupted != 0 }
    }
}

/// A VECTOR counts in its stored form.
fn add_vector(crc: &mut Digest, text: &[u8]) {
    let parts = text.split(|byte| b"[,]".contains(byte));
    let numbers = Vec::from_iter(parts.filter_map(parse::<f32>));
    crc.update(&(numbers.len() as u32).to_le_bytes());
    for number in numbers {
        crc.update(&number.to_le_bytes());
    }
}
