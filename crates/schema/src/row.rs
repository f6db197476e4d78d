//! A change to one row of a table.

use std::sync::Arc;

use spanfeed_core::{Change, ChangeRef, Op, Ts};

use crate::checksum::Checksum;
use crate::image::ImageRef;
use crate::table::TableSchema;
use crate::value::Value;

/// A plain table or one partition, between two DDLs.
#[derive(Debug, PartialEq, Eq)]
pub struct PhysicalTable {
    pub id: i64,
    pub schema: TableSchema,
}

/// What tells a row of a table without a key from its equals, in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowId {
    /// The id of its physical table. It may be 0 for one that is no partition.
    pub partition: i64,
    /// Its `_tidb_rowid`.
    pub row: i64,
}

/// It keeps its whole batch's buffer alive, and counted, until dropped.
///
/// Rows of one table mostly share one `Arc`, so a sink can find what it has prepared for the table by
/// its id, and check with `==` that it still holds.
#[derive(Clone, Debug)]
pub struct Row {
    table: Arc<PhysicalTable>,
    packed: Change,
}

/// A row whose bytes belong to someone else. Each image is empty, or has a value for each column.
#[derive(Clone, Copy, Debug)]
pub struct RowRef<'a> {
    /// Its record key in the source.
    pub key: &'a [u8],
    pub old: ImageRef<'a>,
    pub new: ImageRef<'a>,
    /// The commit ts.
    pub ts: Ts,
    /// Names the transaction. Equal to `ts` for a row of a copy.
    pub start_ts: Ts,
}

/// A row with its values by column. An image that it lacks is empty.
#[derive(Debug, Default)]
pub struct RowValues<'a> {
    pub key: &'a [u8],
    pub ts: Ts,
    /// A copy read it from a snapshot, so no transaction wrote it at `ts`.
    pub is_copied: bool,
    pub old: Vec<Value<'a>>,
    pub new: Vec<Value<'a>>,
    pub old_checksum: Option<Checksum>,
    pub new_checksum: Option<Checksum>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowOp {
    Insert,
    Update,
    Delete,
}

impl Row {
    /// `packed` is a copy of what [`RowRef::pack`] gave.
    #[inline]
    pub fn unpack(table: Arc<PhysicalTable>, packed: Change) -> Self {
        Self { table, packed }
    }

    #[inline]
    pub fn table(&self) -> &Arc<PhysicalTable> {
        &self.table
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.packed.key()
    }

    #[inline]
    pub fn ts(&self) -> Ts {
        self.packed.ts()
    }

    /// The length of the key and both images together.
    #[inline]
    pub fn size(&self) -> usize {
        self.packed.size()
    }

    #[inline]
    pub fn view(&self) -> RowRef<'_> {
        RowRef::unpack(self.packed.view())
    }
}

impl<'a> RowRef<'a> {
    /// For a sorter or a spill file, which hold only keys and bytes.
    #[inline]
    pub fn pack(self) -> ChangeRef<'a> {
        let op = if self.new.is_empty() { Op::Delete } else { Op::Put };
        let put = ChangeRef::put(self.key, self.new.0, self.ts);
        ChangeRef { op, start_ts: self.start_ts, old_value: self.old.0, ..put }
    }

    /// The reverse of [`RowRef::pack`].
    #[inline]
    pub fn unpack(packed: ChangeRef<'a>) -> Self {
        Self {
            key: packed.key,
            old: ImageRef(packed.old_value),
            new: ImageRef(packed.value),
            ts: packed.ts,
            start_ts: packed.start_ts,
        }
    }

    #[inline]
    pub fn op(self) -> RowOp {
        RowOp::of(!self.old.is_empty(), !self.new.is_empty())
    }

    /// An update as the delete of its old image, and the insert of its new one.
    #[inline]
    pub fn split(self) -> [Self; 2] {
        [Self { new: ImageRef::NONE, ..self }, Self { old: ImageRef::NONE, ..self }]
    }
}

impl<'a> RowValues<'a> {
    pub fn of(row: RowRef<'a>) -> Self {
        let mut values = Self::default();
        values.read(row);
        values
    }

    /// Becomes `row`, and keeps its buffers.
    #[inline]
    pub fn read(&mut self, row: RowRef<'a>) {
        self.key = row.key;
        self.ts = row.ts;
        self.is_copied = row.start_ts == row.ts;
        self.old.clear();
        self.old.extend(row.old.values());
        self.new.clear();
        self.new.extend(row.new.values());
        self.old_checksum = row.old.checksum();
        self.new_checksum = row.new.checksum();
    }

    /// The new image, or for a delete the old one.
    #[inline]
    pub fn image(&self) -> &[Value<'a>] {
        if self.new.is_empty() { &self.old } else { &self.new }
    }

    #[inline]
    pub fn op(&self) -> RowOp {
        RowOp::of(!self.old.is_empty(), !self.new.is_empty())
    }

    #[inline]
    pub fn is_update(&self) -> bool {
        self.op() == RowOp::Update
    }
}

impl RowOp {
    #[inline]
    pub fn of(has_old: bool, has_new: bool) -> Self {
        match (has_old, has_new) {
            (false, _) => Self::Insert,
            (true, true) => Self::Update,
            (true, false) => Self::Delete,
        }
    }
}
