//! What a source is to subscribe to, and within which budgets.

use std::time::Duration;

use spanfeed_core::{Budget, Filter, Ts};
use spanfeed_order::Spill;

use crate::metrics::SourceMetrics;
use crate::sharing::Sharing;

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
    /// Only regions with keys that [`crate::Source::want`] has named are subscribed to.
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
