//! The requests and replies of `/api/v2`, with TiCDC's fields.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::model::{FeedRequest, ts_time};
use crate::{Failure, FeedInfo, Overview};

/// TiCDC's one namespace, and its name for a cluster of nodes.
pub const DEFAULT: &str = "default";

/// A new feed of tables, or the changes to a feed.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct ChangefeedConfig {
    pub changefeed_id: String,
    /// Only `default`.
    pub namespace: String,
    pub sink_uri: String,
    pub start_ts: u64,
    pub target_ts: u64,
    /// The TOML file's settings, with underscores for hyphens.
    #[schema(value_type = Object)]
    pub replica_config: Map<String, Value>,
    /// Create the tables and send their rows first.
    pub copy: bool,
    /// `keep` lets a copy write into tables that have rows.
    pub existing: String,
    /// In an update, says that the target holds all that the feed would have delivered so far under its new settings.
    pub target_has_data: bool,
    /// Refused: a cluster of nodes has one source.
    pub pd_addrs: Vec<String>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct ResumeConfig {
    /// Refused, since it would skip changes.
    pub overwrite_checkpoint_ts: u64,
    /// The ts of each DDL that the feed is to go on without.
    pub skip_ddl: Vec<u64>,
    /// The target has been replaced by one that holds all that the feed has delivered.
    pub target_has_data: bool,
}

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    total: usize,
    items: Vec<T>,
}

#[derive(Serialize, ToSchema)]
pub struct ServerStatus {
    pub version: String,
    pub git_hash: String,
    pub id: String,
    pub cluster_id: &'static str,
    pub pid: u32,
    pub is_owner: bool,
    /// Always 0.
    pub liveness: u8,
}

#[derive(Serialize, ToSchema)]
pub struct ClusterCapture {
    pub id: String,
    pub is_owner: bool,
    pub address: String,
    pub cluster_id: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct ClusterProcessor {
    pub namespace: &'static str,
    pub changefeed_id: String,
    pub capture_id: String,
}

#[derive(Serialize, ToSchema)]
pub struct Tso {
    /// Unix milliseconds.
    pub timestamp: u64,
    pub logic_time: u64,
}

#[derive(Serialize, ToSchema)]
pub struct RunningError {
    time: Option<String>,
    addr: String,
    code: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
pub struct ChangefeedListing {
    upstream_id: u64,
    namespace: &'static str,
    id: String,
    state: &'static str,
    checkpoint_tso: u64,
    checkpoint_time: String,
    error: Option<RunningError>,
}

#[derive(Serialize, ToSchema)]
pub struct Changefeed {
    upstream_id: u64,
    namespace: &'static str,
    id: String,
    /// Secrets are masked, here and in `config`.
    sink_uri: String,
    create_time: String,
    start_ts: u64,
    target_ts: u64,
    /// The settings that were given.
    #[schema(value_type = Object)]
    config: Value,
    state: &'static str,
    error: Option<RunningError>,
    creator_version: String,
    resolved_ts: u64,
    checkpoint_ts: u64,
    checkpoint_time: String,
    task_status: Vec<CaptureTask>,
}

#[derive(Serialize, ToSchema)]
pub struct CaptureTask {
    capture_id: String,
    /// Spans, which may each hold many tables or a part of one, stand in for TiCDC's `table_ids`.
    span_ids: Vec<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct ChangefeedStatus {
    state: &'static str,
    resolved_ts: u64,
    checkpoint_ts: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<RunningError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_warning: Option<RunningError>,
}

impl ChangefeedConfig {
    pub fn into_request(self) -> Result<FeedRequest, Failure> {
        check_namespace(&self.namespace)?;
        if !self.pd_addrs.is_empty() {
            return Err(Failure::parameter(
                "pd_addrs is not supported: a cluster of nodes has one source",
            ));
        }
        Ok(FeedRequest {
            changefeed_id: self.changefeed_id,
            sink_uri: self.sink_uri,
            start_ts: self.start_ts,
            target_ts: self.target_ts,
            copy: self.copy,
            existing: self.existing,
            target_has_data: self.target_has_data,
            config: rename_members(self.replica_config.into(), '_', "-").as_object().cloned(),
            ..FeedRequest::default()
        })
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = Vec::from_iter(items);
        Self { total: items.len(), items }
    }
}

impl Overview {
    pub(super) fn listing(&self, id: &str, feed: &FeedInfo) -> ChangefeedListing {
        ChangefeedListing {
            upstream_id: self.cluster_id,
            namespace: DEFAULT,
            id: id.into(),
            state: state(feed),
            checkpoint_tso: feed.checkpoint,
            checkpoint_time: ts_time(feed.checkpoint),
            error: error(feed),
        }
    }

    pub(super) fn changefeed(&self, id: &str) -> Result<Changefeed, Failure> {
        let feed = self.feed(id)?;
        let task = |node: &str| CaptureTask {
            capture_id: node.into(),
            span_ids: feed.spans_on(node).map(|span| span.id).collect(),
        };
        Ok(Changefeed {
            upstream_id: self.cluster_id,
            namespace: DEFAULT,
            id: id.into(),
            sink_uri: feed.sink_uri.clone(),
            create_time: feed.created.to_string(),
            start_ts: feed.start_ts,
            target_ts: feed.target_ts,
            config: rename_members(feed.config.clone(), '-', "_"),
            state: state(feed),
            error: error(feed),
            creator_version: feed.creator_version.clone(),
            resolved_ts: feed.resolved,
            checkpoint_ts: feed.checkpoint,
            checkpoint_time: ts_time(feed.checkpoint),
            task_status: self.task_nodes(feed).map(task).collect(),
        })
    }
}

impl ChangefeedStatus {
    pub fn of(feed: &FeedInfo) -> Self {
        let state = state(feed);
        let (last_error, last_warning) =
            if state == "warning" { (None, error(feed)) } else { (error(feed), None) };
        Self {
            state,
            resolved_ts: feed.resolved,
            checkpoint_ts: feed.checkpoint,
            last_error,
            last_warning,
        }
    }
}

/// TiCDC has another word for a feed that is being retried, or whose sink has stalled.
pub fn state(feed: &FeedInfo) -> &'static str {
    match feed.state {
        "error" => "warning",
        "normal" if feed.error.is_some() => "warning",
        state => state,
    }
}

pub fn check_namespace(name: &str) -> Result<(), Failure> {
    if !["", DEFAULT].contains(&name) {
        return Err(Failure::parameter("namespace is not supported: there is only default"));
    }
    Ok(())
}

fn error(feed: &FeedInfo) -> Option<RunningError> {
    let time =
        feed.error_history.last().and_then(|&ms| jiff::Timestamp::from_millisecond(ms as i64).ok());
    feed.error.clone().map(|it| RunningError {
        time: time.map(|it| it.to_string()),
        addr: it.addr,
        code: it.code,
        message: it.message,
    })
}

/// Renames members at any depth, and drops those that are null.
fn rename_members(value: Value, from: char, to: &str) -> Value {
    match value {
        Value::Array(items) => {
            items.into_iter().map(|item| rename_members(item, from, to)).collect()
        }
        Value::Object(members) => {
            let given = members.into_iter().filter(|(_, value)| !value.is_null());
            given
                .map(|(name, value)| (name.replace(from, to), rename_members(value, from, to)))
                .collect()
        }
        other => other,
    }
}
