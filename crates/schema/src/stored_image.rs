//! An image as a redo log stores it. This is a frozen format.
//!
//! It has one cell for each column: four bytes of length, little-endian, and the text of
//! [`Value::write_text`]. A length of all ones is NULL. A [`Value::unstored_date`] has its time of
//! day too.
//!
//! The image of a feed that checks integrity can begin with a checksum: a length of all ones but the
//! lowest bit, the checksum's version, 1 if the row is corrupted, and the checksum in four bytes.

use crate::checksum::Checksum;
use crate::column::Column;
use crate::image::{Image, ImageRef, write_with_length};
use crate::value::Value;

const NULL: u32 = u32::MAX;
const CHECKSUM: [u8; 4] = (u32::MAX - 1).to_le_bytes();

#[inline]
pub fn write(image: ImageRef<'_>, out: &mut Vec<u8>) {
    if let Some(checksum) = image.checksum() {
        out.extend_from_slice(&CHECKSUM);
        out.extend_from_slice(&checksum.to_bytes());
    }
    for value in image.values() {
        match value {
            Value::Null => out.extend_from_slice(&NULL.to_le_bytes()),
            Value::Date(day) if value.is_unstored_date() => {
                write_with_length(out, |out| day.write(out))
            }
            value => write_with_length(out, |out| value.write_text(out)),
        }
    }
}

/// Replaces `image`. `None` unless `stored` is empty, or has exactly one cell for each column.
#[inline]
#[must_use]
pub fn read(mut stored: &[u8], columns: &[Column], image: &mut Image) -> Option<()> {
    image.clear();
    if stored.is_empty() {
        return Some(());
    }
    if let Some(rest) = stored.strip_prefix(&CHECKSUM) {
        let (checksum, cells) = rest.split_first_chunk()?;
        image.set_checksum(Checksum::from_bytes(*checksum));
        stored = cells;
    }
    for column in columns {
        let length = u32::from_le_bytes(*stored.split_off(..4)?.as_array()?);
        if length == NULL {
            image.push(Value::Null);
        } else {
            image.push(Value::from_text(column, stored.split_off(..length as usize)?));
        }
    }
    stored.is_empty().then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::ColumnType;

    const FROZEN: &[u8] = b"\x02\0\0\0-7\xff\xff\xff\xff\x15\0\0\x002024-05-06 07:08:09.1\0\0\0\0";

    fn columns() -> [Column; 4] {
        [ColumnType::Int, ColumnType::Double, ColumnType::Timestamp, ColumnType::Varchar]
            .map(|kind| Column { kind, ..Column::default() })
    }

    #[test]
    fn the_frozen_sample_reads_as_typed_values_and_is_written_again() {
        let mut image = Image::default();
        read(FROZEN, &columns(), &mut image).unwrap();
        let values = Vec::from_iter(image.view().values());
        assert!(matches!(
            values[..],
            [Value::Int(-7), Value::Null, Value::DateTime(_), Value::Bytes([])]
        ));
        let mut written = Vec::new();
        write(image.view(), &mut written);
        assert_eq!(written, FROZEN);
    }

    #[test]
    fn the_frozen_unstored_date_keeps_its_mark_and_shows_as_a_day() {
        let frozen = b"\x1a\0\0\x002024-05-06 00:00:00.000001";
        let mut image = Image::default();
        read(frozen, &[Column { kind: ColumnType::Date, ..Column::default() }], &mut image)
            .unwrap();
        let value = image.view().values().next().unwrap();
        assert!(value.is_unstored_date());
        assert_eq!(value.to_text(), b"2024-05-06");
        let mut written = Vec::new();
        write(image.view(), &mut written);
        assert_eq!(written, frozen);
    }

    #[test]
    fn the_frozen_checksum_is_read_and_written_again() {
        let frozen = [b"\xfe\xff\xff\xff\x02\x01\x04\x03\x02\x01", FROZEN].concat();
        let mut image = Image::default();
        read(&frozen, &columns(), &mut image).unwrap();
        let checksum = Checksum { value: 0x0102_0304, version: 2, is_corrupted: true };
        assert_eq!(image.view().checksum(), Some(checksum));
        let mut written = Vec::new();
        write(image.view(), &mut written);
        assert_eq!(written, frozen);
    }

    #[test]
    fn an_image_with_too_few_or_too_many_cells_is_refused() {
        let mut image = Image::default();
        assert_eq!(read(&FROZEN[..FROZEN.len() - 1], &columns(), &mut image), None);
        assert_eq!(read(FROZEN, &columns()[..3], &mut image), None);
    }
}
