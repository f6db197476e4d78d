//! What a member of PD serves, and how PD hears of regions.

mod etcd_proxy;
mod grpc;
mod http;
mod metadata;
mod reports;

use axum::Router;
use tonic::transport::Channel;

pub use self::etcd_proxy::etcd_channel;
use self::etcd_proxy::{forward, read_saved_safepoint};
use crate::rpc;
use crate::world::Shared;

pub fn router(world: &Shared, member: usize, etcd: Option<Channel>) -> Router {
    let mut routes = grpc::routes(world, member).nest("/pd/api/v1", http::routes(world));
    if etcd.is_none() {
        routes = routes.route("/etcdserverpb.KV/Range", rpc::unary(read_saved_safepoint));
    }
    rpc::with_health(routes).fallback(|request| forward(etcd, request))
}
