//! Live rows: what a region's subscribers get of each write as it applies.

use spanfeed_proto::cdcpb::{self, Row};

use super::endings::region_not_found;
use crate::ApiVersion;
use crate::state::data::RawVersion;
use crate::state::outbox::Overflow;
use crate::state::subscription::Subscription;
use crate::world::World;

impl World {
    /// Sends an applied raw write to the subscribers of its region.
    pub fn publish(&mut self, id: u64, entries: &[RawVersion]) {
        if self.config.api_version != ApiVersion::V2
            && let Some(region) = self.regions.get(id)
            && region.subscriptions.iter().any(|subscription| subscription.is_live())
        {
            let leader = region.leader;
            self.seen.violation(format!("region {id} took an API V1 raw write while subscribed, which can crash store {leader}"));
        }
        self.send_live(id, |subscription| subscription.raw_rows(entries));
    }

    pub fn publish_txn_rows(&mut self, id: u64, rows: &[Row]) {
        self.send_live(id, |subscription| subscription.txn_rows(rows.iter().cloned()).collect());
    }

    /// Nothing ever slows live rows down.
    fn send_live(&mut self, id: u64, rows: impl Fn(&Subscription) -> Vec<Row>) {
        let Some(region) = self.regions.get_mut(id) else { return };
        region.applied_index += 1;
        let leader = region.leader;
        let quota = self.config.live_quota_bytes;
        let mut live = region.subscriptions.iter().filter(|subscription| subscription.is_live());
        let Err(overflow) = live.try_for_each(|subscription| {
            subscription.send_live(region.applied_index, rows(subscription), quota)
        }) else {
            return;
        };
        self.seen.stats.quota_overflows += u64::from(overflow == Overflow::Quota);
        let error = match overflow {
            Overflow::Quota if self.config.version.reports_congestion() => cdcpb::Error {
                congested: Some(cdcpb::Congested { region_id: id }),
                ..Default::default()
            },
            _ => region_not_found(id),
        };
        // One reader's trouble ends the region for all of them.
        self.end_subscriptions(id, |subscription| subscription.store == leader, &error);
    }
}
