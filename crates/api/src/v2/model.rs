//! The requests and replies of `/api/v2`, with TiCDC's fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::replica_config;
use crate::model::{FeedRequest, ResumeRequest, ts_time};
use crate::{CheckedTable, Failure, FeedInfo, Overview, split_id};

/// A new feed of tables, or the changes to a feed.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct ChangefeedConfig {
    pub changefeed_id: String,
    /// By default, `default`.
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
    #[serde(flatten)]
    pub upstream: Upstream,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct Upstream {
    /// Refused: a cluster of nodes has one source.
    pd_addrs: Vec<String>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct ResumeConfig {
    #[serde(flatten)]
    pub request: ResumeRequest,
    #[serde(flatten)]
    pub upstream: Upstream,
}

#[derive(Serialize, ToSchema)]
pub struct CheckedTables {
    /// They have no key. Only `ignore_ineligible_table` leaves them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ineligible_tables: Vec<CheckedTable>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub eligible_tables: Vec<CheckedTable>,
}

#[derive(Serialize, ToSchema)]
pub struct ProcessorTables {
    pub table_ids: Vec<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    total: usize,
    items: Vec<T>,
}

#[derive(Serialize, ToSchema)]
pub struct ServerStatus {
    /// The release of TiCDC whose API this is, then `+` and spanfeed's own.
    pub version: String,
    pub git_hash: String,
    pub id: String,
    pub cluster_id: String,
    pub pid: u32,
    pub is_owner: bool,
    /// 1 once it has been drained, and otherwise 0.
    pub liveness: u8,
}

#[derive(Serialize, ToSchema)]
pub struct ClusterCapture {
    pub id: String,
    pub is_owner: bool,
    pub address: String,
    pub cluster_id: String,
}

#[derive(Serialize, ToSchema)]
pub struct ClusterProcessor {
    pub namespace: String,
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
    namespace: String,
    id: String,
    state: &'static str,
    checkpoint_tso: u64,
    checkpoint_time: String,
    error: Option<RunningError>,
}

#[derive(Serialize, ToSchema)]
pub struct Changefeed {
    upstream_id: u64,
    namespace: String,
    id: String,
    /// Secrets are masked, here and in `config`.
    sink_uri: String,
    create_time: String,
    start_ts: u64,
    target_ts: u64,
    /// The settings that were given, and for a feed of tables TiCDC's defaults for others.
    #[schema(value_type = Object)]
    config: Map<String, Value>,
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
    /// The physical tables that it has rows of. Left out while the source does not name them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    table_ids: Vec<i64>,
    /// A span may hold many tables, or a part of one.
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
        self.upstream.refuse_other()?;
        Ok(FeedRequest {
            changefeed_id: self.changefeed_id,
            sink_uri: self.sink_uri,
            start_ts: self.start_ts,
            target_ts: self.target_ts,
            copy: self.copy,
            existing: self.existing,
            target_has_data: self.target_has_data,
            config: Some(replica_config::to_file(self.replica_config)),
            namespace: self.namespace,
            ..FeedRequest::default()
        })
    }
}

impl Upstream {
    pub fn refuse_other(&self) -> Result<(), Failure> {
        if !self.pd_addrs.is_empty() {
            return Err(Failure::parameter(
                "pd_addrs is not supported: a cluster of nodes has one source, so start nodes with \
                 that one as their --pd",
            ));
        }
        Ok(())
    }
}

impl Changefeed {
    /// `tables` are by node.
    pub fn add_tables(&mut self, mut tables: BTreeMap<String, Vec<i64>>) {
        for task in &mut self.task_status {
            task.table_ids = tables.remove(&task.capture_id).unwrap_or_default();
        }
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
        let (namespace, name) = split_id(id);
        ChangefeedListing {
            upstream_id: self.cluster_id,
            namespace: namespace.into(),
            id: name.into(),
            state: state(feed),
            checkpoint_tso: feed.checkpoint,
            checkpoint_time: ts_time(feed.checkpoint),
            error: error(feed),
        }
    }

    pub(super) fn changefeed(&self, id: &str) -> Result<Changefeed, Failure> {
        let feed = self.feed(id)?;
        let (namespace, name) = split_id(id);
        let task = |node: &str| CaptureTask {
            capture_id: node.into(),
            table_ids: Vec::new(),
            span_ids: feed.spans_on(node).map(|span| span.id).collect(),
        };
        Ok(Changefeed {
            upstream_id: self.cluster_id,
            namespace: namespace.into(),
            id: name.into(),
            sink_uri: feed.sink_uri.clone(),
            create_time: feed.created.to_string(),
            start_ts: feed.start_ts,
            target_ts: feed.target_ts,
            config: replica_config::from_file(&feed.config, feed.options.mode == "table"),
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
