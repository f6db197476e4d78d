//! What each feed has done on this node. Spans come and go, and their counts stay.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use spanfeed_core::metrics::Metrics;

use super::series::{Sample, Series};

/// By the feed's uid, since its id can be used again.
#[derive(Clone, Default)]
pub(super) struct NodeCounters(Arc<Mutex<HashMap<String, FeedCounters>>>);

#[derive(Clone, Default)]
pub(super) struct FeedCounters {
    /// The counters and histograms of spans that have ended.
    ended: Series,
    failures: u64,
    /// `None` until the span's changes flow.
    spans: BTreeMap<u64, Option<RunningSpan>>,
}

#[derive(Clone)]
struct RunningSpan {
    metrics: Metrics,
    refresh: Arc<dyn Fn() + Send + Sync>,
}

/// One run of a span. Dropping it moves the span's counts to its feed.
pub struct SpanCounters {
    node: NodeCounters,
    uid: String,
    span: u64,
}

impl NodeCounters {
    pub fn start_span(&self, uid: &str, span: u64) -> SpanCounters {
        self.feeds().entry(uid.into()).or_default().spans.insert(span, None);
        SpanCounters { node: self.clone(), uid: uid.into(), span }
    }

    /// A copy, so that no span waits for a scrape.
    pub fn snapshot(&self) -> HashMap<String, FeedCounters> {
        self.feeds().clone()
    }

    /// Takes out the feeds that no longer exist, once their last span has ended.
    pub fn take_removed(&self, exists: impl Fn(&str) -> bool) -> Vec<FeedCounters> {
        let mut feeds = self.feeds();
        let gone = feeds.extract_if(|uid, counters| counters.spans.is_empty() && !exists(uid));
        gone.map(|(_, counters)| counters).collect()
    }

    fn feeds(&self) -> MutexGuard<'_, HashMap<String, FeedCounters>> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl FeedCounters {
    pub fn into_series(self, feed: &str) -> Series {
        let mut series = self.ended;
        let labels = [("feed", feed)];
        for running in self.spans.values().flatten() {
            (running.refresh)();
            series.add_gathered(&running.metrics.gather());
        }
        let spans = self.spans.len() as f64;
        let failures = self.failures as f64;
        series.add("spanfeed_spans", "Spans that run on this node.", &labels, Sample::Gauge(spans));
        let help = "Spans that ended with an error on this node.";
        series.add("spanfeed_span_failures_total", help, &labels, Sample::Counter(failures));
        series
    }
}

impl SpanCounters {
    /// `refresh` is called before each scrape, for the gauges that depend on the time.
    pub fn register(&self, metrics: Metrics, refresh: impl Fn() + Send + Sync + 'static) {
        let running = RunningSpan { metrics, refresh: Arc::new(refresh) };
        self.update(|counters| {
            counters.spans.insert(self.span, Some(running));
        });
    }

    pub fn count_failure(&self) {
        self.update(|counters| counters.failures += 1);
    }

    fn update(&self, update: impl FnOnce(&mut FeedCounters)) {
        update(self.node.feeds().get_mut(&self.uid).expect("a feed's counters outlive its spans"));
    }
}

impl Drop for SpanCounters {
    fn drop(&mut self) {
        self.update(|counters| {
            if std::thread::panicking() {
                counters.failures += 1;
            }
            if let Some(running) = counters.spans.remove(&self.span).flatten() {
                counters.ended.add_gathered(&running.metrics.gather());
                counters.ended.drop_gauges();
            }
        });
    }
}
