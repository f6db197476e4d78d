//! TiDB's schemas over time, and its keys and values as rows. It knows nothing of sinks.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! meta keys, DDL jobs ─▶ catalog ─▶ steps ─┐
//! record keys and values ────────────────▶ loom ─▶ stream ◀─ gatherer ◀─ rows from elsewhere
//! ```

mod catalog;
mod decode;
pub mod definition;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gatherer;
mod info;
mod job;
pub mod keys;
mod loom;
mod model;
mod routing;
mod rules;
mod selection;
pub mod sql;
pub mod stream;
pub mod text;
mod zone;

pub use catalog::{Catalog, Known, Rewrite, Step};
pub use gatherer::Gatherer;
pub use job::Job;
pub use loom::{Images, Loom};
pub use model::{Action, Column, Ddl, Family, Flags, Kind, Table, UniqueKey};
pub use routing::{ColumnSelector, Dispatcher, Partitioner, Route, Router};
pub use selection::{EventFilter, Selection, SelectionConfig};
pub use zone::Zone;
