//! What the raw and the transactional writer measure.

use spanfeed_core::metrics::{Histogram, IntCounter, Metrics, Sent};

pub(crate) struct WriteMetrics {
    pub sent: Sent,
    pub retries: IntCounter,
    pub duration: Histogram,
}

impl WriteMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            sent: metrics.sent().clone(),
            retries: metrics
                .counter("tikv_write_retries_total", "Requests that the target did not confirm."),
            duration: metrics.histogram(
                "tikv_write_duration_seconds",
                "Time for one batch to be answered.",
                0.0005,
                16,
            ),
        }
    }
}
