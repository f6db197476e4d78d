//! Kills every node just after chosen steps of a table's copy.

use fastrand::Rng;
use spanfeed_cluster::View;

use crate::node::Node;
use crate::plan::FEED;
use crate::world::World;

/// Each draws the storm out by a lease.
const CRASHES_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    RequestStored,
    PlanStored,
    StartWritten,
    RowsWritten,
    EndWritten,
}

const STEPS: [Step; 5] = [
    Step::RequestStored,
    Step::PlanStored,
    Step::StartWritten,
    Step::RowsWritten,
    Step::EndWritten,
];

#[derive(Default)]
pub struct CopyCrashes {
    awaited: Vec<Step>,
    count: usize,
    /// For each of [`STEPS`], the highest ts at which it has been taken.
    seen_ts: [u64; STEPS.len()],
}

impl CopyCrashes {
    pub fn arm(&mut self, rng: &mut Rng) {
        self.awaited = Vec::from_iter((0..2).filter_map(|_| rng.choice(STEPS)));
    }

    /// Returns whether it has killed the nodes.
    pub fn tick(&mut self, world: &mut World, view: &View) -> bool {
        let mut has_struck = false;
        for (step, seen_ts) in STEPS.into_iter().zip(&mut self.seen_ts) {
            let ts = step.newest_ts(world, view);
            if ts <= *seen_ts {
                continue;
            }
            *seen_ts = ts;
            if let Some(place) = self.awaited.iter().position(|awaited| *awaited == step)
                && self.count < CRASHES_MAX
            {
                tracing::warn!("every node dies after the step {step:?} of a copy");
                self.awaited.remove(place);
                self.count += 1;
                world.nodes.iter_mut().for_each(Node::crash);
                world.note_seen(&format!("CrashAfter{step:?}"));
                has_struck = true;
            }
        }
        has_struck
    }
}

impl Step {
    fn newest_ts(self, world: &World, view: &View) -> u64 {
        let state = view.feed(FEED).map(|feed| view.state(feed, &feed.slots[0]));
        let written = world.table_target.database().newest_copy;
        match self {
            Self::RequestStored => {
                state.and_then(|it| Some(it.copy_requests.last()?.ts.0)).unwrap_or_default()
            }
            Self::PlanStored => state.map_or(0, |it| it.copy_plan.planned_ts.0),
            Self::StartWritten => written.start_ts,
            Self::RowsWritten => written.rows_ts,
            Self::EndWritten => written.end_ts,
        }
    }
}
