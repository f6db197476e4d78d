//! The Kafka sink, and the consumer that reads its topics back into any sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! The formats, the routing and the batching are those of `spanfeed-messages`.
//!
//! ```text
//! connector ─▶ destination ─▶ transport ─▶ producer ─▶ Kafka ─▶ consume
//!                              ├ pinned: the topics that the feed has used
//!                              └ position: what each transaction stores
//! ```

mod admin;
mod blocking;
mod check;
mod cluster;
mod config;
mod connection;
mod connector;
mod consume;
mod destination;
mod ffi;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod kerberos;
mod listener;
mod metrics;
mod msk;
mod oauth;
mod pinned;
mod position;
mod producer;
mod reach;
mod relay;
mod settings;
mod tokens;
mod transport;

pub use config::KafkaConfig;
pub use connector::KafkaConnector;
pub use kerberos::prepare_process;
