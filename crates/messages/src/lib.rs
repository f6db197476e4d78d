//! The driver that sinks of messages share: routing, batching, parallel encoding and sending in order.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! A sink reads its [`Settings`], reaches its brokers, and gives [`MessageSink`] a [`Transport`].
//!
//! ```text
//! inbox ─▶ intake ─▶ dispatcher ─▶ pipeline ─▶ encoders ─▶ sender ─▶ transport
//!            │       keys, rows    batches     in parallel  in order     │
//!       transaction                                            ▲         │
//!                                     barriers are confirmed ──┴── acknowledgements
//! ```

mod buffers;
mod claim;
mod intake;
mod keys;
mod metrics;
mod options;
mod pipeline;
mod registry;
mod rows;
mod sender;
mod settings;
mod sink;
#[cfg(test)]
mod tests;
mod transaction;
mod transport;

pub use claim::{ClaimCheck, ClaimStore, claim_not_alone, fetch_claimed};
pub use options::{Dialect, protocol_name, within};
pub use rows::RowSettings;
pub use settings::Settings;
pub use sink::MessageSink;
pub use transport::{CheckpointRecord, InFlightBatch, Topic, Transactions, Transport};
