//! TiCDC's metadata, and the feeds of ours that do what its changefeeds did.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value};
use spanfeed_api::model::FeedRequest;
use spanfeed_api::{Failure, is_valid_feed_id, qualified_id, split_id};
use spanfeed_cluster::ticdc::{ROOT, TicdcFeed};
use spanfeed_cluster::{Feed, FeedState, RunningError, new_uuid};
use spanfeed_core::Ts;
use spanfeed_engine::State;
use spanfeed_node::admin::{self, Result};
use spanfeed_node::definition;
use spanfeed_sink::Connectors;

use super::{notes, settings};
use crate::import::imported::{Imported, read_record};

/// A changefeed that has failed with one of these holds no garbage. After any other it can be resumed.
const LOST_CODES: [&str; 3] =
    ["CDC:ErrGCTTLExceeded", "CDC:ErrSnapshotLostByGC", "CDC:ErrStartTsBeforeGC"];

/// The keys of one of its clusters, at one revision.
pub struct Metadata {
    cluster: String,
    pairs: BTreeMap<String, Bytes>,
}

/// What TiCDC's records do not say.
pub struct Origin<'a> {
    /// The id of the source's PD cluster.
    pub source_id: u64,
    /// TiCDC's `--tz`. If it is empty, the first node to run the feed gives it its own.
    pub zone: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Info {
    upstream_id: u64,
    sink_uri: String,
    create_time: String,
    start_ts: Ts,
    target_ts: u64,
    config: Option<Map<String, Value>>,
    state: String,
    error: Option<RunningError>,
    creator_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Status {
    checkpoint_ts: Ts,
    #[serde(default)]
    min_table_barrier_ts: Ts,
}

impl Metadata {
    pub fn prefix(cluster: &str) -> String {
        format!("{ROOT}{cluster}/")
    }

    pub fn new(cluster: &str, pairs: Vec<(String, Bytes)>) -> Self {
        Self { cluster: cluster.into(), pairs: pairs.into_iter().collect() }
    }

    pub fn ids(&self) -> Vec<String> {
        let prefix = Self::prefix(&self.cluster);
        let id_of = |key: &String| {
            let (namespace, name) = key.strip_prefix(&prefix)?.split_once("/changefeed/info/")?;
            Some(qualified_id(namespace, name))
        };
        self.pairs.keys().filter_map(id_of).collect()
    }

    pub fn feed(&self, connectors: &Connectors, id: &str, origin: &Origin) -> Result<Imported> {
        let (namespace, name) = split_id(id);
        let mut original = TicdcFeed {
            cluster: self.cluster.clone(),
            namespace: namespace.into(),
            name: name.into(),
            created: String::new(),
        };
        let key = original.key("info");
        let info: Info = match self.pairs.get(&key) {
            Some(value) if is_valid_feed_id(id) => read_record(&key, value)?,
            _ => return Err(Failure::no_feed(id)),
        };
        original.created.clone_from(&info.create_time);
        if ![0, origin.source_id].contains(&info.upstream_id) {
            let why = "it reads another cluster, as with --upstream-pd; create its feed there";
            return Err(Failure::refused("", why));
        }
        let key = original.key("status");
        let status = self.pairs.get(&key).map(|value| read_record::<Status>(&key, value));
        let resume_ts = status.transpose()?.map_or(info.start_ts, |it| it.resume_ts(info.start_ts));
        if resume_ts == Ts::ZERO {
            return Err(Failure::refused("", "its start-ts is missing"));
        }

        let mut notes = Vec::new();
        let state = info.state(&mut notes)?;
        let mut config = info.config.unwrap_or_default();
        let sink_uri = settings::respell(connectors, &info.sink_uri, &mut config, &mut notes)?;
        let request = FeedRequest {
            mode: "table".into(),
            sink_uri,
            config: Some(config),
            target_ts: info.target_ts,
            timezone: origin.zone.into(),
            ..FeedRequest::default()
        };
        let mut definition = admin::define(connectors, &request, info.start_ts.min(resume_ts))?;
        definition.created = info.create_time;
        definition.creator_version = info.creator_version;
        // Nothing fences TiCDC, so its last writes may still be on their way.
        let at =
            State { clean: false, ..State::starting(definition::keys(&definition)?, resume_ts) };
        let mut feed = Feed::new(new_uuid(), definition, at, false);
        feed.state = state;
        feed.imported_from = Some(original);
        if state == FeedState::Failed {
            feed.error = info.error;
        }
        notes.extend(notes::of_settings(&admin::validate(connectors, &feed)?));
        Ok(Imported { feed, notes })
    }
}

impl Status {
    /// TiCDC's checkpoint reaches a DDL before that has run, and the barrier passes it afterwards.
    /// Ours is at a DDL only once the sink has it.
    fn resume_ts(&self, start_ts: Ts) -> Ts {
        let may_await_ddl = self.min_table_barrier_ts <= self.checkpoint_ts;
        if may_await_ddl && self.checkpoint_ts > start_ts {
            self.checkpoint_ts.previous()
        } else {
            self.checkpoint_ts
        }
    }
}

impl Info {
    fn state(&self, notes: &mut Vec<String>) -> Result<FeedState> {
        let code = self.error.as_ref().map_or("", |error| &error.code);
        Ok(match &*self.state {
            "" | "normal" | "warning" | "pending" | "error" => FeedState::Normal,
            "stopped" => FeedState::Stopped,
            "finished" => FeedState::Finished,
            "removed" => FeedState::Removed,
            "failed" if LOST_CODES.contains(&code) => FeedState::Failed,
            "failed" => {
                notes.push(format!("it had failed with {code}, and comes paused"));
                FeedState::Stopped
            }
            other => {
                return Err(Failure::refused("", format_args!("its state {other:?} is unknown")));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ddl_at_the_checkpoint_is_sent_unless_the_barrier_has_passed_it() {
        let resume = |checkpoint, barrier| {
            Status { checkpoint_ts: Ts(checkpoint), min_table_barrier_ts: Ts(barrier) }
                .resume_ts(Ts(10))
                .0
        };
        assert_eq!(
            [resume(20, 20), resume(20, 0), resume(20, 21), resume(10, 10)],
            [19, 19, 20, 10]
        );
    }
}
