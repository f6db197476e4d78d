//! Draining a node before it is stopped, as the tools that upgrade TiCDC do.

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::request::Parts;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::request::{check_id, read};
use crate::state::ApiState;
use crate::{Command, Failure, json};

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct DrainRequest {
    capture_id: String,
}

#[derive(Serialize, ToSchema)]
struct Drained {
    /// The spans that the node still has. Ask again until there are none.
    current_table_count: usize,
}

pub(crate) fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(drain_capture)).routes(routes!(drain_named_capture))
}

/// Makes a node hand over its spans, and take no more until it starts again. It must not be the owner.
#[utoipa::path(post, path = "/api/v2/captures/{capture_id}/drain", params(("capture_id" = String, Path)), responses((status = 202, body = Drained)))]
async fn drain_capture(
    State(api): State<ApiState>,
    Path(node): Path<String>,
    head: Parts,
) -> Result<Response, Failure> {
    drain(&api, &node, Request::from_parts(head, Bytes::new())).await
}

/// The same, with the node in the body.
#[utoipa::path(put, path = "/api/v1/captures/drain", request_body = DrainRequest, responses((status = 202, body = Drained)))]
async fn drain_named_capture(
    State(api): State<ApiState>,
    head: Parts,
    body: Bytes,
) -> Result<Response, Failure> {
    let DrainRequest { capture_id } = read(&body)?;
    drain(&api, &capture_id, Request::from_parts(head, body)).await
}

async fn drain(api: &ApiState, id: &str, request: Request<Bytes>) -> Result<Response, Failure> {
    check_id("capture_id", id)?;
    let refuse = |why| Err(Failure::refused("ErrSchedulerRequestFailed", why));
    let overview = api.backend.overview().await?;
    if overview.nodes.len() < 2 {
        return refuse("scheduler request failed, only one capture alive");
    }
    let node = overview.nodes.iter().find(|node| node.id == id);
    let node = node.ok_or_else(|| Failure::no_node(id))?;
    if node.is_owner {
        return refuse("scheduler request failed, cannot drain the owner");
    }
    if node.address != api.backend.address() {
        let reply = api.client.send(&node.address, request).await.map_err(Failure::forwarding)?;
        return Ok(reply.map(Body::from));
    }
    // After a restart, etcd names the earlier process at this address until its lease has ended.
    if api.backend.status().id != id {
        return Err(Failure::no_node(id));
    }
    api.execute(Command::Drain).await?;
    let current_table_count = overview.feeds.values().map(|feed| feed.spans_on(id).count()).sum();
    Ok((StatusCode::ACCEPTED, json::reply(0, &Drained { current_table_count })).into_response())
}
