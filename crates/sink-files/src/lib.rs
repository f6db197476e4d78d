//! `file://`, `s3://`, `gs://` and `azure://`: the changes of tables as files, in TiCDC's folders.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! metadata                                                     the checkpoint
//! DB/meta/schema_VERSION_CRC.json                              a database's DDL
//! DB/TABLE/meta/schema_VERSION_CRC.json                        a table's columns, and its DDL
//! DB/TABLE/VERSION/[PARTITION/][DATE/]CDC000001.csv            rows
//! DB/TABLE/VERSION/[PARTITION/][DATE/]meta/CDC.index           the newest file's name
//! _spanfeed/                                                   what TiCDC's layout lacks
//! ```
//!
//! `sink` gathers rows in a `batch` of files, and `writer` stores one batch after another.

mod batch;
mod config;
mod connector;
mod consume;
mod destination;
mod expiry;
mod format;
mod names;
mod owner;
mod records;
mod schema_file;
mod settings;
mod sink;
mod table_folder;
#[cfg(test)]
mod tests;
mod tree;
mod writer;

pub use config::{CloudStorageConfig, CsvConfig};
pub use connector::FilesConnector;
