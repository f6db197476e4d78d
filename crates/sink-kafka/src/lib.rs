//! The Kafka sink, and the consumer that reads its topics back into any sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! sink ─▶ pipeline ─▶ producer ─▶ Kafka ─▶ consumer
//!  │         └ changes, rows, claim: what is carried, and how it is encoded
//!  ├ pinned: the topics that the feed has used
//!  └ position: what each transaction stores
//! ```

mod admin;
mod changes;
mod check;
mod claim;
mod cluster;
mod config;
mod connection;
mod connector;
mod consumer;
mod destination;
mod ffi;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod intake;
mod metrics;
mod oauth;
mod offsets;
mod opening;
mod pinned;
mod pipeline;
mod position;
mod producer;
mod relay;
mod rows;
mod settings;
mod sink;
mod survey;
mod upstream;

pub use config::KafkaConfig;
pub use connector::KafkaConnector;
pub use consumer::Consumer;
pub use opening::{Promises, check, check_here, cluster_id, probe};
pub use pinned::accept_new_topics;
pub use rows::{RowConsumer, TableConfig, check_table, open_discarding};
pub use sink::open;
pub use survey::{Survey, survey};
pub use upstream::{ConsumerOptions, Upstream};

/// Makes one of librdkafka's blocking calls. Each must be short, because a runtime that is shutting
/// down waits for it.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    spanfeed_core::task::joined(tokio::task::spawn_blocking(call)).await
}
