//! What the sources of one process share, so that a store's load does not grow with their number.

mod multiplexer;
mod request_ids;
mod slots;
mod stream;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) use self::multiplexer::{Multiplexer, STREAMS_PER_STORE};
#[cfg(test)]
pub(crate) use self::slots::SCANS_PER_STORE;
pub(crate) use self::slots::{ScanSlot, ScanSlots};
pub(crate) use self::stream::{Pace, StreamItem, Substream};

/// Sources of a node that may be starting scans at once.
const SCAN_TURNS: usize = 4;

/// Clones share the limits on each store of one cluster.
#[derive(Clone, Debug)]
pub struct Sharing {
    pub(crate) slots: ScanSlots,
    /// Sources take turns to scan, since each that does can hold a message beyond its budget.
    pub(crate) turns: Option<Arc<Semaphore>>,
    /// Without it, each source has streams of its own.
    pub(crate) multiplexer: Option<Multiplexer>,
}

impl Sharing {
    pub fn of_one_feed() -> Self {
        Self { slots: ScanSlots::first_come(), turns: None, multiplexer: None }
    }

    pub fn of_node() -> Self {
        Self {
            slots: ScanSlots::leaving_room(),
            turns: Some(Arc::new(Semaphore::new(SCAN_TURNS))),
            multiplexer: Some(Multiplexer::default()),
        }
    }

    /// For a source whose scans are few and small.
    pub fn without_turns(&self) -> Self {
        Self { turns: None, ..self.clone() }
    }
}
