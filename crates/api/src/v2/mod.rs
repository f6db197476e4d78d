//! `/api/v2`: TiCDC's routes for feeds, nodes, status and health.

pub(crate) mod model;

use axum::body::Bytes;
use axum::extract::{RawQuery, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use serde_json::json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::model::{
    Changefeed, ChangefeedConfig, ChangefeedListing, ChangefeedStatus, ClusterCapture,
    ClusterProcessor, DEFAULT, List, ResumeConfig, ServerStatus, Tso, check_namespace,
};
use crate::model::{LogRequest, ProcessorListing, ResumeRequest, Status};
use crate::request::{FeedId, check_id, parameter, read, read_optional};
use crate::state::ApiState;
use crate::{Command, Failure, json};

type Reply = Result<Response, Failure>;

const STATES: [&str; 8] =
    ["all", "normal", "warning", "pending", "stopped", "failed", "finished", "removed"];

/// The routes that each node answers for itself.
pub(crate) fn local() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(server_status))
        .routes(routes!(server_health))
        .routes(routes!(server_log))
        .routes(routes!(query_tso))
}

/// The routes that the owner answers.
pub(crate) fn owned() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(list_changefeeds, create_changefeed))
        .routes(routes!(get_changefeed, update_changefeed, remove_changefeed))
        .routes(routes!(changefeed_status))
        .routes(routes!(pause_changefeed))
        .routes(routes!(resume_changefeed))
        .routes(routes!(cluster_captures))
        .routes(routes!(cluster_processors))
        .routes(routes!(resign_owner))
        .route_layer(middleware::from_fn(in_default_namespace))
}

/// This node.
#[utoipa::path(get, path = "/api/v2/status", responses((status = 200, body = ServerStatus)))]
async fn server_status(State(api): State<ApiState>) -> Reply {
    let Status { version, git_hash, id, pid, is_owner } = api.backend.status();
    reply(&ServerStatus { version, git_hash, id, cluster_id: DEFAULT, pid, is_owner, liveness: 0 })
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

/// Lists feeds.
#[utoipa::path(
    get,
    path = "/api/v2/changefeeds",
    params(("state" = Option<String>, Query, description = "A state, or `all`. By default, all but `finished`")),
    responses((status = 200, body = List<ChangefeedListing>))
)]
async fn list_changefeeds(State(api): State<ApiState>, RawQuery(query): RawQuery) -> Reply {
    let asked = parameter(query.as_deref(), "state").to_ascii_lowercase();
    if !asked.is_empty() && !STATES.contains(&&*asked) {
        return Err(Failure::parameter(format!("state must be one of {}", STATES.join(", "))));
    }
    let wanted =
        |state| asked == "all" || asked == state || (asked.is_empty() && state != "finished");
    let overview = api.backend.overview().await?;
    let feeds = overview.feeds.iter().filter(|(_, feed)| wanted(model::state(feed)));
    reply(&List::from_iter(feeds.map(|(id, feed)| overview.listing(id, feed))))
}

/// Creates a feed of tables, unless its sink cannot be reached or cannot take one of its tables.
#[utoipa::path(post, path = "/api/v2/changefeeds", request_body = ChangefeedConfig, responses((status = 200, body = Changefeed)))]
async fn create_changefeed(State(api): State<ApiState>, body: Bytes) -> Reply {
    let mut request = read::<ChangefeedConfig>(&body)?.into_request()?;
    if request.changefeed_id.is_empty() {
        request.changefeed_id = format!("{:x}", api.backend.now().await?.0);
    }
    check_id("changefeed_id", &request.changefeed_id)?;
    request.mode = "table".into();
    let id = request.changefeed_id.clone();
    api.execute(Command::Create(request.into())).await?;
    reply(&api.backend.overview().await?.changefeed(&id)?)
}

/// Describes a feed.
#[utoipa::path(get, path = "/api/v2/changefeeds/{id}", params(("id" = String, Path)), responses((status = 200, body = Changefeed)))]
async fn get_changefeed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    reply(&api.backend.overview().await?.changefeed(&id)?)
}

/// Changes the settings that are given, of a feed that is stopped or has failed.
#[utoipa::path(put, path = "/api/v2/changefeeds/{id}", params(("id" = String, Path)), request_body = ChangefeedConfig, responses((status = 200, body = Changefeed)))]
async fn update_changefeed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Reply {
    let request = read::<ChangefeedConfig>(&body)?.into_request()?;
    api.execute(Command::Update(id.clone(), request.into())).await?;
    reply(&api.backend.overview().await?.changefeed(&id)?)
}

/// Removes a feed, if there is one.
#[utoipa::path(delete, path = "/api/v2/changefeeds/{id}", params(("id" = String, Path)), responses((status = 200)))]
async fn remove_changefeed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    match api.execute(Command::Remove(id)).await {
        Err(failure) if !failure.is("ErrChangeFeedNotExists") => Err(failure),
        _ => done(),
    }
}

/// A feed's state and progress.
#[utoipa::path(get, path = "/api/v2/changefeeds/{id}/status", params(("id" = String, Path)), responses((status = 200, body = ChangefeedStatus)))]
async fn changefeed_status(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    reply(&ChangefeedStatus::of(api.backend.overview().await?.feed(&id)?))
}

/// Pauses a feed.
#[utoipa::path(post, path = "/api/v2/changefeeds/{id}/pause", params(("id" = String, Path)), responses((status = 200)))]
async fn pause_changefeed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    api.execute(Command::Pause(id)).await?;
    done()
}

/// Resumes a feed from its checkpoint.
#[utoipa::path(post, path = "/api/v2/changefeeds/{id}/resume", params(("id" = String, Path)), request_body = Option<ResumeConfig>, responses((status = 200)))]
async fn resume_changefeed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Reply {
    let ResumeConfig { overwrite_checkpoint_ts, skip_ddl, target_has_data } = read_optional(&body)?;
    if overwrite_checkpoint_ts != 0 {
        return Err(Failure::parameter(
            "overwrite_checkpoint_ts is not supported: a feed never skips changes; create a new one with that start_ts",
        ));
    }
    api.execute(Command::Resume(id, ResumeRequest { skip_ddl, target_has_data })).await?;
    done()
}

/// Lists nodes.
#[utoipa::path(get, path = "/api/v2/captures", responses((status = 200, body = List<ClusterCapture>)))]
async fn cluster_captures(State(api): State<ApiState>) -> Reply {
    let nodes = api.backend.overview().await?.nodes.into_iter();
    reply(&List::from_iter(nodes.map(|it| ClusterCapture {
        id: it.id,
        is_owner: it.is_owner,
        address: it.address,
        cluster_id: DEFAULT,
    })))
}

/// Lists the nodes that run each feed.
#[utoipa::path(get, path = "/api/v2/processors", responses((status = 200, body = List<ClusterProcessor>)))]
async fn cluster_processors(State(api): State<ApiState>) -> Reply {
    let named = |ProcessorListing { changefeed_id, capture_id }| ClusterProcessor {
        namespace: DEFAULT,
        changefeed_id,
        capture_id,
    };
    reply(&List::from_iter(api.backend.overview().await?.processors().into_iter().map(named)))
}

/// Makes the owner give way to another node.
#[utoipa::path(post, path = "/api/v2/owner/resign", responses((status = 200)))]
async fn resign_owner(State(api): State<ApiState>) -> Reply {
    api.execute(Command::Resign).await?;
    done()
}

async fn in_default_namespace(request: Request, next: Next) -> Reply {
    check_namespace(&parameter(request.uri().query(), "namespace"))?;
    Ok(next.run(request).await)
}

fn reply(value: &impl serde::Serialize) -> Reply {
    Ok(json::reply(0, value))
}

fn done() -> Reply {
    reply(&json!({}))
}
