//! A store's life and death, and what it does at each tick.

use std::time::Duration;

use tokio::time::Instant;

use crate::state::regions::Region;
use crate::world::World;
use crate::{StreamEnd, feed};

impl World {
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
                &feed::region_not_found(region),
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

    fn regions_where(&self, wanted: impl Fn(&Region) -> bool) -> Vec<u64> {
        self.regions.iter().filter(|region| wanted(region)).map(|region| region.id()).collect()
    }
}
