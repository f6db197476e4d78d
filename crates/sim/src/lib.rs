//! A simulated PD and TiKV that speak the real protocol on real sockets.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! [`Cluster::start`] takes a [`Config`]. The cluster's methods come in three groups: reads and writes that skip the
//! network (`direct.rs`, `txn/staged.rs`), faults (`faults.rs`) and observations (`observe.rs`). All are synchronous and
//! take effect before they return. Those that take a key take a keyspace's name and a user key, and panic if the keyspace,
//! or likewise a store, does not exist. An API V1 cluster has the one keyspace [`DEFAULT`].
//!
//! Inside, the whole cluster is one `World` behind one lock, which is never held while waiting or scanning. The crate
//! shares nothing with the product but the protocol, so that it shares no mistake with it either.

mod chaos;
mod cluster;
mod config;
mod data;
mod direct;
mod etcd;
mod faults;
mod feed;
mod keys;
mod net;
mod observe;
mod pd;
mod regions;
mod rpc;
mod store;
pub mod tidb;
mod txn;
mod version;
mod world;

pub use cluster::Cluster;
pub use config::{ApiVersion, Compression, Config, DEFAULT, Tls};
pub use direct::Stored;
pub use etcd::Etcd;
pub use faults::{PdFault, Refusal, ResolvedFault, StreamEnd, WriteFault};
pub use observe::{RegionInfo, Registration, ServiceSafepoint, Stats};
pub use txn::{Commit, Txn};
pub use version::Version;
