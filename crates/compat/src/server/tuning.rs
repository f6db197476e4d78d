//! TiKV-CDC's server settings that only tune its own workings. What it refuses is refused all
//! the same, so that a file which works here still works on the way back.

use std::time::Duration;

use serde::Deserialize;
use spanfeed_core::{Error, Result};

use super::refusal::refuse;

const SORT_DIR: &str = "/tmp/sorter";
const SORTER_BYTES: u64 = 16 << 30;
const QUOTA_BYTES: u64 = 1 << 30;
const SAFE_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Sorter {
    pub num_concurrent_worker: Option<i64>,
    pub num_workerpool_goroutine: Option<i64>,
    pub chunk_size_limit: Option<u64>,
    pub max_memory_percentage: Option<i64>,
    pub max_memory_consumption: Option<u64>,
    pub sort_dir: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KvClient {
    worker_concurrent: Option<i64>,
    #[serde(rename = "worker-pool-size")]
    _worker_pool_size: i64,
    region_scan_limit: Option<i64>,
    resolved_ts_safe_interval: Option<Interval>,
}

/// The one table that may hold unknown keys.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DebugTable {
    db: Db,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Db {
    compression: Option<String>,
    cleanup_speed_limit: Option<i64>,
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
pub fn check(
    quota_bytes: u64,
    sorter: &Sorter,
    kv_client: &KvClient,
    debug: &DebugTable,
) -> Result<Vec<String>> {
    check_sorter(sorter, &debug.db)?;
    for (name, count) in [
        ("worker-concurrent", kv_client.worker_concurrent),
        ("region-scan-limit", kv_client.region_scan_limit),
    ] {
        if count.is_some_and(|count| count < 1) {
            return Err(refuse(format_args!("{name} should be at least 1")));
        }
    }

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
            sorter.max_memory_consumption.is_some_and(|bytes| bytes != SORTER_BYTES),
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

fn check_sorter(file: &Sorter, db: &Db) -> Result<()> {
    let workers = file.num_concurrent_worker.unwrap_or(4);
    let pool = file.num_workerpool_goroutine.unwrap_or(16);
    let why = if file.chunk_size_limit.is_some_and(|bytes| bytes < 1 << 20) {
        "chunk-size-limit should be at least 1MB"
    } else if workers < 1 {
        "num-concurrent-worker should be at least 1"
    } else if pool > 4096 {
        "num-workerpool-goroutine should be at most 4096"
    } else if workers > pool {
        "num-concurrent-worker larger than num-workerpool-goroutine is useless"
    } else if file.max_memory_percentage.is_some_and(|share| !(0..=100).contains(&share)) {
        "max-memory-percentage should be a percentage"
    } else if db.compression.as_ref().is_some_and(|name| name != "none" && name != "snappy") {
        "debug.db.compression must be \"none\" or \"snappy\""
    } else if db.cleanup_speed_limit.is_some_and(|limit| limit <= 1) {
        "debug.db.cleanup-speed-limit must be larger than 1"
    } else {
        return Ok(());
    };
    let code = "[CDC:ErrIllegalSorterParameter]";
    Err(Error::invalid(format!("{code}illegal parameter for sorter: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "kebab-case")]
    struct Tables {
        sorter: Sorter,
        kv_client: KvClient,
        debug: DebugTable,
    }

    fn check_text(text: &str) -> Result<Vec<String>> {
        let tables: Tables = toml::from_str(text).unwrap();
        check(0, &tables.sorter, &tables.kv_client, &tables.debug)
    }

    #[test]
    fn each_limit_is_taken_and_the_value_past_it_is_refused() {
        for (key, limit, past, words) in [
            ("sorter.chunk-size-limit", "1048576", "1048575", "should be at least 1MB"),
            ("sorter.num-concurrent-worker", "1", "0", "should be at least 1"),
            ("sorter.num-concurrent-worker", "16", "17", "larger than num-workerpool-goroutine"),
            ("sorter.num-workerpool-goroutine", "4096", "4097", "at most 4096"),
            ("sorter.max-memory-percentage", "100", "101", "should be a percentage"),
            ("kv-client.worker-concurrent", "1", "0", "worker-concurrent should be at least 1"),
            ("kv-client.region-scan-limit", "1", "0", "region-scan-limit should be at least 1"),
            ("kv-client.resolved-ts-safe-interval", "'3s'", "'4s'", "cannot be above 3s"),
            ("debug.db.compression", "'snappy'", "'zstd'", r#"must be "none" or "snappy""#),
            ("debug.db.cleanup-speed-limit", "2", "1", "must be larger than 1"),
        ] {
            assert_eq!(check_text(&format!("{key} = {limit}")).unwrap(), [""; 0], "{key}");
            let error = check_text(&format!("{key} = {past}")).unwrap_err().to_string();
            assert!(error.contains(words), "{key}: {error}");
        }
    }
}
