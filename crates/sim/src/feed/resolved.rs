//! Resolved timestamps, sent in groups under each group's minimum.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use spanfeed_proto::cdcpb::{ResolvedTs, event};

use super::subscription::Marks;
use crate::regions::Region;
use crate::world::World;
use crate::{ApiVersion, ResolvedFault};

const FIRST_GROUP: usize = 8;
const GROUP_GROWTH: usize = 4;

/// What a region reports in place of its store's resolved timestamp.
#[derive(Clone, Copy, Default)]
pub enum Resolved {
    #[default]
    Current,
    AtMost(u64),
    Nothing,
}

impl World {
    /// Sends a store's resolved timestamp for the regions that it leads, and returns it.
    pub fn resolve(&mut self, store: u64) -> u64 {
        let ts = self.resolved_ts(store);
        let served = self
            .regions
            .iter()
            .filter(|region| region.leader == store && !region.subscriptions.is_empty());
        let mut regions: Vec<(u64, &Region)> = served
            .filter_map(|region| match region.resolved {
                Resolved::Current => Some((ts, region)),
                Resolved::AtMost(limit) => Some((ts.min(limit), region)),
                Resolved::Nothing => None,
            })
            .collect();
        regions.sort_by_key(|(ts, _)| *ts);
        let (mut rest, mut size) = (regions.as_slice(), FIRST_GROUP);
        while !rest.is_empty() {
            let (group, later) = rest.split_at(size.min(rest.len()));
            send(group, self.config.live_quota_bytes);
            (rest, size) = (later, size * GROUP_GROWTH);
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
        subscriptions.for_each(|subscription| subscription.state.silenced.store(true, Relaxed));
    }

    fn resolved_ts(&mut self, store: u64) -> u64 {
        let ts = if self.config.api_version == ApiVersion::V2 {
            self.stamp(store)
        } else {
            self.pd.clock.allocate(1)
        };
        self.store(store).stamps.in_flight.first().map_or(ts, |oldest| oldest - 1)
    }
}

/// Whatever does not fit in the quota is dropped in silence.
fn send(group: &[(u64, &Region)], quota: usize) {
    let ts = group[0].0;
    let mut messages = BTreeMap::new();
    let subscriptions = group.iter().flat_map(|(_, region)| &region.subscriptions);
    for subscription in
        subscriptions.filter(|held| held.is_initialized() && !held.state.silenced.load(Relaxed))
    {
        match subscription.marks {
            Marks::Batched(request_id) => {
                let empty =
                    (&subscription.outbox, ResolvedTs { regions: Vec::new(), ts, request_id });
                let (_, message) =
                    messages.entry((subscription.stream, request_id)).or_insert(empty);
                message.regions.push(subscription.region);
            }
            Marks::Legacy => {
                _ = subscription
                    .outbox
                    .send_live(subscription.event(event::Event::ResolvedTs(ts)), quota)
            }
            Marks::Never => {}
        }
    }
    messages.into_values().for_each(|(outbox, message)| _ = outbox.send_resolved(message, quota));
}
