//! A feed's spans as etcd holds them.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_engine::{CopyPlan, RequestedTables, State};

use crate::record::is_default;

/// One span of a feed, whether or not a node runs it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Slot {
    /// Where its writer started, or the next will. While one runs, its node reports the rest.
    pub state: State,
    /// Keys whose extras in the target must be removed before anything is written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub writer: Option<Assignment>,
    /// Earlier writers of its keys that no later one is known to have fenced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub predecessors: Vec<u64>,
    /// The node that it goes to, if that one can take it.
    #[serde(rename = "home", default, skip_serializing_if = "is_default")]
    pub(crate) preferred_node: Option<String>,
    /// An operator chose its node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) pinned: bool,
    /// Changes a second, until its writer has measured them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) load: u64,
    /// Writers in a row that have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failures: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retry_at: Ts,
}

/// One run of a span on one node. Only that node's report, or the end of its lease, undoes it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Assignment {
    pub id: u64,
    pub node: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: bool,
}

/// Keys to copy again.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Resync {
    pub span: Span,
    pub copy_ts: Ts,
    /// The target's extra keys stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_extra: bool,
}

/// Tables to copy, once the feed's writers have ended and a ts can be chosen that none has passed.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct PendingCopy {
    pub tables: RequestedTables,
    /// The feed's checkpoint stays below this until the copy has ended.
    pub since: Ts,
}

impl Slot {
    pub(crate) fn new(state: State) -> Self {
        Self {
            state,
            prune: None,
            writer: None,
            predecessors: Vec::new(),
            preferred_node: None,
            pinned: false,
            load: 0,
            failures: 0,
            retry_at: Ts::ZERO,
        }
    }

    pub fn span(&self) -> Span {
        self.state.progress.span()
    }

    pub(crate) fn overlaps(&self, span: &Span) -> bool {
        self.span().intersect(span).is_some()
    }

    pub(crate) fn stop(&mut self) {
        if let Some(writer) = &mut self.writer {
            writer.stop = true;
        }
    }

    pub(crate) fn add_prune(&mut self, span: &Span) {
        let Some(added) = span.intersect(&self.span()) else { return };
        self.prune = Some(match self.prune.take() {
            Some(earlier) => covering_span(earlier, added),
            None => added,
        });
    }
}

impl Resync {
    /// The keys beside ours go on needing what they did. No key needs more than before, since the
    /// GC hold may have passed `copy_ts` while the command was on its way.
    pub fn apply(&self, state: &mut State) {
        let whole = state.progress.span();
        if whole.intersect(&self.span).is_none() {
            return;
        }
        let beside = [whole.before(&self.span), whole.after(&self.span)];
        let needs = beside.iter().flatten().filter_map(|span| state.progress.clip(span));
        state.copy_ts =
            needs.map(|rest| rest.min()).fold(self.copy_ts, Ts::min).max(state.needed_ts());
        state.start_ts = Ts::ZERO;
        state.copy_requests.clear();
        state.copy_plan = CopyPlan::default();
        state.progress.merge(&Progress::new(self.span.clone(), Ts::ZERO), Ts::min);
    }
}

pub(crate) fn is_copying(state: &State) -> bool {
    state.progress.min() < state.copy_ts
}

/// The least span that holds both.
pub(crate) fn covering_span(a: Span, b: Span) -> Span {
    Span { start: a.start.min(b.start), end: a.end.zip(b.end).map(|(a, b)| a.max(b)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resync_never_needs_what_the_hold_has_let_go() {
        let needs = |span, copy_ts| {
            let mut state = State::starting(Span::new("a", "z"), Ts(50));
            Resync { span, copy_ts: Ts(copy_ts), keeps_extra: false }.apply(&mut state);
            assert_eq!(state.progress.min(), Ts::ZERO);
            state.needed_ts().0
        };
        assert_eq!([needs(Span::all(), 40), needs(Span::all(), 60)], [50, 60]);
        assert_eq!([needs(Span::new("a", "m"), 40), needs(Span::new("a", "m"), 60)], [50, 50]);
    }
}
