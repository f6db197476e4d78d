//! The change feed's gRPC methods.

use std::collections::BTreeMap;

use axum::Router;
use axum::routing::MethodRouter;
use spanfeed_proto::cdcpb::ChangeDataRequest;
use tokio::sync::oneshot;
use tonic::{Status, Streaming};

use crate::rpc;
use crate::state::outbox;
use crate::state::stream::Stream;
use crate::world::Shared;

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
