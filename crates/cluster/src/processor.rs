//! Runs the spans that a node is given, and writes its report.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use spanfeed_core::{Error, ErrorKind, Limit, Result, Ts};
use spanfeed_engine::PeerProgress;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::agent::{Action, Agent, AssignedSpan};
use crate::report::{INTERVAL_MIN, Report, SpanEnd};
use crate::session::Session;
use crate::txn::Txn;
use crate::view::REPORT;
use crate::{Reporter, Runner, SpanTask, View};

/// Spans that end within this time of one another share a report.
const URGENT_INTERVAL: Duration = Duration::from_millis(100);
/// While a table is being copied, its feed moves only as its plan is stored.
const AWAITED_INTERVAL: Duration = Duration::from_millis(40);
const ERROR_CHARS_MAX: usize = 1024;

struct Processor<'a> {
    session: &'a Session,
    runner: Arc<dyn Runner>,
    agent: Agent,
    running: BTreeMap<u64, Running>,
    tasks: JoinSet<(u64, Result<()>)>,
    awaited: Arc<Notify>,
}

struct Running {
    stop: CancellationToken,
    rate: Limit,
    peers: watch::Sender<PeerProgress>,
    reporter: Reporter,
}

/// Returns once `leave` is cancelled and the end of every span is stored. Dropping it abandons them.
/// `drain` hands the spans over too, and then it waits for `leave`.
pub(crate) async fn run(
    session: &Session,
    runner: Arc<dyn Runner>,
    drain: &CancellationToken,
    leave: &CancellationToken,
) {
    let agent = Agent::new(session.identity.node.clone());
    let awaited = Arc::new(Notify::new());
    let mut is_awaited = false;
    let mut must_leave = false;
    let mut processor = Processor {
        session,
        runner,
        agent,
        running: BTreeMap::new(),
        tasks: JoinSet::new(),
        awaited: awaited.clone(),
    };
    let mut views = session.views.clone();
    let mut stored = Report::default();
    let mut revision = 0;
    let mut writing: Option<BoxFuture<(Report, i64)>> = None;
    let mut written_at = Instant::now();
    let mut interval = INTERVAL_MIN;
    loop {
        let view = views.borrow_and_update().clone();
        processor.reconcile(&view);
        let report = &processor.agent.report;
        if must_leave && processor.running.is_empty() && writing.is_none() && *report == stored {
            return;
        }
        let gap = if is_awaited {
            AWAITED_INTERVAL
        } else if owner_waits_for(report, &stored) {
            URGENT_INTERVAL
        } else {
            interval
        };
        tokio::select! {
            () = awaited.notified() => is_awaited = true,
            Ok(()) = views.changed() => {}
            () = drain.cancelled(), if !report.leaving => processor.agent.report.leaving = true,
            () = leave.cancelled(), if !must_leave => {
                must_leave = true;
                processor.agent.report.leaving = true;
            }
            Some(Ok((id, outcome))) = processor.tasks.join_next() => processor.end(id, outcome),
            Some((report, new_revision)) = OptionFuture::from(writing.as_mut()) => {
                stored = report;
                revision = new_revision;
                writing = None;
            }
            () = sleep_until(written_at + gap), if writing.is_none() => {
                written_at = Instant::now();
                is_awaited = false;
                let report = processor.sample();
                if report != stored {
                    interval = report.interval();
                    writing = Some(store(session, report, revision).boxed());
                }
            }
        }
    }
}

impl Processor<'_> {
    fn reconcile(&mut self, view: &View) {
        for action in self.agent.reconcile(view) {
            match action {
                Action::Start(id, assigned) => self.start(id, &assigned, view),
                Action::Keep(id, assigned) => self.running[&id].update(id, &assigned, view),
                Action::Stop(id) => self.running[&id].stop.cancel(),
            }
        }
    }

    fn start(&mut self, id: u64, assigned: &AssignedSpan, view: &View) {
        let running = Running {
            stop: CancellationToken::new(),
            rate: Limit::default(),
            peers: watch::Sender::default(),
            reporter: Reporter::new(assigned.slot, self.awaited.clone()),
        };
        running.update(id, assigned, view);
        let task = SpanTask {
            id,
            feed_id: assigned.feed_id.into(),
            feed: assigned.feed.clone(),
            slot: assigned.slot.clone(),
            node: self.session.identity.node.clone(),
            fence: self.session.fence.clone(),
            stop: running.stop.clone(),
            rate: running.rate.clone(),
            peers: running.peers.subscribe(),
            reporter: running.reporter.clone(),
            pins: self.session.metadata.pins(assigned.feed_id, assigned.feed),
        };
        let runner = self.runner.clone();
        let keys = assigned.slot.span();
        let run = async move {
            tracing::info!(%keys, "span starting");
            // A bug that one feed meets must not take the others with it, from node to node.
            let outcome = AssertUnwindSafe(runner.run(task)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(Error::unavailable("the span panicked; see the node's log"))
            });
            match &outcome {
                Ok(()) => tracing::info!("span stopped"),
                Err(error) => tracing::error!(%error, "span failed"),
            }
            (id, outcome)
        };
        self.tasks.spawn(run.instrument(tracing::error_span!("span", feed = assigned.feed_id, id)));
        self.running.insert(id, running);
    }

    fn end(&mut self, id: u64, outcome: Result<()>) {
        let reporter = self.running.remove(&id).expect("a span ends once").reporter;
        let end = SpanEnd {
            clean: reporter.is_clean(),
            lost: outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost),
            error: outcome
                .err()
                .map(|error| error.to_string().chars().take(ERROR_CHARS_MAX).collect()),
        };
        *self.agent.span(id) = crate::SpanReport { end: Some(end), ..reporter.sample() };
    }

    fn sample(&mut self) -> Report {
        for (id, running) in &self.running {
            *self.agent.span(*id) = running.reporter.sample();
        }
        self.agent.report.clone()
    }
}

impl Running {
    fn update(&self, id: u64, AssignedSpan { feed, slot, .. }: &AssignedSpan, view: &View) {
        self.rate.set(feed.definition.rate.map(|rate| rate.share(feed.slots.len() as u64)));
        let others =
            feed.slots.iter().filter(|slot| slot.writer.as_ref().is_none_or(|it| it.id != id));
        let others_ts = others.map(|slot| view.state(feed, slot).progress.min()).min();
        let peers = PeerProgress {
            first_ts: view.state(feed, &feed.slots[0]).progress.min(),
            others_ts: others_ts.unwrap_or(Ts::MAX),
            planned_ts: view.state(feed, slot).copy_plan.planned_ts,
        };
        if *self.peers.borrow() != peers {
            self.peers.send_replace(peers);
        }
    }
}

fn owner_waits_for(report: &Report, stored: &Report) -> bool {
    let is_stored = |id| stored.spans.get(id).is_some_and(|span| span.end.is_some());
    report.leaving != stored.leaving
        || report.spans.iter().any(|(id, span)| span.end.is_some() && !is_stored(id))
}

/// Returns the report and its new revision. `revision` is that of the last one.
async fn store(
    Session { metadata, identity, .. }: &Session,
    report: Report,
    mut revision: i64,
) -> (Report, i64) {
    let bounded = report.clone().bounded();
    loop {
        let outcome = match metadata.commit(&Txn::report(identity, &bounded, revision)).await {
            Ok(Some(revision)) => return (report, revision),
            // An earlier try has landed after all.
            Ok(None) => {
                metadata.revision_of(REPORT, &identity.node).await.map(|found| revision = found)
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, "checkpoints have to wait");
        }
        sleep(URGENT_INTERVAL).await;
    }
}
