//! What a comparison of tables tells its caller.

use std::fmt;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use spanfeed_core::Error;

/// Names are in backquotes. It shows as one line, which begins with its kind.
pub enum Finding {
    Row { table: String, key: String, difference: RowDifference, detail: Option<String> },
    Definition { table: String, difference: String },
    Unchecked { table: String, why: Error },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowDifference {
    Missing,
    Extra,
    Differs,
}

#[derive(Default)]
pub struct TableOutcome {
    /// The tables whose rows were all compared.
    pub compared: u64,
    pub other_definitions: u64,
    pub unchecked: u64,
    /// Why the first of those could not be compared.
    pub first_failure: Option<Error>,
    /// The feed's file says that it goes without these, which have no key.
    pub left_out: u64,
    /// The feed's filters drop all rows of these.
    pub without_rows: u64,
    pub rows: RowCounts,
}

#[derive(Clone, Copy, Default)]
pub struct RowCounts {
    /// The source's.
    pub compared: u64,
    /// What those take as the source stores them.
    pub source_bytes: u64,
    /// For reading both sides once.
    pub read_time: Duration,
    pub different: u64,
    pub repaired: u64,
    /// They differ in a way that the feed's event filters explain.
    pub filtered: u64,
    /// They are equal but for a day, which the source does not store and the target may have had from it.
    pub undated: u64,
    pub unrepaired: Unrepaired,
}

/// The rows that a repair has left different, by its reason.
#[derive(Clone, Copy, Default)]
pub struct Unrepaired {
    pub keyless: u64,
    /// It was not told to delete.
    pub extra: u64,
    /// They are extra, and the feed's filters may have kept them.
    pub kept: u64,
    /// Another row of the target has one of their unique values.
    pub blocked: u64,
    /// They differ after the writes, which the target has changed or added to.
    pub undone: u64,
}

/// It can be read while the comparison runs.
#[derive(Default)]
pub struct TableProgress {
    pub tables: AtomicU64,
    pub tables_done: AtomicU64,
    /// From both sides together.
    pub rows_read: AtomicU64,
    /// How often the source's changes have been subscribed to.
    pub subscriptions: AtomicU32,
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.compared += other.compared;
        self.source_bytes += other.source_bytes;
        self.read_time += other.read_time;
        self.different += other.different;
        self.repaired += other.repaired;
        self.filtered += other.filtered;
        self.undated += other.undated;
        self.unrepaired.keyless += other.unrepaired.keyless;
        self.unrepaired.extra += other.unrepaired.extra;
        self.unrepaired.kept += other.unrepaired.kept;
        self.unrepaired.blocked += other.unrepaired.blocked;
        self.unrepaired.undone += other.unrepaired.undone;
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row { table, key, difference, detail } => {
                write!(f, "{difference} {table} {key}")?;
                detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
            }
            Self::Definition { table, difference } => write!(f, "definition {table}: {difference}"),
            Self::Unchecked { table, why } => write!(f, "unchecked {table}: {why}"),
        }
    }
}

impl fmt::Display for RowDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "missing",
            Self::Extra => "extra",
            Self::Differs => "differs",
        })
    }
}
