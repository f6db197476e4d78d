//! The HTTP routes. They know nothing of TiKV.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod access;
mod backend;
mod body_limits;
mod client;
pub mod console;
mod drain;
mod failure;
mod feed_id;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod json;
mod listener;
pub mod metrics;
pub mod model;
pub mod monitor;
mod node_service;
mod openapi;
mod overview;
mod paths;
mod probes;
mod reload;
mod request;
mod routes;
mod state;
mod table_backend;
pub mod table_model;
mod tls;
mod unversioned;
mod users;
mod v1;
mod v2;
mod watch;

pub use access::{Admission, Credentials};
pub use backend::{Backend, Command, WatchEvent, WatchStream};
pub use client::Client;
pub use failure::{ErrorReply, Failure};
pub use feed_id::{DEFAULT_NAMESPACE, is_valid_feed_id, is_valid_id, qualified_id, split_id};
pub use listener::Listener;
pub use node_service::NodeService;
pub use overview::{FeedInfo, NodeInfo, Overview, SpanInfo};
pub use probes::Readiness;
pub use routes::router;
pub use table_backend::{CheckedTable, TableBackend};
pub use users::{Login, Users};
