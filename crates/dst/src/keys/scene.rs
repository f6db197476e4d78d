//! What a check of keys looks at.

use spanfeed_sim::Cluster;

use super::history::History;
use crate::plan::Plan;
use crate::world::World;

pub struct Scene<'a> {
    pub plan: &'a Plan,
    pub history: &'a History,
    pub source: &'a Cluster,
    pub target: &'a Cluster,
}

impl<'a> Scene<'a> {
    pub fn new(world: &'a World, history: &'a History) -> Self {
        Self { plan: &world.plan, history, source: &world.source, target: &world.target }
    }
}
