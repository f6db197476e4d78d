//! Region subscriptions: turns a span of a TiKV cluster into changes and a resolved ts, through
//! splits, merges, leader moves and failures. It knows nothing of sinks.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! The `tracker` decides everything and does no I/O. [`Source`] owns the streams and timers.

mod config;
mod driver;
mod event;
mod ids;
mod links;
mod matcher;
mod metrics;
mod piece;
mod pieces;
mod sharing;
mod streams;
mod tracker;

pub use config::{Config, MARGIN, TS_AGE, Transactions};
pub use driver::Source;
pub use event::Event;
pub use metrics::SourceMetrics;
pub use sharing::Sharing;
pub use tracker::{Delay, Laggard};
