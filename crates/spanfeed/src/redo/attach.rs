//! Puts a feed's redo log, if it has one, in front of its sink.

use spanfeed_core::sink::{Delivery, Sink};
use spanfeed_core::{Error, Result, Span, Ts};
use spanfeed_engine::Status;
use spanfeed_redo::{Host, Identity, Plan, Settings};

use crate::args::Selection;
use crate::launch::Launch;
use crate::sinks::{Destination, skip_ddl};

struct Shown(Status);

pub fn refuse_eager(log: Option<&Settings>, delivery: Delivery) -> Result<()> {
    if log.is_some() && delivery == Delivery::Eager {
        return Err(Error::invalid(
            "--delivery eager cannot go with a redo log, which stores changes in order first",
        ));
    }
    Ok(())
}

/// `name` is the log's folder, and `whole` the keys of all of the feed's spans.
pub async fn open_sink(
    destination: &Destination,
    log: Option<&Settings>,
    launch: &Launch,
    selection: &Selection,
    name: &str,
    whole: Span,
) -> Result<Box<dyn Sink>> {
    let Launch { context, status, source, spec, state, memory } = launch;
    let open = async || {
        let sink = skip_ddl(destination.open(context).await?, selection.skipped_ddl_ts());
        Ok::<_, Error>(spec.in_turn(sink, &state.progress, status))
    };
    let Some(settings) = log else { return open().await };
    settings.probe().await?;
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
        },
        whole,
        from: state.progress.clone(),
        target_ts: spec.target_ts,
        rate: spec.rate.clone(),
        file_budget,
        read_back_budget,
        host: Box::new(Shown(status.clone())),
    };
    Ok(spanfeed_redo::open(settings, plan, context, sink))
}

impl Host for Shown {
    fn checkpoint(&self) -> Ts {
        self.0.snapshot().checkpoint
    }

    fn set_recoverable(&self, cut: Ts) {
        self.0.set_recoverable(cut);
    }
}
