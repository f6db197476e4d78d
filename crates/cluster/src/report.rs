//! What a node says of itself and of its spans.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_engine::{Obstacle, State};

use crate::record::is_default;

/// A copy can have a range for each region, and etcd takes no request above 1.5 MiB.
const RANGES_BYTES_MAX: usize = 8 << 10;
/// Of a range's ts and punctuation.
const RANGE_BYTES: usize = 32;

/// On the node's lease. A process that loses its lease comes back as another node.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Node {
    pub address: String,
    pub release: String,
    /// In seconds. Earlier releases do not tell it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gc_ttl: Option<u64>,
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
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) at: Option<Reached>,
    pub resolved: Ts,
    /// Changes that the sink has taken.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u64,
    /// Changes a second. `None` until it has run for long enough to tell.
    #[serde(skip_serializing_if = "is_default")]
    pub load: Option<u64>,
    pub regions: u64,
    /// The keys from the region bound that halves the load on.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) upper_half: Option<Span>,
    /// Whether its start, and its end, lie inside a table that must be in one span.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) torn: [bool; 2],
    /// The live lock that holds it back: the start of its key, escaped, and its start ts.
    #[serde(skip_serializing_if = "is_default")]
    pub lock: Option<(String, Ts)>,
    /// Only while it is behind.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacle: Option<Obstacle>,
    /// The percentage of its regions that a copy has read, while one lasts.
    #[serde(skip_serializing_if = "is_default")]
    pub copied: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pruned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) end: Option<End>,
}

/// A span's checkpoint. Most have one ts, and reports are written often.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub(crate) enum Reached {
    All(Ts),
    Ranges(Progress),
}

/// The writer sends nothing more.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct End {
    /// Nor is anything still on its way.
    pub clean: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The source no longer holds what the span needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: bool,
}

impl SpanReport {
    pub(crate) fn set_progress(&mut self, progress: &Progress) {
        self.at = Some(match progress.ranges() {
            [(_, ts)] => Reached::All(*ts),
            _ => Reached::Ranges(shortened(progress)),
        });
    }

    /// Brings the state that the span started from up to this report.
    pub(crate) fn advance(&self, state: &mut State) {
        match &self.at {
            None => {}
            Some(Reached::All(ts)) => state.progress = Progress::new(state.progress.span(), *ts),
            Some(Reached::Ranges(progress)) => state.progress.merge(progress, |_, theirs| theirs),
        }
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
