//! The placement driver: its members, its clock, its view of the regions and its safepoints.

use std::time::Duration;

use tokio::time::Instant;

use super::clock::Clock;
use super::safepoints::Safepoints;
use super::view::View;
use crate::net::{Node, Port};
use crate::{Config, PdFault};

pub struct Pd {
    pub members: Vec<Node>,
    /// The leader, or during an election the last one.
    pub latest_leader: usize,
    leaderless_since: Option<Instant>,
    pub fault: Option<PdFault>,
    /// `Tso` streams that were opened under an earlier number are broken.
    pub tso_generation: u64,
    pub clock: Clock,
    pub view: View,
    pub safepoints: Safepoints,
}

impl Pd {
    pub fn new(config: &Config, members: &[Port]) -> Self {
        Self {
            members: members.iter().map(Port::node).collect(),
            latest_leader: 0,
            leaderless_since: None,
            fault: None,
            tso_generation: 0,
            clock: Clock::new(config.clock_skew_ms),
            view: View::default(),
            safepoints: Safepoints::new(),
        }
    }

    pub fn leader(&self) -> Option<usize> {
        self.leaderless_since.is_none().then_some(self.latest_leader)
    }

    pub fn stop_leader(&mut self, stop: impl FnOnce(&mut Node)) {
        stop(&mut self.members[self.latest_leader]);
        self.leaderless_since = Some(Instant::now());
        self.tso_generation += 1;
    }

    pub fn restore(&mut self) {
        self.members.iter_mut().for_each(Node::revive);
    }

    pub fn hold_election(&mut self, now: Instant, election: Duration) {
        let count = self.members.len();
        if self.leaderless_since.is_some_and(|since| now - since >= election)
            && let Some(next) = (1..=count)
                .map(|step| (self.latest_leader + step) % count)
                .find(|&n| self.members[n].is_up())
        {
            self.latest_leader = next;
            self.leaderless_since = None;
        }
    }
}
