//! What a node says of itself and of its spans.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_engine::{CopyPlan, LagCause, State, VerifyRecord};
use spanfeed_sink::Stall;

use crate::record::{encode, encode_with, is_default};

pub(crate) const INTERVAL_MIN: Duration = Duration::from_secs(1);
/// An idle feed's lag and this together stay below what counts as behind.
const INTERVAL_MAX: Duration = Duration::from_secs(2);
/// etcd keeps every report until it compacts, so a large one is written less often.
const BYTES_PER_SECOND: f64 = 4096.0;
/// What only saves work is left out of a report above this size.
const BYTES_PREFERRED: usize = 256 << 10;
/// What only explains is cut short above this size. etcd takes no request above 1.5 MiB.
const BYTES_MAX: usize = 1 << 20;
/// Of one node. With what can never be left out, so many spans still fit in one request.
pub const SPANS_MAX: usize = 2000;
const SHORT_ERROR_BYTES: usize = 100;
/// A copy can have a range for each region.
const RANGES_BYTES_MAX: usize = 8 << 10;
/// Of a range's ts and punctuation.
const RANGE_BYTES: usize = 32;

/// On the node's lease. A process that loses its lease comes back as another node.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Node {
    pub address: String,
    pub release: String,
    /// In seconds. The format lets a node leave it out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gc_ttl: Option<u64>,
    /// What new feeds of tables get if they name no time zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<String>,
}

/// It outlives the node, since it holds the only checkpoint of each span that runs there.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Report {
    /// The node takes no more spans.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: bool,
    pub spans: BTreeMap<u64, SpanReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SpanReport {
    /// `None` until the sink is open, and so has fenced the span's predecessors.
    #[serde(rename = "at", skip_serializing_if = "is_default")]
    pub(crate) checkpoint: Option<SpanCheckpoint>,
    /// It is stored together with the checkpoint, and never left out.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) copy_plan: CopyPlan,
    pub resolved: Ts,
    /// Changes that the sink has taken.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u64,
    /// The commit ts of the last row that it has sent.
    #[serde(rename = "last_row", skip_serializing_if = "is_default")]
    pub last_row_ts: Ts,
    /// Changes a second. `None` until it has run for long enough to tell.
    #[serde(skip_serializing_if = "is_default")]
    pub load: Option<u64>,
    pub regions: u64,
    /// The keys from the region bound that halves the load on.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) upper_half: Option<Span>,
    /// Whether its start, and its end, lie inside a table that must be in one span.
    #[serde(rename = "torn", skip_serializing_if = "is_default")]
    pub(crate) splits_table: [bool; 2],
    /// It must become its feed's only span.
    #[serde(rename = "whole", skip_serializing_if = "is_default")]
    pub(crate) needs_whole_feed: bool,
    /// The live lock that holds it back: the start of its key, escaped, and its start ts.
    #[serde(skip_serializing_if = "is_default")]
    pub lock: Option<(String, Ts)>,
    /// Only while it is behind.
    #[serde(rename = "obstacle", skip_serializing_if = "is_default")]
    pub lag_cause: Option<LagCause>,
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
    /// The percentage of its regions that a copy has read, while one lasts.
    #[serde(skip_serializing_if = "is_default")]
    pub copied: Option<u8>,
    /// Only of the span that compares its feed's target with the source, once it has begun to.
    #[serde(rename = "verify", skip_serializing_if = "is_default")]
    pub(crate) verify_record: Option<VerifyRecord>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pruned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) end: Option<SpanEnd>,
}

/// A span's checkpoint. Most have one ts, and reports are written often.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub(crate) enum SpanCheckpoint {
    All(Ts),
    Ranges(Progress),
}

/// The writer sends nothing more.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct SpanEnd {
    /// Nor is anything still on its way.
    pub clean: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The source no longer holds what the span needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: bool,
}

impl Report {
    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_with(self, self.spans.values().any(|span| !is_default(&span.copy_plan)))
    }

    /// How long after this report the next one is due.
    pub fn interval(&self) -> Duration {
        let seconds = encode(self).len() as f64 / BYTES_PER_SECOND;
        Duration::from_secs_f64(seconds).clamp(INTERVAL_MIN, INTERVAL_MAX)
    }

    /// The same checkpoints and ends, in a size that etcd takes.
    pub fn bounded(mut self) -> Self {
        self.shrink_to(BYTES_PREFERRED, SpanReport::drop_hints);
        self.shrink_to(BYTES_MAX, SpanReport::shorten_error);
        self.shrink_to(BYTES_MAX, SpanReport::drop_diagnostics);
        self
    }

    /// Only spans that take more than an equal share of `bytes` lose anything.
    fn shrink_to(&mut self, bytes: usize, shrink: fn(&mut SpanReport)) {
        if encode(self).len() <= bytes {
            return;
        }
        let share = bytes / self.spans.len();
        self.spans.values_mut().filter(|span| encode(span).len() > share).for_each(shrink);
    }
}

impl SpanReport {
    pub(crate) fn set_progress(&mut self, progress: &Progress) {
        self.checkpoint = Some(match progress.ranges() {
            [(_, ts)] => SpanCheckpoint::All(*ts),
            _ => SpanCheckpoint::Ranges(shortened(progress)),
        });
    }

    /// Brings the state that the span started from up to this report.
    pub(crate) fn advance(&self, state: &mut State) {
        let Some(checkpoint) = &self.checkpoint else { return };
        let mut progress = state.progress.clone();
        match checkpoint {
            SpanCheckpoint::All(ts) => progress = Progress::new(progress.span(), *ts),
            SpanCheckpoint::Ranges(reported) => progress.merge(reported, |_, theirs| theirs),
        }
        state.set_progress(progress);
        state.copy_plan.clone_from(&self.copy_plan);
    }

    /// Then the span is not split, and a successor repeats its ranges from the lowest ts.
    fn drop_hints(&mut self) {
        self.upper_half = None;
        if let Some(SpanCheckpoint::Ranges(progress)) = &self.checkpoint {
            self.checkpoint = Some(SpanCheckpoint::All(progress.min()));
        }
    }

    /// The node's log has all of it.
    fn shorten_error(&mut self) {
        if let Some(SpanEnd { error: Some(error), .. }) = &mut self.end {
            let start = &error[..error.floor_char_boundary(SHORT_ERROR_BYTES)];
            // JSON takes six bytes for a control character.
            *error = start.replace(char::is_control, " ");
        }
    }

    fn drop_diagnostics(&mut self) {
        self.lock = None;
        self.lag_cause = None;
        self.verify_record = None;
    }
}

/// Ranges that do not fit are joined at the lowest of their ts, so a successor repeats some of them.
/// The first ones are kept, since a copy goes in key order.
fn shortened(progress: &Progress) -> Progress {
    let mut bytes = 0;
    let overflows = |(span, _): &&(Span, Ts)| {
        // Each key is written in hex, as one range's end and as the next one's start.
        bytes += 4 * span.start.len() + RANGE_BYTES;
        bytes > RANGES_BYTES_MAX
    };
    let mut short = progress.clone();
    if let Some((first, _)) = progress.ranges().iter().find(overflows) {
        let rest = Span { start: first.start.clone(), end: progress.span().end };
        let lowest = progress.clip(&rest).expect("it holds a range").min();
        short.merge(&Progress::new(rest, lowest), Ts::min);
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    const ETCD_REQUEST_BYTES_MAX: usize = 3 << 19;

    fn report_of(count: usize, span: &SpanReport) -> Report {
        let spans = (0..count as u64).map(|index| (u64::MAX - index, span.clone()));
        Report { leaving: true, spans: spans.collect() }
    }

    #[test]
    fn the_largest_report_fits_in_etcd_and_keeps_every_checkpoint_and_end() {
        let middle = "m".repeat(200);
        let ranges =
            [(Span::new("a", middle.clone()), Ts::MAX), (Span::new(middle, "z"), Ts(u64::MAX - 1))];
        let span = SpanReport {
            last_row_ts: Ts::MAX,
            checkpoint: Some(SpanCheckpoint::Ranges(Progress::from_ranges(ranges).unwrap())),
            resolved: Ts::MAX,
            count: u64::MAX,
            load: Some(u64::MAX),
            regions: u64::MAX,
            upper_half: Some(Span::new("n".repeat(500), "z")),
            splits_table: [true, false],
            lock: Some(("k".repeat(1024), Ts::MAX)),
            lag_cause: Some(LagCause::Ddl { statement: "s".repeat(480) }),
            stall: Some(Stall::RedoLog),
            copied: Some(100),
            verify_record: Some(VerifyRecord {
                failure: Some("f".repeat(1500)),
                ..Default::default()
            }),
            pruned: true,
            needs_whole_feed: true,
            copy_plan: CopyPlan::default(),
            end: Some(SpanEnd { clean: false, error: Some("\"".repeat(1024)), lost: true }),
        };
        let report = report_of(SPANS_MAX, &span).bounded();
        assert!(encode(&report).len() < ETCD_REQUEST_BYTES_MAX);
        assert_eq!(report.spans.len(), SPANS_MAX);
        for span in report.spans.values() {
            assert_eq!(span.checkpoint, Some(SpanCheckpoint::All(Ts(u64::MAX - 1))));
            assert!(span.end.as_ref().is_some_and(|end| end.lost && end.error.is_some()));
        }
    }

    #[test]
    fn a_report_of_500_feeds_is_whole_and_due_within_two_seconds() {
        let span = SpanReport {
            checkpoint: Some(SpanCheckpoint::All(Ts::MAX)),
            resolved: Ts::MAX,
            upper_half: Some(Span::new("user/5000", "user0")),
            lag_cause: Some(LagCause::Sink { is_stalled: true }),
            ..SpanReport::default()
        };
        let report = report_of(500, &span);
        assert_eq!(report.clone().bounded(), report);
        assert_eq!(report.interval(), Duration::from_secs(2));
        assert_eq!(report_of(5, &span).interval(), Duration::from_secs(1));
    }
}
