//! `spanfeed check`: tries a source and a sink as a feed would use them, and changes neither.

mod certificates;
mod clock;
mod report;
mod sink;
mod source;
mod tikv;

use spanfeed_core::{Result, Uri};
use spanfeed_sink::Delivery;

use self::report::Report;
use crate::args::{ChangeArgs, KeyArgs, PdArgs};
use crate::existing::Existing;
use crate::{logging, redo, sinks};

#[derive(clap::Args)]
pub struct Args {
    /// The sink, as for `run` [default: check only the source]
    #[arg(long, value_name = "URI")]
    sink_uri: Option<String>,
    /// With --copy: the target need not be empty
    #[arg(long, value_enum, ignore_case = true, requires = "copy")]
    existing: Option<Existing>,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
}

/// An error is a mistake in the command itself, found before anything is reached.
pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    let selection = args.keys.select()?;
    let uri: Uri = args.sink_uri.as_deref().unwrap_or("blackhole://").parse()?;
    sinks::check_uri(&uri, selection.mode, &selection.file.kafka())?;
    let log = selection.file.consistent.settings(&uri, selection.mode)?;
    let delivery = selection.delivery(args.changes.delivery(), Delivery::Ordered)?;
    redo::refuse_eager(log.as_ref(), delivery)?;
    crate::launch::warn_of_value_filter(&selection);
    let needs_empty = args.changes.copy && args.existing.is_none();

    let report = Report::default();
    let source = source::check(&report, &args.pd, &selection, &args.changes).await;
    let plan = sink::Plan { uri, selection, delivery, needs_empty, source };
    plan.check(&report).await;
    if let Some(log) = log {
        sink::check_storage(&report, "redo storage", &log.storage, log.probe()).await;
    }
    Ok(report.finish())
}
