//! Typed rows as Arrow arrays and back, and those as Parquet files. A value is held exactly, or is
//! an error.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod builder;
mod file;
mod images;
mod types;

pub use builder::ColumnsBuilder;
pub use file::{ParquetWriter, read_parquet, writer_properties};
pub use images::read_images;
pub use types::Types;

const MICROS_PER_DAY: i64 = 86_400_000_000;
