//! The redo log: every change is stored before the sink may write it, so that a target can be
//! brought to one moment of the source after the source is lost.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! feed ─▶ intake ─▶ files ─▶ committer ─▶ follower ─▶ sink          (write)
//!                              │ pen
//!                           manifest ◀── upkeep: index, collect, compact, sweep
//!                              │
//!                             log ─▶ reader ─▶ merge                (meta, verify, dump, apply)
//! ```
//!
//! `docs/redo.md` gives the format and the invariants.

mod config;
mod connector;
mod described;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod log;
mod merge;
mod metrics;
mod pen;
mod reader;
#[cfg(test)]
mod tests;
mod ticdc;
mod upkeep;
mod write;

pub use config::{Config, Settings};
pub use connector::RedoConnector;
pub use described::Described;
pub use format::{Bookmark, Entry, Identity, Kind, Manifest, Origin};
pub use log::{Catalog, Depth, Log};
pub use merge::Merge;
pub use ticdc::TicdcLog;
pub use write::{Host, Plan, open};

use tokio_util::task::AbortOnDropHandle as Task;

/// Runs `work` beside the caller, for no longer than the caller keeps the task.
fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Task::new(tokio::spawn(work))
}
