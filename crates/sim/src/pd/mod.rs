//! The placement driver: its members, its clock, its view of the regions and its safepoints.

mod clock;
mod grpc;
mod http;
mod safepoints;
mod view;

use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use spanfeed_proto::etcdserverpb::{RangeRequest, RangeResponse};
use spanfeed_proto::{metapb, pdpb};
use tokio::time::Instant;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

pub use self::clock::{Clock, LOGICAL_BITS, ticks};
use self::safepoints::Safepoints;
use self::view::View;
use crate::config::invalid;
use crate::net::{Node, Port};
use crate::world::{Shared, World};
use crate::{Config, PdFault, rpc};

pub struct Pd {
    pub members: Vec<Node>,
    /// The leader, or during an election the last one.
    latest_leader: usize,
    leaderless_since: Option<Instant>,
    pub fault: Option<PdFault>,
    /// `Tso` streams that were opened under an earlier number are broken.
    pub tso_generation: u64,
    pub clock: Clock,
    pub view: View,
    pub safepoints: Safepoints,
}

pub fn router(world: &Shared, member: usize, etcd: Option<Channel>) -> Router {
    let mut routes = grpc::routes(world, member).nest("/pd/api/v1", http::routes(world));
    if etcd.is_none() {
        routes = routes.route("/etcdserverpb.KV/Range", rpc::unary(read_saved_safepoint));
    }
    rpc::with_health(routes).fallback(|request| forward(etcd, request))
}

pub fn etcd_channel(url: &str) -> io::Result<Channel> {
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let endpoint = Endpoint::from_shared(url)
        .ok()
        .filter(|endpoint| endpoint.uri().scheme_str() == Some("http"));
    Ok(endpoint
        .ok_or_else(|| invalid("the etcd URL must look like http://host:port"))?
        .connect_lazy())
}

/// TiKV's Go client stops reading transactionally unless it can poll this key, which only TiDB ever writes.
async fn read_saved_safepoint(request: RangeRequest) -> Result<RangeResponse, Status> {
    if request.key.ends_with(b"/gcworker/saved_safe_point") {
        Ok(RangeResponse { header: Some(Default::default()), ..Default::default() })
    } else {
        Err(Status::unimplemented(""))
    }
}

/// A real PD embeds etcd, and serves it on its own client URL.
async fn forward(etcd: Option<Channel>, request: Request) -> Response {
    let is_etcd = ["/etcdserverpb.", "/v3lockpb.", "/v3electionpb."]
        .iter()
        .any(|name| request.uri().path().starts_with(name));
    let etcd = match etcd {
        Some(etcd) if is_etcd => etcd,
        _ => return rpc::unknown(&request),
    };
    match etcd.oneshot(request.map(tonic::body::Body::new)).await {
        Ok(response) => response.map(Body::new),
        Err(error) => Status::unavailable(format!("cannot reach etcd: {error}")).into_http(),
    }
}

impl Pd {
    pub fn new(config: &Config, members: &[Port]) -> Self {
        Self {
            members: members.iter().map(Port::node).collect(),
            latest_leader: 0,
            leaderless_since: None,
            fault: None,
            tso_generation: 0,
            clock: Clock::new(config.clock_skew_ms),
            view: View::default(),
            safepoints: Safepoints::new(),
        }
    }

    pub fn leader(&self) -> Option<usize> {
        self.leaderless_since.is_none().then_some(self.latest_leader)
    }

    pub fn stop_leader(&mut self, stop: impl FnOnce(&mut Node)) {
        stop(&mut self.members[self.latest_leader]);
        self.leaderless_since = Some(Instant::now());
        self.tso_generation += 1;
    }

    pub fn restore(&mut self) {
        self.members.iter_mut().for_each(Node::revive);
    }

    pub fn hold_election(&mut self, now: Instant, election: Duration) {
        let count = self.members.len();
        if self.leaderless_since.is_some_and(|since| now - since >= election)
            && let Some(next) = (1..=count)
                .map(|step| (self.latest_leader + step) % count)
                .find(|&n| self.members[n].is_up())
        {
            self.latest_leader = next;
            self.leaderless_since = None;
        }
    }
}

impl World {
    fn member(&self, index: usize) -> pdpb::Member {
        let scheme = if self.config.tls.is_some() { "https" } else { "http" };
        let urls = vec![format!("{scheme}://{}", self.pd.members[index].addr)];
        pdpb::Member {
            name: format!("pd-{index}"),
            member_id: self.cluster_id.rotate_left(32) ^ index as u64,
            peer_urls: urls.clone(),
            client_urls: urls,
            ..Default::default()
        }
    }

    fn store_meta(&self, id: u64) -> Option<metapb::Store> {
        let address = self.stores.get(&id)?.node.addr.to_string();
        Some(metapb::Store {
            id,
            status_address: address.clone(),
            address,
            version: self.config.version.to_string(),
            node_state: metapb::NodeState::Serving.into(),
            ..Default::default()
        })
    }
}
