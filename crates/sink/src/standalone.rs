//! The context of a sink that no feed runs.

use std::sync::Arc;

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Budget, Keyspace, MemoryPins, Span, Ts};

use crate::writer::{Context, Delivery};

impl Context {
    /// It has no place in a cluster and no source's clock, and its pins are not stored.
    pub fn standalone(
        id: &str,
        span: Span,
        keyspace: Keyspace,
        delivery: Delivery,
        budget_bytes: usize,
    ) -> Self {
        Self {
            feed_id: id.into(),
            span,
            writer: None,
            keyspace,
            delivery,
            clock: None,
            budget: Budget::new(budget_bytes),
            metrics: Metrics::new(id),
            pins: Arc::new(MemoryPins::default()),
            began_empty: false,
            feed_name: id.into(),
            copy_ts: Ts::ZERO,
            start_ts: Ts::ZERO,
            holding: None,
        }
    }
}
