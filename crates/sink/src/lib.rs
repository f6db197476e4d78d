//! The contract between a feed and its sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod stall;
mod writer;

pub use stall::{Stall, Traffic, TrafficMeter};
pub use writer::{
    Barrier, Capabilities, Context, Delivery, Inbox, Input, Outbox, Receipt, Roster, Sink, Writer,
    channel,
};
