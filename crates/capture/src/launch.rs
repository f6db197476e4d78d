//! Gives one span's pipeline its memory, its metrics and its status.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Error, MemoryPins, Mode, Result};
use spanfeed_engine::{
    Checkpoints, Ending, Hold, Memory, Output, Pipeline, PipelineConfig, State, Status,
};
use spanfeed_sink::{Context, Delivery, Holding};

use crate::source::Source;

/// The least memory that a pipeline can work in.
pub const MEMORY_BYTES_MIN: usize = 4 << 20;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A feed that lacks only its sink and a place for its checkpoint.
pub struct Launch {
    /// For opening the sink.
    pub context: Context,
    pub status: Status,
    pub source: Source,
    pub config: PipelineConfig,
    pub state: State,
    pub memory: Memory,
}

impl Launch {
    pub fn new(
        feed_id: &str,
        source: Source,
        config: PipelineConfig,
        state: State,
        memory_bytes: usize,
    ) -> Self {
        let mode =
            if config.tables.is_some() { Mode::Table } else { source.client.keyspace().mode() };
        let memory = Memory::new(memory_bytes, mode, config.delivery);
        let metrics = Metrics::new(feed_id);
        let status = Status::new(&metrics, source.clock.clone(), memory.clone());
        status.stored(&state);
        let context = Context {
            writer: None,
            feed_id: feed_id.to_owned(),
            span: state.progress.span(),
            keyspace: source.client.keyspace(),
            delivery: config.delivery,
            clock: Some(source.clock.clone()),
            budget: memory.sink.clone(),
            metrics,
            pins: Arc::new(MemoryPins::default()),
            began_empty: false,
            feed_name: feed_id.to_owned(),
            copy_ts: state.copy_ts,
            start_ts: state.start_ts,
            holding: Some(Holding {
                directory: config.spill.directory.clone(),
                disk: config.spill.disk.clone(),
                is_whole_feed: state.has_all_tables(),
                holds: status.holds.clone(),
            }),
        };
        Self { context, status, source, config, state, memory }
    }

    pub fn pipeline(
        self,
        output: Output,
        checkpoints: Box<dyn Checkpoints>,
        hold: Option<Hold>,
    ) -> Pipeline {
        let Self { status, source: Source { client, clock }, config, state, memory, .. } = self;
        Pipeline { config, state, client, clock, memory, status, output, checkpoints, hold }
    }
}

pub fn check_delivery(mode: Mode, delivery: Delivery) -> Result<()> {
    if delivery == Delivery::Eager && !mode.is_raw() {
        return Err(Error::invalid(
            "--delivery eager needs --mode raw: transactions go out whole and in commit order",
        ));
    }
    Ok(())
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

/// Gives the `release` of a hold a few seconds. If PD does not answer, the TTL ends the hold.
pub async fn end_hold(release: impl Future<Output = Result<()>>) {
    let released = tokio::time::timeout(RELEASE_TIMEOUT, release).await;
    if !matches!(released, Ok(Ok(()))) {
        tracing::warn!("cannot end the GC hold now; it ends with its TTL");
    }
}

pub fn new_feed_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}
