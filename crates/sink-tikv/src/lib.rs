//! The sink that writes to another TiKV cluster.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! RawKV has no "write if newer", so order is kept on this side: `pending` lets each key be in one
//! request at a time, `lanes` gathers keys into requests by region, and `writer` sends them.
//! Transactional keys go through `txn` instead.

mod check;
mod connector;
mod destination;
mod existing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lanes;
mod metrics;
mod pending;
mod settings;
mod target;
mod txn;
mod writer;

pub use connector::TikvConnector;
