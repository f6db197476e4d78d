//! The regions as their leaders know them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use bytes::Bytes;
use spanfeed_proto::{errorpb, metapb};

use super::subscription::Subscription;
use crate::keys::Bounds;
use crate::{ApiVersion, Config, keys};

const REPLICAS: usize = 3;
const NEIGHBOURS_IN_ERROR_MAX: u64 = 10;

/// They cover all keys, without gaps.
pub struct Regions {
    by_id: HashMap<u64, Region>,
    by_start: BTreeMap<Bytes, u64>,
    last_id: u64,
}

pub struct Region {
    pub meta: metapb::Region,
    /// The bounds of `meta` as requests spell keys.
    pub start: Bytes,
    pub end: Bytes,
    /// A store id. It stays on a dead store until the election is over.
    pub leader: u64,
    pub term: u64,
    pub applied_index: u64,
    /// Whether the leader has timestamps above all that its predecessors used.
    pub synced: bool,
    pub resolved: Resolved,
    /// On any store: those on followers are waiting to be refused.
    pub subscriptions: Vec<Arc<Subscription>>,
}

/// What a region reports in place of its store's resolved timestamp.
#[derive(Clone, Copy, Default)]
pub enum Resolved {
    #[default]
    Current,
    AtMost(u64),
    Nothing,
}

impl Regions {
    pub fn new(config: &Config, stores: &[u64]) -> Self {
        let bounds = initial_bounds(config);
        let replicas = stores.len().min(REPLICAS);
        // As if one region had gained its replicas, through learners, and had then been split.
        let epoch =
            metapb::RegionEpoch { conf_ver: 2 * replicas as u64 - 1, version: bounds.len() as u64 };
        let mut regions = Self {
            by_id: HashMap::new(),
            by_start: BTreeMap::new(),
            last_id: stores[stores.len() - 1],
        };
        let ends = bounds.iter().skip(1).cloned().chain([Bytes::new()]);
        for (index, (start, end)) in bounds.iter().cloned().zip(ends).enumerate() {
            let mut homes: Vec<u64> =
                (index..index + replicas).map(|nth| stores[nth % stores.len()]).collect();
            let leader = homes[0];
            homes.sort_unstable();
            regions.create(config.bounds(), start, end, epoch, &homes, leader);
        }
        regions
    }

    pub fn get(&self, id: u64) -> Option<&Region> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Region> {
        self.by_id.get_mut(&id)
    }

    pub fn of_plain(&self, key: &[u8]) -> &Region {
        let mut below = self.by_start.range::<[u8], _>((Unbounded, Included(key)));
        &self.by_id[below.next_back().expect("the first region starts at the empty key").1]
    }

    /// In key order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Region> {
        self.by_start.values().map(|id| &self.by_id[id])
    }

    /// Those that `store` leads, by id. For very many, this is far quicker than going by key.
    pub fn led_by(&self, store: u64) -> impl Iterator<Item = &Region> {
        let led = self.by_id.iter().filter(|(_, region)| region.leader == store);
        let mut led = Vec::from_iter(led.map(|(id, region)| (*id, region)));
        led.sort_unstable_by_key(|(id, _)| *id);
        led.into_iter().map(|(_, region)| region)
    }

    /// In no order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Region> {
        self.by_id.values_mut()
    }

    /// Whether `store` may serve a request for this region and epoch.
    pub fn check(
        &self,
        store: u64,
        id: u64,
        epoch: metapb::RegionEpoch,
    ) -> Result<&Region, Box<errorpb::Error>> {
        let error = |message| Box::new(errorpb::Error { message, ..Default::default() });
        let Some(region) = self.get(id).filter(|region| region.peer_on(store).is_some()) else {
            let mut error = error(format!("region {id} is missing"));
            error.region_not_found = Some(errorpb::RegionNotFound { region_id: id });
            return Err(error);
        };
        if region.leader != store {
            let leader = region.leader_peer();
            let hint = format!("Some(id: {} store_id: {})", leader.id, leader.store_id);
            let mut error = error(format!("peer is not leader for region {id}, leader may {hint}"));
            error.not_leader = Some(errorpb::NotLeader { region_id: id, leader: Some(leader) });
            return Err(error);
        }
        if region.version() != epoch.version {
            let [ours, theirs] = [region.epoch(), epoch]
                .map(|e| format!("conf_ver: {} version: {}", e.conf_ver, e.version));
            let mut error = error(format!(
                "EpochNotMatch current epoch of region {id} is {ours}, but you sent {theirs}"
            ));
            // The store guesses that the regions to the left were split off this one.
            let splits =
                region.version().saturating_sub(epoch.version).min(NEIGHBOURS_IN_ERROR_MAX);
            let left = self
                .by_start
                .range::<Bytes, _>((Unbounded, Excluded(&region.start)))
                .rev()
                .take(splits as usize);
            let left = left
                .map(|(_, id)| &self.by_id[id])
                .filter(|region| region.peer_on(store).is_some());
            let current_regions =
                [region].into_iter().chain(left).map(|region| region.meta.clone()).collect();
            error.epoch_not_match = Some(errorpb::EpochNotMatch { current_regions });
            return Err(error);
        }
        Ok(region)
    }

    pub fn create(
        &mut self,
        bounds: Bounds,
        start: Bytes,
        end: Bytes,
        epoch: metapb::RegionEpoch,
        homes: &[u64],
        leader: u64,
    ) -> &mut Region {
        let id = self.next_id();
        let peers = homes.iter().map(|&store_id| metapb::Peer {
            id: self.next_id(),
            store_id,
            ..Default::default()
        });
        let start_key = bounds.bound(&start);
        let end_key = bounds.bound(&end);
        let meta = metapb::Region {
            id,
            start_key,
            end_key,
            region_epoch: Some(epoch),
            peers: peers.collect(),
        };
        self.by_start.insert(start.clone(), id);
        let region = Region {
            meta,
            start,
            end,
            leader,
            term: 0,
            applied_index: 5,
            synced: true,
            resolved: Resolved::default(),
            subscriptions: Vec::new(),
        };
        self.by_id.entry(id).or_insert(region)
    }

    pub fn reshape(
        &mut self,
        bounds: Bounds,
        id: u64,
        start: Bytes,
        end: Bytes,
        version: u64,
    ) -> &mut Region {
        let region = self.by_id.get_mut(&id).expect("the caller found it");
        self.by_start.remove(&region.start);
        self.by_start.insert(start.clone(), id);
        region.meta.start_key = bounds.bound(&start);
        region.meta.end_key = bounds.bound(&end);
        region.meta.region_epoch = Some(metapb::RegionEpoch { version, ..region.epoch() });
        region.start = start;
        region.end = end;
        region
    }

    /// Leaves a gap, which the caller closes by reshaping a neighbour.
    pub fn remove(&mut self, id: u64) {
        let region = self.by_id.remove(&id).expect("the caller found it");
        self.by_start.remove(&region.start);
    }

    /// Makes `store` the leader, and returns the former one with the region.
    pub fn start_term(&mut self, id: u64, store: u64) -> Option<(u64, &Region)> {
        let newcomer = metapb::Peer { id: self.last_id + 1, store_id: store, ..Default::default() };
        let region = self.by_id.get_mut(&id)?;
        let former = std::mem::replace(&mut region.leader, store);
        if region.peer_on(store).is_none() {
            self.last_id = newcomer.id;
            region.meta.peers.retain(|peer| peer.store_id != former);
            region.meta.peers.push(newcomer);
            region.meta.region_epoch.get_or_insert_default().conf_ver += 3;
        }
        region.term += 1;
        region.synced = false;
        Some((former, region))
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn initial_bounds(config: &Config) -> BTreeSet<Bytes> {
    let mut bounds = BTreeSet::from([Bytes::new()]);
    let mut prefix = Bytes::new();
    if config.api_version == ApiVersion::V2 {
        let ids = 0..=config.keyspaces.len() as u32 + 1;
        bounds.extend(
            ids.flat_map(|id| [keys::RAW, keys::TRANSACTIONAL].map(|mode| keys::prefix(mode, id))),
        );
        prefix = keys::prefix(config.key_mode(), 0);
    }
    let count = config.regions as u64;
    let even = (1..count).map(|nth| (((nth << 32) / count) as u32).to_be_bytes().to_vec());
    bounds.extend(
        even.chain(config.split_keys.clone()).map(|key| Bytes::from([&prefix[..], &key].concat())),
    );
    bounds
}

impl Region {
    pub fn id(&self) -> u64 {
        self.meta.id
    }

    pub fn epoch(&self) -> metapb::RegionEpoch {
        self.meta.region_epoch.unwrap_or_default()
    }

    pub fn version(&self) -> u64 {
        self.epoch().version
    }

    pub fn holds(&self, key: &[u8]) -> bool {
        *self.start <= *key && keys::before(key, &self.end)
    }

    pub fn peer_on(&self, store: u64) -> Option<metapb::Peer> {
        self.meta.peers.iter().find(|peer| peer.store_id == store).copied()
    }

    pub fn leader_peer(&self) -> metapb::Peer {
        self.peer_on(self.leader).expect("the leader is a peer")
    }
}
