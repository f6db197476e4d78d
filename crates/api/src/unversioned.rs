//! TiKV-CDC's routes outside `/api/v1`. They take forms, answer errors in plain text, and are never
//! forwarded.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use serde::Serialize;

use crate::request::check_id;
use crate::state::ApiState;
use crate::{Command, Failure, FeedInfo, json, paths};

type Reply = Result<Response, PlainTextFailure>;

pub(crate) fn routes() -> Router<ApiState> {
    Router::new()
        .route("/status", get(status))
        .route("/debug/info", get(debug_info))
        .route("/swagger/{*page}", get(Redirect::temporary(paths::OPENAPI)))
        .route("/admin/log", post(set_log_level))
        .route("/capture/owner/admin", post(admin))
        .route("/capture/owner/changefeed/query", post(query))
        .route("/capture/owner/resign", post(resign))
        .route("/capture/owner/rebalance_trigger", post(rebalance))
        .route("/capture/owner/move_keyspan", post(move_span))
}

async fn status(State(api): State<ApiState>) -> Response {
    json::reply(1, &api.backend.status())
}

async fn debug_info(State(api): State<ApiState>) -> Reply {
    let mut text =
        format!("*** node ***\n{}\n\n*** etcd ***\n", json::text(0, &api.backend.status()));
    for (key, value) in api.backend.metadata().await? {
        let _ = writeln!(text, "{key}\n\t{value}");
    }
    Ok(text.into_response())
}

async fn set_log_level(State(api): State<ApiState>, body: Bytes) -> Reply {
    let level = serde_json::from_slice::<String>(&body)
        .map_err(|_| Failure::parameter("the body must be a JSON string, such as \"debug\""))?;
    api.set_log_level(&level)?;
    Ok(json::reply(1, &serde_json::Map::new()))
}

async fn admin(State(api): State<ApiState>, form: Form) -> Reply {
    require_owner(&api)?;
    let id = form.id("cf-id")?;
    let command = match form.get("admin-job") {
        "1" => Command::Pause(id),
        "2" => Command::Resume(id, Default::default()),
        "3" => Command::Remove(id),
        other => return Err(Failure::parameter(format!("invalid admin job type: {other}")).into()),
    };
    let force = form.get("force-remove").to_ascii_lowercase();
    if !["", "1", "t", "true", "0", "f", "false"].contains(&&*force) {
        return Err(Failure::parameter(format!("invalid force remove option: {force}")).into());
    }
    match api.execute(command).await {
        Err(failure) if !failure.is("ErrChangeFeedNotExists") => Err(failure.into()),
        _ => Ok(done()),
    }
}

async fn query(State(api): State<ApiState>, form: Form) -> Reply {
    let id = form.id("cf-id")?;
    let overview = api.backend.overview().await?;
    Ok(json::reply(1, &overview.feeds.get(&id).map(FeedInfo::summary).unwrap_or_default()))
}

async fn resign(State(api): State<ApiState>) -> Reply {
    require_owner(&api)?;
    api.execute(Command::Resign).await?;
    Ok(done())
}

async fn rebalance(State(api): State<ApiState>, form: Form) -> Reply {
    require_owner(&api)?;
    api.execute(Command::Rebalance(form.id("cf-id")?)).await?;
    Ok(done())
}

async fn move_span(State(api): State<ApiState>, form: Form) -> Reply {
    require_owner(&api)?;
    let feed = form.id("cf-id")?;
    let node = form.id("target-cp-id")?;
    let span = form.get("keyspan-id");
    let span =
        span.parse().map_err(|_| Failure::parameter(format!("invalid keyspan-id: {span}")))?;
    api.execute(Command::Move { feed, span, node }).await?;
    Ok(done())
}

fn require_owner(api: &ApiState) -> Result<(), Failure> {
    if !api.backend.status().is_owner {
        return Err(Failure::internal("ErrNotOwner", "this capture is not a owner"));
    }
    Ok(())
}

fn done() -> Response {
    #[derive(Serialize)]
    struct Done {
        status: bool,
        message: &'static str,
    }
    json::reply(1, &Done { status: true, message: "" })
}

/// Parameters from the query and the body, which wins.
struct Form(BTreeMap<String, String>);

impl Form {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }

    fn id(&self, name: &str) -> Result<String, Failure> {
        let id = self.get(name);
        check_id(name, id)?;
        Ok(id.to_owned())
    }
}

impl FromRequest<ApiState> for Form {
    type Rejection = <Bytes as FromRequest<ApiState>>::Rejection;

    async fn from_request(request: Request, api: &ApiState) -> Result<Self, Self::Rejection> {
        let query = request.uri().query().unwrap_or_default().to_owned();
        let body = Bytes::from_request(request, api).await?;
        let pairs = form_urlencoded::parse(query.as_bytes()).chain(form_urlencoded::parse(&body));
        Ok(Self(pairs.map(|(name, value)| (name.into_owned(), value.into_owned())).collect()))
    }
}

struct PlainTextFailure(Failure);

impl From<Failure> for PlainTextFailure {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

impl IntoResponse for PlainTextFailure {
    fn into_response(self) -> Response {
        self.0.into_text()
    }
}
