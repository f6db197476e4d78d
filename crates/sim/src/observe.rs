//! What the cluster saw its clients do.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::state::regions::Region;
use crate::{Cluster, Registration, ServiceSafepoint, Stats};

/// A region as its leader knows it. PD may lag behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegionInfo {
    pub id: u64,
    /// The store that leads it.
    pub leader: u64,
    pub version: u64,
    /// The bounds with their keyspace prefix, decoded. Empty means unbounded.
    pub start_key: Bytes,
    pub end_key: Bytes,
}

impl Cluster {
    /// Everything so far that would have crashed or harmed a real store. A test should end with none.
    pub fn violations(&self) -> Vec<String> {
        self.world.lock().seen.violations.clone()
    }

    pub fn stats(&self) -> Stats {
        let world = self.world.lock();
        let meters = || world.stores.values().map(|store| &store.meters);
        Stats {
            streams: world.streams.len(),
            subscriptions: world.regions.iter().map(|region| region.subscriptions.len()).sum(),
            unfinished_scans: meters().map(|meters| meters.unfinished_scans.load(Relaxed)).sum(),
            scan_rows_sent: meters().map(|meters| meters.scan_rows_sent.load(Relaxed)).sum(),
            live_rows_sent: meters().map(|meters| meters.live_rows_sent.load(Relaxed)).sum(),
            ..world.seen.stats.clone()
        }
    }

    /// The latest 200,000, oldest first.
    pub fn registrations(&self) -> Vec<Registration> {
        self.world.lock().seen.registrations.iter().cloned().collect()
    }

    /// Every value that a reader of the key could have seen, in order; `None` is a delete.
    ///
    /// # Panics
    /// Unless [`Config::history`](crate::Config::history) is on.
    pub fn history(&self, keyspace: &str, key: impl AsRef<[u8]>) -> Vec<Option<Bytes>> {
        let world = self.world.lock();
        assert!(world.config.history, "the cluster was started without Config::history");
        world.history.get(&world.plain_key(keyspace, key.as_ref())).cloned().unwrap_or_default()
    }

    /// In key order.
    pub fn regions(&self) -> Vec<RegionInfo> {
        self.world.lock().regions.iter().map(RegionInfo::from).collect()
    }

    pub fn region_of(&self, keyspace: &str, key: impl AsRef<[u8]>) -> RegionInfo {
        let world = self.world.lock();
        world.regions.of_plain(&world.region_key(keyspace, key.as_ref())).into()
    }

    /// `None` during an election.
    pub fn pd_leader(&self) -> Option<SocketAddr> {
        let world = self.world.lock();
        world.pd.leader().map(|leader| world.pd.members[leader].addr)
    }

    pub fn gc_safepoint(&self) -> u64 {
        self.world.lock().pd.safepoints.gc
    }

    /// The unexpired ones, without the driver's own `gc_worker`.
    pub fn service_safepoints(&self) -> Vec<ServiceSafepoint> {
        let world = self.world.lock();
        world.pd.safepoints.of_clients(world.pd.clock.unix_secs())
    }
}

impl From<&Region> for RegionInfo {
    fn from(region: &Region) -> Self {
        Self {
            id: region.id(),
            leader: region.leader,
            version: region.version(),
            start_key: region.start.clone(),
            end_key: region.end.clone(),
        }
    }
}
