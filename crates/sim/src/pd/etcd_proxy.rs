//! The etcd calls that come to PD's address.

use std::io;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use spanfeed_proto::etcdserverpb::{RangeRequest, RangeResponse};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::config::invalid;
use crate::rpc;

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
pub async fn read_saved_safepoint(request: RangeRequest) -> Result<RangeResponse, Status> {
    if request.key.ends_with(b"/gcworker/saved_safe_point") {
        Ok(RangeResponse { header: Some(Default::default()), ..Default::default() })
    } else {
        Err(Status::unimplemented(""))
    }
}

/// A real PD embeds etcd, and serves it on its own client URL.
pub async fn forward(etcd: Option<Channel>, request: Request) -> Response {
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
