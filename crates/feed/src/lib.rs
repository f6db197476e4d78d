//! What a feed is, whoever asks for it: `run`, a cluster, `check` or `redo apply`.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! file ─▶ Selection ─▶ FeedSpec ─ connect ─▶ ConnectedFeed ─ open ─▶ OpenSpan
//!         which keys   validated,            has reached its         ready for
//!         or tables    with no I/O           source and its sink     the engine
//! ```

mod added_tables;
mod bounds;
pub mod check;
mod connected;
mod connectors;
mod data_dir;
pub mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod gaps;
pub mod identity;
mod launcher;
mod physical_tables;
mod selection;
mod size;
mod source_cluster;
mod spec;
mod table_check;
mod table_names;
pub mod table_states;
mod when;
mod write_marker;

pub use added_tables::refuse_skipped_changes;
pub use bounds::{Bounds, CopyMode};
pub use connected::ConnectedFeed;
pub use connectors::{NO_SINK, connectors, prepare_process, tikv_cdc_sink_type};
pub use data_dir::DataDir;
pub use launcher::{OpenSpan, SpanSetup};
pub use physical_tables::physical_tables;
pub use selection::{Selection, check_skipped_ddl};
pub use size::{parse_memory, parse_size};
pub use spec::{FeedSpec, SpecError, database_schemes, schemes_where};
pub use table_check::ChosenTables;
pub use table_names::tables_to_resync;
pub use when::When;
pub use write_marker::WriteMarker;
