//! One node of a cluster, and the commands that manage the cluster's feeds.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! request ─▶ admin ─▶ definition in etcd ─▶ server::worker ─▶ FeedSpec ─▶ a running span
//! ```

pub mod admin;
pub mod definition;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod secrets;
mod server;
pub mod version;

pub use admin::Admin;
pub use server::{Settings, Shares, Worker, serve};
