//! Rows and DDL as ordinary changes, so that the sorter, the budget and the redo log carry them.
//!
//! | entry | key | value | old value |
//! |---|---|---|---|
//! | heading | `t`, the physical table id | a [`TableSchema`] as JSON | |
//! | empty heading | the same | nothing | |
//! | row | its record key | the new image | the old image |
//! | DDL | `t`, a zero, its place among those of its ts | a [`Ddl`] as JSON | |
//!
//! A heading comes before the rows that it describes, and holds until the next one of its id.
//!
//! An empty heading says that its id is gone, as after `TRUNCATE` or `DROP`: a reader forgets all that it
//! keeps for the id. It follows the id's last row, and may name an id that the reader has never seen.
//! An id that comes back, as after `RECOVER TABLE`, gets a new heading first. The files of a redo log
//! have no empty headings: whoever reads them makes its own.
//!
//! An image is one cell for each column: four bytes of length, little-endian, and the value as text.
//! A length of all ones is NULL. Strings are their bytes. ENUM, SET and BIT are numbers, and a
//! TIMESTAMP is in UTC.

use spanfeed_core::{BatchBuilder, ChangeRef, Error, Op, Result, Ts};

use crate::keys;
use spanfeed_schema::{Flags, TableSchema};

const NULL: u32 = u32::MAX;
const DDL_PREFIX: &[u8] = b"t\0";

/// `None` is NULL.
pub type Cell<'a> = Option<&'a [u8]>;

/// What a change of the stream is. The numbers are physical table ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Heading(i64),
    Row(i64),
    /// Its place among those of its ts.
    Ddl(u32),
}

/// A row's change, taken apart. An image that it lacks is empty.
#[derive(Default)]
pub struct Row<'a> {
    pub key: &'a [u8],
    pub ts: Ts,
    /// A copy read it from a snapshot, so no transaction wrote it at `ts`.
    pub is_copied: bool,
    pub old: Vec<Cell<'a>>,
    pub new: Vec<Cell<'a>>,
}

impl Entry {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        if let Some(&place) = key.strip_prefix(DDL_PREFIX).and_then(|rest| rest.as_array()) {
            return Self::Ddl(u32::from_be_bytes(place));
        }
        let id = keys::table_id(key).unwrap_or_default();
        if key.len() == keys::table(id).len() { Self::Heading(id) } else { Self::Row(id) }
    }
}

impl<'a> Row<'a> {
    /// Becomes `change`, and keeps its buffers.
    #[inline]
    pub fn read(&mut self, change: ChangeRef<'a>, table: &TableSchema) -> Result<()> {
        self.key = change.key;
        self.ts = change.ts;
        self.is_copied = change.start_ts == change.ts;
        for (cells_of, image) in [(&mut self.old, change.old_value), (&mut self.new, change.value)]
        {
            cells_of.clear();
            cells_of.extend(cells(image));
            if ![0, table.columns.len()].contains(&cells_of.len()) {
                return Err(Error::invalid(format!("a row does not fit its table, {table}")));
            }
        }
        if self.image().is_empty() {
            return Err(Error::invalid(format!("a row of table {table} is empty")));
        }
        Ok(())
    }

    /// The new image, or for a delete the old one.
    #[inline]
    pub fn image(&self) -> &[Cell<'a>] {
        if self.new.is_empty() { &self.old } else { &self.new }
    }

    #[inline]
    pub fn is_update(&self) -> bool {
        !self.old.is_empty() && !self.new.is_empty()
    }

    /// One of three words.
    #[inline]
    pub fn choose<T>(&self, [insert, update, delete]: [T; 3]) -> T {
        match (self.old.is_empty(), self.new.is_empty()) {
            (true, _) => insert,
            (_, false) => update,
            (_, true) => delete,
        }
    }
}

/// Whether an update from the image `old` to `new` changes a unique key.
pub fn changes_key(table: &TableSchema, old: &[u8], new: &[u8]) -> bool {
    let mut pairs = table.columns.iter().zip(cells(old).zip(cells(new)));
    pairs.any(|(column, (old, new))| column.has(Flags::HANDLE | Flags::UNIQUE) && old != new)
}

/// The error for a row that came before any heading of its table.
pub fn no_heading(id: i64) -> Error {
    Error::invalid(format!("a row of table id {id} comes without its table's description"))
}

/// Appends the empty heading that says that the physical table `id` has no rows after `ts`.
pub fn push_gone(out: &mut BatchBuilder, id: i64, ts: Ts) {
    out.push(ChangeRef { start_ts: ts, ..ChangeRef::delete(&keys::table(id), ts) });
}

/// A row's change. An image that it lacks is empty.
#[inline]
pub fn row<'a>(key: &'a [u8], old: &'a [u8], new: &'a [u8], ts: Ts, start_ts: Ts) -> ChangeRef<'a> {
    let op = if new.is_empty() { Op::Delete } else { Op::Put };
    ChangeRef { op, start_ts, old_value: old, ..ChangeRef::put(key, new, ts) }
}

#[inline]
pub fn cells(mut image: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    std::iter::from_fn(move || {
        let (length, rest) = image.split_first_chunk()?;
        image = rest;
        match u32::from_le_bytes(*length) {
            NULL => Some(None),
            length => image.split_off(..length as usize).map(Some),
        }
    })
}

#[inline]
pub fn push_cell(image: &mut Vec<u8>, cell: Cell<'_>) {
    image.extend_from_slice(&cell.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes());
    image.extend_from_slice(cell.unwrap_or_default());
}

/// Appends a cell of what `write` appends.
#[inline]
pub(crate) fn write_cell<T>(image: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    image.extend_from_slice(&[0; 4]);
    let start = image.len();
    let outcome = write(image);
    let length = (image.len() - start) as u32;
    image[start - 4..start].copy_from_slice(&length.to_le_bytes());
    outcome
}
