//! TiDB's schemas over time, and its keys and values as rows. It knows nothing of sinks.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! meta keys, DDL jobs ─▶ catalog ─▶ schema changes ─┐
//! record keys and values ──────────────────▶ row decoder ─▶ typed rows
//! ```

mod catalog;
mod decode;
mod expression;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod info;
mod integrity;
mod job;
pub mod keys;
mod renames;
mod routing;
mod row_decoder;
mod row_sorter;
mod rules;
mod selection;
mod table_reader;
mod topic_expression;
mod value_filter;

pub use catalog::{Catalog, CatalogTable, Rewrite, SchemaChange};
pub use integrity::Integrity;
pub use job::DdlJob;
pub use renames::Renames;
pub use routing::{ColumnSelector, Dispatcher, Partitioner, Route, Router, RoutingKey};
pub use row_decoder::{DecodedRow, RowDecoder};
pub use row_sorter::RowSorter;
pub use selection::{EventFilter, FilteredRows, INELIGIBLE_REASON, Selection, SelectionConfig};
pub use table_reader::TableReader;
