//! The HTTP routes. They know nothing of TiKV.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod access;
mod client;
mod listener;
mod backend;
mod failure;
mod forward;
pub mod json;
pub mod metrics;
pub mod monitor;
mod older;
mod openapi;
mod routes;
pub mod shapes;
mod v1;
mod reload;
mod site;
mod tls;

pub use access::Credentials;
pub use client::Client;
pub use listener::Listener;
pub use site::Site;
pub use backend::{Backend, Command, FeedInfo, NodeInfo, Overview, SpanInfo, is_valid_id};
pub use failure::{ErrorReply, Failure};
use routes::Api;
pub use routes::router;
