//! Resolved timestamps, sent in groups under each group's minimum.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use spanfeed_proto::cdcpb::{ResolvedTs, event};

use crate::state::regions::{Region, Resolved};
use crate::state::subscription::{ResolvedTsFormat, Subscription};
use crate::world::World;
use crate::{ApiVersion, ResolvedFault};

const FIRST_GROUP: usize = 8;
const GROUP_GROWTH: usize = 4;

/// A resolved timestamp, and the subscriptions of one region that it is for.
type Report<'a> = (u64, &'a [Arc<Subscription>]);

impl World {
    /// Sends a store's resolved timestamp for the regions that it leads, and returns it.
    pub fn resolve(&mut self, store: u64) -> u64 {
        let ts = self.resolved_ts(store);
        let served = self.regions.led_by(store).filter(|region| !region.subscriptions.is_empty());
        let mut regions = Vec::new();
        let any_locks = self.mvcc.locks.range(b"", b"").next().is_some();
        served.for_each(|region| self.resolve_region(region, ts, any_locks, &mut regions));
        regions.sort_by_key(|(ts, _)| *ts);
        let mut rest = regions.as_slice();
        let mut size = FIRST_GROUP;
        while !rest.is_empty() {
            let (group, later) = rest.split_at(size.min(rest.len()));
            send(group, self.config.live_quota_bytes);
            rest = later;
            size *= GROUP_GROWTH;
        }
        ts
    }

    pub fn set_resolved_fault(&mut self, id: u64, fault: Option<ResolvedFault>) {
        let Some(leader) = self.regions.get(id).map(|region| region.leader) else { return };
        let resolved = match fault {
            None => Resolved::Current,
            Some(ResolvedFault::Silent) => Resolved::Nothing,
            Some(ResolvedFault::Stuck) => Resolved::AtMost(self.resolved_ts(leader)),
            Some(ResolvedFault::Zero) => Resolved::AtMost(0),
        };
        self.regions.get_mut(id).expect("it was just found").resolved = resolved;
    }

    pub fn clear_resolved_faults(&mut self) {
        self.regions.iter_mut().for_each(|region| region.resolved = Resolved::Current);
    }

    pub fn silence_subscriptions(&mut self, region: u64) {
        let subscriptions =
            self.regions.get(region).into_iter().flat_map(|region| &region.subscriptions);
        subscriptions.for_each(|subscription| subscription.progress.silenced.store(true, Relaxed));
    }

    /// The oldest lock holds back all of a region's subscriptions, or from 8.5 on those whose range it lies in.
    fn resolve_region<'a>(
        &self,
        region: &'a Region,
        ts: u64,
        any_locks: bool,
        out: &mut Vec<Report<'a>>,
    ) {
        let limit = match region.resolved {
            Resolved::Current => u64::MAX,
            Resolved::AtMost(limit) => limit,
            Resolved::Nothing => return,
        };
        let locks = || {
            let locks = any_locks.then(|| self.mvcc.locks.range(&region.start, &region.end));
            locks
                .into_iter()
                .flatten()
                .filter(|lock| lock.is_change() && !self.passes_for_raw(&lock.key))
        };
        let by_range = self.config.version.tracks_locks_by_range() && locks().next().is_some();
        let report = |held: &'a [Arc<Subscription>]| {
            let pinning = locks().filter(|lock| !by_range || held[0].covers(&lock.key));
            let pinned = pinning.map(|lock| lock.start_ts).fold(ts, u64::min);
            let ts = held.iter().map(|one| one.resolved_ts()).fold(pinned, u64::max);
            let live = held.iter().filter(|one| one.is_live());
            live.for_each(|one| one.progress.resolved_ts.store(ts, Relaxed));
            (ts.min(limit), held)
        };
        out.extend(region.subscriptions.chunks(if by_range { 1 } else { usize::MAX }).map(report));
    }

    fn resolved_ts(&mut self, store: u64) -> u64 {
        let ts = if self.config.api_version == ApiVersion::V2 {
            self.stamp(store)
        } else {
            self.pd.clock.allocate(1)
        };
        let store = self.store(store);
        store.max_ts = store.max_ts.max(ts);
        store.stamps.in_flight.first().map_or(ts, |oldest| oldest - 1)
    }
}

/// Whatever does not fit in the quota is dropped in silence.
fn send(group: &[Report<'_>], quota: usize) {
    let ts = group[0].0;
    let mut messages = BTreeMap::new();
    let subscriptions = group.iter().flat_map(|(_, held)| *held);
    for subscription in subscriptions
        .filter(|held| held.progress.is_initialized() && !held.progress.silenced.load(Relaxed))
    {
        match subscription.marks {
            ResolvedTsFormat::Batched(request_id) => {
                let empty =
                    (&subscription.outbox, ResolvedTs { regions: Vec::new(), ts, request_id });
                let (_, message) =
                    messages.entry((subscription.stream, request_id)).or_insert(empty);
                message.regions.push(subscription.region);
            }
            ResolvedTsFormat::Legacy => {
                _ = subscription
                    .outbox
                    .send_live(subscription.event(event::Event::ResolvedTs(ts)), quota)
            }
            ResolvedTsFormat::Never => {}
        }
    }
    messages.into_values().for_each(|(outbox, message)| _ = outbox.send_resolved(message, quota));
}
