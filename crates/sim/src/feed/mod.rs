//! The change feed: streams, their subscriptions, and live rows.

mod outbox;
mod register;
mod resolved;
mod scan;
mod subscription;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::routing::MethodRouter;
use spanfeed_proto::cdcpb::{self, ChangeDataRequest, Row};
use spanfeed_proto::errorpb;
use tokio::sync::oneshot;
use tonic::{Status, Streaming};

pub use self::outbox::Meters;
use self::outbox::{Ending, Outbox, Overflow};
pub use self::resolved::Resolved;
pub use self::subscription::Subscription;
use crate::data::RawVersion;
use crate::world::{Shared, World};
use crate::{ApiVersion, StreamEnd, Version, rpc};

/// One open call of `EventFeed`.
pub struct Stream {
    pub store: u64,
    multiplexed: bool,
    /// From the first request.
    client: Option<Version>,
    /// By request id and region. Before 7.5 the request id is left out, as 0.
    subscriptions: BTreeMap<(u64, u64), Arc<Subscription>>,
    outbox: Outbox,
    silent: bool,
    end: oneshot::Sender<Ending>,
}

pub fn routes(world: &Shared, store: u64) -> Router {
    let router =
        Router::new().route("/cdcpb.ChangeData/EventFeed", event_feed(world.clone(), store, false));
    let multiplexes = world.lock().config.version.multiplexes();
    if multiplexes {
        router.route("/cdcpb.ChangeData/EventFeedV2", event_feed(world.clone(), store, true))
    } else {
        router
    }
}

pub fn region_not_found(region_id: u64) -> cdcpb::Error {
    cdcpb::Error {
        region_not_found: Some(errorpb::RegionNotFound { region_id }),
        ..Default::default()
    }
}

fn event_feed(shared: Shared, store: u64, reads_features: bool) -> MethodRouter {
    rpc::streaming(move |requests: tonic::Request<Streaming<ChangeDataRequest>>| {
        let features = if reads_features { requests.metadata().get("features") } else { None };
        let features = features.map(|list| String::from_utf8_lossy(list.as_bytes()).into_owned());
        if let Some(unknown) = features
            .iter()
            .flat_map(|list| list.split(','))
            .find(|name| name.trim() != "stream-multiplexing")
        {
            return Err(Status::unimplemented(unknown.trim()));
        }
        let mut world = shared.lock();
        world.seen.stats.streams_opened += 1;
        let id = world.seen.stats.streams_opened;
        let (end, ended) = oneshot::channel();
        let (outbox, messages) =
            outbox::open(world.store(store).meters.clone(), world.rng.fork(), ended);
        let multiplexed = features.is_some();
        let subscriptions = BTreeMap::new();
        world.streams.insert(
            id,
            Stream { store, multiplexed, client: None, subscriptions, outbox, silent: false, end },
        );
        tokio::spawn(listen(shared.clone(), id, requests.into_inner()));
        Ok(messages)
    })
}

async fn listen(shared: Shared, id: u64, mut requests: Streaming<ChangeDataRequest>) {
    loop {
        match requests.message().await {
            Ok(Some(request)) => shared.lock().handle_request(&shared, id, request),
            Ok(None) => return shared.lock().half_close(id),
            Err(_) => return shared.lock().reset(id),
        }
    }
}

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

    fn half_close(&mut self, id: u64) {
        let status = if self.config.version.multiplexes() {
            Err(Status::cancelled("CANCELLED"))
        } else {
            Ok(())
        };
        self.close(id, Ending::now(status));
    }

    /// Some versions notice only when a row cannot be sent, and then end the region for everyone.
    fn reset(&mut self, id: u64) {
        if !self.config.version.keeps_subscriptions_after_reset() {
            self.silence(id);
        }
        self.seen.stats.streams_reset += u64::from(self.streams.remove(&id).is_some());
    }
}
