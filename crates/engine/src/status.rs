//! How a feed is doing, for people and for Prometheus.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::{Gauge, Histogram, IntGauge, Metrics, Sent};
use spanfeed_core::{Clock, Ts};
use spanfeed_order::SorterMetrics;
use spanfeed_sink::{Holds, Stall};
use spanfeed_source::SourceMetrics;
use spanfeed_tikv::Lock;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::diagnostics::{Diagnostics, Position};
use crate::lag_cause::LagCause;
use crate::memory::Memory;
use crate::state::State;
use crate::table_stats::TableStats;
use crate::verification::VerifyRecord;

/// Clones show the same feed.
#[derive(Clone)]
pub struct Status {
    shown: Arc<Mutex<Shown>>,
    clock: Clock,
    memory: Memory,
    gauges: Arc<Gauges>,
    pub tables: TableStats,
    /// The sink says here which tables it holds for a DDL.
    pub holds: watch::Sender<Holds>,
    pub(crate) source: SourceMetrics,
    pub(crate) sorter: SorterMetrics,
    pub(crate) sent: Sent,
    pub(crate) flushes: Histogram,
    /// Taken at each barrier, so that it shows what happens between scrapes too.
    pub(crate) memory_samples: Histogram,
}

#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    /// As [`State::checkpoint`], of the stored state. Zero until the feed's first copy ends.
    pub checkpoint: Ts,
    /// With the margin taken off, and no later than a redo log could recover to.
    pub resolved: Ts,
    /// From the checkpoint, or from the start of a copy, to PD's clock.
    pub lag: Duration,
    /// The share of regions read, while a copy lasts.
    pub copied: Option<f64>,
}

/// A live transaction that holds the feed back.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockingLock {
    /// One of its locked keys.
    pub key: Bytes,
    pub start_ts: Ts,
    pub age: Duration,
}

/// What a scheduler needs to know of a span.
#[derive(Clone, Debug)]
pub struct Load {
    /// Changes received so far.
    pub changes: u64,
    pub regions: u64,
    /// The region bound that halves the load, if there is more than one region.
    pub middle: Option<Bytes>,
    /// Whether its start, and its end, lie inside a table that must be in one span.
    pub torn: [bool; 2],
    /// It must become its feed's only span, to copy a table or to hold one for a DDL.
    pub needs_whole_feed: bool,
}

#[derive(Default)]
struct Shown {
    torn: [bool; 2],
    needs_whole_feed: bool,
    middle: Option<Bytes>,
    /// Where the feed would resume.
    checkpoint: Ts,
    copy_ts: Ts,
    resolved: Ts,
    copied: f64,
    lock: Option<Lock>,
    /// A redo log's newest consistent point.
    recoverable: Option<Ts>,
    diagnostics: Diagnostics,
    is_sink_stalled: bool,
    is_log_stalled: bool,
    /// The one that was stored last.
    state: Option<State>,
    verify_record: Option<VerifyRecord>,
}

struct Gauges {
    checkpoint: Gauge,
    checkpoint_lag: Gauge,
    resolved_lag: Gauge,
    copied: Gauge,
    lock_age: Gauge,
    stalled: IntGauge,
    memory: IntGauge,
}

impl Status {
    pub fn new(metrics: &Metrics, clock: Clock, memory: Memory) -> Self {
        let gauges = Gauges {
            checkpoint: metrics.gauge("checkpoint_time_seconds", "The checkpoint, as Unix time."),
            checkpoint_lag: metrics
                .gauge("checkpoint_lag_seconds", "From the checkpoint to PD's clock."),
            resolved_lag: metrics.gauge(
                "resolved_lag_seconds",
                "From the resolved ts, less the margin, to PD's clock.",
            ),
            copied: metrics.gauge(
                "copied_ratio",
                "The share of regions that a copy has read; 1 without a copy.",
            ),
            lock_age: metrics.gauge(
                "lock_age_seconds",
                "The age of the transaction that holds the feed back, or 0.",
            ),
            stalled: metrics.int_gauge(
                "sink_stalled",
                "1 while the sink, or the redo log, has had work for 30 s and has taken none.",
            ),
            memory: metrics.int_gauge("memory_bytes", "What counts against the memory budget."),
        };
        Self {
            shown: Arc::default(),
            clock,
            memory,
            gauges: Arc::new(gauges),
            tables: TableStats::new(metrics),
            holds: watch::Sender::default(),
            source: SourceMetrics::new(metrics),
            sorter: SorterMetrics::new(metrics),
            sent: metrics.sent().clone(),
            flushes: metrics.histogram("flush_seconds", "From resolved to durable.", 0.002, 20),
            memory_samples: metrics.histogram(
                "memory_sample_bytes",
                "Memory at each resolved mark.",
                1_048_576.0,
                10,
            ),
        }
    }

    /// Also brings the gauges up to date, so that a lag grows even while the feed stands still.
    pub fn snapshot(&self) -> Snapshot {
        let shown = self.shown();
        let now = self.clock.now();
        let copying = shown.checkpoint == Ts::ZERO && shown.copy_ts > Ts::ZERO;
        let checkpoint = shown.state.as_ref().map_or(Ts::ZERO, State::checkpoint);
        let snapshot = Snapshot {
            checkpoint,
            resolved: shown
                .resolved
                .min(shown.recoverable.unwrap_or(Ts::MAX))
                .max(shown.checkpoint),
            lag: now.since(checkpoint.max(shown.copy_ts)),
            copied: copying.then_some(shown.copied),
        };
        self.gauges.checkpoint.set(checkpoint.unix_ms() as f64 / 1000.0);
        self.gauges.checkpoint_lag.set(snapshot.lag.as_secs_f64());
        self.gauges.resolved_lag.set(now.since(shown.resolved.max(shown.copy_ts)).as_secs_f64());
        self.gauges.copied.set(snapshot.copied.unwrap_or(1.0));
        let lock_age = shown.lock.as_ref().map(|lock| now.since(lock.start_ts));
        self.gauges.lock_age.set(lock_age.unwrap_or_default().as_secs_f64());
        self.gauges.stalled.set(i64::from(shown.is_sink_stalled || shown.is_log_stalled));
        self.gauges.memory.set(self.memory.used() as i64);
        snapshot
    }

    pub fn blocking_lock(&self) -> Option<BlockingLock> {
        let Lock { key, start_ts } = self.shown().lock.clone()?;
        Some(BlockingLock { key, start_ts, age: self.clock.now().since(start_ts) })
    }

    pub fn stall(&self) -> Option<Stall> {
        let shown = self.shown();
        if shown.is_sink_stalled {
            let is_in_ddl =
                shown.diagnostics.due_ddl(shown.checkpoint.max(shown.copy_ts)).is_some();
            return Some(if is_in_ddl { Stall::Ddl } else { Stall::Sink });
        }
        shown.is_log_stalled.then_some(Stall::RedoLog)
    }

    /// `None` unless it is behind. To be called about once a second.
    pub fn lag_cause(&self) -> Option<LagCause> {
        let mut shown = self.shown();
        let position = Position {
            now: self.clock.now(),
            checkpoint: shown.checkpoint.max(shown.copy_ts),
            resolved: shown.resolved,
            recoverable: shown.recoverable,
            sent: self.sent.changes(),
            sink_has_work: self.memory.is_with_sink(shown.diagnostics.is_reading_snapshot()),
        };
        shown.diagnostics.lag_cause(&position, Instant::now())
    }

    pub(crate) fn diagnose(&self, change: impl FnOnce(&mut Diagnostics)) {
        change(&mut self.shown().diagnostics);
    }

    /// Whether changes that have left the source are still in memory.
    pub(crate) fn holds_changes(&self) -> bool {
        self.memory.is_with_sink(self.shown().diagnostics.is_reading_snapshot())
    }

    pub(crate) fn is_throttled_since(&self, since: Instant) -> bool {
        self.shown().diagnostics.rate.has_bound_since(since)
    }

    pub(crate) fn set_sink_stalled(&self, is_stalled: bool) {
        self.shown().is_sink_stalled = is_stalled;
    }

    pub(crate) fn set_log_stalled(&self, is_stalled: bool) {
        self.shown().is_log_stalled = is_stalled;
    }

    pub(crate) fn set_lock(&self, lock: Option<Lock>) {
        let start_ts = lock.as_ref().map(|lock| lock.start_ts);
        let before = std::mem::replace(&mut self.shown().lock, lock);
        let is_new = before.map(|lock| lock.start_ts) != start_ts;
        if is_new && let Some(blocker) = self.blocking_lock() {
            tracing::warn!("{blocker}; its transaction is alive, so the feed waits for it");
        }
    }

    pub fn load(&self) -> Load {
        let changes = self.source.received.get();
        let regions = self.source.regions.get() as u64;
        let shown = self.shown();
        let holds = self.holds.borrow();
        let must_stay_whole =
            !holds.tables.is_empty() || shown.state.as_ref().is_some_and(State::copies_tables);
        Load {
            changes,
            regions,
            middle: if must_stay_whole { None } else { shown.middle.clone() },
            torn: shown.torn,
            needs_whole_feed: shown.needs_whole_feed || holds.wants_whole_feed,
        }
    }

    pub(crate) fn set_needs_whole_feed(&self) {
        self.shown().needs_whole_feed = true;
    }

    pub(crate) fn set_torn(&self, torn: [bool; 2]) {
        self.shown().torn = torn;
    }

    pub(crate) fn set_middle(&self, middle: Option<Bytes>) {
        self.shown().middle = middle;
    }

    /// Shows a state that has been stored.
    pub fn stored(&self, state: &State) {
        let mut shown = self.shown();
        shown.checkpoint = state.progress.min();
        shown.copy_ts = state.copy_ts;
        shown.state = Some(state.clone());
        shown.resolved = shown.resolved.max(shown.checkpoint);
        shown.diagnostics.forget_ddls(state.progress.min());
    }

    /// Where the feed would resume. While a table is being copied, that is past its checkpoint.
    pub fn resume_ts(&self) -> Ts {
        self.shown().checkpoint
    }

    pub fn stored_state(&self) -> Option<State> {
        self.shown().state.clone()
    }

    /// The DDL that the checkpoint waits for now. Only the feed's first span knows it.
    pub fn due_ddl(&self) -> Option<String> {
        let shown = self.shown();
        shown.diagnostics.due_ddl(shown.checkpoint.max(shown.copy_ts)).map(str::to_owned)
    }

    /// `None` unless this span compares the feed's target with its source.
    pub fn verify_record(&self) -> Option<VerifyRecord> {
        self.shown().verify_record.clone()
    }

    pub fn set_verify_record(&self, record: VerifyRecord) {
        self.shown().verify_record = Some(record);
    }

    pub fn set_recoverable(&self, cut: Ts) {
        self.shown().recoverable = Some(cut);
    }

    pub(crate) fn set_resolved(&self, resolved: Ts) {
        let mut shown = self.shown();
        let before = std::mem::replace(&mut shown.resolved, resolved);
        shown.lock.take_if(|lock| resolved > lock.start_ts.max(before));
    }

    pub(crate) fn set_copied(&self, share: f64) {
        self.shown().copied = share;
    }

    fn shown(&self) -> std::sync::MutexGuard<'_, Shown> {
        self.shown.lock().expect("no panic under this lock")
    }
}

impl std::fmt::Display for BlockingLock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, start_ts, age } = self;
        write!(
            f,
            "held by a lock on key \"{}\" with start ts {start_ts}, {} s old",
            Readable(key),
            age.as_secs()
        )
    }
}
