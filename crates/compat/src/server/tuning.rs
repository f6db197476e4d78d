//! The server settings that only tune the workings of TiKV-CDC and TiCDC. They are taken at any value.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use spanfeed_core::Result;

use super::refusal::refuse;

const SORT_DIR: &str = "/tmp/sorter";
const SORTER_BYTES: u64 = 16 << 30;
const QUOTA_BYTES: u64 = 1 << 30;
const SAFE_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Sorter {
    pub max_memory_consumption: Option<u64>,
    pub sort_dir: Option<String>,
    cache_size_in_mb: IgnoredAny,
    chunk_size_limit: IgnoredAny,
    max_memory_percentage: IgnoredAny,
    num_concurrent_worker: IgnoredAny,
    num_workerpool_goroutine: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KvClient {
    resolved_ts_safe_interval: Option<Interval>,
    advance_interval_in_ms: IgnoredAny,
    enable_multiplexing: IgnoredAny,
    frontier_concurrent: IgnoredAny,
    grpc_stream_concurrent: IgnoredAny,
    region_retry_duration: IgnoredAny,
    region_scan_limit: IgnoredAny,
    worker_concurrent: IgnoredAny,
    worker_pool_size: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Interval(Duration);

impl TryFrom<toml::Value> for Interval {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let duration = match value {
            toml::Value::String(text) => spanfeed_core::parse_duration(&text).ok(),
            toml::Value::Integer(nanos) => nanos.try_into().ok().map(Duration::from_nanos),
            _ => None,
        };
        duration.map(Self).ok_or("expected a duration such as \"200ms\"")
    }
}

/// Returns a warning for each setting from which an operator expects a limit that is not kept.
pub fn check(quota_bytes: u64, sorter: &Sorter, kv_client: &KvClient) -> Result<Vec<String>> {
    let safe_interval =
        kv_client.resolved_ts_safe_interval.as_ref().map_or(SAFE_INTERVAL, |it| it.0);
    if safe_interval > SAFE_INTERVAL {
        // Whoever has raised it expects writes later than our margin allows for.
        return Err(refuse(
            "kv-client.resolved-ts-safe-interval cannot be above 3s, which is the only margin \
                 that spanfeed keeps; remove the key",
        ));
    }

    let warnings = [
        (
            sorter.sort_dir.as_ref().is_some_and(|path| path != SORT_DIR),
            "--sort-dir is deprecated and has no effect; spill files go to the data directory",
        ),
        (
            sorter.max_memory_consumption.is_some_and(|bytes| ![0, SORTER_BYTES].contains(&bytes)),
            "sorter.max-memory-consumption has no effect; --memory bounds the whole node",
        ),
        (
            ![0, QUOTA_BYTES].contains(&quota_bytes),
            "per-changefeed-memory-quota has no effect; --memory bounds the whole node",
        ),
        (
            safe_interval < SAFE_INTERVAL,
            "kv-client.resolved-ts-safe-interval has no effect; the margin is always 3 s",
        ),
    ];
    Ok(warnings.into_iter().filter(|(due, _)| *due).map(|(_, text)| text.into()).collect())
}
