//! What the source measures.

use spanfeed_core::metrics::{
    Gauge, GaugeVec, Histogram, IntCounter, IntCounterVec, IntGauge, Metrics,
};

#[derive(Clone, Debug)]
pub struct SourceMetrics {
    pub received: IntCounter,
    pub regions: IntGauge,
    pub(crate) scanning: IntGauge,
    pub(crate) streams: IntGauge,
    pub(crate) streams_opened: IntCounter,
    pub(crate) streams_closed: IntCounter,
    pub(crate) scans: IntCounter,
    pub(crate) released: IntCounter,
    pub(crate) interruptions: IntCounterVec,
    pub(crate) spilled: IntCounter,
    pub(crate) rows: IntCounter,
    pub(crate) rows_dropped: IntCounter,
    pub(crate) message_bytes: Histogram,
    pub(crate) marked_regions: Histogram,
    pub(crate) pauses: Histogram,
    by_store: [GaugeVec; 3],
}

#[derive(Debug)]
pub(crate) struct StoreGauges {
    pub streams: Gauge,
    pub scanning: Gauge,
    pub waiting: Gauge,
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
            streams_opened: metrics.counter("streams_opened_total", "Change feed streams opened."),
            streams_closed: metrics.counter("streams_closed_total", "Change feed streams ended."),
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
            spilled: metrics.counter(
                "prewrites_spilled_total",
                "Changes that waited for their commit on disk.",
            ),
            rows: metrics.counter("rows_total", "Rows that stores sent."),
            rows_dropped: metrics
                .counter("rows_dropped_total", "Rows out of range, filtered out or repeated."),
            message_bytes: metrics.histogram("message_bytes", "A store's message.", 16.0, 25),
            marked_regions: metrics.histogram(
                "resolved_regions",
                "Regions that one message resolves.",
                2.0,
                16,
            ),
            pauses: metrics.histogram(
                "source_wait_seconds",
                "A scan's wait for free memory.",
                0.002,
                18,
            ),
            by_store: [
                ("store_streams", "Open change feed streams."),
                ("store_regions_scanning", "Scans asked for and not finished."),
                ("store_regions_waiting", "Regions that wait for their turn to be scanned."),
            ]
            .map(|(name, help)| metrics.gauges(name, help, &["store"])),
        }
    }

    pub(crate) fn store(&self, address: &str) -> StoreGauges {
        let [streams, scanning, waiting] =
            self.by_store.each_ref().map(|gauges| gauges.with_label_values(&[address]));
        StoreGauges { streams, scanning, waiting }
    }

    pub(crate) fn forget_stores(&self) {
        self.by_store.iter().for_each(GaugeVec::reset);
    }
}
