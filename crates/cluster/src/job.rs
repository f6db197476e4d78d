//! One run of a span, as a node hands it to whoever moves the changes.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::{self, BoxFuture, FutureExt};
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Fence, Limit, Pins, Result, Span};
use spanfeed_engine::{Checkpoints, PeerProgress, State, Status};
use spanfeed_sink::Stall;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Feed, Slot, SpanReport};

/// A span's first seconds are a scan, and say little of its load.
const WARM_UP: Duration = Duration::from_secs(2);
/// Each window counts for as much as all before it.
const LOAD_WINDOW: Duration = Duration::from_secs(3);
/// Reports are written every second.
const LOCK_KEY_BYTES_MAX: usize = 256;

pub trait Runner: Send + Sync {
    /// Runs the span until `job.stop`, its target ts or an error. It writes nothing after that.
    fn run(self: Arc<Self>, job: Job) -> BoxFuture<'static, Result<()>>;
}

pub struct Job {
    pub id: u64,
    pub feed_id: String,
    pub feed: Arc<Feed>,
    pub slot: Slot,
    /// This node's id, and its right to write. The two change together.
    pub node: String,
    pub fence: Fence,
    pub stop: CancellationToken,
    /// The span's share of the feed's limit.
    pub rate: Limit,
    pub peers: watch::Receiver<PeerProgress>,
    pub reporter: Reporter,
    pub pins: Arc<dyn Pins>,
}

/// Gathers what goes into the node's next report. Clones speak for the same span.
#[derive(Clone)]
pub struct Reporter(Arc<Mutex<Gathered>>);

struct Gathered {
    span: Span,
    report: SpanReport,
    clean: bool,
    running: Option<(Status, Sent)>,
    /// When the present window of load began, and the changes before it.
    window: (Instant, Option<u64>),
}

impl Reporter {
    pub(crate) fn new(slot: &Slot) -> Self {
        let (span, clean, window) = (slot.span(), slot.state.clean, (Instant::now(), None));
        Self(Arc::new(Mutex::new(Gathered {
            span,
            report: SpanReport::default(),
            clean,
            running: None,
            window,
        })))
    }

    /// To be called before the first write, and only once the span's predecessors are fenced.
    pub fn writing(&self, state: &State) {
        let mut gathered = self.gathered();
        gathered.report.set_progress(&state.progress);
        gathered.clean = false;
    }

    pub fn pruned(&self) {
        self.gathered().report.pruned = true;
    }

    /// Changes flow from now on.
    pub fn measure(&self, status: Status, sent: Sent) {
        let mut gathered = self.gathered();
        (gathered.running, gathered.window) = (Some((status, sent)), (Instant::now(), None));
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.gathered().clean
    }

    pub(crate) fn sample(&self) -> SpanReport {
        let Gathered { span, report, running, window, .. } = &mut *self.gathered();
        // Until changes flow, the window is as old as the span.
        let is_late = report.at.is_none() && window.0.elapsed() >= Stall::AFTER;
        report.stall = is_late.then_some(Stall::Start);
        if let Some((status, sent)) = running {
            let (load, elapsed) = (status.load(), window.0.elapsed());
            if elapsed >= window.1.map_or(WARM_UP, |_| LOAD_WINDOW) {
                if let Some(before) = window.1 {
                    let rate = ((load.changes - before) as f64 / elapsed.as_secs_f64()) as u64;
                    report.load = Some(report.load.map_or(rate, |earlier| earlier.midpoint(rate)));
                }
                *window = (Instant::now(), Some(load.changes));
            }
            let snapshot = status.snapshot();
            (report.resolved, report.count, report.regions) =
                (snapshot.resolved, sent.changes(), load.regions);
            report.copied = snapshot.copied.map(|share| (share * 100.0) as u8);
            report.obstacle = status.lag_cause();
            report.stall = status.stall();
            report.lock = status.blocker().map(|lock| {
                let shown = &lock.key[..lock.key.len().min(LOCK_KEY_BYTES_MAX)];
                (Readable(shown).to_string(), lock.start_ts)
            });
            report.torn = load.torn;
            report.upper_half =
                load.middle.and_then(|start| span.intersect(&Span { start, end: None }));
        }
        report.clone()
    }

    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.0.lock().expect("no panic under this lock")
    }
}

/// A span does not wait for etcd. Its checkpoint counts, for everyone else, once it is reported.
impl Checkpoints for Reporter {
    fn save(&mut self, state: &State) -> BoxFuture<'_, Result<()>> {
        self.writing(state);
        self.gathered().clean = state.clean;
        future::ok(()).boxed()
    }
}
