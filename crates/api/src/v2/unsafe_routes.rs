//! `/api/v2/unsafe`. It touches only spanfeed's own keys and GC holds, never TiCDC's.

use axum::body::Bytes;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::model::Upstream;
use super::replies::{Reply, done, reply};
use crate::Command;
use crate::request::{read, read_optional};
use crate::state::ApiState;

#[derive(Serialize, ToSchema)]
struct StoredKey {
    key: String,
    /// Secrets are masked.
    value: String,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct ResolveLockRequest {
    region_id: u64,
    /// Locks up to this ts are looked at. By default, all are.
    ts: u64,
    #[serde(flatten)]
    upstream: Upstream,
}

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(show_metadata))
        .routes(routes!(resolve_lock))
        .routes(routes!(delete_service_gc_safepoint))
}

/// The cluster's keys in etcd.
#[utoipa::path(get, path = "/api/v2/unsafe/metadata", responses((status = 200, body = [StoredKey])))]
async fn show_metadata(State(api): State<ApiState>) -> Reply {
    let pairs = api.backend.metadata().await?.into_iter();
    reply(&Vec::from_iter(pairs.map(|(key, value)| StoredKey { key, value })))
}

/// Resolves the locks that dead writers have left in a region. Feeds also do so by themselves.
#[utoipa::path(post, path = "/api/v2/unsafe/resolve_lock", request_body = ResolveLockRequest, responses((status = 200)))]
async fn resolve_lock(State(api): State<ApiState>, body: Bytes) -> Reply {
    let ResolveLockRequest { region_id, ts, upstream } = read(&body)?;
    upstream.refuse_other()?;
    let up_to = if ts == 0 { api.backend.now().await? } else { Ts(ts) };
    api.execute(Command::ResolveLocks { region: region_id, up_to }).await?;
    done()
}

/// Ends the cluster's GC holds. The owner puts its own back while a feed needs it.
#[utoipa::path(delete, path = "/api/v2/unsafe/service_gc_safepoint", responses((status = 200)))]
async fn delete_service_gc_safepoint(State(api): State<ApiState>, body: Bytes) -> Reply {
    read_optional::<Upstream>(&body)?.refuse_other()?;
    api.execute(Command::ReleaseHolds).await?;
    done()
}
