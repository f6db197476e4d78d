//! Prometheus series.

use std::collections::HashMap;
use std::ops::Deref;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
pub use prometheus::{Counter, Gauge, GaugeVec, Histogram, IntCounter, IntCounterVec, IntGauge};
use prometheus::{HistogramOpts, Opts, exponential_buckets};

const VALID: &str = "metric names are constants, and each is declared once";

/// Every name gains the prefix `spanfeed_`, and dropping this drops them all.
#[derive(Clone, Debug)]
pub struct Registry(prometheus::Registry);

/// The series of one feed, each with the label `feed`.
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
        let registry = Registry::with(Some(labels));
        let counter = |name, help| registry.counter(name, help);
        let histogram = |name, help, first| registry.histogram(name, help, first, 18);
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
}

impl Deref for Metrics {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        &self.registry
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::with(None)
    }
}

impl Registry {
    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.register(IntCounter::new(name, help))
    }

    pub fn float_counter(&self, name: &str, help: &str) -> Counter {
        self.register(Counter::new(name, help))
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.register(IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, name: &str, help: &str) -> Gauge {
        self.register(Gauge::new(name, help))
    }

    pub fn int_gauge(&self, name: &str, help: &str) -> IntGauge {
        self.register(IntGauge::new(name, help))
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.register(GaugeVec::new(Opts::new(name, help), labels))
    }

    /// A histogram of `count` buckets that double from `first`.
    pub fn histogram(&self, name: &str, help: &str, first: f64, count: usize) -> Histogram {
        let buckets = exponential_buckets(first, 2.0, count).expect(VALID);
        self.register(Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets)))
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.0.gather()
    }

    /// How many observations the histograms of these names have had, in all.
    pub fn observations(&self, names: &[&str]) -> u64 {
        let is_named = |family: &&MetricFamily| {
            family.name().strip_prefix("spanfeed_").is_some_and(|name| names.contains(&name))
        };
        let families = self.gather();
        let series = families.iter().filter(is_named).flat_map(MetricFamily::get_metric);
        series.map(|series| series.get_histogram().get_sample_count()).sum()
    }

    fn with(labels: Option<HashMap<String, String>>) -> Self {
        Self(prometheus::Registry::new_custom(Some("spanfeed".into()), labels).expect(VALID))
    }

    fn register<C: Collector + Clone + 'static>(&self, made: prometheus::Result<C>) -> C {
        let collector = made.expect(VALID);
        self.0.register(Box::new(collector.clone())).expect(VALID);
        collector
    }
}
