//! The Pulsar sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! driver ─▶ transport ─▶ queue ─▶ producer ─▶ connection ─▶ socket
//!                        one for each partition    one for each broker
//! ```
//!
//! `magnetar-proto` has the protocol's messages, frames and checksums. The sockets, and what is sent
//! again after a failure, are this crate's: each write must ask the node's fence, and no message may
//! overtake another.

mod check;
mod client;
mod compression;
mod config;
mod connection;
mod connector;
mod destination;
mod frames;
mod login;
mod oauth;
mod pinned;
mod producer;
mod queue;
mod refusal;
mod session;
mod settings;
mod socket;
mod tls;
mod topic_name;
mod transport;

pub use config::PulsarConfig;
pub use connector::PulsarConnector;
