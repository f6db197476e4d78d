//! The state of the whole cluster: the parts of `state/` put together, and the small steps that all else builds on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::net::Port;
use crate::state::chaos::Chaos;
use crate::state::data::Data;
use crate::state::mvcc::Mvcc;
use crate::state::pd::Pd;
use crate::state::regions::Regions;
use crate::state::seen::Seen;
use crate::state::store::Store;
use crate::state::stream::Stream;
use crate::state::writes::Writes;
use crate::{ApiVersion, Config, keys};

/// How long a new leader takes to refill its timestamps.
const SYNC: Duration = Duration::from_millis(10);

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub config: Config,
    pub cluster_id: u64,
    pub rng: fastrand::Rng,
    pub data: Data,
    pub mvcc: Mvcc,
    /// The keys that have one.
    pub shared_locks: BTreeSet<Bytes>,
    pub history: HashMap<Bytes, Vec<Option<Bytes>>>,
    pub regions: Regions,
    pub pd: Pd,
    pub stores: BTreeMap<u64, Store>,
    pub streams: BTreeMap<u64, Stream>,
    pub scans_paused: watch::Sender<bool>,
    pub writes: Writes,
    pub failing_reads: usize,
    pub chaos: Option<Chaos>,
    pub seen: Seen,
}

impl World {
    pub fn new(config: Config, members: &[Port], stores: &[Port]) -> Self {
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let mut pd = Pd::new(&config, members);
        // Real store ids have gaps, so a client must not take them for indexes.
        let ids = (1..).step_by(3);
        let stores: BTreeMap<_, _> = ids
            .zip(stores)
            .map(|(id, port)| (id, Store::new(port.node(), &config, &mut pd.clock, &mut rng)))
            .collect();
        let regions = Regions::new(&config, &stores.keys().copied().collect::<Vec<_>>());
        regions.iter().for_each(|region| pd.view.report(region));
        Self {
            // Not from the seed: a feed tells its source from its target by this id.
            cluster_id: pd.clock.unix_secs() << 32 | u64::from(fastrand::u32(..)),
            rng,
            data: Data::new(),
            mvcc: Mvcc::new(),
            shared_locks: BTreeSet::new(),
            history: HashMap::new(),
            regions,
            pd,
            stores,
            streams: BTreeMap::new(),
            scans_paused: watch::Sender::new(false),
            writes: Writes::default(),
            failing_reads: 0,
            chaos: None,
            seen: Seen::default(),
            config,
        }
    }

    pub fn store(&mut self, id: u64) -> &mut Store {
        self.stores.get_mut(&id).unwrap_or_else(|| panic!("the cluster has no store {id}"))
    }

    /// The next timestamp from a store's cache.
    pub fn stamp(&mut self, store: u64) -> u64 {
        self.stores.get_mut(&store).expect("a leader is a store").stamps.take(&mut self.pd.clock)
    }

    /// A store that takes over keys must stamp them above anything they had before.
    pub fn refresh_timestamps(&mut self, id: u64) {
        let store = self.store(id);
        store.stamps.clear();
        store.sync_due.get_or_insert(Instant::now() + SYNC);
    }

    /// Raises the GC safepoint, and returns it. A real cluster takes longer to act on it, but need not.
    pub fn collect_garbage(&mut self, safepoint: u64) -> u64 {
        let safepoint = safepoint.max(self.pd.safepoints.gc);
        let now = self.pd.clock.unix_secs();
        self.pd.safepoints.gc = safepoint;
        self.data.erase(b"", b"", |entry| entry.ts < safepoint && !entry.is_live(now));
        self.mvcc.collect_garbage(safepoint);
        safepoint
    }

    /// A raw key as requests carry it.
    pub fn plain_key(&self, keyspace: &str, key: &[u8]) -> Bytes {
        [&self.keyspace_bounds(keys::RAW, keyspace).0, key].concat().into()
    }

    /// The same for the kind of key that the regions are laid out for.
    pub fn region_key(&self, keyspace: &str, key: &[u8]) -> Bytes {
        [&self.keyspace_bounds(self.config.key_mode(), keyspace).0, key].concat().into()
    }

    pub fn keyspace_bounds(&self, mode: u8, keyspace: &str) -> (Bytes, Bytes) {
        let id = self
            .config
            .keyspace_id(keyspace)
            .unwrap_or_else(|| panic!("the cluster has no keyspace {keyspace:?}"));
        match self.config.api_version {
            ApiVersion::V2 => (keys::prefix(mode, id), keys::prefix(mode, id + 1)),
            ApiVersion::V1 | ApiVersion::V1Ttl => Default::default(),
        }
    }

    /// The feed takes every key that starts with `r` for a raw one, even on API V1.
    pub fn passes_for_raw(&self, key: &[u8]) -> bool {
        self.config.api_version != ApiVersion::V2 && key.first() == Some(&keys::RAW)
    }
}
