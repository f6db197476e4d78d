//! A stored row to an image.

mod bytes;
mod checksum;
mod datum;
mod defaults;
mod json;
mod stored;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use spanfeed_core::Ts;

use self::bytes::Decoded;
use self::datum::Datum;
pub(crate) use self::defaults::{Fill, literal};
pub(crate) use self::stored::StoredRow;
use spanfeed_schema::{Image, PhysicalTable, TableSchema, Zone};

use crate::info::TableInfo;
use crate::{Renames, keys};

pub(crate) struct Decoder {
    pub table: Arc<PhysicalTable>,
    /// One for each of the table's columns.
    sources: Vec<Source>,
    has_int_handle: bool,
    has_key: bool,
}

/// Where a column's value is, in the order in which to look.
struct Source {
    id: i64,
    /// Its place in the record key.
    in_key: Option<usize>,
    fill: Decoded<Fill>,
}

impl Decoder {
    /// For the physical table `id`, which `info` defines.
    pub fn new(info: &TableInfo, db: &str, id: i64, zone: &Zone) -> Result<Self, String> {
        let schema = info.describe(db)?;
        let key = info.clustered_key();
        let columns = info.stored_columns().zip(&schema.columns);
        let sources = columns.map(|((at, info), column)| Source {
            id: info.id,
            in_key: key.iter().position(|&part| part == at),
            fill: Fill::of(info, column, zone),
        });
        Ok(Self {
            sources: sources.collect(),
            has_key: schema.has_key(),
            table: Arc::new(PhysicalTable { id, schema }),
            has_int_handle: info.pk_is_handle,
        })
    }

    /// Gives its table the names that it has in the target.
    pub fn renamed(mut self, renames: &Renames) -> Self {
        let table = Arc::get_mut(&mut self.table).expect("it has decoded no row yet");
        renames.rename_schema(&mut table.schema);
        self
    }

    #[inline]
    pub fn schema(&self) -> &TableSchema {
        &self.table.schema
    }

    /// Replaces `image`. An empty `value` is no row, and gives an empty image.
    #[inline]
    pub fn decode(
        &self,
        key: &[u8],
        value: &[u8],
        ts: Ts,
        image: &mut Image,
    ) -> Result<(), String> {
        self.decode_image(key, value, ts, false, image)
    }

    /// The same for a row before a change. Without a key a target finds the row by these values,
    /// and must know of one that it was never given.
    #[inline]
    pub fn decode_old(
        &self,
        key: &[u8],
        value: &[u8],
        ts: Ts,
        image: &mut Image,
    ) -> Result<(), String> {
        self.decode_image(key, value, ts, !self.has_key, image)
    }

    #[inline]
    fn decode_image(
        &self,
        key: &[u8],
        value: &[u8],
        ts: Ts,
        marks_dates: bool,
        image: &mut Image,
    ) -> Result<(), String> {
        image.clear();
        if value.is_empty() {
            return Ok(());
        }
        let stored = StoredRow::read(value)?;
        for (source, column) in self.sources.iter().zip(&self.schema().columns) {
            let mut write = || -> Decoded<()> {
                // A key may hold only a string's sort key or prefix, and then the value has it too.
                let datum = match (stored.get(source.id, column)?, source.in_key) {
                    (Some(datum), _) => datum,
                    (None, Some(place)) => self.key_part(key, place)?,
                    (None, None) => {
                        let fill = source.fill.as_ref().map_err(|why| *why)?;
                        fill.push_to(image, column, ts, marks_dates);
                        return Ok(());
                    }
                };
                datum.push_to(image, column)
            };
            write().map_err(|why| format!("column {}: {why}", column.name))?;
        }
        Ok(())
    }

    /// Whether the row holds the column at `at`, if only as NULL.
    pub fn is_stored(&self, value: &[u8], at: usize) -> bool {
        let datum = |row: StoredRow<'_>| {
            row.get(self.sources[at].id, &self.schema().columns[at]).map(|it| it.is_some())
        };
        StoredRow::read(value).and_then(datum).unwrap_or(false)
    }

    #[inline]
    fn key_part<'a>(&self, key: &'a [u8], place: usize) -> Decoded<Datum<'a>> {
        if self.has_int_handle {
            return keys::row_id(key).map(Datum::Int).ok_or("the key has no integer handle");
        }
        let mut handle = keys::handle(key);
        (0..place).try_for_each(|_| Datum::take(&mut handle).map(drop))?;
        match Datum::take(&mut handle)? {
            Datum::Null => Err("the key lacks it"),
            datum => Ok(datum),
        }
    }
}
