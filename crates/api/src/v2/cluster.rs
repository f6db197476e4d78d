//! The routes of `/api/v2` for nodes, status and health.

use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::model::{ClusterCapture, ClusterProcessor, List, ProcessorTables, ServerStatus, Tso};
use super::replies::{Reply, done, reply};
use crate::model::{LogRequest, ProcessorListing, Status};
use crate::request::{FeedId, check_id, read};
use crate::state::ApiState;
use crate::{Command, Failure, split_id};

/// TiCDC's client talks only to a server whose version is one of TiCDC's.
const TICDC_VERSION: &str = "v8.5.0";

/// The routes that each node answers for itself.
pub fn local() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(server_status))
        .routes(routes!(server_health))
        .routes(routes!(server_log))
        .routes(routes!(query_tso))
}

/// The routes that the owner answers.
pub fn owned() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(cluster_captures))
        .routes(routes!(cluster_processors))
        .routes(routes!(cluster_processor))
        .routes(routes!(resign_owner))
}

/// This node.
#[utoipa::path(get, path = "/api/v2/status", responses((status = 200, body = ServerStatus)))]
async fn server_status(State(api): State<ApiState>) -> Reply {
    let Status { version, git_hash, id, pid, is_owner } = api.backend.status();
    reply(&ServerStatus {
        version: format!("{TICDC_VERSION}+{version}"),
        git_hash,
        id,
        cluster_id: api.backend.cluster_id().into(),
        pid,
        is_owner,
        liveness: api.backend.is_drained().into(),
    })
}

/// Succeeds if the cluster has an owner.
#[utoipa::path(get, path = "/api/v2/health", responses((status = 200)))]
async fn server_health(State(api): State<ApiState>) -> Reply {
    api.backend.owner_address().await?.ok_or_else(Failure::no_owner)?;
    done()
}

/// Sets this node's log level.
#[utoipa::path(post, path = "/api/v2/log", request_body = LogRequest, responses((status = 200)))]
async fn server_log(State(api): State<ApiState>, body: Bytes) -> Reply {
    api.set_log_level(&read::<LogRequest>(&body)?.log_level)?;
    done()
}

/// A fresh ts of the source.
#[utoipa::path(post, path = "/api/v2/tso", responses((status = 200, body = Tso)))]
async fn query_tso(State(api): State<ApiState>) -> Reply {
    let now = api.backend.now().await?;
    reply(&Tso {
        timestamp: now.unix_ms(),
        logic_time: now.0 - spanfeed_core::Ts::from_parts(now.unix_ms(), 0).0,
    })
}

/// Lists nodes.
#[utoipa::path(get, path = "/api/v2/captures", responses((status = 200, body = List<ClusterCapture>)))]
async fn cluster_captures(State(api): State<ApiState>) -> Reply {
    let nodes = api.backend.overview().await?.nodes.into_iter();
    reply(&List::from_iter(nodes.map(|it| ClusterCapture {
        id: it.id,
        is_owner: it.is_owner,
        address: it.address,
        cluster_id: api.backend.cluster_id().into(),
    })))
}

/// Lists the nodes that run each feed.
#[utoipa::path(get, path = "/api/v2/processors", responses((status = 200, body = List<ClusterProcessor>)))]
async fn cluster_processors(State(api): State<ApiState>) -> Reply {
    let named = |ProcessorListing { changefeed_id, capture_id }| {
        let (namespace, name) = split_id(&changefeed_id);
        ClusterProcessor { namespace: namespace.into(), changefeed_id: name.into(), capture_id }
    };
    reply(&List::from_iter(api.backend.overview().await?.processors().into_iter().map(named)))
}

/// The tables of a feed that one node has rows of.
#[utoipa::path(get, path = "/api/v2/processors/{id}/{capture_id}", params(("id" = String, Path), ("capture_id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200, body = ProcessorTables)))]
async fn cluster_processor(
    State(api): State<ApiState>,
    Path((name, node)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Reply {
    let FeedId(id) = FeedId::new(&name, query.as_deref())?;
    check_id("capture_id", &node)?;
    let overview = api.backend.overview().await?;
    let state = overview.feed(&id)?.state;
    if !["normal", "error"].contains(&state) {
        return Err(Failure::parameter(format!("changefeed in abnormal state: {state}")));
    }
    if !overview.nodes.iter().any(|it| it.id == node) {
        return Err(Failure::no_node(&node));
    }
    let table_ids = api.tables.table_ids(id).await?.remove(&node).unwrap_or_default();
    reply(&ProcessorTables { table_ids })
}

/// Makes the owner give way to another node.
#[utoipa::path(post, path = "/api/v2/owner/resign", responses((status = 200)))]
async fn resign_owner(State(api): State<ApiState>) -> Reply {
    api.execute(Command::Resign).await?;
    done()
}
