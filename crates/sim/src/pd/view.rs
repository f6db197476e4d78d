//! The regions as PD knows them: from their leaders' last reports, so with holes and stale entries.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Included, Unbounded};
use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::{metapb, pdpb};
use tokio::time::Instant;

use crate::keys::before;
use crate::regions::Region;
use crate::world::World;

#[derive(Default)]
pub struct View {
    by_start: BTreeMap<Bytes, ReportedRegion>,
    starts: HashMap<u64, Bytes>,
    lag: Duration,
    /// Reports on their way. Each tells of its region as it is on arrival.
    pending: Vec<(Instant, u64)>,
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

    fn forget(&mut self, id: u64) {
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

impl World {
    pub fn report(&mut self, id: u64) {
        if !self.pd.view.lag.is_zero() {
            let delay = self.pd.view.lag.mul_f64(self.rng.f64());
            self.pd.view.pending.push((Instant::now() + delay, id));
        } else if let Some(region) = self.regions.get(id) {
            self.pd.view.report(region);
        }
    }

    pub fn deliver_reports(&mut self, now: Instant) {
        let due: Vec<_> = self.pd.view.pending.extract_if(.., |(due, _)| *due <= now).collect();
        due.into_iter()
            .filter_map(|(_, id)| self.regions.get(id))
            .for_each(|region| self.pd.view.report(region));
    }

    pub fn set_pd_lag(&mut self, lag: Duration) {
        self.pd.view.lag = lag;
        if lag.is_zero() {
            std::mem::take(&mut self.pd.view.pending)
                .into_iter()
                .for_each(|(_, id)| self.report(id));
        }
    }

    pub fn hide_region(&mut self, id: u64, duration: Duration) {
        self.pd.view.forget(id);
        self.pd.view.pending.push((Instant::now() + duration, id));
    }

    pub fn hide_leader(&mut self, id: u64, duration: Duration) {
        let view = &mut self.pd.view;
        if let Some(known) = view.starts.get(&id).and_then(|start| view.by_start.get_mut(start)) {
            known.leader = None;
            view.pending.push((Instant::now() + duration, id));
        }
    }
}
