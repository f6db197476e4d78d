//! TiKV-CDC's metadata, and the feeds of ours that do what its feeds did.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spanfeed_api::model::FeedRequest;
use spanfeed_api::{Failure, is_valid_id};
use spanfeed_cluster::{Feed, FeedState, RunningError, new_uuid};
use spanfeed_core::Ts;
use spanfeed_engine::State;
use spanfeed_node::admin::{self, Result};
use spanfeed_node::definition;
use spanfeed_sink::Connectors;

use super::settings::{config, sink_uri};
use crate::import::imported::{Imported, read_record};

pub const PREFIX: &str = "/tikv/cdc/";
const INFO: &str = "/tikv/cdc/changefeed/info/";
const JOB: &str = "/tikv/cdc/job/";
const CAPTURE: &str = "/tikv/cdc/capture/";

/// Its keys at one revision.
pub struct Metadata(BTreeMap<String, Bytes>);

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
    error: Option<RunningError>,
    creator_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FeedStatus {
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

    pub fn feed(&self, connectors: &Connectors, id: &str) -> Result<Imported> {
        let info: Info = match self.record(INFO, id)? {
            Some(info) if is_valid_id(id) => info,
            _ => return Err(Failure::no_feed(id)),
        };
        let checkpoint =
            self.record::<FeedStatus>(JOB, id)?.map_or(info.start_ts, |job| job.checkpoint_ts);
        if info.start_ts == Ts::ZERO || checkpoint < info.start_ts {
            return Err(Failure::refused(
                "",
                "its start-ts is missing, or lies above its checkpoint",
            ));
        }
        let state = info.state()?;
        let mut notes = Vec::new();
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
        let mut definition = admin::define(connectors, &request, info.start_ts)?;
        definition.created = info.create_time;
        definition.creator_version = info.creator_version;
        // Nothing fences TiKV-CDC, so its last writes may still be on their way.
        let at = State {
            start_ts: info.start_ts,
            clean: false,
            ..State::starting(definition::keys(&definition)?, checkpoint)
        };
        let mut feed = Feed::new(new_uuid(), definition, at, false);
        feed.state = state;
        if state == FeedState::Failed {
            feed.error = info.error;
        }
        admin::validate(connectors, &feed)?;
        Ok(Imported { feed, notes })
    }

    fn record<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>> {
        let key = format!("{kind}{id}");
        self.0.get(&key).map(|value| read_record(&key, value)).transpose()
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
            (other, _) => {
                return Err(Failure::refused("", format_args!("its state {other:?} is unknown")));
            }
        })
    }
}
