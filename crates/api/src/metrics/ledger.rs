//! What each feed has done on this node. Spans come and go, and their counts stay.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use spanfeed_core::metrics::Metrics;

use super::series::{Sample, Series};

/// By the feed's uid, since its id can be used again.
#[derive(Clone, Default)]
pub(super) struct Ledger(Arc<Mutex<HashMap<String, Account>>>);

#[derive(Clone, Default)]
pub(super) struct Account {
    /// The counters and histograms of spans that have ended.
    ended: Series,
    failures: u64,
    /// `None` until the span's changes flow.
    spans: BTreeMap<u64, Option<Flow>>,
}

#[derive(Clone)]
struct Flow {
    metrics: Metrics,
    freshen: Arc<dyn Fn() + Send + Sync>,
}

/// One run of a span. Dropping it moves the span's counts to its feed.
pub struct Tally {
    ledger: Ledger,
    uid: String,
    span: u64,
}

impl Ledger {
    pub fn open(&self, uid: &str, span: u64) -> Tally {
        self.accounts().entry(uid.into()).or_default().spans.insert(span, None);
        Tally { ledger: self.clone(), uid: uid.into(), span }
    }

    /// A copy, so that no span waits for a scrape.
    pub fn copy(&self) -> HashMap<String, Account> {
        self.accounts().clone()
    }

    /// Takes out the feeds that no longer exist, once their last span has ended.
    pub fn close(&self, exists: impl Fn(&str) -> bool) -> Vec<Account> {
        let mut accounts = self.accounts();
        let gone = accounts.extract_if(|uid, account| account.spans.is_empty() && !exists(uid));
        gone.map(|(_, account)| account).collect()
    }

    fn accounts(&self) -> MutexGuard<'_, HashMap<String, Account>> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl Account {
    pub fn into_series(self, feed: &str) -> Series {
        let (mut series, labels) = (self.ended, [("feed", feed)]);
        for flow in self.spans.values().flatten() {
            (flow.freshen)();
            series.add_gathered(&flow.metrics.gather());
        }
        let (spans, failures) = (self.spans.len() as f64, self.failures as f64);
        series.add("spanfeed_spans", "Spans that run on this node.", &labels, Sample::Gauge(spans));
        let help = "Spans that ended with an error on this node.";
        series.add("spanfeed_span_failures_total", help, &labels, Sample::Counter(failures));
        series
    }
}

impl Tally {
    /// `freshen` is called before each scrape, for the gauges that depend on the time.
    pub fn show(&self, metrics: Metrics, freshen: impl Fn() + Send + Sync + 'static) {
        let flow = Flow { metrics, freshen: Arc::new(freshen) };
        self.change(|account| drop(account.spans.insert(self.span, Some(flow))));
    }

    pub fn count_failure(&self) {
        self.change(|account| account.failures += 1);
    }

    fn change(&self, change: impl FnOnce(&mut Account)) {
        change(self.ledger.accounts().get_mut(&self.uid).expect("an account outlives its spans"));
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.change(|account| {
            account.failures += u64::from(std::thread::panicking());
            if let Some(flow) = account.spans.remove(&self.span).flatten() {
                account.ended.add_gathered(&flow.metrics.gather());
                account.ended.drop_gauges();
            }
        });
    }
}
