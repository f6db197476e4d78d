//! Opens one span of a feed: its sink, and its redo log in front of that.

use std::sync::Arc;

use spanfeed_capture::Launch;
use spanfeed_core::identity::Identity;
use spanfeed_core::{Error, Limit, Pins, Result, Ts};
use spanfeed_engine::{ClusterContext, Output, PipelineConfig, RedoLog, Spill, State, Status};
use spanfeed_redo::{Host, Log, Plan, Settings};
use spanfeed_sink::{TargetKind, Writer};

use crate::connected::ConnectedFeed;
use crate::identity;

/// The histograms that count each file and each flush that a log has stored.
const LOG_WRITES: [&str; 2] = ["redo_upload_seconds", "redo_flush_seconds"];

/// What whoever runs a span knows of it, beyond its feed's settings.
pub struct SpanSetup {
    /// Names the feed for life.
    pub feed_id: String,
    /// Labels its metrics.
    pub feed_name: String,
    /// Its redo log's folder in the storage.
    pub log_folder: String,
    pub state: State,
    pub target_ts: Ts,
    pub rate: Limit,
    pub memory_bytes: usize,
    pub spill: Spill,
    pub pins: Arc<dyn Pins>,
    /// This and `writer` are for a span of a cluster.
    pub cluster: Option<ClusterContext>,
    pub writer: Option<Writer>,
}

/// A span that lacks only a place for its checkpoint. Nothing has been written.
pub struct OpenSpan {
    pub launch: Launch,
    pub output: Output,
}

/// Lets a redo log see a span's status.
struct StatusHost(Status);

impl ConnectedFeed {
    /// A target that had no id may get one here, which goes into `identity`.
    pub async fn open(&self, setup: SpanSetup, identity: &mut Identity) -> Result<OpenSpan> {
        let selection = &self.spec.selection;
        let config = PipelineConfig {
            filter: selection.filter.clone(),
            delivery: self.spec.delivery,
            target_ts: setup.target_ts,
            rate: setup.rate,
            spill: setup.spill,
            cluster: setup.cluster,
            tables: selection.tables()?,
            wanted: None,
        };
        let source = self.source.clone();
        let mut launch =
            Launch::new(&setup.feed_name, source, config, setup.state, setup.memory_bytes);
        launch.context.feed_id = setup.feed_id;
        launch.context.pins = setup.pins;
        launch.context.writer = setup.writer;

        self.destination.bind(&mut identity.target).await?;
        let output = match &self.spec.redo_log {
            None => Output::Sink(self.destination.open(&launch.context).await?),
            Some(settings) => self.open_log(settings, setup.log_folder, &launch, identity).await?,
        };
        Ok(OpenSpan { launch, output })
    }

    async fn open_log(
        &self,
        settings: &Settings,
        folder: String,
        launch: &Launch,
        identity: &Identity,
    ) -> Result<Output> {
        let Launch { context, status, config, state, memory, .. } = launch;
        settings.probe().await?;
        let log = Log::new(&settings.storage, &folder);
        let mut sink = None;
        // Whether an archive has had a log follows from its copy, which its writer sees to.
        if self.spec.properties.kind != TargetKind::RedoLog {
            refuse_lost_log(&log, launch).await?;
            sink = Some(self.destination.open(context).await?);
        }
        let feed = spanfeed_redo::Identity {
            id: context.feed_id.clone(),
            mode: identity.mode,
            cluster_id: identity.cluster_id,
            keyspace_id: identity.keyspace_id,
            filter: identity.filter.clone(),
            copy_ts: state.copy_ts,
            has_sink: sink.is_some(),
            whole: Some(spanfeed_redo::Identity::condense(identity.clone())),
            adds_tables: state.adds_tables(),
        };
        // The writer refuses it too, but by then the feed has stored its new identity.
        log.refuse_other_history(&feed).await?;
        let [file_budget, read_back_budget] = memory.share_with_log();
        let plan = Plan {
            name: folder,
            feed,
            whole: identity.range.clone(),
            from: state.progress.clone(),
            target_ts: config.target_ts,
            rate: config.rate.clone(),
            file_budget,
            read_back_budget,
            host: Box::new(StatusHost(status.clone())),
        };
        let metrics = context.metrics.clone();
        let settings = settings.clone();
        let context = context.clone();
        let log = RedoLog {
            flush_interval: settings.flush_interval,
            count_writes: Box::new(move || metrics.observations(&LOG_WRITES)),
            open: Box::new(move |sink| spanfeed_redo::open(&settings, plan, &context, sink)),
        };
        Ok(Output::Logged { log, sink })
    }
}

/// A feed that was stored without pins cannot say whether it has had a log, so it is taken to have.
async fn refuse_lost_log(log: &Log, Launch { context, state, .. }: &Launch) -> Result<()> {
    let has_delivered = state.progress.min() > state.start_ts;
    if !has_delivered || context.pins.get(identity::PIN).await?.is_some() || log.exists().await? {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the redo log {} is gone, and a new one would lack all changes so far; put it back. If the feed \
         has had no log, or is to begin another, start it once without one",
        log.location()
    )))
}

impl Host for StatusHost {
    fn checkpoint(&self) -> Ts {
        self.0.resume_ts()
    }

    fn set_recoverable(&self, cut: Ts) {
        self.0.set_recoverable(cut);
    }
}
