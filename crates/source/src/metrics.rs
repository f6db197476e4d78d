//! What the source measures.

use spanfeed_core::metrics::{IntCounter, IntCounterVec, IntGauge, Metrics};

#[derive(Clone, Debug)]
pub struct SourceMetrics {
    pub(crate) received: IntCounter,
    pub(crate) regions: IntGauge,
    pub(crate) scanning: IntGauge,
    pub(crate) streams: IntGauge,
    pub(crate) scans: IntCounter,
    pub(crate) released: IntCounter,
    pub(crate) interruptions: IntCounterVec,
}

impl SourceMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            received: metrics.counter(
                "changes_received_total",
                "Changes that passed the range and the filters.",
            ),
            regions: metrics.int_gauge("regions", "Regions in the feed's range."),
            scanning: metrics.int_gauge("regions_scanning", "Scans asked for and not finished."),
            streams: metrics.int_gauge("streams", "Open change feed streams."),
            scans: metrics.counter("scans_total", "Region scans finished."),
            released: metrics.counter(
                "regions_released_total",
                "Subscriptions given up, to be scanned again later.",
            ),
            interruptions: metrics.counters(
                "region_errors_total",
                "Subscriptions that failed, by cause.",
                &["cause"],
            ),
        }
    }
}
