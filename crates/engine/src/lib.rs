//! Runs one span of one feed, from source to sink. It knows nothing of etcd, HTTP or files.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! A [`Feed`] is a series of *passes* into one sink. A pass subscribes from the checkpoint, and
//! usually lasts for as long as the feed. Whatever calls for reading changes again ends it and
//! starts another, so there is one way to recover and it is the one that a restart uses.

mod blackhole;
mod copy;
mod delivered;
mod feed;
mod hold;
mod keeper;
mod lag_cause;
mod marks;
mod memory;
mod pass;
mod state;
mod status;
mod tables;

pub use blackhole::Blackhole;
pub use feed::{Ending, Feed, PeerProgress, Spec};
pub use hold::{Hold, check_safe_point, overtaken};
pub use lag_cause::{LagCause, Site};
pub use memory::Memory;
pub use spanfeed_order::Spill;
pub use spanfeed_source::Sharing;
pub use state::{Checkpoints, State};
pub use status::{Blocker, Load, Snapshot, Status};
pub use tables::{Tables, load_catalog};
