//! The MySQL and TiDB sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! rows ─▶ window ─▶ sets that share no unique value ─▶ one transaction on each connection
//! DDL  ─▶ ledger, on a connection that ends with it
//! ```

mod definitions;
mod identity;
mod ledger;
mod pool;
mod server;
mod shape;
mod sink;
mod statements;
mod survey;
mod tls;
mod window;

pub use identity::TidbIdentity;
pub use server::Server;
pub use survey::Survey;
