//! What the nodes of a cluster agree on, and how: metadata in etcd, an elected owner, the
//! scheduler and the GC hold. It never sees a change.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! Nodes do not talk to one another. The owner writes in each [`Feed`] which node runs which span,
//! each node writes one report of all its spans, and everyone watches both. The `scheduler`
//! and the `agent` decide without I/O; `owner` and `processor` carry their decisions out.

mod agent;
mod config;
mod etcd;
mod feed;
mod feed_hold;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gc;
mod markers;
mod member;
mod metadata;
mod owner;
mod pins;
mod processor;
mod reassignment;
mod record;
mod report;
mod reporter;
mod scheduler;
mod session;
#[cfg(test)]
mod simulation;
mod slot;
mod task;
pub mod ticdc;
pub mod tidb;
mod txn;
mod view;

pub use config::Config;
pub use etcd::{Etcd, Observer, Request};
pub use feed::{Definition, Feed, FeedState, RunningError};
pub use feed_hold::FeedHold;
pub use member::{Member, new_uuid};
pub use metadata::{DEFAULT_CLUSTER, Metadata};
pub use report::{Node, SPANS_MAX, SpanReport};
pub use reporter::Reporter;
pub use scheduler::Policy;
pub use slot::{Assignment, Slot};
pub use task::{Runner, SpanTask};
pub use view::View;
