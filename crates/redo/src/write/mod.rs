//! The log as a sink that wraps another.
//!
//! The wrapped sink is fed from stored files, and never past the newest stored consistent point. So however
//! long it has to wait, or makes us wait, the backlog is in storage and the log goes on.

mod committer;
mod delivery_queue;
mod file_schemas;
mod files;
mod forwarder;
mod intake;
mod log_file;
mod maintenance;
mod plan;
mod pool;
mod shared;

use std::sync::Arc;

use futures::future::{BoxFuture, OptionFuture};
use spanfeed_core::task::joined;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_sink::{self as sink, Capabilities, Context, Inbox, Sink};
use tokio::sync::{mpsc, watch};

use self::committer::Committer;
use self::forwarder::Forwarder;
use self::intake::Intake;
use self::maintenance::Maintenance;
pub use self::plan::{Host, Plan};
use self::pool::Pool;
use self::shared::Shared;
use crate::manifest_writer::ManifestWriter;
use crate::metrics::LogMetrics;
use crate::task::spawn;
use crate::{Log, Settings};

struct RedoSink {
    settings: Settings,
    plan: Plan,
    context: Context,
    downstream: Option<Box<dyn Sink>>,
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
            // One subrange would wait for a consistent point, and that for the next subrange.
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
        if let Some(position) = &position {
            plan.from.merge(position, Ts::max);
        }
        let log = Log::new(&settings.storage, &plan.name);
        let metrics = LogMetrics::new(&context.metrics);
        let id = context.writer.as_ref().map_or(0, |it| it.id);
        let writes = metrics.manifest_writes.clone();
        let pins = &*context.pins;
        let manifest_writer =
            ManifestWriter::take(log, (&plan.feed, &plan.whole), id, &plan.from, pins, writes)
                .await?;
        tracing::info!(log = manifest_writer.log.location(), "writing the redo log");

        let (outbox, mut sink_task) = downstream
            .map(|sink| {
                inbox.take_throttle();
                let (outbox, inbox) = sink::channel(plan.rate.clone());
                (outbox, spawn(sink.run(inbox)))
            })
            .unzip();
        let pool = Pool::new(plan.file_budget.clone());
        let settled = watch::Sender::new(0);
        let shared =
            Arc::new(Shared { manifest_writer, settings, plan, context, metrics, pool, settled });
        let (file_commands, to_assemble) = mpsc::channel(shared.settings.encoders);
        let (assembled, to_commit) = mpsc::unbounded_channel();
        let (queues, to_follow) = mpsc::unbounded_channel();
        let forwarder = spawn(Forwarder::new(shared.clone(), outbox).run(to_follow));
        let maintenance = spawn(Maintenance { shared: shared.clone() }.run());
        let outcome = tokio::select! {
            biased;
            Some(ended) = OptionFuture::from(sink_task.as_mut().map(joined)) => {
                return ended.and(Err(Error::unavailable("the sink stopped")));
            }
            Err(error) = Committer::new(&shared).run(to_commit) => Err(error),
            Err(error) = joined(forwarder) => Err(error),
            never = joined(maintenance) => match never {},
            never = shared.show() => match never {},
            () = files::assemble(&shared, to_assemble, assembled) => Ok(()),
            () = Intake::new(&shared, file_commands, queues).run(&mut inbox) => Ok(()),
        };
        outcome?;
        // The forwarder has gone, so the wrapped sink's inbox is closed and it can end properly.
        OptionFuture::from(sink_task.map(joined)).await.unwrap_or(Ok(()))
    }
}
