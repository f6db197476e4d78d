//! A feed's Prometheus series.

use std::collections::HashMap;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
pub use prometheus::{Gauge, GaugeVec, Histogram, IntCounter, IntCounterVec, IntGauge};
use prometheus::{HistogramOpts, Opts, Registry, exponential_buckets};

const VALID: &str = "metric names are constants, and each is declared once";

/// The series of one feed. Every name gains the prefix `spanfeed_` and the label `feed`, and
/// dropping this drops them all.
#[derive(Clone, Debug)]
pub struct Metrics {
    registry: Registry,
    sent: Sent,
}

/// What the destination has taken. Every sink counts it.
#[derive(Clone, Debug)]
pub struct Sent {
    changes: IntCounter,
    bytes: IntCounter,
    batch_size: Histogram,
    batch_duration: Histogram,
    errors: IntCounter,
}

impl Sent {
    /// One batch, and the time from its sending to its acknowledgement.
    pub fn add(&self, changes: usize, bytes: usize, took: Duration) {
        if changes == 0 {
            return;
        }
        self.batch_size.observe(changes as f64);
        self.batch_duration.observe(took.as_secs_f64());
        self.changes.inc_by(changes as u64);
        self.bytes.inc_by(bytes as u64);
    }

    pub fn count_error(&self) {
        self.errors.inc();
    }

    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }
}

impl Metrics {
    pub fn new(feed: &str) -> Self {
        let labels = HashMap::from([("feed".to_owned(), feed.to_owned())]);
        let registry = Registry::new_custom(Some("spanfeed".into()), Some(labels)).expect(VALID);
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let histogram = |name, help, first| register(&registry, doubling(name, help, first, 18));
        let sent = Sent {
            batch_size: histogram("sink_batch_changes", "Changes in a batch that was taken.", 1.0),
            batch_duration: histogram("sink_batch_seconds", "Time for a batch to be taken.", 0.002),
            errors: counter("sink_errors_total", "Writes of unknown outcome, and sink failures."),
            changes: counter("changes_sent_total", "Changes that the destination has taken."),
            bytes: counter("bytes_sent_total", "Bytes that the destination has taken."),
        };
        Self { registry, sent }
    }

    pub fn sent(&self) -> &Sent {
        &self.sent
    }

    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        register(&self.registry, IntCounter::new(name, help))
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        register(&self.registry, IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, name: &str, help: &str) -> Gauge {
        register(&self.registry, Gauge::new(name, help))
    }

    pub fn int_gauge(&self, name: &str, help: &str) -> IntGauge {
        register(&self.registry, IntGauge::new(name, help))
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        register(&self.registry, GaugeVec::new(Opts::new(name, help), labels))
    }

    /// A histogram of `count` buckets that double from `first`.
    pub fn histogram(&self, name: &str, help: &str, first: f64, count: usize) -> Histogram {
        register(&self.registry, doubling(name, help, first, count))
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }
}

fn doubling(name: &str, help: &str, first: f64, count: usize) -> prometheus::Result<Histogram> {
    let buckets = exponential_buckets(first, 2.0, count)?;
    Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets))
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    let collector = made.expect(VALID);
    registry.register(Box::new(collector.clone())).expect(VALID);
    collector
}
