//! How subscriptions and streams end.

use std::sync::Arc;

use spanfeed_proto::{cdcpb, errorpb};
use tonic::Status;

use crate::StreamEnd;
use crate::state::outbox::Ending;
use crate::state::subscription::Subscription;
use crate::world::World;

impl World {
    pub fn fail_subscriptions(&mut self, region: u64) {
        self.end_subscriptions(region, |_| true, &region_not_found(region));
    }

    pub fn end_subscriptions(
        &mut self,
        region: u64,
        doomed: impl Fn(&Subscription) -> bool,
        error: &cdcpb::Error,
    ) {
        for subscription in self.drop_subscriptions(region, doomed) {
            subscription.outbox.send_error(region, subscription.request_id, error.clone());
        }
    }

    pub fn end_streams(&mut self, store: u64, end: StreamEnd) {
        let ids: Vec<u64> = self
            .streams
            .iter()
            .filter(|(_, stream)| stream.store == store)
            .map(|(id, _)| *id)
            .collect();
        let broken = || Err(Status::unavailable("simulated failure of a stream"));
        for id in ids {
            match end {
                StreamEnd::Error => self.close(id, Ending::now(broken())),
                StreamEnd::Ok => self.close(id, Ending::now(Ok(()))),
                StreamEnd::Late(delay) => self.close(id, Ending { delay, status: broken() }),
                StreamEnd::Silent => self.silence(id),
            }
        }
    }

    fn drop_subscriptions(
        &mut self,
        region: u64,
        doomed: impl Fn(&Subscription) -> bool,
    ) -> Vec<Arc<Subscription>> {
        let Some(region) = self.regions.get_mut(region) else { return Vec::new() };
        let dropped: Vec<_> =
            region.subscriptions.extract_if(.., |subscription| doomed(subscription)).collect();
        for subscription in &dropped {
            subscription.stop();
            if let Some(stream) = self.streams.get_mut(&subscription.stream) {
                stream.subscriptions.remove(&subscription.key);
            }
        }
        dropped
    }

    fn silence(&mut self, id: u64) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.silent = true;
        for (_, region) in std::mem::take(&mut stream.subscriptions).into_keys() {
            self.drop_subscriptions(region, |subscription| subscription.stream == id);
        }
    }

    fn close(&mut self, id: u64, ending: Ending) {
        self.silence(id);
        if let Some(stream) = self.streams.remove(&id) {
            // Nobody listens if the client has gone.
            let _ = stream.end.send(ending);
        }
    }

    pub(super) fn half_close(&mut self, id: u64) {
        let status = if self.config.version.multiplexes() {
            Err(Status::cancelled("CANCELLED"))
        } else {
            Ok(())
        };
        self.close(id, Ending::now(status));
    }

    /// Some versions notice only when a row cannot be sent, and then end the region for everyone.
    pub(super) fn reset(&mut self, id: u64) {
        if !self.config.version.keeps_subscriptions_after_reset() {
            self.silence(id);
        }
        self.seen.stats.streams_reset += u64::from(self.streams.remove(&id).is_some());
    }
}

pub fn region_not_found(region_id: u64) -> cdcpb::Error {
    cdcpb::Error {
        region_not_found: Some(errorpb::RegionNotFound { region_id }),
        ..Default::default()
    }
}
