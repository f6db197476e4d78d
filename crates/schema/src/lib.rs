//! Table schemas, DDL and typed rows, as sinks and formats see them. Nothing here knows how TiDB
//! stores them.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

pub mod definition;
mod model;
pub mod sql;
pub mod text;
mod zone;

pub use model::{Action, Column, ColumnType, Ddl, Family, Flags, TableSchema, UniqueKey};
pub use zone::Zone;
