//! A target of tables in memory, and its sink: `memory://`.
//!
//! The sink only queues what it is given. The table scenario judges each write, and applies it.

mod connector;
mod database;
mod server;
mod sink;

pub use self::connector::{MemoryConnector, SCHEME};
pub use self::database::{Database, DdlWrite, RowWrite, Table, Write};
pub use self::server::TableTarget;
pub use self::sink::SinkKind;
