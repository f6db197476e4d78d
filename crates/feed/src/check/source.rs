//! Whether the source can be captured, from where the feed would start.

use std::time::Duration;

use bytesize::ByteSize;
use spanfeed_capture::{PdConfig, Source};
use spanfeed_cluster::tidb;
use spanfeed_core::{Mode, Ts};
use spanfeed_sink::check::{Report, certificates, tikv};
use spanfeed_tikv::Pd;

use crate::bounds::Bounds;
use crate::selection::Selection;

/// A hold that is older than this makes the stores keep more than anyone is likely to intend.
const HOLD_AGE_USUAL: Duration = Duration::from_secs(86_400);
/// The collector's own entry among the service safepoints.
const COLLECTOR: &str = "gc_worker";

/// What the sink's checks need to know of a source that can be captured.
pub struct CheckedSource {
    pub source: Source,
    /// The feed needs every change after this.
    pub from: Ts,
    pub write_limit: Option<ByteSize>,
}

pub async fn check(
    report: &Report,
    config: &PdConfig,
    selection: &Selection,
    bounds: &Bounds,
) -> Option<CheckedSource> {
    let ca = config.ca.as_deref();
    certificates::check(report, "source TLS", ca.is_some(), ca, config.cert.as_deref());
    let pd = report.attempt("source connection", tikv::REACH, config.connect()).await?;
    let write_limit = tikv::check(report, "source", &pd).await;

    let next = "give the --mode, --keyspace and range that the cluster's applications use";
    let source = report.attempt("source API", next, selection.open_source(pd.clone())).await?;
    report.pass("source API", tikv::describe_api(&source.client, selection.mode));

    let now = source.clock.last_reading();
    let state = bounds.first_state(selection.mode, selection.span.clone(), now);
    let state =
        report.attempt("source range", "give an earlier --start-ts", async { state }).await?;
    if let Err(error) = bounds.target(&state, now) {
        report.fail("source range", error, "give a later --target-ts");
    }
    check_gc(report, &pd, state.needed_ts(), now).await;
    if selection.mode == Mode::Table {
        check_imports(report, &pd).await;
    }
    Some(CheckedSource { source, from: state.needed_ts(), write_limit })
}

async fn check_imports(report: &Report, pd: &Pd) {
    const NAME: &str = "source imports";
    let next = "wait for it, or cancel it";
    if report.attempt(NAME, next, tidb::refuse_import(pd, Mode::Table)).await.is_some() {
        report.pass(NAME, "no physical import or restore is running");
    }
}

async fn check_gc(report: &Report, pd: &Pd, needs: Ts, now: Ts) {
    const NAME: &str = "source GC";
    let read = async { tokio::try_join!(pd.gc_safe_point(), pd.service_safe_points()) };
    let next = "let this machine use PD's HTTP API, which shares PD's port";
    let Some((collected, holds)) = report.attempt(NAME, next, read).await else { return };
    // PD takes no hold below the lowest one, since the collector may be on its way there.
    let lowest = holds.iter().min_by_key(|(_, ts)| *ts);
    let safe_point = lowest.map_or(collected, |(_, ts)| collected.max(*ts));
    match lowest {
        _ if safe_point > needs => report.fail(
            NAME,
            format_args!(
                "the feed needs every change after {}, and the GC safepoint is {}",
                needs.described(),
                safe_point.described()
            ),
            "give a later --start-ts, or --copy",
        ),
        Some((id, ts)) if id != COLLECTOR && now.since(*ts) > HOLD_AGE_USUAL => report.warn(
            NAME,
            format_args!("{id} holds garbage collection at {}", ts.described()),
            "resume or remove the feed or backup of that name",
        ),
        _ if safe_point == Ts::ZERO => report.pass(NAME, "nothing has been collected"),
        _ => report.pass(NAME, format_args!("changes after {} are there", safe_point.time())),
    }
}
