//! Rows as messages, in whichever format the settings name.

use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_codec::Messages;
use spanfeed_codec::rows::{Extent, TableEncoder, now_ms};
use spanfeed_core::{KEPT_BUFFER_BYTES_MAX, Result};
use spanfeed_messages::RowSettings;
use spanfeed_schema::{PhysicalTable, Row, RowValues};

pub(crate) struct RowEncoder {
    format: Arc<RowSettings>,
    /// By physical id, each with the schema that it was made for.
    tables: HashMap<i64, (Arc<PhysicalTable>, Box<dyn TableEncoder>)>,
    messages: Messages,
}

impl RowEncoder {
    pub fn new(format: Arc<RowSettings>) -> Self {
        Self { format, tables: HashMap::default(), messages: Messages::default() }
    }

    /// Returns the size of the messages, of which there is one for each row.
    pub fn encode(&mut self, rows: &[Row]) -> Result<usize> {
        let now_ms = now_ms();
        let mut values = RowValues::default();
        self.messages.clear();
        for row in rows {
            let table = row.table();
            let encoder = match self.tables.get(&table.id) {
                Some((known, encoder)) if Arc::ptr_eq(known, table) => encoder,
                _ => {
                    let encoder = self.format.table_encoder(table)?;
                    self.tables.insert(table.id, (table.clone(), encoder));
                    &self.tables[&table.id].1
                }
            };
            values.read(row.view());
            encoder.write(&values, Extent::Whole, now_ms, &mut self.messages)?;
        }
        let bytes = self.messages.bytes();
        // No budget counts this buffer, so it must not stay large.
        if self.messages.capacity_bytes() > KEPT_BUFFER_BYTES_MAX {
            self.messages = Messages::default();
        }
        Ok(bytes)
    }

    /// Without this, a table that is truncated again and again would fill the memory.
    pub fn forget(&mut self, table_ids: &[i64]) {
        for id in table_ids {
            self.tables.remove(id);
        }
    }
}
