//! From a checked selection to a feed that can run.

use std::sync::Arc;

use spanfeed_core::metrics::Metrics;
use spanfeed_core::task::joined;
use spanfeed_core::{Clock, MemoryPins, OnMismatch, Result};
use spanfeed_engine::{Checkpoints, Ending, Feed, Hold, Memory, Spec, State, Status};
use spanfeed_sink::{Context, Sink};
use spanfeed_tikv::{Client, Pd};
use tokio_util::sync::CancellationToken;

use crate::args::Selection;

/// The feed has reached its target ts, and has delivered changes from after it too.
const OVERSHOOT_EXIT_CODE: i32 = 3;

/// A keyspace that can be captured.
#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub clock: Clock,
}

/// A feed that lacks only its sink and a place for its checkpoint.
pub struct Launch {
    /// For opening the sink.
    pub context: Context,
    pub status: Status,
    pub source: Source,
    pub spec: Spec,
    pub state: State,
    pub memory: Memory,
}

impl Source {
    /// Refuses keys that the stores cannot capture safely.
    pub async fn of(pd: Pd, selection: &Selection) -> Result<Self> {
        let source = Self::open(pd, selection).await?;
        source.client.check_capture(&selection.span).await?;
        Ok(source)
    }

    /// Whoever subscribes to a span of it must call [`Client::check_capture`] first.
    pub async fn open(pd: Pd, Selection { mode, keyspace, .. }: &Selection) -> Result<Self> {
        let client = Client::open(pd, *mode, keyspace.as_deref()).await;
        let client = client.map_err(|error| error.context("source"))?;
        Ok(Self { clock: client.pd().clock().await?, client })
    }
}

impl Launch {
    pub fn new(
        feed_id: &str,
        source: Source,
        spec: Spec,
        state: State,
        memory_bytes: usize,
    ) -> Self {
        let mode = if spec.tables.is_some() {
            spanfeed_core::Mode::Table
        } else {
            source.client.keyspace().mode()
        };
        let memory = Memory::new(memory_bytes, mode, spec.delivery);
        let metrics = Metrics::new(feed_id);
        let status = Status::new(&metrics, source.clock.clone(), memory.clone());
        status.stored(&state);
        let context = Context {
            writer: None,
            feed_id: feed_id.to_owned(),
            span: state.progress.span(),
            keyspace: source.client.keyspace(),
            delivery: spec.delivery,
            clock: Some(source.clock.clone()),
            budget: memory.sink.clone(),
            metrics,
            pins: Arc::new(MemoryPins::default()),
        };
        Self { context, status, source, spec, state, memory }
    }

    pub fn feed(
        self,
        sink: Box<dyn Sink>,
        checkpoints: Box<dyn Checkpoints>,
        hold: Option<Hold>,
    ) -> Feed {
        let Self { status, source: Source { client, clock }, spec, state, memory, .. } = self;
        Feed { spec, state, client, clock, memory, status, sink, checkpoints, hold }
    }
}

pub fn warn_of_value_filter(selection: &Selection) {
    let filter = &selection.file.filter;
    if !filter.value_pattern.is_empty() && filter.on_mismatch == Some(OnMismatch::Drop) {
        tracing::warn!(
            "a put that fails value-pattern is dropped, which can leave an older or even a deleted value \
             in the sink; on-mismatch = \"delete\" removes the key instead"
        );
    }
}

pub fn warn_of_overshoot(ending: Ending) {
    if let Ending::Finished { overshoot: Some(newest) } = ending {
        tracing::warn!(
            "overshoot: a scan gives only a key's newest version, so changes after the target ts were \
             delivered, up to ts {}",
            newest.described()
        );
    }
}

pub fn exit_code(ending: Ending) -> i32 {
    match ending {
        Ending::Finished { overshoot: Some(_) } => OVERSHOOT_EXIT_CODE,
        Ending::Finished { overshoot: None } | Ending::Stopped => 0,
    }
}

/// Gives the `release` of a hold a few seconds. If PD does not answer, the TTL ends the hold.
pub async fn end_hold(release: impl Future<Output = Result<()>>) {
    if !matches!(tokio::time::timeout(std::time::Duration::from_secs(5), release).await, Ok(Ok(())))
    {
        tracing::warn!("cannot end the GC hold now; it ends with its TTL");
    }
}

pub fn new_feed_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Runs a feed on the runtime's workers, where it can hand work to its sink and its connections
/// without waking another thread.
pub async fn spawn(feed: Feed, stop: CancellationToken) -> Result<Ending> {
    joined(tokio::spawn(feed.run(stop))).await
}
