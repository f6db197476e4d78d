//! Puts a feed's redo log, if it has one, in front of its sink.

use spanfeed_core::{Error, Result, Ts, identity};
use spanfeed_engine::Status;
use spanfeed_redo::{Host, Identity, Log, Plan, Settings};
use spanfeed_sink::{Delivery, Sink};

use crate::args::Selection;
use crate::launch::Launch;
use crate::sinks::{Destination, skip_ddl};

/// The histograms that count each file and each flush that a log has stored.
const LOG_WRITES: [&str; 2] = ["redo_upload_seconds", "redo_flush_seconds"];

struct Shown(Status);

pub fn refuse_eager(log: Option<&Settings>, delivery: Delivery) -> Result<()> {
    if log.is_some() && delivery == Delivery::Eager {
        return Err(Error::invalid(
            "--delivery eager cannot go with a redo log, which stores changes in order first",
        ));
    }
    Ok(())
}

/// `name` is the log's folder.
pub async fn open_sink(
    destination: &Destination,
    log: Option<&Settings>,
    launch: &Launch,
    selection: &Selection,
    name: &str,
    identity: &identity::Identity,
) -> Result<Box<dyn Sink>> {
    let Launch { context, status, source, spec, state, memory } = launch;
    let open = async || {
        let sink = status.watch_sink(destination.open(context).await?);
        let sink = skip_ddl(sink, selection.skipped_ddl_ts());
        Ok::<_, Error>(spec.in_turn(sink, &state.progress, status))
    };
    let Some(settings) = log else { return open().await };
    settings.probe().await?;
    // An archive has always had its log, and says so itself.
    if !destination.is_archive() {
        refuse_lost_log(&Log::new(&settings.storage, name), launch).await?;
    }
    let sink = if destination.is_archive() { None } else { Some(open().await?) };
    let [file_budget, read_back_budget] = memory.share_with_log();
    let plan = Plan {
        name: name.into(),
        feed: Identity {
            id: context.feed_id.clone(),
            mode: selection.mode,
            cluster_id: source.client.pd().cluster_id(),
            keyspace_id: context.keyspace.id(),
            filter: selection.file.filter.clone(),
            copy_ts: state.copy_ts,
            has_sink: sink.is_some(),
            whole: Some(Identity::condense(identity.clone())),
        },
        whole: identity.range.clone(),
        from: state.progress.clone(),
        target_ts: spec.target_ts,
        rate: spec.rate.clone(),
        file_budget,
        read_back_budget,
        host: Box::new(Shown(status.clone())),
    };
    Log::new(&settings.storage, name).refuse_other_history(&plan.feed).await?;
    let log = spanfeed_redo::open(settings, plan, context, sink);
    let metrics = context.metrics.clone();
    let count_writes = move || metrics.observations(&LOG_WRITES);
    Ok(status.watch_log(log, settings.flush_interval, count_writes))
}

/// A feed that was stored without pins cannot say whether it has had a log, so it is taken to have.
async fn refuse_lost_log(log: &Log, Launch { context, state, .. }: &Launch) -> Result<()> {
    let has_delivered = state.progress.min() > state.start_ts;
    if !has_delivered
        || context.pins.get(crate::identity::PIN).await?.is_some()
        || log.exists().await?
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the redo log {} is gone, and a new one would lack all changes so far; put it back. If the feed \
         has had no log, or is to begin another, start it once without one",
        log.location()
    )))
}

impl Host for Shown {
    fn checkpoint(&self) -> Ts {
        self.0.snapshot().checkpoint
    }

    fn set_recoverable(&self, cut: Ts) {
        self.0.set_recoverable(cut);
    }
}
