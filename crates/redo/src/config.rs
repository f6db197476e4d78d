//! `[consistent]`, with TiCDC's keys, and `redo://`.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use spanfeed_core::{Error, Result, Uri};
use spanfeed_storage::Storage;

const INTERVAL_MS_MIN: u64 = 50;
const INTERVAL_MS_MAX: u64 = 3_600_000;

/// The table as it was typed. A zero selects the default, as it does in TiCDC.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    level: String,
    storage: String,
    max_log_size: u64,
    flush_interval: u64,
    meta_flush_interval: u64,
    encoding_worker_num: u64,
    flush_worker_num: u64,
    flush_concurrency: u64,
    compression: String,
    retention: String,
    /// Files are always built in memory, within a fixed share of `--memory`.
    #[serde(rename = "use-file-backend")]
    _use_file_backend: bool,
    #[serde(rename = "memory-usage")]
    _memory_usage: IgnoredAny,
    #[serde(rename = "event-collector-batch-count")]
    _event_collector_batch_count: u64,
}

/// The settings of a feed that has a log, checked.
#[derive(Clone)]
pub struct Settings {
    /// What holds the folders of all feeds.
    pub storage: Storage,
    pub(crate) file_bytes_max: usize,
    pub flush_interval: Duration,
    pub(crate) poll_interval: Duration,
    pub(crate) encoders: usize,
    pub(crate) uploads: usize,
    pub(crate) parts: usize,
    pub(crate) lz4: bool,
    /// How far back a restore can go. [`Duration::MAX`] is for ever.
    pub(crate) retention: Option<Duration>,
}

impl Config {
    /// `None` if a feed into `sink` has no log. Sends and creates nothing.
    pub fn settings(&self, sink: &Uri) -> Result<Option<Settings>> {
        let archive = sink.scheme() == "redo";
        let on = match &*self.level.trim().to_ascii_lowercase() {
            "eventual" => true,
            "none" => archive,
            "" if archive || self.storage.is_empty() && self.retention.is_empty() => archive,
            "" => return Err(refuse("level must be given: \"eventual\" turns the log on")),
            _ => return Err(refuse("level must be \"none\" or \"eventual\"")),
        };
        if !on {
            return Ok(None);
        }
        let lz4 = match &*self.compression.trim().to_ascii_lowercase() {
            "" | "lz4" => true,
            "none" => false,
            _ => return Err(refuse("compression must be \"none\" or \"lz4\"")),
        };
        let retention = match self.retention.trim() {
            "" => archive.then_some(Duration::MAX),
            text => {
                let retention = spanfeed_core::parse_duration(text).ok().filter(|it| !it.is_zero());
                Some(
                    retention
                        .ok_or_else(|| refuse("retention must be a duration such as \"7d\""))?,
                )
            }
        };
        let count =
            |value: u64, default| if value == 0 { default } else { value.min(1024) as usize };
        Ok(Some(Settings {
            file_bytes_max: count(self.max_log_size, 64) << 20,
            flush_interval: interval("flush-interval", self.flush_interval, 2000)?,
            poll_interval: interval("meta-flush-interval", self.meta_flush_interval, 200)?,
            encoders: count(self.encoding_worker_num, 16),
            uploads: count(self.flush_worker_num, 8),
            parts: count(self.flush_concurrency, 1),
            storage: self.storage(archive.then_some(sink))?,
            lz4,
            retention,
        }))
    }

    fn storage(&self, archive: Option<&Uri>) -> Result<Storage> {
        let in_sink = archive.map(storage_in).transpose()?.flatten();
        match (in_sink, self.storage.trim()) {
            (Some(uri), "") => Storage::open(&uri),
            (Some(_), _) => {
                Err(refuse("storage must not be given, since the redo:// URI names it"))
            }
            (None, "") if archive.is_some() => Err(Error::invalid(
                "redo:// needs a storage URI after it, as in redo://s3://bucket/folder",
            )),
            (None, "") => Err(refuse("storage must be given, such as \"s3://bucket/folder\"")),
            (None, text) => text
                .parse()
                .and_then(|uri| Storage::open(&uri))
                .map_err(|error| error.context("consistent.storage")),
        }
    }
}

/// The storage URI may hold secrets.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config").field("level", &self.level).finish_non_exhaustive()
    }
}

/// `redo://URI`, or `redo://?storage=URI` with that URI escaped.
fn storage_in(sink: &Uri) -> Result<Option<Uri>> {
    if let Some(inner) = sink.inner() {
        return Ok(Some(inner));
    }
    let storage = sink.get("storage");
    if !sink.hosts().is_empty() || !sink.path().is_empty() || !sink.unknown().is_empty() {
        return Err(
            sink.error("it must be redo:// and a storage URI, as in redo://s3://bucket/folder")
        );
    }
    storage.map(str::parse).transpose()
}

fn interval(name: &str, ms: u64, default_ms: u64) -> Result<Duration> {
    match ms {
        0 => Ok(Duration::from_millis(default_ms)),
        INTERVAL_MS_MIN..=INTERVAL_MS_MAX => Ok(Duration::from_millis(ms)),
        _ => Err(refuse(&format!("{name} must be from {INTERVAL_MS_MIN} to {INTERVAL_MS_MAX}"))),
    }
}

fn refuse(what: &str) -> Error {
    Error::invalid(format!("consistent.{what}"))
}
