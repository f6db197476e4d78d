//! What the end-to-end tests and the benchmark need around the `spanfeed` binary: clusters, a client,
//! workloads, child processes and a player for recordings.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! It uses none of the product's code but the protocol, so that it shares no mistake with it. Nothing here
//! returns an error: a call retries until [`DEADLINE`], and then panics with the cause.

mod capture;
mod certs;
mod client;
mod cluster;
mod contents;
mod etcd;
mod feed;
mod folders;
pub mod kafka;
mod metrics;
pub mod mysql;
mod net;
mod newer_etcd;
mod node;
mod nodes;
mod pd;
mod player;
mod process;
pub mod pulsar;
mod real;
mod relay;
pub mod sql;
pub mod storage;
mod terminal;
pub mod ticdc;
pub mod txn;
mod wait;
pub mod workload;

pub use capture::Capture;
pub use certs::{Authority, Certs};
pub use client::{Ack, Client, Put};
pub use cluster::{Cluster, Options};
pub use contents::{Contents, StoredValue, assert_equal};
pub use etcd::{Etcd, Stored};
pub use feed::Feed;
pub use net::{free_addr, http, silent_addr};
pub use newer_etcd::NewerEtcd;
pub use node::{Answer, Node};
pub use nodes::{LEASE, Nodes, Placed};
pub use pd::{Pd, ms_of_ts, ts_of_ms};
pub use player::{Player, Recording, Served, gzipped, gzipped_lines};
pub use process::{Exit, Process};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use spanfeed_sim::{self as sim, ApiVersion as Api};
pub use terminal::Terminal;
pub use txn::{Bank, TxnClient};
pub use wait::{DEADLINE, eventually, until};
pub use workload::Workload;
