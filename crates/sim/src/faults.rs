//! Everything that can be made to go wrong.

use std::time::Duration;

use crate::state::clock::ticks;
use crate::{Cluster, PdFault, Refusal, ResolvedFault, StreamEnd, WriteFault};

/// Chaos.
impl Cluster {
    /// While on, the seed picks a few faults a second, each of which heals by itself. Turning it off heals them at once.
    pub fn set_chaos(&self, on: bool) {
        self.world.lock().set_chaos(on);
    }
}

/// Regions. [`Cluster::region_of`] gives their ids. A method that returns `false` or `None` changed nothing.
impl Cluster {
    /// Makes `key` the start of a region. The right half keeps the id; the left half's is returned.
    pub fn split(&self, keyspace: &str, key: impl AsRef<[u8]>) -> Option<u64> {
        let mut world = self.world.lock();
        let key = world.region_key(keyspace, key.as_ref());
        world.split(key)
    }

    /// `target` takes over the range of its neighbour `source`, in whatever keyspace that lies.
    pub fn merge(&self, source: u64, target: u64) -> bool {
        self.world.lock().merge(source, target)
    }

    /// Moves a region's leader to another running store, and returns that store.
    pub fn move_leader(&self, region: u64) -> Option<u64> {
        let mut world = self.world.lock();
        let store = world.successor(region)?;
        world.transfer_leader(region, store).then_some(store)
    }

    /// Moves a peer there first, if the store has none.
    pub fn move_leader_to(&self, region: u64, store: u64) -> bool {
        self.world.lock().transfer_leader(region, store)
    }

    /// Lasts until it is set to `None`.
    pub fn set_resolved_fault(&self, region: u64, fault: Option<ResolvedFault>) {
        self.world.lock().set_resolved_fault(region, fault);
    }

    /// The region's present subscriptions get no more resolved timestamps. New ones do.
    pub fn silence_subscriptions(&self, region: u64) {
        self.world.lock().silence_subscriptions(region);
    }

    /// Ends the region's subscriptions with `region_not_found`, as another client's fault does.
    pub fn fail_subscriptions(&self, region: u64) {
        self.world.lock().fail_subscriptions(region);
    }
}

/// Stores. The regions of a dead or frozen store elect new leaders after [`Config::election`](crate::Config::election).
impl Cluster {
    /// Its connections break, and new ones are refused.
    pub fn kill_store(&self, store: u64) {
        self.world.lock().kill_store(store, Duration::ZERO);
    }

    /// Starts a store, killing it first if it runs.
    pub fn restart_store(&self, store: u64) {
        self.restart_store_lingering(store, Duration::ZERO);
    }

    /// Restarts a running store. It serves new connections at once, while the old ones stay open and silent for `linger`.
    pub fn restart_store_lingering(&self, store: u64, linger: Duration) {
        let mut world = self.world.lock();
        world.kill_store(store, linger);
        world.revive_store(store);
    }

    /// Its connections stay open, and it answers nothing, not even pings.
    pub fn freeze_store(&self, store: u64) {
        self.world.lock().store(store).node.freeze();
    }

    pub fn thaw_store(&self, store: u64) {
        self.world.lock().revive_store(store);
    }

    /// Ends every feed stream that the store has open.
    pub fn end_streams(&self, store: u64, end: StreamEnd) {
        self.world.lock().end_streams(store, end);
    }

    /// Paused scans keep their slots and send nothing. Live rows still flow for the regions that hold a slot.
    pub fn pause_scans(&self, paused: bool) {
        self.world.lock().scans_paused.send_replace(paused);
    }

    /// Limits the keys and values that the scans of each store send.
    pub fn slow_scans(&self, bytes_per_sec: Option<u64>) {
        self.world
            .lock()
            .stores
            .values_mut()
            .for_each(|store| store.scan_pace.limit(bytes_per_sec));
    }
}

/// Reads and writes that come over the network.
impl Cluster {
    /// Queues a fault for each of the next `count` write requests, on any store.
    pub fn fail_next_writes(&self, count: usize, fault: WriteFault) {
        self.world.lock().writes.next.push_back((count, fault));
    }

    /// Forgets the faults that still wait for a write.
    pub fn spare_next_writes(&self) {
        self.world.lock().writes.next.clear();
    }

    /// Refuses every write until it is set to `None`.
    pub fn refuse_writes(&self, refusal: Option<Refusal>) {
        self.world.lock().writes.refusal = refusal;
    }

    /// Every write waits `latency`, and the whole cluster takes so many bytes of keys and values a second. A write whose
    /// `max_execution_duration_ms` runs out first is refused; one whose caller has gone still applies.
    pub fn slow_writes(&self, latency: Duration, bytes_per_sec: Option<u64>) {
        let writes = &mut self.world.lock().writes;
        writes.latency = latency;
        writes.pace.limit(bytes_per_sec);
    }

    /// Puts a shared lock on a key for good, as TiKV has them from 8.5.6 on. Only a scan for locks meets it.
    pub fn hold_shared_lock(&self, keyspace: &str, key: impl AsRef<[u8]>) {
        let mut world = self.world.lock();
        let key = world.region_key(keyspace, key.as_ref());
        world.shared_locks.insert(key);
    }

    /// The next `count` reads fail: in `error`, or in a pair where the response has no such field.
    pub fn fail_next_reads(&self, count: usize) {
        self.world.lock().failing_reads = count;
    }
}

/// PD. Another running member takes over after [`Config::election`](crate::Config::election).
impl Cluster {
    pub fn kill_pd_leader(&self) {
        self.world.lock().pd.stop_leader(|node| node.kill(Duration::ZERO));
    }

    /// Its connections stay open, and it answers nothing.
    pub fn freeze_pd_leader(&self) {
        self.world.lock().pd.stop_leader(|node| node.freeze());
    }

    /// The leader steps down and keeps running.
    pub fn depose_pd_leader(&self) {
        self.world.lock().pd.stop_leader(|_| ());
    }

    /// Brings back every killed or frozen member.
    pub fn restore_pd(&self) {
        self.world.lock().pd.restore();
    }

    /// Lasts until it is set to `None`.
    pub fn set_pd_fault(&self, fault: Option<PdFault>) {
        self.world.lock().pd.fault = fault;
    }

    /// Sets the cluster's clock forward or back. Timestamps still only rise.
    pub fn step_clock(&self, ms: i64) {
        self.world.lock().pd.clock.step(ms);
    }

    /// Each open `Tso` stream fails at its next request.
    pub fn break_tso_streams(&self) {
        self.world.lock().pd.tso_generation += 1;
    }

    /// PD learns of each changed region after a random time up to `lag`, and shows stale epochs, stale leaders and holes
    /// until then. Setting zero, the default, brings it up to date.
    pub fn set_pd_lag(&self, lag: Duration) {
        self.world.lock().set_pd_lag(lag);
    }

    /// PD shows a hole in place of the region, for this long or until the region changes.
    pub fn hide_region(&self, region: u64, duration: Duration) {
        self.world.lock().hide_region(region, duration);
    }

    /// PD shows the region without a leader, for this long or until the region changes.
    pub fn hide_leader(&self, region: u64, duration: Duration) {
        self.world.lock().hide_leader(region, duration);
    }
}

/// Garbage collection removes the tombstones, expired keys and superseded versions below the safepoint, which both methods return.
impl Cluster {
    /// A proper driver: it aims at `keep` before now, and stops at the lowest service safepoint.
    pub fn collect_garbage(&self, keep: Duration) -> u64 {
        let mut world = self.world.lock();
        let target = world.pd.clock.allocate(1).saturating_sub(ticks(keep));
        let now = world.pd.clock.unix_secs();
        let allowed = world.pd.safepoints.announce(target, now);
        world.collect_garbage(allowed)
    }

    /// A careless driver: it collects up to now, whatever the service safepoints say.
    pub fn collect_garbage_carelessly(&self) -> u64 {
        let mut world = self.world.lock();
        let now = world.pd.clock.allocate(1);
        world.collect_garbage(now)
    }

    /// Drops every service safepoint but the driver's, as if their TTLs had run out.
    pub fn expire_service_safepoints(&self) {
        self.world.lock().pd.safepoints.expire(i64::MAX);
    }
}
