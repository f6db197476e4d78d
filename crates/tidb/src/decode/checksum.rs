//! The checksum that follows a stored row's data.
//!
//! | version | written by TiDB | CRC-32 of |
//! |---|---|---|
//! | 0 | 7.1 to 8.2 | the columns' values. During a DDL there are two, with and without its column |
//! | 1 | 8.3 | the stored bytes, and the record key |
//! | 2 | from 8.4 | the stored bytes, and the row's handle |

use crc_fast::{CrcAlgorithm, Digest};
use spanfeed_schema::{Checksum, ImageRef};

use super::bytes::{Decoded, SHORT};
use super::{Decoder, StoredRow};
use crate::keys;

const VERSION_MASK: u8 = 0b0111;
const HAS_EXTRA: u8 = 0b1000;

impl Decoder {
    /// `image` is what `value` was decoded to. `None` if that has no checksum.
    pub fn checksum(
        &self,
        key: &[u8],
        value: &[u8],
        image: ImageRef<'_>,
    ) -> Decoded<Option<Checksum>> {
        let row = StoredRow::read(value)?;
        let Some(trailer) = row.trailer()? else { return Ok(None) };
        let (&header, numbers) = trailer.split_first().ok_or(SHORT)?;
        let count = if header & HAS_EXTRA == 0 { 1 } else { 2 };
        let stored = numbers.as_chunks().0.get(..count).ok_or(SHORT)?;
        let is_stored = |checksum: u32| stored.contains(&checksum.to_le_bytes());
        let checked_bytes = &value[..value.len() - numbers.len()];

        let of_columns = self.columns_checksum(image, |_| true);
        let version = header & VERSION_MASK;
        let is_intact = match version {
            0 => is_stored(of_columns) || self.is_of_other_columns(&row, value, image, is_stored),
            1 => is_stored(crc(checked_bytes, key)),
            2 => is_stored(crc(checked_bytes, keys::handle(key))),
            _ => return Err("its checksum is of an unknown version"),
        };
        let value = if is_intact { of_columns } else { u32::from_le_bytes(stored[0]) };
        Ok(Some(Checksum { value, version, is_corrupted: !is_intact }))
    }

    /// Whether a DDL since the row was written explains why its checksum of version 0 differs.
    fn is_of_other_columns(
        &self,
        row: &StoredRow<'_>,
        value: &[u8],
        image: ImageRef<'_>,
        is_stored: impl Fn(u32) -> bool,
    ) -> bool {
        // The type of a dropped column is gone, and with it the way to compute its part.
        let has_dropped_column = row.ids().any(|id| !self.sources.iter().any(|it| it.id == id));
        let was_there = |at: usize| self.sources[at].in_key.is_some() || self.is_stored(value, at);
        has_dropped_column || is_stored(self.columns_checksum(image, was_there))
    }

    fn columns_checksum(&self, image: ImageRef<'_>, counts: impl Fn(usize) -> bool) -> u32 {
        let values = Vec::from_iter(image.values());
        let columns = &self.schema().columns;
        let mut order = Vec::from_iter((0..values.len()).filter(|&at| counts(at)));
        order.sort_by_key(|&at| self.sources[at].id);
        Checksum::of_columns(order.into_iter().map(|at| (&columns[at], values[at])))
    }
}

fn crc(first: &[u8], second: &[u8]) -> u32 {
    let mut crc = Digest::new(CrcAlgorithm::Crc32IsoHdlc);
    crc.update(first);
    crc.update(second);
    crc.finalize() as u32
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spanfeed_core::Ts;
    use spanfeed_schema::{Image, Zone};

    use super::*;

    /// The row with handle 1 and `c = 7`, up to its checksum.
    const ROW: [u8; 10] = [0x80, 0x02, 1, 0, 0, 0, 2, 1, 0, 7];
    /// zlib's CRC-32 of the numbers 1 and 7, each in eight bytes, little-endian.
    const OF_COLUMNS: u32 = 0x4816_d3dd;

    /// The table has the key `id`, and integer columns of these ids whose default is 5.
    fn check(column_ids: &[i64], value: &[u8]) -> Decoded<Option<Checksum>> {
        let column = |id: &i64| json!({"id": id, "name": format!("c{id}"), "state": 5, "type": {"Tp": 3}, "origin_default": "5"});
        let mut columns = Vec::from_iter(column_ids.iter().map(column));
        columns.push(json!({"id": 1, "name": "id", "state": 5, "type": {"Tp": 3, "Flag": 3}}));
        let info = serde_json::from_value(json!({"cols": columns, "pk_is_handle": true})).unwrap();
        let decoder = Decoder::new(&info, "d", 9, &Zone::default()).unwrap();
        let key = keys::record(9, 1);
        let mut image = Image::default();
        decoder.decode(&key, value, Ts(1), &mut image).unwrap();
        decoder.checksum(&key, value, image.view())
    }

    fn row(header: u8, checksums: &[u32]) -> Vec<u8> {
        let numbers = checksums.iter().flat_map(|checksum| checksum.to_le_bytes());
        ROW.into_iter().chain([header]).chain(numbers).collect()
    }

    #[test]
    fn each_version_is_verified_and_gives_the_checksum_of_the_columns() {
        for (version, stored) in [(0, OF_COLUMNS), (1, 0x4e03_f1bd), (2, 0xd184_ce68)] {
            let mut value = row(version, &[stored]);
            let intact = Checksum { value: OF_COLUMNS, version, is_corrupted: false };
            assert_eq!(check(&[2], &value), Ok(Some(intact)));
            value[ROW.len() - 1] = 8;
            let corrupted = Checksum { value: stored, version, is_corrupted: true };
            assert_eq!(check(&[2], &value), Ok(Some(corrupted)));
        }
    }

    #[test]
    fn a_ddl_does_not_make_a_row_of_version_0_corrupted() {
        let is_corrupted =
            |ids: &[i64], value: &[u8]| check(ids, value).unwrap().unwrap().is_corrupted;
        assert!(!is_corrupted(&[2], &row(HAS_EXTRA, &[1, OF_COLUMNS])));
        assert!(!is_corrupted(&[2, 3], &row(0, &[OF_COLUMNS])));
        assert!(!is_corrupted(&[3], &row(0, &[OF_COLUMNS])));
        assert!(is_corrupted(&[2, 3], &row(0, &[1])));
    }

    #[test]
    fn a_row_may_lack_a_checksum_but_not_a_part_of_one() {
        assert_eq!(check(&[2], &[0x80, 0, 1, 0, 0, 0, 2, 1, 0, 7]), Ok(None));
        assert_eq!(check(&[2], b""), Ok(None));
        assert_eq!(check(&[2], &ROW), Err(SHORT));
        assert_eq!(check(&[2], &row(HAS_EXTRA, &[1])), Err(SHORT));
        assert_eq!(check(&[2], &row(3, &[1])), Err("its checksum is of an unknown version"));
    }
}
