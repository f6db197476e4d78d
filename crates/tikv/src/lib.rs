//! A client for PD and TiKV: discovery, regions, reads, writes, locks and change feed streams.
//! It knows nothing of feeds.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! Callers deal in user keys. The keyspace prefix and the memcomparable form stay in here.

mod call;
mod capture_check;
mod client;
mod coalesce;
mod compression;
mod connect;
mod event_feed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod keys;
mod pd;
mod read;
mod region;
mod route;
mod rows;
mod store_checks;
mod store_error;
mod tls;
mod txn;
mod write;

pub use client::{Client, Store};
pub use connect::{ByteStream, Connector, DELIVERY_TIMEOUT, Network, Server};
pub use event_feed::{EventStream, Events, RegionEvent, RequestSender};
pub use keys::encoded_bounds;
pub use pd::{MinServiceSafePoint, Pd, check_address};
pub use read::{Checksum, Page};
pub use region::{Leader, Region};
pub use rows::{Row, Rows};
pub use store_checks::ListedStore;
pub use store_error::{StoreError, describe};
pub use tls::Tls;
pub use txn::{Lock, Mutation, RESERVED_PREFIX, Scanned, Transaction, is_reserved};
pub use write::{Deletes, Puts, Write, WriteOptions};
