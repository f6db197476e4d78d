//! TiKV-CDC's metadata, and the feeds of ours that do what its feeds did.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spanfeed_api::shapes::FeedRequest;
use spanfeed_api::{Failure, is_valid_id};
use spanfeed_cluster::{Fault, Feed, FeedState, new_uuid};
use spanfeed_core::{Ts, peer_pattern};
use spanfeed_engine::State;

use super::refusal;
use crate::admin::{self, Result, Sink};
use crate::config::stored::lower_names;

pub const PREFIX: &str = "/tikv/cdc/";
const INFO: &str = "/tikv/cdc/changefeed/info/";
const JOB: &str = "/tikv/cdc/job/";
const CAPTURE: &str = "/tikv/cdc/capture/";

/// Its keys at one revision.
pub struct Metadata(BTreeMap<String, Bytes>);

pub struct Imported {
    pub feed: Feed,
    /// What had to be respelled to keep its meaning.
    pub notes: Vec<String>,
}

/// Older records lack some fields, and have others.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Info {
    sink_uri: String,
    opts: Option<BTreeMap<String, String>>,
    create_time: String,
    start_ts: Ts,
    target_ts: u64,
    start_key: String,
    end_key: String,
    format: String,
    admin_job_type: u8,
    sort_engine: String,
    config: Option<Map<String, Value>>,
    state: String,
    error: Option<Fault>,
    creator_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Job {
    checkpoint_ts: Ts,
}

impl Metadata {
    pub fn new(pairs: Vec<(String, Bytes)>) -> Self {
        Self(pairs.into_iter().collect())
    }

    pub fn ids(&self) -> Vec<String> {
        self.0.keys().filter_map(|key| key.strip_prefix(INFO)).map(str::to_owned).collect()
    }

    pub fn has_nodes(&self) -> bool {
        self.0.keys().any(|key| key.starts_with(CAPTURE))
    }

    pub fn feed(&self, id: &str) -> Result<Imported> {
        let info: Info = self
            .record(INFO, id)?
            .filter(|_| is_valid_id(id))
            .ok_or_else(|| Failure::no_feed(id))?;
        let checkpoint =
            self.record::<Job>(JOB, id)?.map_or(info.start_ts, |job| job.checkpoint_ts);
        if info.start_ts == Ts::ZERO || checkpoint < info.start_ts {
            return Err(refusal("its start-ts is missing, or lies above its checkpoint"));
        }
        let (state, mut notes) = (info.state()?, Vec::new());
        let request = FeedRequest {
            sink_uri: sink_uri(&info.sink_uri, &mut notes),
            config: Some(config(info.config.unwrap_or_default(), &mut notes)?),
            // It copies these two from the URI, where they would outlive their removal.
            opts: info
                .opts
                .into_iter()
                .flatten()
                .filter(|(name, _)| !info.sink_uri.contains(&format!("{name}=")))
                .collect(),
            target_ts: info.target_ts,
            format: info.format,
            start_key: info.start_key,
            end_key: info.end_key,
            sort_engine: info.sort_engine,
            ..FeedRequest::default()
        };
        let mut definition = admin::define(&request, info.start_ts)?;
        (definition.created, definition.creator_version) = (info.create_time, info.creator_version);
        // Nothing fences TiKV-CDC, so its last writes may still be on their way.
        let at = State {
            start_ts: info.start_ts,
            clean: false,
            ..State::starting(admin::keys(&definition)?, checkpoint)
        };
        let mut feed = Feed::new(new_uuid(), definition, at, false);
        (feed.state, feed.error) = (state, info.error.filter(|_| state == FeedState::Failed));
        Sink::of(&feed)?;
        Ok(Imported { feed, notes })
    }

    /// The error never quotes the record, which may hold a password.
    fn record<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>> {
        let key = format!("{kind}{id}");
        let record = self.0.get(&key).map(|value| serde_json::from_slice(value)).transpose();
        record
            .map_err(|error| refusal(format_args!("{key} is damaged at column {}", error.column())))
    }
}

impl Info {
    fn state(&self) -> Result<FeedState> {
        Ok(match (&*self.state, self.admin_job_type) {
            ("stopped", _) | ("normal" | "", 1) => FeedState::Stopped,
            ("removed", _) | ("normal" | "", 3) => FeedState::Removed,
            ("finished", _) | ("normal" | "", 4) => FeedState::Finished,
            ("normal" | "" | "error", _) => FeedState::Normal,
            ("failed", _) => FeedState::Failed,
            (other, _) => return Err(refusal(format_args!("its state {other:?} is unknown"))),
        })
    }
}

/// Keeps only the parameters that TiKV-CDC acts on, since we act on more.
fn sink_uri(text: &str, notes: &mut Vec<String>) -> String {
    let (place, query) = text.split_once('?').unwrap_or((text, ""));
    let pairs = || {
        query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .filter(|(_, value)| !value.is_empty())
    };
    let get = |name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1);
    let scheme = place.split_once("://").map_or("", |(scheme, _)| scheme).to_ascii_lowercase();
    let is_kafka = scheme.starts_with("kafka");
    let acts = |name: &str| match name {
        "concurrency" | "ca-path" => !is_kafka,
        "cert-path" | "key-path" => !is_kafka && get("ca-path").is_some(),
        "cert" | "key" => is_kafka && get("ca").is_some(),
        "sasl-password" | "sasl-mechanism" => is_kafka && get("sasl-user").is_some(),
        "protocol" | "partition-num" | "replication-factor" | "auto-create-topic"
        | "max-message-bytes" | "max-batch-size" | "compression" | "kafka-version"
        | "kafka-client-id" | "ca" | "sasl-user" => is_kafka,
        _ => false,
    };
    let mut kept: Vec<(&str, &str)> = Vec::new();
    for (name, value) in pairs() {
        if acts(name) && kept.iter().all(|pair| pair.0 != name) {
            kept.push((name, value));
        } else {
            notes.push(format!("the sink's parameter {name} is left out: TiKV-CDC ignored it"));
        }
    }
    if is_kafka && !get("protocol").is_some_and(|name| name.eq_ignore_ascii_case("open-protocol")) {
        notes.push("the protocol becomes open-protocol, which is what TiKV-CDC wrote".into());
        kept.retain(|pair| pair.0 != "protocol");
        kept.push(("protocol", "open-protocol"));
    }
    let mut uri = place.to_owned();
    if scheme == "kafka+ssl" && get("ca").is_none() {
        notes.push("kafka+ssl:// becomes kafka://: without ca, TiKV-CDC used no TLS".into());
        uri.replace_range(..scheme.len(), "kafka");
    }
    for (index, (name, value)) in kept.into_iter().enumerate() {
        uri.extend([if index == 0 { "?" } else { "&" }, name, "=", value]);
    }
    uri
}

/// Only the filter has an effect. The protocol is in the URI by now.
fn config(theirs: Map<String, Value>, notes: &mut Vec<String>) -> Result<Map<String, Value>> {
    let mut config = lower_names(theirs);
    config
        .retain(|name, _| ["filter", "check-gc-safe-point", "enable-old-value"].contains(&&**name));
    for name in ["key-pattern", "value-pattern"] {
        let Some(Value::String(pattern)) =
            config.get_mut("filter").and_then(|filter| filter.get_mut(name))
        else {
            continue;
        };
        let rewritten = peer_pattern::rewrite(pattern)
            .map_err(|why| refusal(format_args!("invalid {name}: {why}")))?;
        if rewritten != *pattern {
            notes.push(format!("{name} {pattern} becomes {rewritten}, to match the same bytes"));
            *pattern = rewritten;
        }
    }
    if let Some(Value::Object(filter)) = config.get_mut("filter")
        && filter.get("value-pattern").is_some_and(|pattern| *pattern != "")
    {
        filter.insert("on-mismatch".into(), "drop".into());
        notes.push(
            "on-mismatch is drop, as in TiKV-CDC: a put that fails value-pattern leaves the key's older \
             value in the sink; `update --on-mismatch delete` removes the key instead"
                .into(),
        );
    }
    Ok(config)
}
