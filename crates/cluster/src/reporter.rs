//! What a running span tells its node for the next report.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::{self, BoxFuture, FutureExt};
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Result, Span};
use spanfeed_engine::{Checkpoints, State, Status};
use spanfeed_sink::Stall;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::record::is_default;
use crate::{Slot, SpanReport};

/// A span's first seconds are a scan, and say little of its load.
const WARM_UP: Duration = Duration::from_secs(2);
/// Each window counts for as much as all before it.
const LOAD_WINDOW: Duration = Duration::from_secs(3);
/// Reports are written every second.
const LOCK_KEY_BYTES_MAX: usize = 256;

/// Collects what goes into the node's next report. Clones speak for the same span.
#[derive(Clone)]
pub struct Reporter(Arc<Mutex<ReporterState>>);

struct ReporterState {
    span: Span,
    report: SpanReport,
    clean: bool,
    running: Option<(Status, Sent)>,
    window: LoadWindow,
    /// Tells the node that the span waits for its report to be stored.
    awaited: Arc<Notify>,
}

/// The time over which the load is being measured.
struct LoadWindow {
    began: Instant,
    /// The changes before it. `None` during the warm-up.
    changes_before: Option<u64>,
}

impl Reporter {
    pub(crate) fn new(slot: &Slot, awaited: Arc<Notify>) -> Self {
        Self(Arc::new(Mutex::new(ReporterState {
            span: slot.span(),
            report: SpanReport::default(),
            clean: slot.state.clean,
            running: None,
            window: LoadWindow::warm_up(),
            awaited,
        })))
    }

    /// To be called before the first write, and only once the span's predecessors are fenced.
    pub fn writing(&self, state: &State) {
        let mut shared = self.shared();
        shared.report.set_progress(&state.progress);
        shared.clean = false;
        let is_awaited = state.copy_plan.planned_ts > shared.report.copy_plan.planned_ts;
        shared.report.copy_plan.clone_from(&state.copy_plan);
        if is_awaited {
            shared.awaited.notify_one();
        }
    }

    pub fn pruned(&self) {
        self.shared().report.pruned = true;
    }

    /// Changes flow from now on.
    pub fn measure(&self, status: Status, sent: Sent) {
        let mut shared = self.shared();
        shared.running = Some((status, sent));
        shared.window = LoadWindow::warm_up();
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.shared().clean
    }

    pub(crate) fn sample(&self) -> SpanReport {
        let ReporterState { span, report, running, window, .. } = &mut *self.shared();
        // Until changes flow, the window is as old as the span.
        let is_late = report.checkpoint.is_none() && window.began.elapsed() >= Stall::AFTER;
        report.stall = is_late.then_some(Stall::Start);
        if let Some((status, sent)) = running {
            let load = status.load();
            if let Some(rate) = window.sample(load.changes) {
                report.load = Some(report.load.map_or(rate, |earlier| earlier.midpoint(rate)));
            }
            let snapshot = status.snapshot();
            report.resolved = snapshot.resolved;
            report.count = sent.changes();
            report.last_row_ts = status.tables.last_row_ts();
            report.regions = load.regions;
            report.copied = snapshot.copied.map(|share| (share * 100.0) as u8);
            report.lag_cause = status.lag_cause();
            report.stall = status.stall();
            report.verify_record = status.verify_record().filter(|record| !is_default(record));
            report.lock = status.blocking_lock().map(|lock| {
                let shown = &lock.key[..lock.key.len().min(LOCK_KEY_BYTES_MAX)];
                (Readable(shown).to_string(), lock.start_ts)
            });
            report.splits_table = load.torn;
            report.needs_whole_feed = load.needs_whole_feed;
            report.upper_half =
                load.middle.and_then(|start| span.intersect(&Span { start, end: None }));
        }
        report.clone()
    }

    fn shared(&self) -> MutexGuard<'_, ReporterState> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl LoadWindow {
    fn warm_up() -> Self {
        Self { began: Instant::now(), changes_before: None }
    }

    /// Takes the span's changes so far. At the end of a window, returns its changes a second.
    fn sample(&mut self, changes: u64) -> Option<u64> {
        let elapsed = self.began.elapsed();
        let length = if self.changes_before.is_some() { LOAD_WINDOW } else { WARM_UP };
        if elapsed < length {
            return None;
        }
        self.began = Instant::now();
        let before = self.changes_before.replace(changes)?;
        Some(((changes - before) as f64 / elapsed.as_secs_f64()) as u64)
    }
}

/// A span does not wait for etcd. Its checkpoint counts, for everyone else, once it is reported.
impl Checkpoints for Reporter {
    fn save(&mut self, state: &State) -> BoxFuture<'_, Result<()>> {
        self.writing(state);
        self.shared().clean = state.clean;
        future::ok(()).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_is_measured_over_whole_windows_after_the_warm_up() {
        let ago = |duration| Instant::now() - duration;
        let mut window = LoadWindow::warm_up();
        assert_eq!(window.sample(500), None);
        window.began = ago(WARM_UP);
        assert_eq!(window.sample(1000), None);
        window.began = ago(WARM_UP);
        assert_eq!(window.sample(2000), None);
        window.began = ago(Duration::from_secs(10));
        assert!(matches!(window.sample(2005), Some(50..=100)));
    }
}
