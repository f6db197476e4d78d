//! Turns the changes of record keys into rows, by the definitions in force.

use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_core::key::Readable;
use spanfeed_core::{ChangeRef, Error, Result};
use spanfeed_schema::{Image, PhysicalTable, RowOp, RowRef};

use crate::decode::Decoder;
use crate::value_filter::ValueFilter;
use crate::{CatalogTable, Selection, keys};

pub struct RowDecoder {
    selection: Arc<Selection>,
    /// By physical id.
    tables: HashMap<i64, CarriedTable>,
    old: Image,
    new: Image,
}

struct CarriedTable {
    definition: Arc<CatalogTable>,
    /// A table gets this with its first row.
    prepared: Option<Box<PreparedTable>>,
}

struct PreparedTable {
    decoder: Decoder,
    /// Inserts, updates and deletes.
    ignores: [bool; 3],
    values: Option<ValueFilter>,
}

pub struct DecodedRow<'a> {
    pub table: &'a Arc<PhysicalTable>,
    pub row: RowRef<'a>,
    /// The update must go out as a delete and an insert.
    pub splits: bool,
}

impl RowDecoder {
    pub fn new(selection: Arc<Selection>) -> Self {
        Self { selection, tables: HashMap::default(), old: Image::default(), new: Image::default() }
    }

    /// Takes the tables of a [`crate::SchemaChange`].
    pub fn redefine(&mut self, tables: &[(i64, Option<Arc<CatalogTable>>)]) {
        for (id, definition) in tables {
            match definition.clone() {
                Some(definition) => {
                    self.tables.insert(*id, CarriedTable { definition, prepared: None })
                }
                None => self.tables.remove(id),
            };
        }
    }

    /// Whether the feed carries rows of this physical table.
    pub fn has_table(&self, id: i64) -> bool {
        self.tables.contains_key(&id)
    }

    pub fn table_count(&self) -> usize {
        self.tables.len()
    }

    /// `None` for a physical table that the feed does not carry.
    pub fn definition(&self, id: i64) -> Option<&Arc<CatalogTable>> {
        self.tables.get(&id).map(|table| &table.definition)
    }

    /// The table of a row that has been decoded since the last [`RowDecoder::redefine`].
    #[inline]
    pub fn table_of(&self, row: RowRef<'_>) -> Option<&Arc<PhysicalTable>> {
        let prepared = self.tables.get(&keys::table_id(row.key)?)?.prepared.as_ref()?;
        Some(&prepared.decoder.table)
    }

    /// Gives back the memory that a large row has taken.
    #[inline]
    pub fn shrink(&mut self) {
        self.old.shrink();
        self.new.shrink();
    }

    /// `None` for a change that the feed does not carry.
    #[inline]
    pub fn decode<'a>(&'a mut self, change: ChangeRef<'a>) -> Result<Option<DecodedRow<'a>>> {
        let ChangeRef { key, value, old_value, ts, start_ts, .. } = change;
        let id = keys::table_id(key).unwrap_or_default();
        let Some(CarriedTable { definition, prepared }) = self.tables.get_mut(&id) else {
            return Ok(None);
        };
        let malformed = |why: String| {
            Error::invalid(format!(
                "cannot decode the row of table {definition} at key \"{}\", ts {ts}: {why}",
                Readable(key),
            ))
        };
        let PreparedTable { decoder, ignores, values } = match prepared {
            Some(prepared) => &**prepared,
            None => {
                let (db, name) = definition.names();
                let decoder = Decoder::new(&definition.info, db, id, &self.selection.zone);
                let decoder = decoder.map_err(malformed)?;
                &**prepared.insert(Box::new(PreparedTable {
                    values: self.selection.value_filter(decoder.schema())?,
                    decoder: decoder.renamed(&self.selection.renames),
                    ignores: self.selection.ignores_rows(db, name),
                }))
            }
        };
        // It was inserted and deleted in one transaction.
        if old_value.is_empty() && value.is_empty() {
            return Ok(None);
        }
        let op = RowOp::of(!old_value.is_empty(), !value.is_empty());
        if ignores[op as usize] || self.selection.ignores_transaction(start_ts) {
            return Ok(None);
        }
        decoder.decode_old(key, old_value, ts, &mut self.old).map_err(malformed)?;
        decoder.decode(key, value, ts, &mut self.new).map_err(malformed)?;
        if self.selection.integrity.is_checked() {
            self.selection.integrity.check(decoder, change, &mut self.old, &mut self.new)?;
        }
        let mut row = RowRef { key, old: self.old.view(), new: self.new.view(), ts, start_ts };
        if row.old.is_empty() && row.new.is_empty() {
            return Err(malformed("the table stores no column".into()));
        }
        if let Some(values) = values {
            match values.apply(row) {
                Some(kept) if !ignores[kept.op() as usize] => row = kept,
                _ => return Ok(None),
            }
        }
        let splits = row.op() == RowOp::Update
            && !self.selection.keeps_updates
            && decoder.schema().changes_key(row.old, row.new);
        Ok(Some(DecodedRow { table: &decoder.table, row, splits }))
    }
}
