//! Moving, splitting and merging a feed's spans.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Progress, Span};
use spanfeed_engine::State;

use crate::slot::{Slot, covering_span, is_copying};

/// Adjacent slots that become other ones once all their writers have ended: a move, a split or a
/// merge. Until then they are untouched, so there is no state between before and after.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Reassignment {
    /// In key order.
    pub parts: Vec<Placement>,
    pub pinned: bool,
}

/// One of the new slots, and its node.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Placement {
    pub span: Span,
    pub node: String,
    pub load: u64,
}

impl Reassignment {
    pub fn span(&self) -> Span {
        self.parts.iter().map(|part| part.span.clone()).reduce(covering_span).unwrap_or_default()
    }

    /// Each new slot takes over all that the old ones under it have done and still owe.
    pub fn apply(&self, old: &[Slot]) -> Option<Vec<Slot>> {
        let cut = |part: &Placement| {
            let under: Vec<_> = old.iter().filter(|slot| slot.overlaps(&part.span)).collect();
            let states = || under.iter().map(|slot| &slot.state);
            let ranges = states().flat_map(|state| state.progress.ranges().iter().cloned());
            let progress = Progress::from_ranges(ranges)?.clip(&part.span)?;
            let copy_ts =
                if states().any(is_copying) { State::needed_ts } else { |it: &State| it.copy_ts };
            // Spans that share a feed all stand before the same copies of tables.
            let furthest_behind = states().min_by_key(|state| state.progress.min())?;
            let mut slot = Slot::new(State {
                copy_requests: furthest_behind.copy_requests.clone(),
                copy_plan: furthest_behind.copy_plan.clone(),
                start_ts: states().map(|state| state.start_ts).min()?,
                copy_ts: states().map(copy_ts).min()?,
                clean: states().all(|state| state.clean),
                progress,
            });
            for old in &under {
                if let Some(span) = &old.prune {
                    slot.add_prune(span);
                }
                slot.predecessors.extend(&old.predecessors);
            }
            slot.predecessors.sort_unstable();
            slot.predecessors.dedup();
            slot.preferred_node = Some(part.node.clone());
            slot.pinned = self.pinned;
            slot.load = part.load;
            Some(slot)
        };
        self.parts.iter().map(cut).collect()
    }
}
