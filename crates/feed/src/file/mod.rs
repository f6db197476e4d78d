//! A feed's file: TiKV-CDC's for keys, and TiCDC's for tables.

mod feed_file;
pub mod json;
mod keys;
mod load;
mod name_lists;
mod rule_files;
mod table_choice;
mod tables;
mod toml_file;
mod verify;

pub use self::feed_file::{FeedFile, SyncedStatus, TableSettings};
pub use self::load::{from_json, load, read_json};
pub use self::rule_files::expand_rule_files;
pub use self::toml_file::{DEPTH_MAX, TomlFile};
pub use self::verify::VerifyConfig;
