//! A sink for changes that come from elsewhere than a feed: a topic, or a log of TiCDC.

use spanfeed_capture::spill;
use spanfeed_core::{Error, Keyspace, Mode, Result, Span, Uri};
use spanfeed_engine::skip_ddl;
use spanfeed_feed::{FeedSpec, Selection, file, schemes_where};
use spanfeed_sink::{self as sink, Connectors, Context, Delivery, Destination, TargetKind};
use spanfeed_tidb::{RowSorter, keys};

/// Such a sink has no file.
pub fn spec(connectors: &Connectors, uri: Uri, mode: Mode, zone: Option<&str>) -> Result<FeedSpec> {
    let selection = Selection::new(mode, None, &Span::all(), file::load(mode, None, zone)?)?;
    let sink = connectors.find(&uri)?.properties(&selection.sink_options(uri.clone()));
    // These rows lack what a format would need.
    if mode == Mode::Table && matches!(sink.kind, TargetKind::Messages { .. }) {
        let takes_rows =
            |kind: &TargetKind| matches!(kind, TargetKind::Database | TargetKind::Nothing);
        let schemes = schemes_where(connectors, mode, takes_rows);
        return Err(uri.error(format_args!("these rows can go only to {schemes}")));
    }
    Ok(FeedSpec::new(connectors, selection, uri, Some(Delivery::Ordered))?)
}

/// Runs `work`, whose rows are sorted on their way to `destination`. `id` names them there for life.
pub async fn write_sorted(
    destination: &dyn Destination,
    id: String,
    skipped_ddl_ts: &[u64],
    memory_bytes: usize,
    work: impl AsyncFnOnce(RowSorter) -> Result<()>,
) -> Result<()> {
    let context =
        Context::standalone(&id, keys::all(), Keyspace::V1Txn, Delivery::Ordered, memory_bytes / 4);
    let sink = skip_ddl(destination.open(&context).await?, skipped_ddl_ts);
    let (spill, _directory) = spill::scratch(None)?;
    let (outbox, inbox) = sink::channel(None);
    let (row_sorter, sorting) = RowSorter::new(outbox, memory_bytes - memory_bytes / 4, spill);
    tokio::select! {
        // Either failure also stops the work, and they know why.
        biased;
        Err(error) = sink.run(inbox) => Err::<(), Error>(error),
        Err(error) = sorting => Err(error),
        outcome = work(row_sorter) => outcome,
    }
}
