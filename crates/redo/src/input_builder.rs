//! Turns a log's records back into what a feed gave it.

use std::collections::HashMap;
use std::sync::Arc;

use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Error, Mode, Result};
use spanfeed_schema::{
    Ddl, DdlEvent, Image, PhysicalTable, RowRef, TableEventBuilder, TableSchema, stored_image,
};
use spanfeed_sink::Input;

use crate::format::table_record::TableRecord;
use crate::merge::Merge;
use crate::schema_expiry::SchemaExpiry;

pub struct InputBuilder(Builder);

enum Builder {
    Keys(BatchBuilder),
    Tables(Box<TableReader>),
}

#[derive(Default)]
struct TableReader {
    events: TableEventBuilder,
    /// By physical id.
    tables: HashMap<i64, Arc<PhysicalTable>>,
    expiry: SchemaExpiry,
    old: Image,
    new: Image,
}

impl InputBuilder {
    pub fn new(mode: Mode) -> Self {
        Self(match mode {
            Mode::Table => Builder::Tables(Box::default()),
            Mode::Raw | Mode::Txn => Builder::Keys(BatchBuilder::default()),
        })
    }

    /// Takes the record that `merge` has moved to.
    #[inline]
    pub fn push_merged(&mut self, merge: &Merge) -> Result<()> {
        let record = merge.change();
        if let Builder::Tables(reader) = &mut self.0
            && let TableRecord::Schema { table_id } = TableRecord::of(record.key)
        {
            reader.expiry.add(table_id, record.value.len(), merge.file_end());
            for expired in reader.expiry.take_expired(record.ts) {
                reader.tables.remove(&expired);
                reader.events.push_dropped(expired);
            }
        }
        self.push(record)
    }

    pub fn is_empty(&self) -> bool {
        match &self.0 {
            Builder::Keys(changes) => changes.is_empty(),
            Builder::Tables(reader) => reader.events.is_empty(),
        }
    }

    /// About what the inputs will count against a budget.
    #[inline]
    pub fn cost(&self) -> usize {
        match &self.0 {
            Builder::Keys(changes) => changes.cost(),
            Builder::Tables(reader) => reader.events.cost(),
        }
    }

    /// What has been pushed since the last call, in order.
    pub fn finish(&mut self, budget: &Budget) -> Vec<Input> {
        match &mut self.0 {
            Builder::Keys(changes) if changes.is_empty() => Vec::new(),
            Builder::Keys(changes) => vec![Input::Changes(changes.finish(budget))],
            Builder::Tables(reader) => {
                reader.events.finish(budget).into_iter().map(Input::Table).collect()
            }
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, record: ChangeRef<'_>) -> Result<()> {
        match &mut self.0 {
            Builder::Keys(changes) => changes.push(record),
            Builder::Tables(reader) => reader.push(record)?,
        }
        Ok(())
    }

    /// For whoever reads one file after another. It tells the sink nothing.
    pub(crate) fn end_file(&mut self) {
        if let Builder::Tables(reader) = &mut self.0 {
            reader.tables.clear();
        }
    }
}

impl TableReader {
    fn push(&mut self, record: ChangeRef<'_>) -> Result<()> {
        match TableRecord::of(record.key) {
            TableRecord::Schema { table_id: id } => {
                let table = PhysicalTable { id, schema: TableSchema::decode(record.value)? };
                if self.tables.get(&id).is_none_or(|present| **present != table) {
                    self.tables.insert(id, Arc::new(table));
                }
            }
            TableRecord::Row { table_id } => self.push_row(table_id, record)?,
            TableRecord::Ddl { index } => {
                let ddl = Ddl::decode(record.value)?;
                self.events.push_ddl(DdlEvent::new(ddl, record.ts, record.start_ts, index));
            }
        }
        Ok(())
    }

    #[inline]
    fn push_row(&mut self, table_id: i64, record: ChangeRef<'_>) -> Result<()> {
        let ChangeRef { key, value, old_value, ts, start_ts, .. } = record;
        let Some(table) = self.tables.get(&table_id) else {
            return Err(Error::invalid(format!(
                "a row of table id {table_id} comes without its table's description"
            )));
        };
        let schema = &table.schema;
        if old_value.is_empty() && value.is_empty() {
            return Err(Error::invalid(format!("a row of table {schema} is empty")));
        }
        let misfit = || Error::invalid(format!("a row does not fit its table, {schema}"));
        stored_image::read(old_value, &schema.columns, &mut self.old).ok_or_else(misfit)?;
        stored_image::read(value, &schema.columns, &mut self.new).ok_or_else(misfit)?;
        let row = RowRef { key, old: self.old.view(), new: self.new.view(), ts, start_ts };
        self.events.push_row(table, row);
        self.old.shrink();
        self.new.shrink();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Ts;
    use spanfeed_schema::{Column, ColumnType, TableEvent, Value};
    use spanfeed_tidb::keys;

    use super::*;

    const SEVEN: &[u8] = b"\x01\0\0\x007";

    fn describe(builder: &mut InputBuilder, kind: ColumnType) {
        let columns = vec![Column { kind, ..Column::default() }];
        let schema = TableSchema { columns, ..TableSchema::default() }.encode();
        builder.push(ChangeRef::put(&keys::table(5), &schema, Ts(1))).unwrap();
    }

    fn insert(builder: &mut InputBuilder, image: &[u8]) -> Result<()> {
        builder.push(ChangeRef::put(&keys::record(5, 1), image, Ts(1)))
    }

    #[test]
    fn a_row_takes_the_types_of_the_last_schema_of_its_table() {
        let mut builder = InputBuilder::new(Mode::Table);
        for kind in [ColumnType::Int, ColumnType::Varchar] {
            describe(&mut builder, kind);
            insert(&mut builder, SEVEN).unwrap();
        }
        let inputs = builder.finish(&Budget::default());
        let [Input::Table(TableEvent::Rows(rows))] = &inputs[..] else { panic!("{inputs:?}") };
        let values = Vec::from_iter(rows.iter().flat_map(|row| row.view().new.values()));
        assert_eq!(values, [Value::Int(7), Value::Bytes(b"7")]);
    }

    #[test]
    fn a_row_without_a_schema_or_that_does_not_fit_it_is_refused() {
        let mut builder = InputBuilder::new(Mode::Table);
        describe(&mut builder, ColumnType::Int);
        let refusal = |result: Result<()>| result.unwrap_err().to_string();
        assert!(refusal(insert(&mut builder, &SEVEN.repeat(2))).contains("does not fit"));
        assert!(refusal(insert(&mut builder, b"")).contains("is empty"));
        builder.end_file();
        assert!(refusal(insert(&mut builder, SEVEN)).contains("without its table's description"));
    }
}
