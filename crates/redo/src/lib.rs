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
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input_builder;
mod log;
mod merge;
mod metrics;
mod pen;
mod reader;
mod schema_expiry;
mod table_names;
#[cfg(test)]
mod tests;
mod ticdc;
mod upkeep;
mod write;

pub use config::{Config, Settings};
pub use connector::RedoConnector;
pub use format::{Bookmark, Entry, Identity, Kind, Manifest, Origin};
pub use input_builder::InputBuilder;
pub use log::{Catalog, Depth, Log};
pub use merge::Merge;
pub use table_names::TableNames;
pub use ticdc::TicdcLog;
pub use write::{Host, Plan, open};

use tokio_util::task::AbortOnDropHandle as Task;

/// Runs `work` beside the caller, for no longer than the caller keeps the task.
fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Task::new(tokio::spawn(work))
}
