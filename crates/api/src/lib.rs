//! The HTTP routes. They know nothing of TiKV.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod access;
mod backend;
mod bodies;
mod client;
pub mod console;
mod failure;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod json;
mod listener;
pub mod metrics;
pub mod monitor;
mod openapi;
mod probes;
mod reload;
mod request;
mod routes;
pub mod shapes;
mod site;
mod tls;
mod unversioned;
mod v1;
mod v2;
mod watch;

pub use access::{Admission, Credentials};
pub use backend::{
    Backend, Command, FeedInfo, NodeInfo, Overview, Sightings, SpanInfo, WatchEvent, is_valid_id,
};
pub use client::Client;
pub use failure::{ErrorReply, Failure};
pub use listener::Listener;
pub use probes::Readiness;
use routes::Api;
pub use routes::router;
pub use site::Site;
