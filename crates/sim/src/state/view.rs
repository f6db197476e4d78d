//! The regions as PD knows them: from their leaders' last reports, so with holes and stale entries.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Included, Unbounded};
use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::{metapb, pdpb};
use tokio::time::Instant;

use super::regions::Region;
use crate::keys::before;

#[derive(Default)]
pub struct View {
    by_start: BTreeMap<Bytes, ReportedRegion>,
    starts: HashMap<u64, Bytes>,
    pub lag: Duration,
    /// Reports on their way. Each tells of its region as it is on arrival.
    pub pending: Vec<(Instant, u64)>,
}

pub struct ReportedRegion {
    pub meta: metapb::Region,
    pub leader: Option<metapb::Peer>,
}

impl View {
    /// A report displaces every entry that it overlaps, which is how holes come about.
    pub fn report(&mut self, region: &Region) {
        let meta = region.meta.clone();
        let overlapped: Vec<u64> =
            self.scan(&meta.start_key, &meta.end_key).map(|known| known.meta.id).collect();
        overlapped.into_iter().chain([meta.id]).for_each(|id| self.forget(id));
        self.starts.insert(meta.id, meta.start_key.clone());
        self.by_start.insert(
            meta.start_key.clone(),
            ReportedRegion { meta, leader: Some(region.leader_peer()) },
        );
    }

    pub fn by_id(&self, id: u64) -> Option<&ReportedRegion> {
        self.by_start.get(self.starts.get(&id)?)
    }

    pub fn by_key(&self, key: &[u8]) -> Option<&ReportedRegion> {
        let (_, known) = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        before(key, &known.meta.end_key).then_some(known)
    }

    /// From the region that holds `start`, or the next one, to the last that starts before `end`.
    pub fn scan<'a>(
        &'a self,
        start: &'a [u8],
        end: &'a [u8],
    ) -> impl Iterator<Item = &'a ReportedRegion> {
        let first = self.by_key(start).map_or(start, |known| &known.meta.start_key);
        let onwards = self.by_start.range::<[u8], _>((Included(first), Unbounded));
        onwards.map(|(_, known)| known).take_while(move |known| before(&known.meta.start_key, end))
    }

    /// Returns whether PD knows the region.
    pub fn forget_leader(&mut self, id: u64) -> bool {
        let Some(known) = self.starts.get(&id).and_then(|start| self.by_start.get_mut(start))
        else {
            return false;
        };
        known.leader = None;
        true
    }

    pub fn forget(&mut self, id: u64) {
        if let Some(start) = self.starts.remove(&id) {
            self.by_start.remove(&start);
        }
    }
}

impl ReportedRegion {
    /// In a list, an unknown leader is a peer of zeros.
    pub fn listed(&self) -> pdpb::Region {
        pdpb::Region {
            region: Some(self.meta.clone()),
            leader: Some(self.leader.unwrap_or_default()),
            pending_peers: vec![],
        }
    }
}
