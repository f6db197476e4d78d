//! Each feed's lag and rate of late. Every node keeps its own, in memory.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use spanfeed_cluster::{Feed, Member, View};
use spanfeed_core::{Clock, Ts};
use tokio::time::sleep;

use super::explain::lag;

const INTERVAL: Duration = Duration::from_secs(2);
const SAMPLES_MAX: usize = 300;
/// Reports do not come in step with samples, so a rate over one interval would jump about.
const INTERVALS_PER_RATE: usize = 3;

/// By the feed's uid.
#[derive(Default)]
pub struct History(Mutex<BTreeMap<String, Trace>>);

#[derive(Default)]
struct Trace {
    /// What the sink had taken from each span at the last sample.
    counts: BTreeMap<u64, u64>,
    samples: VecDeque<Sample>,
}

struct Sample {
    at: Ts,
    lag: Duration,
    /// Changes taken since the first sample.
    total: u64,
    rate: f64,
}

impl History {
    pub async fn follow(&self, member: &Member, clock: Clock) -> Infallible {
        loop {
            self.sample(&member.view(), clock.now());
            sleep(INTERVAL).await;
        }
    }

    /// The time, the lag and the rate of each sample.
    pub fn after(&self, feed: &Feed, unix_ms: u64) -> Vec<[f64; 3]> {
        let traces = self.traces();
        let samples = traces.get(&feed.uid).into_iter().flat_map(|trace| &trace.samples);
        let tenths = |value: f64| (value * 10.0).round() / 10.0;
        samples
            .filter(|it| it.at.unix_ms() > unix_ms)
            .map(|it| [it.at.unix_ms() as f64, tenths(it.lag.as_secs_f64()), tenths(it.rate)])
            .collect()
    }

    fn sample(&self, view: &View, now: Ts) {
        let mut traces = self.traces();
        let mut old = std::mem::take(&mut *traces);
        for (_, feed) in view.feeds() {
            let (uid, mut trace) =
                old.remove_entry(&feed.uid).unwrap_or_else(|| (feed.uid.clone(), Trace::default()));
            trace.add(view, feed, now);
            traces.insert(uid, trace);
        }
    }

    fn traces(&self) -> MutexGuard<'_, BTreeMap<String, Trace>> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl Trace {
    fn add(&mut self, view: &View, feed: &Feed, at: Ts) {
        let slots = feed.slots.iter();
        let counts = slots.filter_map(|it| Some((it.writer.as_ref()?.id, view.report(it)?.count)));
        let before = std::mem::replace(&mut self.counts, counts.collect());
        // A span that moves counts from zero again, under a new id.
        let gain = |(id, count): (&u64, &u64)| count.saturating_sub(*before.get(id).unwrap_or(&0));
        let gained: u64 = self.counts.iter().map(gain).sum();
        let total = self.samples.back().map_or(0, |last| last.total + gained);
        let first = self.samples.get(self.samples.len().saturating_sub(INTERVALS_PER_RATE));
        let rate = first.map_or(0.0, |first| {
            (total - first.total) as f64 / at.since(first.at).max(INTERVAL).as_secs_f64()
        });
        if self.samples.len() == SAMPLES_MAX {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample { at, lag: lag(view, feed, at), total, rate });
    }
}
