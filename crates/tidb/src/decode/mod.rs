//! A stored row to an image.

mod datum;
mod defaults;
mod json;
mod stored;
#[cfg(test)]
mod tests;

use spanfeed_core::Ts;

use self::datum::Datum;
pub(crate) use self::defaults::{Fill, literal};
pub(crate) use self::stored::Stored;
use crate::info::TableInfo;
use crate::keys;
use crate::stream::{push_cell, write_cell};
use spanfeed_schema::{TableSchema, Zone};

/// What is wrong with some bytes.
type Decoded<T> = Result<T, &'static str>;

pub(crate) struct Decoder {
    pub table: TableSchema,
    /// One for each of the table's columns.
    sources: Vec<Source>,
    has_int_handle: bool,
}

/// Where a column's value is, in the order in which to look.
struct Source {
    id: i64,
    /// Its place in the record key.
    in_key: Option<usize>,
    fill: Decoded<Fill>,
}

impl Decoder {
    pub fn new(info: &TableInfo, db: &str, zone: &Zone) -> Result<Self, String> {
        let (table, key) = (info.describe(db)?, info.clustered_key());
        let sources =
            info.stored_columns().zip(&table.columns).map(|((at, info), column)| Source {
                id: info.id,
                in_key: key.iter().position(|&part| part == at),
                fill: Fill::of(info, column, zone),
            });
        Ok(Self { sources: sources.collect(), table, has_int_handle: info.pk_is_handle })
    }

    /// Replaces `image`. An empty `value` is no row, and gives an empty image.
    #[inline]
    pub fn decode(
        &self,
        key: &[u8],
        value: &[u8],
        ts: Ts,
        image: &mut Vec<u8>,
    ) -> Result<(), String> {
        image.clear();
        if value.is_empty() {
            return Ok(());
        }
        let stored = Stored::read(value)?;
        for (source, column) in self.sources.iter().zip(&self.table.columns) {
            let mut write = || -> Decoded<()> {
                // A key may hold only a string's sort key or prefix, and then the value has it too.
                let datum = match (stored.get(source.id, column)?, source.in_key) {
                    (Some(datum), _) => datum,
                    (None, Some(place)) => self.key_part(key, place)?,
                    (None, None) => {
                        let cell = source.fill.as_ref().map_err(|why| *why)?.at(ts);
                        push_cell(image, cell.as_deref().map(str::as_bytes));
                        return Ok(());
                    }
                };
                match datum {
                    Datum::Null => push_cell(image, None),
                    datum => write_cell(image, |out| datum.write(column, out))?,
                }
                Ok(())
            };
            write().map_err(|why| format!("column {}: {why}", column.name))?;
        }
        Ok(())
    }

    /// Whether the row holds the column at `at`, if only as NULL.
    pub fn is_stored(&self, value: &[u8], at: usize) -> bool {
        let datum = |row: Stored<'_>| {
            row.get(self.sources[at].id, &self.table.columns[at]).map(|it| it.is_some())
        };
        Stored::read(value).and_then(datum).unwrap_or(false)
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
