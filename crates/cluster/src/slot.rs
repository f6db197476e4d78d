//! A feed's spans as etcd holds them, and how they are cut and joined.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_engine::State;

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) home: Option<String>,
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

/// Adjacent slots that become other ones once all their writers have ended: a move, a split or a
/// merge. Until then they are untouched, so there is no state between before and after.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Step {
    /// In key order.
    pub parts: Vec<Part>,
    pub pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Part {
    pub span: Span,
    pub node: String,
    pub load: u64,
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

impl Slot {
    pub(crate) fn new(state: State) -> Self {
        Self {
            state,
            prune: None,
            writer: None,
            predecessors: Vec::new(),
            home: None,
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
        self.writer.iter_mut().for_each(|writer| writer.stop = true);
    }

    pub(crate) fn add_prune(&mut self, span: &Span) {
        self.prune = self.prune.take().into_iter().chain(span.intersect(&self.span())).reduce(hull);
    }
}

impl Step {
    pub fn span(&self) -> Span {
        self.parts.iter().map(|part| part.span.clone()).reduce(hull).unwrap_or_default()
    }

    /// Each new slot takes over all that the old ones under it have done and still owe.
    pub fn apply(&self, old: &[Slot]) -> Option<Vec<Slot>> {
        let cut = |part: &Part| {
            let under: Vec<_> = old.iter().filter(|slot| slot.overlaps(&part.span)).collect();
            let states = || under.iter().map(|slot| &slot.state);
            let ranges = states().flat_map(|state| state.progress.ranges().iter().cloned());
            let progress = Progress::from_ranges(ranges)?.clip(&part.span)?;
            let copy_ts =
                if states().any(is_copying) { State::needs } else { |it: &State| it.copy_ts };
            let mut slot = Slot::new(State {
                start_ts: states().map(|state| state.start_ts).min()?,
                copy_ts: states().map(copy_ts).min()?,
                clean: states().all(|state| state.clean),
                progress,
            });
            for old in &under {
                old.prune.iter().for_each(|span| slot.add_prune(span));
                slot.predecessors.extend(&old.predecessors);
            }
            slot.predecessors.sort_unstable();
            slot.predecessors.dedup();
            (slot.home, slot.pinned, slot.load) = (Some(part.node.clone()), self.pinned, part.load);
            Some(slot)
        };
        self.parts.iter().map(cut).collect()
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
        state.copy_ts = needs.map(|rest| rest.min()).fold(self.copy_ts, Ts::min).max(state.needs());
        state.start_ts = Ts::ZERO;
        state.progress.merge(&Progress::new(self.span.clone(), Ts::ZERO), Ts::min);
    }
}

pub(crate) fn is_copying(state: &State) -> bool {
    state.progress.min() < state.copy_ts
}

/// The least span that holds both.
pub(crate) fn hull(a: Span, b: Span) -> Span {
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
            state.needs().0
        };
        assert_eq!([needs(Span::all(), 40), needs(Span::all(), 60)], [50, 60]);
        assert_eq!([needs(Span::new("a", "m"), 40), needs(Span::new("a", "m"), 60)], [50, 50]);
    }
}
