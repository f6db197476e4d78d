//! One table of a target, as `verify` reads and repairs it.

use async_trait::async_trait;
use spanfeed_core::Result;
use spanfeed_schema::Image;
use tokio::sync::mpsc::Sender;

/// Columns are counted as in the source's schema, and a row has a value for each of those. A key
/// has one for each column of [`StoredTable::key`].
#[async_trait]
pub trait StoredTable: Send + Sync {
    /// The columns by which the sink tells rows apart. Empty if it takes all.
    fn key(&self) -> &[usize];

    /// What the target shows for `text` of the source in `column`, if that is other bytes.
    fn shown_text(&self, column: usize, text: &[u8]) -> Option<String>;

    /// Where to cut `range` so that about `rows` rows come before the cut. `None` if it has no more
    /// than that, or if the target would have to read the whole table for each part.
    async fn cut(&self, range: RowRange, rows: usize) -> Result<Option<i128>>;

    /// Sends each chosen row once, in any order. Values have the target's types, which may be wider.
    async fn read(&self, choice: RowChoice<'_>, batches: Sender<Vec<Image>>) -> Result<()>;

    /// Only for a table with a key.
    async fn begin_repair(&self) -> Result<Box<dyn RowRepair>>;
}

/// Whether the target's table can hold the source's rows as they are.
pub enum TableFit {
    Fits(Box<dyn StoredTable>),
    /// Each difference of its definition, in words.
    Differs(Vec<String>),
}

/// The rows whose integer in `column` is at least `start` and below `end`.
#[derive(Clone, Copy, Debug)]
pub struct RowRange {
    pub column: usize,
    pub start: Option<i128>,
    pub end: Option<i128>,
}

#[derive(Clone, Copy)]
pub enum RowChoice<'a> {
    Range(RowRange),
    /// The rows with these keys, of which there is at least one. Others may come too, if the target's
    /// collation takes their keys for the same.
    Keys(&'a [Image]),
}

/// A transaction. Dropping it undoes its writes, and until it ends no feed can write its rows.
#[async_trait]
pub trait RowRepair: Send {
    /// Deletes the rows that have exactly `deleted_keys`, and then writes `rows` over those with exactly
    /// their keys. It removes no other row. If one is in the way it returns false, and must be dropped.
    async fn write(&mut self, deleted_keys: &[Image], rows: &[Image]) -> Result<bool>;

    async fn commit(self: Box<Self>) -> Result<()>;
}
