//! Rows and DDL of tables, into Kafka and back.

mod cargo;
mod consumer;
mod discarding;
mod loader;
mod partitions;
mod registry;
mod settings;
mod topics;

pub(crate) use self::cargo::Rows;
pub use self::consumer::RowConsumer;
pub use self::discarding::open_discarding;
pub(crate) use self::loader::RowLoader;
pub(crate) use self::settings::RowSettings;
pub use self::settings::{TableConfig, check_table};
pub(crate) use self::topics::Topics;
