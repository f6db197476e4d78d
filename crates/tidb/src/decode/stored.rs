//! TiDB's two row formats.

use spanfeed_schema::Column;

use super::bytes::{Decoded, SHORT, split};
use super::datum::Datum;

const SECOND_FORMAT: u8 = 0x80;
const LARGE: u8 = 0x01;
const HAS_CHECKSUM: u8 = 0x02;

/// A row's values, by column id.
pub(crate) enum StoredRow<'a> {
    First(Vec<(i64, Datum<'a>)>),
    Second {
        ids: Numbers<'a>,
        null_ids: Numbers<'a>,
        ends: Numbers<'a>,
        data: &'a [u8],
        /// It follows the last value in `data`.
        has_checksum: bool,
    },
}

/// Little-endian numbers of one width.
pub(crate) struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> StoredRow<'a> {
    #[inline]
    pub fn read(mut value: &'a [u8]) -> Decoded<Self> {
        if value.first() != Some(&SECOND_FORMAT) {
            return Self::read_first(value);
        }
        let &[_, flags, a, b, c, d] = split(&mut value, 6)? else { return Err(SHORT) };
        let [present, nulls] = [[a, b], [c, d]].map(|count| usize::from(u16::from_le_bytes(count)));
        let (id_bytes, end_bytes) = if flags & LARGE == 0 { (1, 2) } else { (4, 4) };
        let mut take =
            |count, width| split(&mut value, count * width).map(|bytes| Numbers { bytes, width });
        let ids = take(present, id_bytes)?;
        let null_ids = take(nulls, id_bytes)?;
        let ends = take(present, end_bytes)?;
        Ok(Self::Second {
            ids,
            null_ids,
            ends,
            data: value,
            has_checksum: flags & HAS_CHECKSUM != 0,
        })
    }

    /// `None` if the row lacks the column, which is not the same as NULL.
    #[inline]
    pub(super) fn get(&self, id: i64, column: &Column) -> Decoded<Option<Datum<'a>>> {
        match self {
            Self::First(pairs) => {
                Ok(pairs.iter().find(|(it, _)| *it == id).map(|(_, it)| it.clone()))
            }
            Self::Second { ids, null_ids, ends, data, .. } => {
                let Some(index) = ids.find(id) else {
                    return Ok(null_ids.find(id).map(|_| Datum::Null));
                };
                let start = index.checked_sub(1).map_or(0, |before| ends.at(before));
                let bytes = data.get(start..ends.at(index)).ok_or("it lies outside the row")?;
                Datum::unflagged(bytes, column).map(Some)
            }
        }
    }

    /// Its checksum, with the header of that.
    pub(super) fn trailer(&self) -> Decoded<Option<&'a [u8]>> {
        let Self::Second { ends, data, has_checksum: true, .. } = self else { return Ok(None) };
        let data_end = ends.iter().last().unwrap_or(0);
        data.get(data_end..).map(Some).ok_or(SHORT)
    }

    /// Those of the columns that have a value, in a row of the second format.
    pub(super) fn ids(&self) -> impl Iterator<Item = i64> {
        let ids = match self {
            Self::First(_) => None,
            Self::Second { ids, .. } => Some(ids),
        };
        ids.into_iter().flat_map(Numbers::iter).map(|id| id as i64)
    }

    /// The value of a string column.
    pub fn bytes(&self, id: i64) -> Decoded<Vec<u8>> {
        match self.get(id, &Column::default())? {
            Some(Datum::Bytes(bytes)) => Ok(bytes.into_owned()),
            _ => Err("a column is missing"),
        }
    }

    fn read_first(mut value: &'a [u8]) -> Decoded<Self> {
        let mut pairs = Vec::new();
        while !matches!(value, [] | [0]) {
            let Datum::Int(id) = Datum::take(&mut value)? else {
                return Err("a column's id is no number");
            };
            pairs.push((id, Datum::take(&mut value)?));
        }
        Ok(Self::First(pairs))
    }
}

impl Numbers<'_> {
    #[inline]
    fn at(&self, index: usize) -> usize {
        let bytes = &self.bytes[index * self.width..][..self.width];
        bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.bytes.len() / self.width).map(|index| self.at(index))
    }

    /// They ascend.
    #[inline]
    fn find(&self, id: i64) -> Option<usize> {
        match self.width {
            1 => self.bytes.binary_search(&id.try_into().ok()?).ok(),
            _ => {
                let id = id.try_into().ok()?;
                let (words, _) = self.bytes.as_chunks();
                words.binary_search_by_key(&id, |word| u32::from_le_bytes(*word)).ok()
            }
        }
    }
}
