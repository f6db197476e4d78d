//! The log's Prometheus series.

use spanfeed_core::Ts;
use spanfeed_core::metrics::{Gauge, Histogram, IntCounter, Metrics};

use crate::Manifest;

#[derive(Clone)]
pub(crate) struct LogMetrics {
    pub changes: IntCounter,
    pub written_bytes: IntCounter,
    pub stored_bytes: IntCounter,
    pub read_back_bytes: IntCounter,
    pub appends: Histogram,
    pub uploads: Histogram,
    pub flushes: Histogram,
    pub manifest_writes: Histogram,
    times: [Gauge; 3],
    cut_age: Gauge,
}

impl LogMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let seconds = |name, help| metrics.histogram(name, help, 0.001, 16);
        Self {
            changes: metrics.counter("redo_changes_total", "Changes given to the redo log."),
            written_bytes: metrics
                .counter("redo_write_bytes_total", "Bytes of records, before compression."),
            stored_bytes: metrics.counter("redo_stored_bytes_total", "Bytes of files uploaded."),
            read_back_bytes: metrics.counter(
                "redo_read_back_bytes_total",
                "Bytes of files fetched again for the sink.",
            ),
            appends: seconds("redo_append_seconds", "Handing one batch to the redo log."),
            uploads: seconds("redo_upload_seconds", "Storing one file, with its sync."),
            flushes: seconds("redo_flush_seconds", "From the start of a flush to its manifest."),
            manifest_writes: seconds("redo_manifest_seconds", "One change of the manifest."),
            times: [
                ("redo_checkpoint_time_seconds", "The stored checkpoint, as Unix time."),
                ("redo_resolved_time_seconds", "The stored resolved ts, as Unix time."),
                ("redo_cut_time_seconds", "The newest stored consistent point, as Unix time."),
            ]
            .map(|(name, help)| metrics.gauge(name, help)),
            cut_age: metrics.gauge(
                "redo_cut_age_seconds",
                "From the newest stored consistent point to PD's clock.",
            ),
        }
    }

    pub fn show(&self, manifest: &Manifest, now: Ts) {
        let times =
            [manifest.checkpoint(), manifest.resolved(), manifest.cut().unwrap_or_default()];
        for (gauge, ts) in self.times.iter().zip(times) {
            gauge.set(ts.unix_ms() as f64 / 1000.0);
        }
        self.cut_age.set(now.since(manifest.cut().unwrap_or(manifest.earliest())).as_secs_f64());
    }
}
