//! A simulated PD and TiKV that speak the real protocol on real sockets.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! [`Cluster::start`] takes a [`Config`]. The cluster's methods come in three groups: reads and writes that skip the
//! network (`direct.rs`, `txn/staged.rs`), faults (`faults.rs`) and observations (`observe.rs`). All are synchronous and
//! take effect before they return. Those that take a key take a keyspace's name and a user key, and panic if the keyspace,
//! or likewise a store, does not exist. An API V1 cluster has the one keyspace [`DEFAULT`].
//!
//! Inside, the whole cluster is one `World` behind one lock, which is never held while waiting or scanning. Each layer
//! uses only those before it:
//!
//! 1. `state/` has the parts, such as regions, stores, subscriptions and data. None of them knows `World`.
//! 2. `world.rs` puts them together.
//! 3. `pd/`, `store/`, `feed/`, `txn/`, `apply.rs`, `region_changes.rs` and `chaos.rs` act on it.
//! 4. `cluster.rs` starts it, and the three groups of methods above drive it.
//!
//! The crate shares nothing with the product but the protocol, so that it shares no mistake with it either.

mod apply;
mod chaos;
mod cluster;
mod config;
mod direct;
mod etcd;
mod fault_kinds;
mod faults;
mod feed;
mod keys;
mod net;
mod observe;
mod pd;
mod region_changes;
mod rpc;
mod state;
mod store;
pub mod tidb;
mod txn;
mod version;
mod world;

pub use cluster::Cluster;
pub use config::{ApiVersion, Compression, Config, DEFAULT, Tls};
pub use etcd::Etcd;
pub use fault_kinds::{PdFault, Refusal, ResolvedFault, StreamEnd, WriteFault};
pub use observe::RegionInfo;
pub use state::data::Stored;
pub use state::safepoints::ServiceSafepoint;
pub use state::seen::{Registration, Stats};
pub use txn::{Commit, Txn};
pub use version::Version;
