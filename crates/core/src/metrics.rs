//! A feed's Prometheus series.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
pub use prometheus::{Gauge, GaugeVec, Histogram, IntCounter, IntCounterVec, IntGauge};
use prometheus::{HistogramOpts, Opts, Registry, exponential_buckets};

const VALID: &str = "metric names are constants, and each is declared once";

/// The series of one feed. Every name gains the prefix `spanfeed_` and the label `feed`, and
/// dropping this drops them all.
#[derive(Clone, Debug)]
pub struct Metrics(Registry);

impl Metrics {
    pub fn new(feed: &str) -> Self {
        let labels = HashMap::from([("feed".to_owned(), feed.to_owned())]);
        Self(Registry::new_custom(Some("spanfeed".into()), Some(labels)).expect(VALID))
    }

    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.register(IntCounter::new(name, help))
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

    fn register<C: Collector + Clone + 'static>(&self, made: prometheus::Result<C>) -> C {
        let collector = made.expect(VALID);
        self.0.register(Box::new(collector.clone())).expect(VALID);
        collector
    }
}
