//! Splits, merges and leader changes, and what they do to subscriptions and to PD.

use bytes::Bytes;
use spanfeed_proto::{cdcpb, errorpb, metapb};

use crate::feed;
use crate::world::World;

impl World {
    /// Returns the id of the new, left half.
    pub fn split(&mut self, key: Bytes) -> Option<u64> {
        let bounds = self.config.bounds();
        let region = Some(self.regions.of_plain(&key)).filter(|region| region.start != key)?;
        let id = region.id();
        let start = region.start.clone();
        let end = region.end.clone();
        let version = region.version() + 1;
        let right = self.regions.reshape(bounds, id, key.clone(), end, version);
        let meta = right.meta.clone();
        let epoch = right.epoch();
        let leader = right.leader;
        let resolved = right.resolved;
        let synced = right.synced;
        let homes: Vec<u64> = meta.peers.iter().map(|peer| peer.store_id).collect();
        let left = self.regions.create(bounds, start, key, epoch, &homes, leader);
        left.resolved = resolved;
        left.synced = synced;
        let left_id = left.id();
        let halves = vec![left.meta.clone(), meta];
        self.end_reshaped(id, leader, halves);
        self.report(left_id);
        self.report(id);
        Some(left_id)
    }

    pub fn merge(&mut self, source: u64, target: u64) -> bool {
        let (Some(from), Some(into)) = (self.regions.get(source), self.regions.get(target)) else {
            return false;
        };
        let (left, right) = if from.start < into.start { (from, into) } else { (into, from) };
        if left.end != right.start || source == target {
            return false;
        }
        let start = left.start.clone();
        let end = right.end.clone();
        let version = from.version().max(into.version()) + 2;
        let leader = into.leader;
        self.end_reshaped(source, from.leader, Vec::new());
        // What is left on its followers would otherwise be forgotten with the region.
        self.end_subscriptions(source, |_| true, &feed::region_not_found(source));
        self.end_reshaped(target, leader, Vec::new());
        self.regions.remove(source);
        self.regions.reshape(self.config.bounds(), target, start, end, version).synced = false;
        self.refresh_timestamps(leader);
        self.report(target);
        true
    }

    /// A running store that could take over: one with a peer, if there is any.
    pub fn successor(&mut self, region: u64) -> Option<u64> {
        let region = self.regions.get(region)?;
        let others =
            self.stores.iter().filter(|(id, store)| **id != region.leader && store.node.is_up());
        let (peers, strangers): (Vec<u64>, Vec<u64>) =
            others.map(|(id, _)| *id).partition(|id| region.peer_on(*id).is_some());
        self.rng.choice(if peers.is_empty() { strangers } else { peers })
    }

    pub fn transfer_leader(&mut self, region: u64, store: u64) -> bool {
        let possible = self.regions.get(region).is_some_and(|region| region.leader != store)
            && self.store(store).node.is_up();
        if possible {
            self.elect(region, store);
        }
        possible
    }

    /// Starts a new term. If `store` has no peer, the old leader's moves there.
    pub fn elect(&mut self, id: u64, store: u64) {
        let Some((former, region)) = self.regions.start_term(id, store) else { return };
        let leader = (self.rng.u8(..4) != 0).then(|| region.leader_peer());
        let error = cdcpb::Error {
            not_leader: Some(errorpb::NotLeader { region_id: id, leader }),
            ..Default::default()
        };
        self.end_subscriptions(id, |subscription| subscription.store == former, &error);
        self.refresh_timestamps(store);
        self.report(id);
    }

    /// A store reports a split or a merge in either of two ways.
    fn end_reshaped(&mut self, region: u64, leader: u64, current_regions: Vec<metapb::Region>) {
        let error = match self.rng.u8(..4) {
            0 => feed::region_not_found(region),
            _ => cdcpb::Error {
                epoch_not_match: Some(errorpb::EpochNotMatch { current_regions }),
                ..Default::default()
            },
        };
        self.end_subscriptions(region, |subscription| subscription.store == leader, &error);
    }
}
