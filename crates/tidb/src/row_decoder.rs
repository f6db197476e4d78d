//! Turns the changes of record keys into rows, by the definitions in force.

use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_core::key::Readable;
use spanfeed_core::{BatchBuilder, ChangeRef, Error, KEPT_BUFFER_BYTES_MAX, Result};

use crate::decode::Decoder;
use crate::{CatalogTable, Selection, keys};

pub struct RowDecoder {
    selection: Arc<Selection>,
    /// By physical id. A table gets its decoder with its first row.
    tables: HashMap<i64, (Arc<CatalogTable>, Option<Box<Ready>>)>,
    old: Vec<u8>,
    new: Vec<u8>,
}

struct Ready {
    decoder: Decoder,
    /// Inserts, updates and deletes.
    ignores: [bool; 3],
}

/// A row before and after a change. An image that it lacks is empty.
pub struct Images<'a> {
    pub old: &'a [u8],
    pub new: &'a [u8],
    /// The update must go out as a delete and an insert.
    pub splits: bool,
}

impl RowDecoder {
    pub fn new(selection: Arc<Selection>) -> Self {
        Self { selection, tables: HashMap::default(), old: Vec::new(), new: Vec::new() }
    }

    /// Takes the tables of a [`crate::SchemaChange`].
    pub fn redefine(&mut self, tables: &[(i64, Option<Arc<CatalogTable>>)]) {
        for (id, known) in tables {
            match known {
                Some(known) => self.tables.insert(*id, (known.clone(), None)),
                None => self.tables.remove(id),
            };
        }
    }

    /// Whether the feed carries rows of this physical table.
    pub fn has_table(&self, id: i64) -> bool {
        self.tables.contains_key(&id)
    }

    /// Gives back the memory that a large row has taken.
    #[inline]
    pub fn shrink(&mut self) {
        if self.old.capacity() + self.new.capacity() > KEPT_BUFFER_BYTES_MAX {
            self.old = Vec::new();
            self.new = Vec::new();
        }
    }

    /// `None` for a change that the feed does not carry. If the table's heading is due, it goes to `out`.
    #[inline]
    pub fn decode(
        &mut self,
        change: ChangeRef<'_>,
        out: &mut BatchBuilder,
    ) -> Result<Option<Images<'_>>> {
        let id = keys::table_id(change.key).unwrap_or_default();
        let Some((known, ready)) = self.tables.get_mut(&id) else { return Ok(None) };
        let malformed = |why: String| {
            Error::invalid(format!(
                "cannot decode the row of table {known} at key \"{}\", ts {}: {why}",
                Readable(change.key),
                change.ts
            ))
        };
        let Ready { decoder, ignores } = match ready {
            Some(ready) => &**ready,
            None => {
                let (db, name) = known.names();
                let decoder =
                    Decoder::new(&known.info, db, &self.selection.zone).map_err(malformed)?;
                let (key, heading) = (keys::table(id), decoder.table.encode());
                out.push(ChangeRef {
                    start_ts: change.start_ts,
                    ..ChangeRef::put(&key, &heading, change.ts)
                });
                &**ready.insert(Box::new(Ready {
                    decoder,
                    ignores: self.selection.ignores_rows(db, name),
                }))
            }
        };
        let event = match (change.old_value.is_empty(), change.value.is_empty()) {
            // It was inserted and deleted in one transaction.
            (true, true) => return Ok(None),
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2,
        };
        if ignores[event] || self.selection.ignores_transaction(change.start_ts) {
            return Ok(None);
        }
        decoder
            .decode(change.key, change.old_value, change.ts, &mut self.old)
            .map_err(malformed)?;
        decoder.decode(change.key, change.value, change.ts, &mut self.new).map_err(malformed)?;
        let splits = event == 1
            && !self.selection.keeps_updates
            && crate::stream::changes_key(&decoder.table, &self.old, &self.new);
        Ok(Some(Images { old: &self.old, new: &self.new, splits }))
    }
}
