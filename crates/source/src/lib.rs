//! Region subscriptions: turns a span of a TiKV cluster into changes and a resolved ts, through
//! splits, merges, leader moves and failures. It knows nothing of sinks.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! The `tracker` decides everything and does no I/O. [`Source`] owns the streams and timers.

mod driver;
mod links;
mod matcher;
mod metrics;
mod piece;
mod pieces;
mod sharing;
mod streams;
mod tracker;

use std::time::Duration;

pub use driver::Source;
pub use metrics::SourceMetrics;
pub use sharing::Sharing;
use spanfeed_core::{Budget, Change, Filter, Span, Ts};
use spanfeed_order::{Job, Spill};
use spanfeed_tikv::Lock;
pub use tracker::{Delay, Laggard};

/// Taken off every raw resolved ts. After a leader transfer the new leader can stamp a write below the
/// old leader's last resolved ts.
pub const MARGIN: Duration = Duration::from_secs(3);

/// How old a raw write's ts can be: stores draw timestamps from a cache this deep.
pub const TS_AGE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Config {
    /// The feed's start. Rows at or below it are none of its business.
    pub start_ts: Ts,
    /// Live rows above it are dropped. [`Ts::MAX`] for a feed without end.
    pub target_ts: Ts,
    pub filter: Filter,
    /// For changes, until whoever takes them drops them.
    pub changes: Budget,
    /// For the eager window. Without it, rows come as they arrive, repeated and out of order.
    pub window: Option<Budget>,
    pub sharing: Sharing,
    /// For a transactional keyspace.
    pub transactions: Option<Transactions>,
    /// Only regions with keys that [`Source::want`] has named are subscribed to.
    pub sparse: bool,
    pub metrics: SourceMetrics,
}

#[derive(Clone, Debug)]
pub struct Transactions {
    /// For prewrites that wait for their commits, and where those go that do not fit.
    pub prewrites: Budget,
    pub spill: Spill,
    pub old_values: bool,
    /// Leave out what feeds wrote.
    pub two_way: bool,
}

#[derive(Debug)]
pub enum Event {
    Changes(Vec<Change>),
    /// Work for the sorter's stage on prewrites that do not fit in memory.
    Shelf(Job),
    /// The oldest live lock that holds the resolved ts back, if any does.
    Locked(Option<Lock>),
    /// A scan has ended. It gave only each key's newest version above `from`, up to `newest`, and
    /// it is complete only if garbage collection has not passed `from`.
    Scanned {
        from: Ts,
        newest: Ts,
    },
    /// A store sent a row below what had been resolved. The span is scanned again from `to`.
    Rewound {
        span: Span,
        to: Ts,
    },
}
