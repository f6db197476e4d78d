//! Notices a sink that has work and takes none of it.
//!
//! It looks at the sink's own inbox. So a sink is not blamed for what is held back before it: by
//! the source, by the DDL barrier, or by a redo log that waits for a consistent point.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::Result;
use spanfeed_sink::{Capabilities, Inbox, Sink, Stall, Traffic, TrafficMeter};
use tokio::time::{Instant, sleep};

use crate::status::Status;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

struct Watched {
    sink: Box<dyn Sink>,
    subject: Subject,
    status: Status,
}

enum Subject {
    Destination { flush_interval: Duration },
    RedoLog { flush_interval: Duration, count_writes: Box<dyn Fn() -> u64 + Send + Sync> },
}

#[derive(Clone, Copy, Default)]
struct Sample {
    /// Grows whenever the sink gets anything done.
    progress: u64,
    traffic: Traffic,
    /// Changes that have left the source are still in memory.
    holds_changes: bool,
    /// The rate limit keeps changes waiting.
    is_throttled: bool,
}

/// Tells from samples for how long work has waited. No I/O.
#[derive(Default)]
struct Timer {
    previous: Sample,
    /// The samples on either side of the last progress.
    before_progress: Sample,
    after_progress: Sample,
    waiting_since: Option<Instant>,
}

/// `sink` must be the destination itself, with nothing around it that holds changes back.
pub(crate) fn watch_sink(sink: Box<dyn Sink>, status: &Status) -> Box<dyn Sink> {
    let subject = Subject::Destination { flush_interval: sink.capabilities().flush_interval };
    Box::new(Watched { sink, subject, status: status.clone() })
}

/// `count_writes` says how many objects the log has stored so far.
pub(crate) fn watch_log(
    log: Box<dyn Sink>,
    status: &Status,
    flush_interval: Duration,
    count_writes: Box<dyn Fn() -> u64 + Send + Sync>,
) -> Box<dyn Sink> {
    let subject = Subject::RedoLog { flush_interval, count_writes };
    Box::new(Watched { sink: log, subject, status: status.clone() })
}

impl Sink for Watched {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        let Self { sink, subject, status } = *self;
        let meter = inbox.meter();
        Box::pin(async move {
            tokio::select! {
                biased;
                outcome = sink.run(inbox) => outcome,
                never = subject.watch(&status, &meter) => match never {},
            }
        })
    }
}

impl Subject {
    async fn watch(&self, status: &Status, meter: &TrafficMeter) -> Infallible {
        let mut timer = Timer::default();
        loop {
            let began = Instant::now();
            sleep(SAMPLE_INTERVAL).await;
            let sample = self.sample(status, meter.read(), began);
            let is_stalled = timer.is_stalled(self, sample, Instant::now());
            self.show(status, is_stalled);
        }
    }

    fn sample(&self, status: &Status, traffic: Traffic, since: Instant) -> Sample {
        let progress = match self {
            Self::Destination { .. } => status.sent.changes() + traffic.confirmations,
            Self::RedoLog { count_writes, .. } => count_writes(),
        };
        Sample {
            progress,
            traffic,
            holds_changes: status.holds_changes(),
            is_throttled: status.is_throttled_since(since),
        }
    }

    fn show(&self, status: &Status, is_stalled: bool) {
        let before = status.stall();
        match self {
            Self::Destination { .. } => status.set_sink_stalled(is_stalled),
            Self::RedoLog { .. } => status.set_log_stalled(is_stalled),
        }
        match status.stall() {
            stall if stall == before => {}
            Some(stall) => tracing::warn!("{stall}"),
            None => tracing::info!("the stall is over"),
        }
    }
}

impl Timer {
    fn is_stalled(&mut self, subject: &Subject, sample: Sample, now: Instant) -> bool {
        if sample.progress != self.previous.progress {
            self.before_progress = self.previous;
            self.after_progress = sample;
            self.waiting_since = None;
        }
        self.previous = sample;
        if !self.has_work(subject, &sample) {
            self.waiting_since = None;
            return false;
        }
        let waited = now - *self.waiting_since.get_or_insert(now);
        let (Subject::Destination { flush_interval } | Subject::RedoLog { flush_interval, .. }) =
            subject;
        waited >= Stall::AFTER + *flush_interval
    }

    fn has_work(&self, subject: &Subject, sample: &Sample) -> bool {
        // Changes in memory may also be waiting at the DDL barrier.
        let was_given_changes = sample.traffic.batches > self.before_progress.traffic.batches;
        let has_changes = sample.holds_changes && was_given_changes;
        match subject {
            Subject::Destination { .. } if sample.is_throttled => false,
            Subject::Destination { .. } => has_changes || sample.traffic.open_barriers > 0,
            // A log keeps a barrier that it has stored for as long as other spans are behind.
            Subject::RedoLog { .. } => {
                has_changes || sample.traffic.barriers > self.after_progress.traffic.barriers
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SINK: Subject = Subject::Destination { flush_interval: Duration::ZERO };

    /// The seconds, out of 100, at which `subject` is stalled.
    fn stalled_at(subject: &Subject, sample_at: impl Fn(u64) -> Sample) -> Vec<u64> {
        let start = Instant::now();
        let mut timer = Timer::default();
        let is_stalled = |&second: &u64| {
            timer.is_stalled(subject, sample_at(second), start + Duration::from_secs(second))
        };
        (0..100).filter(is_stalled).collect()
    }

    fn with_barriers(progress: u64, barriers: u64) -> Sample {
        let traffic = Traffic { barriers, open_barriers: 1, ..Traffic::default() };
        Sample { progress, traffic, ..Sample::default() }
    }

    #[test]
    fn a_stall_begins_after_30_s_of_waiting_work_and_ends_with_any_progress() {
        let away_from_10_to_45 =
            |second| with_barriers(if (10..45).contains(&second) { 10 } else { second }, second);
        assert_eq!(stalled_at(&SINK, away_from_10_to_45), [40, 41, 42, 43, 44]);
    }

    #[test]
    fn a_copy_stalls_without_any_barrier() {
        let traffic = Traffic { batches: 1, ..Traffic::default() };
        let sample = Sample { traffic, holds_changes: true, ..Sample::default() };
        assert_eq!(stalled_at(&SINK, |_| sample).first(), Some(&30));
    }

    #[test]
    fn a_sink_is_not_blamed_for_idleness_the_rate_limit_or_changes_that_it_was_not_given() {
        for sample in [
            Sample::default(),
            Sample { is_throttled: true, ..with_barriers(0, 1) },
            Sample { holds_changes: true, ..Sample::default() },
        ] {
            assert!(stalled_at(&SINK, |_| sample).is_empty());
        }
    }

    #[test]
    fn a_sink_is_not_blamed_for_its_flush_interval() {
        let sink = Subject::Destination { flush_interval: Duration::from_secs(60) };
        assert!(stalled_at(&sink, |second| with_barriers(second / 60, second)).is_empty());
        assert_eq!(stalled_at(&sink, |second| with_barriers(0, second)).first(), Some(&90));
    }

    #[test]
    fn a_log_is_not_blamed_for_its_flush_interval_or_for_barriers_that_it_has_stored() {
        let flush_interval = Duration::from_secs(60);
        let log = Subject::RedoLog { flush_interval, count_writes: Box::new(|| 0) };
        assert!(stalled_at(&log, |second| with_barriers(second / 60, second)).is_empty());
        assert!(stalled_at(&log, |_| with_barriers(1, 5)).is_empty());
        assert_eq!(stalled_at(&log, |second| with_barriers(1, second)).first(), Some(&91));
    }
}
