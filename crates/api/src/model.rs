//! Requests and replies. TiKV-CDC's fields come first and in its order; ours follow them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use spanfeed_core::Ts;
use utoipa::{IntoParams, ToSchema};

use crate::table_model::Verification;

/// A new feed, or the changes to one. Zero, empty and null all mean "not given".
#[derive(Clone, Default, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct FeedRequest {
    /// Letters and digits, with single hyphens between them; at most 128 bytes.
    pub changefeed_id: String,
    /// `tikv://PD[,PD]`, `kafka://BROKER[,BROKER]/TOPIC?protocol=...`, `pulsar://BROKER/TOPIC?protocol=...`, `mysql://USER:PASSWORD@HOST:PORT`, `redo://STORAGE` or `blackhole://`.
    pub sink_uri: String,
    /// Changes after this ts are delivered. By default, none from now on is missed.
    pub start_ts: u64,
    /// The feed finishes once everything up to this ts is delivered. The largest number means never.
    pub target_ts: u64,
    /// How the keys are spelled: `hex` (the default), `raw` or `escaped`.
    pub format: String,
    pub start_key: String,
    pub end_key: String,
    /// `unified` or `memory`. It has no effect.
    pub sort_engine: String,
    /// The zone that a table feed shows TIMESTAMP values in. By default, that of the owner when the feed is created.
    pub timezone: String,
    /// The `[sink]` table of a feed's TOML file.
    #[schema(value_type = Option<Object>)]
    pub sink_config: Option<Map<String, Value>>,
    /// `raw` (the default), `txn` or `table`.
    pub mode: String,
    /// The name of the source's keyspace.
    pub keyspace: String,
    /// Deliver the existing data first. In an update, deliver it again.
    pub copy: bool,
    /// What a copy does with keys that a TiKV target has already: `keep` or `replace`.
    pub existing: String,
    /// In an update, says that the target holds all that the feed would have delivered so far under its new settings.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub target_has_data: bool,
    /// `eager` or `ordered`.
    pub delivery: String,
    /// Changes a second (`5000`), bytes a second (`10MiB`) or `none`.
    #[serde(deserialize_with = "text_or_number")]
    pub rate_limit: String,
    pub filter: FilterRequest,
    /// A whole TOML file as an object. The other fields win over it.
    #[schema(value_type = Option<Object>)]
    pub config: Option<Map<String, Value>>,
    /// Parameters for the sink, where its URI lacks them: `concurrency` and `max-batch-size`.
    pub opts: BTreeMap<String, String>,
    /// Check only the syntax of the sink's settings, and do not reach it.
    pub no_check: bool,
    /// For a new feed. Outside `default`, other routes know the feed as `NAMESPACE.ID`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

/// An empty string removes a condition.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FilterRequest {
    #[serde(alias = "key-prefix")]
    pub key_prefix: Option<String>,
    #[serde(alias = "key-pattern")]
    pub key_pattern: Option<String>,
    #[serde(alias = "value-pattern")]
    pub value_pattern: Option<String>,
    /// What becomes of a put that fails `value_pattern`: `delete` (the default) or `drop`.
    #[serde(alias = "on-mismatch")]
    pub on_mismatch: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct ResumeRequest {
    /// Makes a feed of tables that does not run go on from this ts, and not from its checkpoint. A later one leaves out the changes between.
    pub overwrite_checkpoint_ts: u64,
    /// The ts of each DDL that a feed of tables is to go on without.
    pub skip_ddl: Vec<u64>,
    /// The target has been replaced by one that holds all that the feed has delivered.
    pub target_has_data: bool,
}

/// What to copy again: keys, by default all of the feed's, or else tables.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResyncRequest {
    /// How the keys are spelled: `hex` (the default), `raw` or `escaped`.
    pub format: String,
    pub start_key: String,
    pub end_key: String,
    /// For a feed of tables, those to empty and copy. Each is written like an entry of `filter.rules`.
    pub tables: Vec<String>,
}

/// Which changes to watch. Empty means "not given".
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WatchRequest {
    /// `raw` (the default), `txn` or `table`.
    pub mode: String,
    /// The name of the source's keyspace.
    pub keyspace: String,
    /// Only keys that start with this text, in which `\xHH` is a byte.
    pub prefix: String,
    /// How `start_key` and `end_key` are spelled: `hex` (the default), `raw` or `escaped`.
    pub format: String,
    pub start_key: String,
    pub end_key: String,
    /// Chooses tables as an entry of `filter.rules` does, and can be repeated. By default, all are chosen.
    pub rule: Vec<String>,
    /// The zone that TIMESTAMP values are shown in. The default is UTC.
    pub timezone: String,
    /// Changes after this ts are sent. `Last-Event-ID` wins over it. By default, none from now on is missed.
    pub start_ts: u64,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct MoveRequest {
    pub capture_id: String,
    pub keyspan_id: u64,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct LogRequest {
    /// `debug`, `info`, `warn` or `error`.
    pub log_level: String,
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub git_hash: String,
    pub id: String,
    pub pid: u32,
    pub is_owner: bool,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct FeedError {
    /// The node where it happened.
    pub addr: String,
    pub code: String,
    pub message: String,
}

/// A feed in the older routes and the command line.
#[derive(Default, Serialize, ToSchema)]
pub struct Summary {
    pub state: String,
    pub tso: u64,
    pub checkpoint: String,
    pub error: Option<FeedError>,
}

#[derive(Serialize, ToSchema)]
pub struct FeedListing {
    pub id: String,
    pub state: String,
    pub checkpoint_tso: u64,
    pub checkpoint_time: String,
    pub error: Option<FeedError>,
}

#[derive(Serialize, ToSchema)]
pub struct FeedDetail {
    pub id: String,
    /// Secrets are masked.
    pub sink_uri: String,
    pub create_time: String,
    pub start_ts: u64,
    pub resolved_ts: u64,
    pub target_ts: u64,
    pub checkpoint_tso: u64,
    pub checkpoint_time: String,
    pub sort_engine: String,
    pub state: String,
    pub error: Option<FeedError>,
    /// When the latest errors came, in Unix milliseconds.
    pub error_history: Option<Vec<u64>>,
    /// Always empty.
    pub creator_version: String,
    pub task_status: Vec<Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<Lock>,
    /// Left out until the feed has compared its target with its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    #[serde(flatten)]
    pub options: FeedOptions,
}

/// The oldest live transaction that holds a feed back.
#[derive(Clone, Serialize, ToSchema)]
pub struct Lock {
    /// One of its keys, with C's escapes.
    pub key: String,
    /// As a string, since JSON readers would round it.
    pub start_ts: String,
    pub age_seconds: f64,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct FeedOptions {
    pub format: String,
    pub start_key: String,
    pub end_key: String,
    pub mode: String,
    pub keyspace: String,
    pub copy: bool,
    /// Whether a copy or a resync is under way.
    pub copying: bool,
    pub delivery: String,
    pub rate_limit: Option<String>,
    pub filter: FilterRequest,
}

#[derive(Serialize, ToSchema)]
pub struct Task {
    pub capture_id: String,
    pub keyspan_ids: Vec<u64>,
    /// Always empty.
    pub keyspan_operations: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
pub struct Capture {
    pub id: String,
    pub is_owner: bool,
    pub address: String,
}

#[derive(Serialize, ToSchema)]
pub struct ProcessorListing {
    pub changefeed_id: String,
    pub capture_id: String,
}

/// One feed's spans on one node.
#[derive(Serialize, ToSchema)]
pub struct Processor {
    pub checkpoint_ts: u64,
    pub resolved_ts: u64,
    pub keyspans: Option<BTreeMap<u64, Keyspan>>,
    /// Changes that the sink has taken from these spans.
    pub count: u64,
    pub error: Option<FeedError>,
}

#[derive(Serialize, ToSchema)]
pub struct Keyspan {
    #[serde(rename = "start-ts")]
    pub start_ts: u64,
    /// In base64, as is `end`. A raw feed's keys have the keyspace's prefix.
    pub start: String,
    pub end: String,
}

pub(crate) fn ts_time(ts: u64) -> String {
    local_time(Timestamp::from_millisecond(Ts(ts).unix_ms() as i64).unwrap_or(Timestamp::MAX))
}

pub(crate) fn local_time(instant: Timestamp) -> String {
    instant.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    })
}
