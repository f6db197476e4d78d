//! `/api/v1`.

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::console::model::{Board, BoardRequest, Explanation};
use crate::model::*;
use crate::request::{FeedId, check_id, parameter, read, read_optional};
use crate::state::ApiState;
use crate::table_model::{TableCounts, TableCountsRequest, TablePage, TablesRequest};
use crate::{Command, Failure, json};

type Reply = Result<Response, Failure>;
type Accepted = Result<StatusCode, Failure>;

const STATES: [&str; 6] = ["normal", "error", "failed", "stopped", "finished", "removed"];

/// The routes that each node answers for itself.
pub(crate) fn local() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(health))
        .routes(routes!(set_log_level))
        .routes(routes!(probe))
        .routes(routes!(probe_update))
        .routes(routes!(validate))
        .routes(routes!(validate_update))
        .routes(routes!(explain))
        .routes(routes!(list_tables))
        .routes(routes!(count_tables))
        .routes(routes!(board))
        .routes(routes!(crate::watch::watch))
}

/// The routes that the owner answers.
pub(crate) fn owned() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(list_feeds, create_feed))
        .routes(routes!(get_feed, update_feed, remove_feed))
        .routes(routes!(pause_feed))
        .routes(routes!(resume_feed))
        .routes(routes!(resync_feed))
        .routes(routes!(rebalance))
        .routes(routes!(move_span))
        .routes(routes!(resign))
        .routes(routes!(list_captures))
        .routes(routes!(list_processors))
        .routes(routes!(get_processor))
}

/// This node.
#[utoipa::path(get, path = "/api/v1/status", responses((status = 200, body = Status)))]
async fn status(State(api): State<ApiState>) -> Response {
    json::reply(4, &api.backend.status())
}

/// Succeeds if the cluster has an owner.
#[utoipa::path(get, path = "/api/v1/health", responses((status = 200)))]
async fn health(State(api): State<ApiState>) -> Accepted {
    api.backend.owner_address().await?.ok_or_else(Failure::no_owner)?;
    Ok(StatusCode::OK)
}

/// Sets this node's log level.
#[utoipa::path(post, path = "/api/v1/log", request_body = LogRequest, responses((status = 200)))]
async fn set_log_level(State(api): State<ApiState>, body: Bytes) -> Accepted {
    api.set_log_level(&read::<LogRequest>(&body)?.log_level)?;
    Ok(StatusCode::OK)
}

/// Checks from this node that a feed could write to its sink, and stores nothing.
#[utoipa::path(post, path = "/api/v1/probe", request_body = FeedRequest, responses((status = 200)))]
async fn probe(State(api): State<ApiState>, body: Bytes) -> Accepted {
    api.execute(Command::Probe(read(&body)?)).await?;
    Ok(StatusCode::OK)
}

/// Checks from this node that a feed could run with these changes, and stores nothing.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/probe", params(("id" = String, Path)), request_body = FeedRequest, responses((status = 200)))]
async fn probe_update(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Accepted {
    api.execute(Command::ProbeUpdate(id, read(&body)?)).await?;
    Ok(StatusCode::OK)
}

/// Checks the settings of a new feed. It does not reach the sink, and stores nothing.
#[utoipa::path(post, path = "/api/v1/validate", request_body = FeedRequest, responses((status = 200)))]
async fn validate(State(api): State<ApiState>, body: Bytes) -> Accepted {
    api.execute(Command::Validate(read(&body)?)).await?;
    Ok(StatusCode::OK)
}

/// Checks changes to a feed's settings. It does not reach the sink, and stores nothing.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/validate", params(("id" = String, Path)), request_body = FeedRequest, responses((status = 200)))]
async fn validate_update(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Accepted {
    api.execute(Command::ValidateUpdate(id, read(&body)?)).await?;
    Ok(StatusCode::OK)
}

/// Says what holds a feed's checkpoint now, and what to do about it.
#[utoipa::path(get, path = "/api/v1/changefeeds/{id}/explain", params(("id" = String, Path)), responses((status = 200, body = Explanation)))]
async fn explain(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    Ok(json::reply(4, &api.backend.explain(id).await?))
}

/// Lists a feed's tables, each with its state and its last verification.
#[utoipa::path(get, path = "/api/v1/changefeeds/{id}/tables", params(("id" = String, Path), TablesRequest), responses((status = 200, body = TablePage)))]
async fn list_tables(
    State(api): State<ApiState>,
    FeedId(id): FeedId,
    query: Result<Query<TablesRequest>, QueryRejection>,
) -> Reply {
    let Query(request) = query.map_err(|rejection| Failure::parameter(rejection.body_text()))?;
    Ok(json::reply(0, &api.tables.tables(id, request).await?))
}

/// What a feed's spans on this node know of some tables. The node that lists tables asks the others for it.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/tables/counts", params(("id" = String, Path)), request_body = TableCountsRequest, responses((status = 200, body = TableCounts)))]
async fn count_tables(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Reply {
    let request: TableCountsRequest = read(&body)?;
    Ok(json::reply(0, &api.tables.counts(&id, &request.ids)))
}

/// Everything that the console shows of nodes and feeds.
#[utoipa::path(get, path = "/api/v1/board", params(BoardRequest), responses((status = 200, body = Board)))]
async fn board(
    State(api): State<ApiState>,
    query: Result<Query<BoardRequest>, QueryRejection>,
) -> Reply {
    let Query(request) = query.map_err(|rejection| Failure::parameter(rejection.body_text()))?;
    Ok(json::reply(0, &api.backend.board(request.after_ms).await?))
}

/// Lists feeds.
#[utoipa::path(
    get,
    path = "/api/v1/changefeeds",
    params(("state" = Option<String>, Query, description = "A state, or `all`. By default, all but `finished`")),
    responses((status = 200, body = [FeedListing]))
)]
async fn list_feeds(State(api): State<ApiState>, RawQuery(query): RawQuery) -> Reply {
    let asked = parameter(query.as_deref(), "state").to_ascii_lowercase();
    if !["", "all"].iter().chain(&STATES).any(|known| *known == asked) {
        return Err(Failure::parameter(format!(
            "state must be all or one of {}",
            STATES.join(", ")
        )));
    }
    let wanted = |state| match &*asked {
        "" => state != "finished",
        asked => asked == "all" || asked == state,
    };
    let feeds = api.backend.overview().await?.feeds;
    let listings = feeds.into_iter().filter(|(_, feed)| wanted(feed.state)).map(|(id, feed)| {
        let Summary { state, tso, checkpoint, error } = feed.summary();
        FeedListing { id, state, checkpoint_tso: tso, checkpoint_time: checkpoint, error }
    });
    Ok(json::reply(4, &listings.collect::<Vec<_>>()))
}

/// Creates a feed, unless its sink cannot be reached.
#[utoipa::path(post, path = "/api/v1/changefeeds", request_body = FeedRequest, responses((status = 202)))]
async fn create_feed(State(api): State<ApiState>, body: Bytes) -> Accepted {
    let request: Box<FeedRequest> = read(&body)?;
    check_id("changefeed_id", &request.changefeed_id)?;
    accept(api, Command::Create(request)).await
}

/// Describes a feed.
#[utoipa::path(get, path = "/api/v1/changefeeds/{id}", params(("id" = String, Path)), responses((status = 200, body = FeedDetail)))]
async fn get_feed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    Ok(json::reply(4, &api.backend.overview().await?.detail(&id)?))
}

/// Changes the settings that are given. Only `rate_limit` can change while the feed runs.
#[utoipa::path(put, path = "/api/v1/changefeeds/{id}", params(("id" = String, Path)), request_body = FeedRequest, responses((status = 202)))]
async fn update_feed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Accepted {
    accept(api, Command::Update(id, read(&body)?)).await
}

/// Removes a feed.
#[utoipa::path(delete, path = "/api/v1/changefeeds/{id}", params(("id" = String, Path)), responses((status = 202)))]
async fn remove_feed(State(api): State<ApiState>, FeedId(id): FeedId) -> Accepted {
    accept(api, Command::Remove(id)).await
}

/// Pauses a feed.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/pause", params(("id" = String, Path)), responses((status = 202)))]
async fn pause_feed(State(api): State<ApiState>, FeedId(id): FeedId) -> Accepted {
    accept(api, Command::Pause(id)).await
}

/// Resumes a feed from its checkpoint.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/resume", params(("id" = String, Path)), request_body = Option<ResumeRequest>, responses((status = 202)))]
async fn resume_feed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Accepted {
    accept(api, Command::Resume(id, read_optional(&body)?)).await
}

/// Copies a feed's keys again, and removes from a TiKV target those that the source lacks.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/resync", params(("id" = String, Path)), request_body = Option<ResyncRequest>, responses((status = 202)))]
async fn resync_feed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Accepted {
    accept(api, Command::Resync(id, read_optional(&body)?)).await
}

/// Lets the owner balance the spans that were moved by hand, as it does all others.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/keyspans/rebalance_keyspan", params(("id" = String, Path)), responses((status = 202)))]
async fn rebalance(State(api): State<ApiState>, FeedId(id): FeedId) -> Accepted {
    accept(api, Command::Rebalance(id)).await
}

/// Moves a span to a node, where it gets a new id. An unknown span moves nothing, and an unknown node is refused.
#[utoipa::path(post, path = "/api/v1/changefeeds/{id}/keyspans/move_keyspan", params(("id" = String, Path)), request_body = MoveRequest, responses((status = 202)))]
async fn move_span(State(api): State<ApiState>, FeedId(feed): FeedId, body: Bytes) -> Accepted {
    let MoveRequest { capture_id: node, keyspan_id: span } = read(&body)?;
    check_id("capture_id", &node)?;
    accept(api, Command::Move { feed, span, node }).await
}

/// Makes the owner give way to another node.
#[utoipa::path(post, path = "/api/v1/owner/resign", responses((status = 202)))]
async fn resign(State(api): State<ApiState>) -> Accepted {
    accept(api, Command::Resign).await
}

/// Lists nodes.
#[utoipa::path(get, path = "/api/v1/captures", responses((status = 200, body = [Capture])))]
async fn list_captures(State(api): State<ApiState>) -> Reply {
    let nodes = api.backend.overview().await?.nodes.into_iter();
    let captures =
        nodes.map(|node| Capture { id: node.id, is_owner: node.is_owner, address: node.address });
    Ok(json::reply(4, &captures.collect::<Vec<_>>()))
}

/// Lists the nodes that run each feed.
#[utoipa::path(get, path = "/api/v1/processors", responses((status = 200, body = [ProcessorListing])))]
async fn list_processors(State(api): State<ApiState>) -> Reply {
    Ok(json::reply(4, &api.backend.overview().await?.processors()))
}

/// Describes a feed's spans on one node.
#[utoipa::path(get, path = "/api/v1/processors/{id}/{capture_id}", params(("id" = String, Path), ("capture_id" = String, Path)), responses((status = 200, body = Processor)))]
async fn get_processor(State(api): State<ApiState>, Path(ids): Path<(String, String)>) -> Reply {
    let FeedId(id) = FeedId::new(&ids.0, None)?;
    check_id("capture_id", &ids.1)?;
    Ok(json::reply(4, &api.backend.overview().await?.processor(&id, &ids.1)?))
}

async fn accept(api: ApiState, command: Command) -> Accepted {
    api.execute(command).await?;
    Ok(StatusCode::ACCEPTED)
}
