//! The redo log: every change is stored before the sink may write it, so that a target can be
//! brought to one moment of the source after the source is lost.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! feed ─▶ intake ─▶ files ─▶ committer ─▶ forwarder ─▶ sink         (write)
//!                              │ manifest writer
//!                           manifest ◀── maintenance: index, collect, compact, sweep
//!                              │
//!                             log ─▶ reader ─▶ merge ─▶ input builder    (meta, verify, dump, apply)
//! ```
//!
//! `docs/redo.md` gives the format and the invariants.

mod check;
mod config;
mod connector;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input_builder;
mod log;
mod manifest_writer;
mod merge;
mod metrics;
mod reader;
mod schema_expiry;
mod skipped_ddl;
mod table_names;
mod task;
#[cfg(test)]
mod tests;
mod ticdc;
mod write;

pub use check::Depth;
pub use config::{Config, Settings};
pub use connector::RedoConnector;
pub use format::{Bookmark, FileEntry, FileKind, Identity, Manifest, Origin};
pub use input_builder::InputBuilder;
pub use log::{Catalog, Log};
pub use merge::Merge;
pub use table_names::TableNames;
pub use ticdc::TicdcLog;
pub use write::{Host, Plan, open};
