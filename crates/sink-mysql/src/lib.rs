//! The MySQL and TiDB sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! rows ─▶ window ─▶ sets that share no unique value ─▶ one transaction on each connection
//! DDL  ─▶ ledger ─▶ statements built from its definitions, on a connection that ends with it
//! ```

mod check;
mod compare;
mod computed;
mod connector;
mod ddl;
mod destination;
mod json;
mod large_values;
mod own_columns;
mod own_tidb;
mod pool;
mod server;
mod server_id;
mod shape;
mod sink;
mod statements;
mod survey;
mod target;
mod tls;
mod types;
mod window;

pub use connector::MysqlConnector;
pub use own_tidb::TidbIdentity;
pub use server::Server;
pub use survey::Survey;
