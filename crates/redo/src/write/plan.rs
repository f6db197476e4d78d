//! What whoever runs a span tells its log.

use spanfeed_core::{Budget, Limit, Progress, Span, Ts};

use crate::format::Identity;

/// What a log must know of its feed, beyond a sink's context.
pub struct Plan {
    /// The feed's folder in the storage.
    pub name: String,
    pub feed: Identity,
    /// The keys of all of the feed's spans.
    pub whole: Span,
    /// Where this span starts.
    pub from: Progress,
    pub target_ts: Ts,
    /// It applies to the wrapped sink, if there is one, so that it does not hold the log back.
    pub rate: Limit,
    /// For the log's files.
    pub file_budget: Budget,
    /// For the changes that it gives the wrapped sink.
    pub read_back_budget: Budget,
    pub host: Box<dyn Host>,
}

/// Whoever runs the span.
pub trait Host: Send + Sync {
    /// The span's stored checkpoint.
    fn checkpoint(&self) -> Ts;

    /// Tells it the newest stored consistent point, past which it must announce nothing.
    fn set_recoverable(&self, cut: Ts);
}
