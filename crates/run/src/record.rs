//! `checkpoint.json`: which feed a data directory belongs to, and how far that has got.
//!
//! This is a stored format. Keys are hex. Timestamps and ids are strings, except in the copies of tables.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use spanfeed_core::identity::{Identity, Target};
use spanfeed_core::{FilterConfig, Mode, OnMismatch, Progress, Span, Ts, text_file};
use spanfeed_engine::{CopyPlan, CopyRequest, State};
use spanfeed_feed::identity::target_label;
use spanfeed_sink::Properties;

const VERSION: u64 = 1;
/// While tables are being copied. A reader that knows only [`VERSION`] would leave them half done.
const VERSION_WITH_COPIES: u64 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: String,
    pub key: Key,
    pub state: State,
    /// The target ts of the last run, if it had one.
    pub target_ts: Option<Ts>,
    /// `--existing replace` has yet to empty the target.
    pub replacing: bool,
    /// Its file decides whether it carries tables without a key. A feed of tables that was stored
    /// without this left them out unless it was forced, and goes on so.
    pub keyless_by_default: bool,
}

/// The part of a feed's identity that names its default directory. The whole is among its pins.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Key {
    pub cluster_id: String,
    #[serde(default, skip_serializing_if = "Mode::is_raw")]
    pub mode: Mode,
    pub keyspace_id: u32,
    pub start_key: String,
    pub end_key: String,
    pub filter: FilterConfig,
    pub sink: String,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    id: String,
    identity: Key,
    start_ts: String,
    copy_ts: String,
    target_ts: Option<String>,
    /// Each range's first key, and its checkpoint. It ends where the next starts.
    ranges: Vec<(String, String)>,
    clean: bool,
    replacing: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keyless_by_default: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    copy_requests: Vec<CopyRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    copy_plan: Option<CopyPlan>,
}

impl Record {
    /// As much of the feed's identity as this file tells. The file joins a target's name and id, so
    /// they can be told apart only for the `sink_name` that is expected.
    pub fn identity(&self, sink_name: &str) -> Identity {
        let key = &self.key;
        let (name, id) = match key.sink.strip_prefix(&format!("{sink_name} ")) {
            Some(id) => (sink_name.into(), Some(id.into())),
            None => (key.sink.clone(), None),
        };
        Identity {
            cluster_id: key.cluster_id.parse().unwrap_or_default(),
            mode: key.mode,
            keyspace_id: key.keyspace_id,
            range: self.state.progress.span(),
            filter: key.filter.clone(),
            tables: None,
            messages: None,
            target: Target { name, address: String::new(), id },
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let range = |(span, ts): &(Span, Ts)| (hex::encode(&span.start), ts.to_string());
        let feed = serde_json::json!(Stored {
            id: self.id.clone(),
            identity: self.key.clone(),
            start_ts: self.state.start_ts.to_string(),
            copy_ts: self.state.copy_ts.to_string(),
            target_ts: self.target_ts.map(|ts| ts.to_string()),
            ranges: self.state.progress.ranges().iter().map(range).collect(),
            clean: self.state.clean,
            replacing: self.replacing,
            keyless_by_default: self.keyless_by_default,
            copy_requests: self.state.copy_requests.clone(),
            copy_plan: self.state.copies_tables().then(|| self.state.copy_plan.clone()),
        });
        let version = if self.state.copies_tables() { VERSION_WITH_COPIES } else { VERSION };
        let file =
            serde_json::json!({ "version": version, "crc32c": checksum(&feed), "feed": feed });
        format!("{file:#}\n").into_bytes()
    }

    /// The error says what is wrong with the file.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let damaged = |why: &dyn std::fmt::Display| format!("is damaged ({why})");
        let bytes = text_file::text(bytes);
        let file: Value = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        let field = |name| file.get(name).unwrap_or(&Value::Null);
        match field("version").as_u64() {
            Some(VERSION | VERSION_WITH_COPIES) => {}
            Some(version) if version > VERSION_WITH_COPIES => {
                return Err(format!("has format version {version}, which needs a newer spanfeed"));
            }
            _ => return Err(damaged(&"it has no version")),
        }
        if *field("crc32c") != checksum(field("feed")) {
            return Err(damaged(&"its checksum is wrong"));
        }
        let stored = Stored::deserialize(field("feed")).map_err(|error| damaged(&error))?;
        stored.into_record().ok_or_else(|| damaged(&"a key or timestamp is malformed"))
    }
}

impl Stored {
    fn into_record(self) -> Option<Record> {
        let ts = |text: &String| text.parse().ok().map(Ts);
        let ends =
            self.ranges.iter().skip(1).map(|(start, _)| start).chain([&self.identity.end_key]);
        let range = |((start, checkpoint), end): (&(String, String), &String)| {
            Some((Span::new(hex::decode(start).ok()?, hex::decode(end).ok()?), ts(checkpoint)?))
        };
        let progress = Progress::from_ranges(
            self.ranges.iter().zip(ends).map(range).collect::<Option<Vec<_>>>()?,
        )?;
        let state = State {
            start_ts: ts(&self.start_ts)?,
            copy_ts: ts(&self.copy_ts)?,
            progress,
            clean: self.clean,
            copy_requests: self.copy_requests,
            copy_plan: self.copy_plan.unwrap_or_default(),
        };
        let target_ts = match &self.target_ts {
            Some(text) => Some(ts(text)?),
            None => None,
        };
        Some(Record {
            id: self.id,
            key: self.identity,
            state,
            target_ts,
            replacing: self.replacing,
            keyless_by_default: self.keyless_by_default,
        })
    }
}

impl Key {
    pub fn of(identity: &Identity, sink: &Properties) -> Self {
        let mut filter = identity.filter.clone();
        // The name of a default directory has `drop` for a filter that does not say.
        filter.on_mismatch.get_or_insert(OnMismatch::Drop);
        Self {
            cluster_id: identity.cluster_id.to_string(),
            mode: identity.mode,
            keyspace_id: identity.keyspace_id,
            start_key: hex::encode(&identity.range.start),
            end_key: hex::encode(identity.range.end.as_deref().unwrap_or_default()),
            filter,
            sink: target_label(&identity.target, sink),
        }
    }

    /// A name for a directory of its own.
    pub fn fingerprint(&self, sink_hosts: &[String]) -> String {
        let text = canonical(&serde_json::json!([self, sink_hosts]));
        format!("{:016x}", crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, text.as_bytes()))
    }
}

/// One changed digit in a timestamp would skip changes in silence.
pub fn checksum(feed: &Value) -> String {
    format!(
        "{:08x}",
        crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, canonical(feed).as_bytes())
    )
}

/// Compact, with names in order, so that layout does not count.
fn canonical(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Record {
        let mut state =
            State::copying(Mode::Raw, Span::new("a", ""), Ts(471_379_336_296_660_993), Ts::MAX);
        state.progress.forward(&Span::new("f", "m"), Ts(471_379_336_952_020_993));
        let key = Key {
            mode: Mode::Raw,
            cluster_id: "7723078631519797440".into(),
            keyspace_id: 1,
            start_key: "61".into(),
            end_key: String::new(),
            filter: FilterConfig {
                key_pattern: "^[a-z]".into(),
                on_mismatch: Some(OnMismatch::Drop),
                ..FilterConfig::default()
            },
            sink: "blackhole".into(),
        };
        Record {
            id: "00c0ffee00c0ffee".into(),
            key,
            state,
            target_ts: Some(Ts(u64::MAX - 1)),
            replacing: false,
            keyless_by_default: true,
        }
    }

    #[test]
    fn a_record_reads_back_and_no_changed_byte_alters_it_unnoticed() {
        let bytes = sample().encode();
        assert_eq!(Record::decode(&bytes), Ok(sample()));
        for index in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[index] ^= 1;
            assert!(Record::decode(&damaged).is_err(), "byte {index}");
        }
    }

    #[test]
    fn a_label_gives_back_the_id_of_its_target() {
        let mut record = sample();
        assert_eq!(record.identity("blackhole").target.to_string(), "blackhole");
        record.key.sink = "tikv cluster 7 keyspace 0".into();
        assert_eq!(record.identity("tikv").target.to_string(), "tikv (cluster 7 keyspace 0)");
        assert_eq!(record.identity("mysql").target.id, None);
    }

    /// A different name would make a feed without `--data-dir` forget its checkpoint.
    #[test]
    fn the_fingerprint_is_frozen() {
        assert_eq!(sample().key.fingerprint(&[]), "03ce4c33b4bd9a70");
    }
}
