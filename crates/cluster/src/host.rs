//! Runs the spans that a node is given, and writes its report.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use spanfeed_core::{Error, ErrorKind, Limit, Result, Ts};
use spanfeed_engine::PeerProgress;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::agent::{Agent, Order, Place};
use crate::member::Session;
use crate::report::{End, INTERVAL_MIN, Report};
use crate::txn::Txn;
use crate::view::REPORT;
use crate::{Job, Reporter, Runner, View};

/// Spans that end within this time of one another share a report.
const URGENT_GAP: Duration = Duration::from_millis(100);
const ERROR_CHARS_MAX: usize = 1024;

struct Host<'a> {
    session: &'a Session,
    runner: Arc<dyn Runner>,
    agent: Agent,
    running: BTreeMap<u64, Running>,
    tasks: JoinSet<(u64, Result<()>)>,
}

struct Running {
    stop: CancellationToken,
    rate: Limit,
    peers: watch::Sender<PeerProgress>,
    reporter: Reporter,
}

/// Returns once `leave` is cancelled and the end of every span is stored. Dropping it abandons them.
pub(crate) async fn run(session: &Session, runner: Arc<dyn Runner>, leave: &CancellationToken) {
    let agent = Agent::new(session.identity.node.clone());
    let mut host = Host { session, runner, agent, running: BTreeMap::new(), tasks: JoinSet::new() };
    let (mut views, mut stored, mut revision) = (session.views.clone(), Report::default(), 0);
    let mut writing: Option<BoxFuture<(Report, i64)>> = None;
    let (mut written_at, mut interval) = (Instant::now(), INTERVAL_MIN);
    loop {
        let view = views.borrow_and_update().clone();
        host.reconcile(&view);
        let report = &host.agent.report;
        if report.leaving && host.running.is_empty() && writing.is_none() && *report == stored {
            return;
        }
        let gap = if owner_waits_for(report, &stored) { URGENT_GAP } else { interval };
        tokio::select! {
            Ok(()) = views.changed() => {}
            () = leave.cancelled(), if !report.leaving => host.agent.report.leaving = true,
            Some(Ok((id, outcome))) = host.tasks.join_next() => host.end(id, outcome),
            Some(written) = OptionFuture::from(writing.as_mut()) => {
                (stored, revision) = written;
                writing = None;
            }
            () = sleep_until(written_at + gap), if writing.is_none() => {
                written_at = Instant::now();
                let report = host.sample();
                if report != stored {
                    interval = report.interval();
                    writing = Some(store(session, report, revision).boxed());
                }
            }
        }
    }
}

impl Host<'_> {
    fn reconcile(&mut self, view: &View) {
        for order in self.agent.reconcile(view) {
            match order {
                Order::Start(id, place) => self.start(id, &place, view),
                Order::Keep(id, place) => self.running[&id].adjust(id, &place, view),
                Order::Stop(id) => self.running[&id].stop.cancel(),
            }
        }
    }

    fn start(&mut self, id: u64, place: &Place, view: &View) {
        let running = Running {
            stop: CancellationToken::new(),
            rate: Limit::default(),
            peers: watch::Sender::default(),
            reporter: Reporter::new(place.slot),
        };
        running.adjust(id, place, view);
        let job = Job {
            id,
            feed_id: place.feed_id.into(),
            feed: place.feed.clone(),
            slot: place.slot.clone(),
            node: self.session.identity.node.clone(),
            fence: self.session.fence.clone(),
            stop: running.stop.clone(),
            rate: running.rate.clone(),
            peers: running.peers.subscribe(),
            reporter: running.reporter.clone(),
            pins: self.session.metadata.pins(place.feed_id, place.feed),
        };
        let (runner, keys) = (self.runner.clone(), place.slot.span());
        let run = async move {
            tracing::info!(%keys, "span starting");
            // A bug that one feed meets must not take the others with it, from node to node.
            let outcome = AssertUnwindSafe(runner.run(job)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(Error::unavailable("the span panicked; see the node's log"))
            });
            match &outcome {
                Ok(()) => tracing::info!("span stopped"),
                Err(error) => tracing::error!(%error, "span failed"),
            }
            (id, outcome)
        };
        self.tasks.spawn(run.instrument(tracing::error_span!("span", feed = place.feed_id, id)));
        self.running.insert(id, running);
    }

    fn end(&mut self, id: u64, outcome: Result<()>) {
        let reporter = self.running.remove(&id).expect("a span ends once").reporter;
        let end = End {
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
    fn adjust(&self, id: u64, Place { feed, .. }: &Place, view: &View) {
        self.rate.set(feed.definition.rate.map(|rate| rate.share(feed.slots.len() as u64)));
        let others =
            feed.slots.iter().filter(|slot| slot.writer.as_ref().is_none_or(|it| it.id != id));
        let others_ts = others.map(|slot| view.state(feed, slot).progress.min()).min();
        let peers = PeerProgress {
            first_ts: view.state(feed, &feed.slots[0]).progress.min(),
            others_ts: others_ts.unwrap_or(Ts::MAX),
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
        sleep(URGENT_GAP).await;
    }
}
