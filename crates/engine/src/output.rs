//! The stages that outlast a pass: from the redo log to the sink.
//!
//! ```text
//! [fence] ─▶ [watchdog ─▶ redo log] ─▶ [DDL barrier ─▶ skipped DDL and rows] ─▶ watchdog ─▶ sink
//! ```
//!
//! The log comes before the DDL barrier, so that it need not wait for other spans, and keeps every
//! DDL. The sink's watchdog comes last, so that it does not blame the sink for the stages before it.

use std::time::Duration;

use spanfeed_core::{Progress, Span};
use spanfeed_sink::Sink;
use tokio::sync::watch;

use crate::config::PipelineConfig;
use crate::copy_plan::CopyRequest;
use crate::fence::FencedSink;
use crate::progress::{PassProgress, PeerProgress};
use crate::status::Status;
use crate::tables::{DdlGate, skip_ddl, suspend_tables};
use crate::watchdog::{watch_log, watch_sink};

/// Where a pipeline's changes go. A sink is handed over bare, and the pipeline adds what must stand
/// in front of it.
pub enum Output {
    Sink(Box<dyn Sink>),
    /// Without a sink, the log is an archive.
    Logged {
        log: RedoLog,
        sink: Option<Box<dyn Sink>>,
    },
    /// A reader that sets its own pace, and keeps nothing across a restart. It is never taken for
    /// stalled, and a DDL does not wait for its checkpoint.
    Subscriber(Box<dyn Sink>),
}

/// A log that stores changes before the sink gets them.
pub struct RedoLog {
    pub flush_interval: Duration,
    /// How many objects the log has stored so far.
    pub count_writes: Box<dyn Fn() -> u64 + Send + Sync>,
    pub open: OpenLog,
}

/// Takes what stands behind a log, and returns the log.
type OpenLog = Box<dyn FnOnce(Option<Box<dyn Sink>>) -> Box<dyn Sink> + Send>;

/// What the stages of an output need of their pipeline.
pub(crate) struct OutputBuilder<'a> {
    pub config: &'a PipelineConfig,
    pub span: Span,
    pub copy_requests: &'a [CopyRequest],
    pub status: &'a Status,
    pub peers: &'a watch::Receiver<PeerProgress>,
    pub passes: &'a watch::Sender<PassProgress>,
}

impl Output {
    /// Zero without a redo log.
    pub(crate) fn flush_interval(&self) -> Duration {
        match self {
            Self::Logged { log, .. } => log.flush_interval,
            Self::Sink(_) | Self::Subscriber(_) => Duration::ZERO,
        }
    }

    /// How far the destination itself says that it got.
    pub fn position(&self) -> Option<Progress> {
        match self {
            Self::Sink(sink) | Self::Subscriber(sink) => sink.capabilities().position,
            Self::Logged { sink, .. } => sink.as_ref()?.capabilities().position,
        }
    }
}

impl OutputBuilder<'_> {
    pub fn build(&self, output: Output) -> Box<dyn Sink> {
        let sink = match output {
            Output::Sink(sink) => self.wrap_sink(sink),
            Output::Logged { log, sink } => {
                let RedoLog { flush_interval, count_writes, open } = log;
                let log = open(sink.map(|sink| self.wrap_sink(sink)));
                watch_log(log, self.status, flush_interval, count_writes)
            }
            Output::Subscriber(sink) => sink,
        };
        match &self.config.cluster {
            Some(cluster) => Box::new(FencedSink { sink, fence: cluster.fence.clone() }),
            None => sink,
        }
    }

    fn wrap_sink(&self, sink: Box<dyn Sink>) -> Box<dyn Sink> {
        let sink = watch_sink(sink, self.status);
        let Some(tables) = &self.config.tables else { return sink };
        let sink = skip_ddl(suspend_tables(sink, self.copy_requests), &tables.skipped_ddl_ts);
        let holds = self.status.holds.subscribe();
        DdlGate::new(&self.span, self.peers.clone(), self.passes.subscribe(), holds)
            .in_front_of(sink)
    }
}
