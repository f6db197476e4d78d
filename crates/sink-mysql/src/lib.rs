//! The MySQL and TiDB sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! rows ─▶ window ─▶ sets that share no unique value ─▶ one transaction on each connection
//! DDL  ─▶ lanes ─▶ journal ─▶ statements built from its definitions, on a connection that ends with it
//! ```

mod atomic;
mod check;
mod compare;
mod computed;
mod config;
mod connection;
mod connector;
mod consistency;
mod contents;
mod ddl;
mod destination;
mod errors;
mod json;
mod keyless;
mod lanes;
mod large_values;
mod mapping;
mod own_columns;
mod own_tidb;
mod pool;
mod row_writer;
mod server;
mod server_id;
mod server_info;
mod sink;
mod statements;
mod stored_table;
mod sync_points;
mod target_table;
mod tls;
mod transaction;
mod types;
mod window;

pub use config::MysqlConfig;
pub use connector::MysqlConnector;
