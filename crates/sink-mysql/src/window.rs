//! Divides some rows among connections, so that those that could conflict go to the same one.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Image, Row, RowOp, RowValues, Value};
use spanfeed_tidb::keys;

use crate::mapping::{Equality, TableMapping};

/// Fewer rows than this are not worth a transaction of their own.
const BATCH_ROWS_MIN: usize = 32;
/// A row is held again as SQL that may be hex, and that in the connection's buffer.
const SQL_BYTES_PER_BYTE: usize = 4;
/// What even a NULL takes: its place in a [`Write`], and its word in both copies of the SQL.
const BYTES_PER_VALUE: usize = size_of::<Value<'_>>() + 2 * "NULL,".len();

#[derive(Default)]
pub(crate) struct Window {
    pub rows: Vec<(Arc<TableMapping>, Row)>,
    /// The size of the rows.
    pub bytes: usize,
    /// What writing them takes beside that.
    pub write_bytes: usize,
    /// It changes or deletes a row of a table in which the target has columns of its own.
    pub keeps_own_values: bool,
}

/// A row to delete, or one to write.
pub(crate) struct Write<'a> {
    pub mapping: &'a TableMapping,
    pub is_delete: bool,
    pub values: Vec<Value<'a>>,
    /// The values that the row has in [`TableMapping::own`], as SQL with a comma before each.
    pub own: Option<String>,
    /// The place of each value that the session has already, and the SQL that stands for it.
    pub sent_ahead: Vec<(usize, String)>,
    /// Only for a write that must not be repeated.
    pub origin: Option<RowOrigin>,
}

/// Which change of the source a write belongs to.
#[derive(Clone, Copy)]
pub(crate) struct RowOrigin {
    /// That of the physical table. Negative for the rows that come with a DDL.
    pub table_id: i64,
    pub ts: Ts,
    pub row_id: i64,
}

impl Window {
    pub fn push(&mut self, mapping: Arc<TableMapping>, row: Row) {
        self.bytes += row.size();
        self.write_bytes += write_bytes(&row);
        self.keeps_own_values |= !mapping.own.is_empty() && row.view().op() != RowOp::Insert;
        self.rows.push((mapping, row));
    }

    /// At most `count` batches that do not conflict with one another, each in the order of the source.
    pub fn partition(&self, count: usize) -> Result<Vec<Vec<Write<'_>>>> {
        let (writes, mut sets) = self.writes()?;
        join_conflicts(&writes, &mut sets);
        let count = count.min(writes.len().div_ceil(BATCH_ROWS_MIN));
        let fair_size = writes.len().div_ceil(count.max(1));
        let mut batches = Vec::from_iter((0..count).map(|_| Vec::new()));
        let mut batch_of_set = HashMap::default();
        let mut filling = 0;
        for (index, write) in writes.into_iter().enumerate() {
            if batches[filling].len() >= fair_size && filling + 1 < count {
                filling += 1;
            }
            let batch = *batch_of_set.entry(sets.root(index)).or_insert(filling);
            batches[batch].push(write);
        }
        Ok(batches)
    }

    /// The delete and the write of an update begin in one set.
    fn writes(&self) -> Result<(Vec<Write<'_>>, DisjointSets)> {
        let mut writes = Vec::new();
        let mut sets = DisjointSets::default();
        for (mapping, row) in &self.rows {
            let origin = origin(mapping, row)?;
            let row = RowValues::of(row.view());
            mapping.check_values(&row.new)?;
            let is_update = row.is_update();
            for (is_delete, values) in [(true, row.old), (false, row.new)] {
                if !values.is_empty() {
                    sets.0.push(writes.len() - usize::from(is_update && !is_delete));
                    writes.push(Write { origin, ..Write::new(mapping, is_delete, values) });
                }
            }
        }
        Ok((writes, sets))
    }
}

/// `None` for a row that the target knows by a key.
fn origin(mapping: &TableMapping, row: &Row) -> Result<Option<RowOrigin>> {
    if !mapping.identity.is_empty() {
        return Ok(None);
    }
    let Some(row_id) = keys::row_id(row.key()) else {
        return Err(Error::invalid(format!(
            "the target's table {} has no key, and its change at ts {} comes without a row id, so a \
             repeat cannot be told from an equal row. Give the table the source's key, if that has \
             one, or else copy it with a new feed",
            mapping.name,
            row.ts()
        )));
    };
    Ok(Some(RowOrigin { table_id: row.table().id, ts: row.ts(), row_id }))
}

/// Joins the writes that share a value of a unique key.
fn join_conflicts(writes: &[Write<'_>], sets: &mut DisjointSets) {
    let hasher = foldhash::fast::RandomState::default();
    let mut first_with_hash = HashMap::default();
    let mut join = |index, hash| sets.join(index, *first_with_hash.entry(hash).or_insert(index));
    // Where there is no telling which rows are the same, a table's all go together.
    let mut serial_tables = HashSet::default();
    for (index, write) in writes.iter().enumerate() {
        if write.mapping.identity.is_empty() {
            serial_tables.insert(&write.mapping.name);
            continue;
        }
        for key in &write.mapping.keys {
            let Some(hash) = write.hash_of(key, hasher.build_hasher()) else {
                serial_tables.insert(&write.mapping.name);
                break;
            };
            join(index, hash);
        }
    }
    for (index, write) in writes.iter().enumerate() {
        if serial_tables.contains(&write.mapping.name) {
            join(index, hasher.hash_one(&write.mapping.name));
        }
    }
}

impl<'a> Write<'a> {
    pub fn new(mapping: &'a TableMapping, is_delete: bool, values: Vec<Value<'a>>) -> Self {
        Self { mapping, is_delete, values, own: None, sent_ahead: Vec::new(), origin: None }
    }

    /// `key` has the values of [`TableMapping::identity`].
    pub fn deleting(mapping: &'a TableMapping, key: &'a Image) -> Self {
        let mut values = vec![Value::Null; mapping.names.len()];
        for (&at, value) in mapping.identity.iter().zip(key.view().values()) {
            values[at] = value;
        }
        Self::new(mapping, true, values)
    }

    /// Whether it deletes a row that only its values tell.
    pub fn is_keyless_delete(&self) -> bool {
        self.is_delete && self.mapping.identity.is_empty()
    }

    /// Whether both delete, or both write, rows of one table.
    pub fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.mapping, other.mapping) && self.is_delete == other.is_delete
    }

    /// Equal for values that the target takes for equal. `None` if that depends on a collation's tables.
    fn hash_of(&self, key: &[(usize, Equality)], mut hasher: impl Hasher) -> Option<u64> {
        self.mapping.name.hash(&mut hasher);
        for &(at, equality) in key {
            self.mapping.names[at].hash(&mut hasher);
            // A NULL conflicts with nothing, so anything that is the row's own will do.
            match (self.values[at], equality) {
                (Value::Null, _) => self.values.hash(&mut hasher),
                (Value::Bytes(text), Equality::Padded) => text.trim_ascii_end().hash(&mut hasher),
                (Value::Bytes(text), Equality::Folded) => {
                    if !text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
                        return None;
                    }
                    text.trim_ascii_end().to_ascii_lowercase().hash(&mut hasher)
                }
                (value, _) => value.hash(&mut hasher),
            }
        }
        Some(hasher.finish())
    }
}

/// Each write's parent, up to the one that stands for its set.
#[derive(Default)]
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn root(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, one: usize, other: usize) {
        let one = self.root(one);
        let other = self.root(other);
        self.0[one.max(other)] = one.min(other);
    }
}

fn write_bytes(row: &Row) -> usize {
    let images = if row.view().op() == RowOp::Update { 2 } else { 1 };
    let values = images * row.table().schema.columns.len();
    SQL_BYTES_PER_BYTE * row.size() + BYTES_PER_VALUE * values
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Budget;
    use spanfeed_schema::{
        Column, PhysicalTable, RowRef, TableEvent, TableEventBuilder, TableSchema,
    };

    use super::*;

    #[test]
    fn a_wide_row_of_nulls_counts_for_its_values_although_it_is_small() {
        let schema =
            TableSchema { columns: vec![Column::default(); 500], ..TableSchema::default() };
        let nulls = Image::from_iter([Value::Null; 500]);
        let update =
            RowRef { key: b"k", old: nulls.view(), new: nulls.view(), ts: Ts(2), start_ts: Ts(1) };
        let mut events = TableEventBuilder::default();
        events.push_row(&Arc::new(PhysicalTable { id: 1, schema }), update);
        let events = events.finish(&Budget::default());
        let [TableEvent::Rows(rows)] = &events[..] else { panic!("{events:?}") };
        let values = RowValues::of(rows[0].view());
        assert!(
            write_bytes(&rows[0]) > size_of_val(&values.old[..]) + size_of_val(&values.new[..])
        );
    }
}
