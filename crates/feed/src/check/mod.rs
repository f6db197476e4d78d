//! Tries a source and a sink as a feed would use them, and changes neither.

mod source;

use spanfeed_capture::PdConfig;
use spanfeed_core::{Result, Uri};
use spanfeed_sink::check::{CONNECT_ADVICE, CONNECTION, FeedInfo, Report};
use spanfeed_sink::{Connectors, CopyTarget, Delivery, SourceCluster};

use self::source::CheckedSource;
use crate::bounds::Bounds;
use crate::selection::Selection;
use crate::source_cluster::SourceClient;
use crate::spec::{FeedSpec, SpecError};
use crate::table_check::ChosenTables;

/// The feed to try.
pub struct Check {
    pub pd: PdConfig,
    pub selection: Selection,
    pub bounds: Bounds,
    pub sink_uri: Uri,
    pub delivery: Option<Delivery>,
}

impl Check {
    /// An error is a mistake in the settings, found before anything is reached.
    pub async fn run(self, connectors: &Connectors, report: &Report) -> Result<()> {
        let Self { pd, selection, bounds, sink_uri, delivery } = self;
        let spec = match FeedSpec::new(connectors, selection.clone(), sink_uri, delivery) {
            Ok(spec) => Ok(spec),
            // The source of a sink that we lack is still worth checking.
            Err(SpecError::Scheme(error)) => Err(error),
            Err(refusal) => return Err(refusal.into()),
        };
        selection.warn_of_value_filter();
        let source = source::check(report, &pd, &selection, &bounds).await;
        match spec {
            Ok(spec) => {
                check_sink(report, &spec, source.as_ref(), bounds.needs_empty_target()).await;
                check_redo_log(report, &spec).await;
            }
            Err(error) => report.fail(CONNECTION, error, CONNECT_ADVICE),
        }
        Ok(())
    }
}

/// `source` is `None` if it has failed its checks.
async fn check_sink(
    report: &Report,
    spec: &FeedSpec,
    source: Option<&CheckedSource>,
    needs_empty: bool,
) {
    let selection = &spec.selection;
    let client = source.map(|checked| SourceClient(&checked.source.client));
    let feed = FeedInfo {
        span: &selection.span,
        filter: &selection.filter,
        delivery: spec.delivery,
        needs_empty,
        source: client.as_ref().map(|client| client as &dyn SourceCluster),
        source_write_limit: source.and_then(|checked| checked.write_limit),
    };
    let Some(destination) = spec.connector.check(&spec.options, &feed, report).await else {
        return;
    };
    if let Some(CheckedSource { source, from, .. }) = source
        && let Some(settings) = &selection.file.tables
    {
        let next = "change the feed's settings, or the table";
        let needs_empty = needs_empty.then_some(CopyTarget::Other);
        let fit = async {
            let tables = ChosenTables::read(source, settings, *from).await?;
            if let Some(left_out) = tables.left_out() {
                let next = "to carry them too, leave ignore-ineligible-table out of a new feed";
                report.warn("tables left out", left_out, next);
            }
            tables.check(&*destination, needs_empty).await
        };
        match report.attempt("tables", next, fit).await {
            Some(0) => report.warn(
                "tables",
                "the feed would carry no table yet",
                "check filter.rules and --keyspace, unless its tables are still to be created",
            ),
            Some(1) => report.pass("tables", "the feed has 1 table, and the sink can take it"),
            Some(count) => report.pass(
                "tables",
                format_args!("the feed has {count} tables, and the sink can take them"),
            ),
            None => {}
        }
    }
}

async fn check_redo_log(report: &Report, spec: &FeedSpec) {
    let Some(log) = &spec.redo_log else { return };
    let probe = log.storage.probe_and_clean_up(log.probe());
    report.storage("redo storage", log.storage.root(), probe).await;
}
