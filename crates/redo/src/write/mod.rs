//! The log as a sink that wraps another.
//!
//! The wrapped sink is fed from stored files, and never past the newest stored true cut. So however
//! long it has to wait, or makes us wait, the backlog is in storage and the log goes on.

mod committer;
mod file_schemas;
mod files;
mod follower;
mod intake;
mod lane;
mod pool;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use spanfeed_core::task::joined;
use spanfeed_core::{Budget, Error, Limit, Progress, Result, Span, Ts};
use spanfeed_sink::{self as sink, Capabilities, Context, Inbox, Sink};
use tokio::sync::{mpsc, watch};

use self::committer::Committer;
use self::follower::Follower;
use self::intake::Intake;
use self::pool::Pool;
use crate::metrics::LogMetrics;
use crate::pen::Pen;
use crate::upkeep::Upkeep;
use crate::{Identity, Log, Settings, spawn};

const SHOW_INTERVAL: Duration = Duration::from_millis(500);

/// What a log must know of its feed, beyond a sink's context.
pub struct Plan {
    /// The feed's folder in the storage.
    pub name: String,
    pub feed: Identity,
    /// The keys of all of the feed's spans.
    pub whole: Span,
    /// Where this span starts.
    pub from: Progress,
    pub target_ts: Ts,
    /// It applies to the wrapped sink, if there is one, so that it does not hold the log back.
    pub rate: Limit,
    /// For the log's files.
    pub file_budget: Budget,
    /// For the changes that it gives the wrapped sink.
    pub read_back_budget: Budget,
    pub host: Box<dyn Host>,
}

/// Whoever runs the span.
pub trait Host: Send + Sync {
    /// The span's stored checkpoint.
    fn checkpoint(&self) -> Ts;

    /// Tells it the newest stored true cut, past which it must announce nothing.
    fn set_recoverable(&self, cut: Ts);
}

struct RedoSink {
    settings: Settings,
    plan: Plan,
    context: Context,
    downstream: Option<Box<dyn Sink>>,
}

/// What the stages of a writer share.
pub(crate) struct Shared {
    pub pen: Pen,
    pub settings: Settings,
    pub plan: Plan,
    context: Context,
    metrics: LogMetrics,
    pool: Arc<Pool>,
    /// How many flushes and discards the committer is done with.
    settled: watch::Sender<u64>,
}

/// The log is not touched until the sink runs.
pub fn open(
    settings: &Settings,
    plan: Plan,
    context: &Context,
    downstream: Option<Box<dyn Sink>>,
) -> Box<dyn Sink> {
    plan.host.set_recoverable(Ts::ZERO);
    Box::new(RedoSink { settings: settings.clone(), plan, context: context.clone(), downstream })
}

impl Settings {
    /// Fails unless a log could be written now. It leaves nothing behind.
    pub async fn probe(&self) -> Result<()> {
        self.storage.probe_swap().await.map_err(|error| error.context("the redo log's storage"))
    }
}

impl Sink for RedoSink {
    fn capabilities(&self) -> Capabilities {
        match &self.downstream {
            // One subrange would wait for a true cut, and that for the next subrange.
            Some(sink) => {
                Capabilities { whole_span: true, ignores_old_values: false, ..sink.capabilities() }
            }
            None => Capabilities::default(),
        }
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.write(inbox))
    }
}

impl RedoSink {
    async fn write(self, mut inbox: Inbox) -> Result<()> {
        let position = self.capabilities().position;
        let Self { settings, mut plan, context, downstream } = self;
        position.iter().for_each(|position| plan.from.merge(position, Ts::max));
        let (log, metrics) =
            (Log::new(&settings.storage, &plan.name), LogMetrics::new(&context.metrics));
        let (id, writes) =
            (context.writer.as_ref().map_or(0, |it| it.id), metrics.manifest_writes.clone());
        let pins = &*context.pins;
        let pen = Pen::take(log, (&plan.feed, &plan.whole), id, &plan.from, pins, writes).await?;
        tracing::info!(log = pen.log.location(), "writing the redo log");

        let (outbox, mut sink_task) = downstream
            .map(|sink| {
                inbox.take_throttle();
                let (outbox, inbox) = sink::channel(plan.rate.clone());
                (outbox, spawn(sink.run(inbox)))
            })
            .unzip();
        let (pool, settled) = (Pool::new(plan.file_budget.clone()), watch::Sender::new(0));
        let shared = Arc::new(Shared { pen, settings, plan, context, metrics, pool, settled });
        let (steps, to_assemble) = mpsc::channel(shared.settings.encoders);
        let (assembled, to_commit) = mpsc::unbounded_channel();
        let (lanes, to_follow) = mpsc::unbounded_channel();
        let follower = spawn(Follower::new(shared.clone(), outbox).run(to_follow));
        let upkeep = spawn(Upkeep(shared.clone()).run());
        let outcome = tokio::select! {
            biased;
            Some(ended) = OptionFuture::from(sink_task.as_mut().map(joined)) => {
                return ended.and(Err(Error::unavailable("the sink stopped")));
            }
            Err(error) = Committer::new(&shared).run(to_commit) => Err(error),
            Err(error) = joined(follower) => Err(error),
            never = joined(upkeep) => match never {},
            never = shared.show() => match never {},
            () = files::assemble(&shared, to_assemble, assembled) => Ok(()),
            () = Intake::new(&shared, steps, lanes).run(&mut inbox) => Ok(()),
        };
        outcome?;
        // The follower has gone, so the wrapped sink's inbox is closed and it can end properly.
        OptionFuture::from(sink_task.map(joined)).await.unwrap_or(Ok(()))
    }
}

impl Shared {
    /// Runs by itself, so that the cut's age grows while the storage is away.
    async fn show(&self) -> Infallible {
        let mut stored = self.pen.watch();
        loop {
            let manifest = stored.borrow_and_update().clone();
            self.plan.host.set_recoverable(manifest.cut().unwrap_or_default());
            self.context.clock.iter().for_each(|clock| self.metrics.show(&manifest, clock.now()));
            let _ = tokio::time::timeout(SHOW_INTERVAL, stored.changed()).await;
        }
    }
}
