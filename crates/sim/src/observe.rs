//! What the cluster saw its clients do.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::Cluster;
use crate::regions::Region;

/// How many registrations and violations are remembered, so that a cluster can run for days.
const LOG_MAX: usize = 200_000;

/// Counts over all stores. Reads and writes that skip the network are not in them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Feed streams open now.
    pub streams: usize,
    pub streams_opened: u64,
    /// Streams that their client broke off without closing its half first.
    pub streams_reset: u64,
    /// Subscriptions held now, those that a reset stream left behind included.
    pub subscriptions: usize,
    /// Registrations received, refused ones included.
    pub registrations: u64,
    pub deregistrations: u64,
    /// Subscriptions that wait for a scan slot or have not sent `INITIALIZED` yet.
    pub unfinished_scans: usize,
    /// The most that any one store has had at once.
    pub unfinished_scans_peak: usize,
    pub scan_rows_sent: u64,
    pub live_rows_sent: u64,
    /// Times that a region's subscriptions ended because the quota for live rows was full.
    pub quota_overflows: u64,
    /// Write requests received, refused ones included.
    pub write_requests: u64,
    /// Those of them with `for_cas` set.
    pub write_requests_for_cas: u64,
    pub write_keys: u64,
    /// Writes that [`WriteFault::ApplyLate`](crate::WriteFault::ApplyLate) has applied.
    pub late_writes_applied: u64,
    /// Faults that chaos has caused.
    pub chaos_faults: u64,
}

/// A request to subscribe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub store: u64,
    /// Streams are numbered from 1 in the order they opened.
    pub stream: u64,
    pub region: u64,
    pub request_id: u64,
    /// The range with its keyspace prefix, decoded. A bound that does not decode is empty.
    pub start_key: Bytes,
    pub end_key: Bytes,
    pub checkpoint_ts: u64,
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceSafepoint {
    pub service_id: String,
    pub safe_point: u64,
    /// Unix seconds on the cluster's clock.
    pub expires_at: i64,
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

#[derive(Default)]
pub(crate) struct Seen {
    pub stats: Stats,
    violations: Vec<String>,
    registrations: VecDeque<Registration>,
}

impl Seen {
    pub fn violation(&mut self, what: String) {
        if self.violations.len() < LOG_MAX {
            self.violations.push(what);
        }
    }

    pub fn registration(&mut self, registration: Registration) {
        self.stats.registrations += 1;
        if self.registrations.len() == LOG_MAX {
            self.registrations.pop_front();
        }
        self.registrations.push_back(registration);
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
