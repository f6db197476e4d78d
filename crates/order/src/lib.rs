//! The two ways to order changes: the eager window, and the sorter with its spill files. Neither
//! knows where changes come from or go.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod metrics;
mod sorter;
mod stage;
mod window;

pub use metrics::SorterMetrics;
#[cfg(any(test, fuzzing))]
pub use sorter::fuzz;
pub use sorter::{PrewriteSpill, Segment, Slot, SortError, Spill, Spool};
pub use stage::{SortCommand, SortStage};
pub use window::{Verdict, Window};
