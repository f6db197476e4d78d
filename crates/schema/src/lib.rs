//! Table schemas, DDL and typed rows, as sinks and formats see them. Nothing here knows how TiDB
//! stores them.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod checksum;
mod column;
mod ddl;
mod decimal;
pub mod definition;
mod event;
mod image;
mod index;
mod quoting;
mod row;
pub mod sql;
pub mod stored_image;
mod table;
mod temporal;
pub mod text;
mod value;
mod zone;

pub use checksum::Checksum;
pub use column::{Column, ColumnType, Family, Flags};
pub use ddl::{Action, Ddl};
pub use decimal::Decimal;
pub use event::{DDL_KEY_PREFIX, DdlEvent, TableAdded, TableEvent, TableEventBuilder};
pub use image::{Image, ImageRef};
pub use row::{PhysicalTable, Row, RowId, RowOp, RowRef, RowValues};
pub use table::{SourceDetails, TableSchema, UniqueKey};
pub use temporal::{DateTime, Time};
pub use value::Value;
pub use zone::Zone;
