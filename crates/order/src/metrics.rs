//! What the sorter measures.

use spanfeed_core::metrics::{Histogram, IntCounter, IntGauge, Metrics};

#[derive(Clone, Debug)]
pub struct SorterMetrics {
    /// An eager feed has no sorter, and counts this itself.
    pub released: IntCounter,
    pub(crate) taken: IntCounter,
    pub(crate) marks_taken: IntCounter,
    pub(crate) marks_released: IntCounter,
    pub(crate) spilled: Histogram,
    pub(crate) merged: Histogram,
    pub(crate) waits: Histogram,
    pub(crate) memory_bytes: IntGauge,
    pub(crate) disk_bytes: IntGauge,
}

impl SorterMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let changes = |name, help| metrics.histogram(name, help, 4.0, 19);
        Self {
            released: metrics.counter("changes_released_total", "Changes handed to the sink."),
            taken: metrics.counter("sorter_changes_total", "Changes that the sorter took."),
            marks_taken: metrics.counter("sorter_marks_total", "Resolved marks that it took."),
            marks_released: metrics
                .counter("sorter_marks_released_total", "Resolved marks that it passed on."),
            spilled: changes("sorter_spill_changes", "Changes in a run that went to disk."),
            merged: changes("sorter_merge_changes", "Changes in a batch that it gave out."),
            waits: metrics.histogram("sorter_wait_seconds", "Its wait for the sink.", 0.002, 18),
            memory_bytes: metrics.int_gauge("sorter_bytes", "What the sorter has in memory."),
            disk_bytes: metrics.int_gauge("spill_bytes", "What the sorter has on disk."),
        }
    }
}
