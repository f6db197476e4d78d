//! A TiKV store: its life and death, and its timestamps.

mod checks;
mod grpc;
mod pace;
mod read;
mod refusal;
mod stamps;
mod txn_grpc;
mod txn_read;
mod txn_write;
mod write;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use self::grpc::router;
use self::pace::Pace;
use self::stamps::Stamps;
pub use self::write::Writes;
use crate::feed::Meters;
use crate::net::Node;
use crate::pd::Clock;
use crate::world::World;
use crate::{Config, StreamEnd};

pub struct Store {
    pub node: Node,
    pub stamps: Stamps,
    /// The highest timestamp read at or resolved. A commit ts that the store chooses lies above it.
    pub max_ts: u64,
    pub scan_slots: Arc<Semaphore>,
    pub scan_pace: Pace,
    pub meters: Arc<Meters>,
    next_resolved: Instant,
    /// When the regions that it has just taken over start to accept writes.
    sync_due: Option<Instant>,
}

/// How long a new leader takes to refill its timestamps.
const SYNC: Duration = Duration::from_millis(10);

impl Store {
    pub fn new(node: Node, config: &Config, clock: &mut Clock, rng: &mut fastrand::Rng) -> Self {
        Self {
            node,
            stamps: Stamps::new(config.timestamp_lag, clock),
            max_ts: 0,
            scan_slots: Arc::new(Semaphore::new(config.scan_slots)),
            scan_pace: Pace::default(),
            meters: Arc::default(),
            next_resolved: Instant::now() + config.resolved_interval.mul_f64(rng.f64()),
            sync_due: None,
        }
    }
}

impl World {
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

    pub fn kill_store(&mut self, id: u64, linger: Duration) {
        self.store(id).node.kill(linger);
        // The streams end with their connections.
        self.end_streams(id, StreamEnd::Silent);
        self.streams.retain(|_, stream| stream.store != id);
        for region in
            self.regions_where(|region| region.subscriptions.iter().any(|held| held.store == id))
        {
            self.end_subscriptions(
                region,
                |held| held.store == id,
                &crate::feed::region_not_found(region),
            );
        }
    }

    pub fn revive_store(&mut self, id: u64) {
        let was_dead = self.store(id).node.is_dead();
        self.store(id).node.revive();
        if was_dead {
            self.refresh_timestamps(id);
            self.regions_where(|region| region.leader == id)
                .into_iter()
                .for_each(|region| self.elect(region, id));
        }
    }

    pub fn tick_store(&mut self, id: u64, now: Instant) {
        if let Some(since) = self.store(id).node.silent_since {
            if now - since >= self.config.election {
                self.replace_leader(id);
            }
            return;
        }
        let store = self.stores.get_mut(&id).expect("it was just found");
        if self.pd.leader().is_some() {
            store.stamps.renew(now, &mut self.pd.clock);
            if store.sync_due.take_if(|due| *due <= now).is_some() {
                store.max_ts = store.max_ts.max(self.pd.clock.allocate(1));
                self.regions
                    .iter_mut()
                    .filter(|region| region.leader == id)
                    .for_each(|region| region.synced = true);
            }
        }
        if store.next_resolved <= now {
            store.next_resolved = (store.next_resolved + self.config.resolved_interval).max(now);
            self.resolve(id);
        }
    }

    fn replace_leader(&mut self, store: u64) {
        for region in self.regions_where(|region| region.leader == store) {
            if let Some(successor) = self.successor(region) {
                self.elect(region, successor);
            }
        }
    }

    fn regions_where(&self, wanted: impl Fn(&crate::regions::Region) -> bool) -> Vec<u64> {
        self.regions.iter().filter(|region| wanted(region)).map(|region| region.id()).collect()
    }
}
