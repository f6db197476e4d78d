//! The routes of `/api/v2` for feeds.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::model::{
    self, Changefeed, ChangefeedConfig, ChangefeedListing, ChangefeedStatus, CheckedTables, List,
    ResumeConfig,
};
use super::replies::{Reply, done, reply};
use super::synced::Synced;
use crate::request::{FeedId, check_id, namespace, parameter, read, read_optional};
use crate::state::ApiState;
use crate::{Command, Failure, qualified_id, split_id};

const STATES: [&str; 8] =
    ["all", "normal", "warning", "pending", "stopped", "failed", "finished", "removed"];
/// TiCDC's code for a mistake in a feed's settings that has no code of its own.
const BAD_SETTINGS: &str = "ErrInvalidReplicaConfig";
/// A feed is described without its tables if the source does not name them in this time.
const TABLES_TIMEOUT: Duration = Duration::from_secs(2);

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(list_changefeeds, create_changefeed))
        .routes(routes!(get_changefeed, update_changefeed, remove_changefeed))
        .routes(routes!(changefeed_meta_info))
        .routes(routes!(changefeed_status))
        .routes(routes!(changefeed_synced))
        .routes(routes!(pause_changefeed))
        .routes(routes!(resume_changefeed))
        .routes(routes!(verify_table))
}

/// Lists feeds.
#[utoipa::path(
    get,
    path = "/api/v2/changefeeds",
    params(("state" = Option<String>, Query, description = "A state, or `all`. By default, all but `finished`"), ("namespace" = Option<String>, Query)),
    responses((status = 200, body = List<ChangefeedListing>))
)]
async fn list_changefeeds(State(api): State<ApiState>, RawQuery(query): RawQuery) -> Reply {
    let asked = parameter(query.as_deref(), "state").to_ascii_lowercase();
    if !asked.is_empty() && !STATES.contains(&&*asked) {
        return Err(Failure::parameter(format!("state must be one of {}", STATES.join(", "))));
    }
    let wanted =
        |state| asked == "all" || asked == state || (asked.is_empty() && state != "finished");
    let namespace = namespace(query.as_deref())?;
    let overview = api.backend.overview().await?;
    let feeds = overview.feeds.iter();
    let feeds =
        feeds.filter(|(id, feed)| split_id(id).0 == namespace && wanted(model::state(feed)));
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
    let id = qualified_id(&request.namespace, &request.changefeed_id);
    api.execute(Command::Create(request.into())).await.map_err(|it| it.or_code(BAD_SETTINGS))?;
    reply(&api.backend.overview().await?.changefeed(&id)?)
}

/// Describes a feed.
#[utoipa::path(get, path = "/api/v2/changefeeds/{id}", params(("id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200, body = Changefeed)))]
async fn get_changefeed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    let mut changefeed = api.backend.overview().await?.changefeed(&id)?;
    if let Ok(Ok(tables)) = tokio::time::timeout(TABLES_TIMEOUT, api.tables.table_ids(id)).await {
        changefeed.add_tables(tables);
    }
    reply(&changefeed)
}

/// The same. Unlike TiCDC's, it masks secrets too.
#[utoipa::path(get, path = "/api/v2/changefeeds/{id}/meta_info", params(("id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200, body = Changefeed)))]
async fn changefeed_meta_info(api: State<ApiState>, id: FeedId) -> Reply {
    get_changefeed(api, id).await
}

/// Changes the settings that are given, of a feed that is stopped or has failed.
#[utoipa::path(put, path = "/api/v2/changefeeds/{id}", params(("id" = String, Path), ("namespace" = Option<String>, Query)), request_body = ChangefeedConfig, responses((status = 200, body = Changefeed)))]
async fn update_changefeed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Reply {
    let request = read::<ChangefeedConfig>(&body)?.into_request()?;
    match api.execute(Command::Update(id.clone(), request.into())).await {
        Err(failure) if !failure.is_unchanged() => return Err(failure),
        _ => {}
    }
    reply(&api.backend.overview().await?.changefeed(&id)?)
}

/// Removes a feed, if there is one.
#[utoipa::path(delete, path = "/api/v2/changefeeds/{id}", params(("id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200)))]
async fn remove_changefeed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    match api.execute(Command::Remove(id)).await {
        Err(failure) if !failure.is("ErrChangeFeedNotExists") => Err(failure),
        _ => done(),
    }
}

/// A feed's state and progress.
#[utoipa::path(get, path = "/api/v2/changefeeds/{id}/status", params(("id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200, body = ChangefeedStatus)))]
async fn changefeed_status(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    reply(&ChangefeedStatus::of(api.backend.overview().await?.feed(&id)?))
}

/// Whether a feed has delivered all, once its source takes no more writes.
#[utoipa::path(get, path = "/api/v2/changefeeds/{id}/synced", params(("id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200, body = Synced)))]
async fn changefeed_synced(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    let overview = api.backend.overview().await?;
    let feed = overview.feed(&id)?;
    if feed.options.mode != "table" {
        return Err(Failure::parameter("this is a feed of keys; use `changefeed wait`"));
    }
    reply(&Synced::of(feed, api.backend.now().await?))
}

/// Pauses a feed.
#[utoipa::path(post, path = "/api/v2/changefeeds/{id}/pause", params(("id" = String, Path), ("namespace" = Option<String>, Query)), responses((status = 200)))]
async fn pause_changefeed(State(api): State<ApiState>, FeedId(id): FeedId) -> Reply {
    api.execute(Command::Pause(id)).await?;
    done()
}

/// Resumes a feed from its checkpoint.
#[utoipa::path(post, path = "/api/v2/changefeeds/{id}/resume", params(("id" = String, Path), ("namespace" = Option<String>, Query)), request_body = Option<ResumeConfig>, responses((status = 200)))]
async fn resume_changefeed(State(api): State<ApiState>, FeedId(id): FeedId, body: Bytes) -> Reply {
    let ResumeConfig { request, upstream } = read_optional(&body)?;
    upstream.refuse_other()?;
    api.execute(Command::Resume(id, request)).await?;
    done()
}

/// The tables that a new feed's rules would choose, and which of them have no key.
#[utoipa::path(post, path = "/api/v2/verify_table", request_body = ChangefeedConfig, responses((status = 200, body = CheckedTables)))]
async fn verify_table(State(api): State<ApiState>, body: Bytes) -> Reply {
    let request = read::<ChangefeedConfig>(&body)?.into_request()?;
    let tables = api.tables.check_tables(request).await.map_err(|it| it.or_code(BAD_SETTINGS))?;
    let (eligible_tables, ineligible_tables) = tables.into_iter().partition(|table| table.has_key);
    reply(&CheckedTables { ineligible_tables, eligible_tables })
}
