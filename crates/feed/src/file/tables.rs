//! TiCDC's changefeed settings. One that we lack is refused by name, unless it is at its default.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use spanfeed_core::{Error, Result, suggest};
use spanfeed_schema::Zone;
use spanfeed_tidb::{ColumnSelector, Dispatcher, EventFilter, Router, SelectionConfig};

use super::feed_file::{FeedFile, TableSettings};
use super::table_choice;
use super::toml_file::meant_key;
use super::verify::VerifyConfig;
use crate::connectors::{lacking_sink_keys, sink_table};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    case_sensitive: bool,
    force_replicate: bool,
    ignore_ineligible_table: bool,
    /// The check is always made: a feed that has lost changes must not go on.
    #[serde(rename = "check-gc-safe-point")]
    _check_gc_safe_point: bool,
    time_zone: String,
    /// The sink reads these three.
    enable_sync_point: bool,
    #[serde(rename = "sync-point-interval")]
    _sync_point_interval: Value,
    #[serde(rename = "sync-point-retention")]
    _sync_point_retention: Value,
    filter: Filter,
    scheduler: Scheduler,
    sink: Sink,
    consistent: spanfeed_redo::Config,
    verify: VerifyConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Filter {
    rules: Vec<String>,
    event_filters: Vec<EventFilter>,
    ignore_txn_start_ts: Vec<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scheduler {
    /// A table is spread whenever that keeps its order, so either value holds.
    #[serde(rename = "enable-table-across-nodes")]
    _enable_table_across_nodes: bool,
}

sink_table! {
    /// It is only checked here. The sinks read their keys themselves.
    struct Sink {
        protocol: String,
        dispatchers: Vec<Dispatcher>,
        column_selectors: Vec<ColumnSelector>,
        schema_registry: Option<String>,
        encoder_concurrency: Option<i64>,
        only_output_updated_columns: bool,
        content_compatible: bool,
        debezium_disable_schema: bool,
        delete_only_output_handle_key_columns: bool,
        /// A change that comes again does no harm, so either value holds.
        safe_mode: bool,
        transaction_atomicity: String,
        open: OldValues,
        debezium: OldValues,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OldValues {
    #[serde(rename = "output-old-value")]
    _output_old_value: Option<bool>,
}

/// The settings that we lack, each with the spellings of its default.
fn lacking() -> Value {
    let nanos = |seconds: u64| seconds * 1_000_000_000;
    let mut lacking = json!({
        "memory-quota": [1 << 30],
        "enable-old-value": [true],
        "bdr-mode": [false],
        "enable-table-monitor": [false],
        "changefeed-error-stuck-duration": ["30m", "30m0s", nanos(1800)],
        "sql-mode": [""],
        "mounter": {"worker-num": [16]},
        "integrity": {"integrity-check-level": ["none"], "corruption-handle-level": ["warn"]},
        "synced-status": {"synced-check-interval": [300], "checkpoint-interval": [15]},
        "scheduler": {"region-threshold": [100_000], "write-key-threshold": [0], "region-per-span": [0]},
        "consistent": {"use-file-backend": [false], "memory-usage": {"memory-quota-percentage": [50]}},
        "sink": {
            "advance-timeout-in-sec": [150],
            "advance-timeout": [150],
            "terminator": ["", "\r\n"],
            "date-separator": ["day"],
            "enable-partition-separator": [true],
            "file-index-digit": [20],
            "send-bootstrap-interval-in-sec": [120],
            "send-bootstrap-in-msg-count": [10_000],
            "send-bootstrap-to-all-partition": [true],
            "send-all-bootstrap-at-start": [false],
            "csv": {
                "delimiter": [","],
                "quote": ["\""],
                "null": ["\\N"],
                "binary-encoding-method": ["base64"],
                "include-commit-ts": [false],
                "output-old-value": [false],
                "output-handle-key": [false],
            },
        },
    });
    for (name, defaults) in lacking_sink_keys() {
        lacking["sink"][name] = defaults;
    }
    lacking
}

/// `settings` are named in lower case.
pub fn read(mut settings: Map<String, Value>) -> Result<FeedFile> {
    take_out_defaults(&mut settings, &lacking(), "")?;
    let file: File = serde_path_to_error::deserialize(&settings).map_err(refusal)?;
    let File { case_sensitive, force_replicate, filter, sink, .. } = file;
    let zone = Zone::named(&file.time_zone)?;
    let json = Value::Object(settings.clone());
    let mut tables = TableSettings {
        selection: SelectionConfig {
            rules: filter.rules,
            event_filters: filter.event_filters,
            ignore_txn_start_ts: filter.ignore_txn_start_ts,
            skip_ddl_ts: Vec::new(),
            case_sensitive,
            ignores_ineligible: false,
            keeps_updates: false,
            zone,
        },
        router: Router::new(&sink.dispatchers, &sink.column_selectors, case_sensitive)?,
        is_forced: force_replicate,
        has_sync_points: file.enable_sync_point,
        names_zone: !Zone::is_machines(&file.time_zone),
        choice: table_choice::tables(&json),
        dispatchers: table_choice::dispatchers(&json),
    };
    if file.ignore_ineligible_table {
        tables.ignore_ineligible();
    }
    Ok(FeedFile {
        filter: Default::default(),
        consistent: file.consistent,
        verify: file.verify,
        tables: Some(tables),
        settings: settings.into(),
    })
}

/// The library's own message would repeat the value, which may be a secret.
fn refusal(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let path = error.path().to_string();
    let text = error.inner().to_string();
    if text.starts_with("unknown field") {
        let question = suggest::question(meant_key(&path, &text));
        return Error::invalid(format!("{path} is no setting of a table feed{question}"));
    }
    Error::invalid(match text.rsplit_once(", expected ") {
        Some((_, expected)) => format!("{path} must be {expected}"),
        None => format!("{path}: {text}"),
    })
}

fn take_out_defaults(settings: &mut Map<String, Value>, lacking: &Value, path: &str) -> Result<()> {
    for (name, lacking) in lacking.as_object().into_iter().flatten() {
        let is_gone = match (settings.get_mut(name), lacking) {
            (None, _) => continue,
            (Some(Value::Object(inner)), Value::Object(_)) => {
                take_out_defaults(inner, lacking, &format!("{path}{name}."))?;
                inner.is_empty()
            }
            (Some(value), Value::Array(defaults)) if defaults.contains(value) => true,
            (Some(_), Value::Array(_)) => {
                return Err(Error::invalid(format!(
                    "TiCDC's {path}{name} is not supported; leave it out"
                )));
            }
            _ => false,
        };
        if is_gone {
            settings.remove(name);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanfeed_dockit::{assert_lists, keys_of};

    fn names(table: &Value, path: &str) -> Vec<String> {
        let Some(table) = table.as_object() else { return vec![path[1..].to_owned()] };
        table.iter().flat_map(|(name, inner)| names(inner, &format!("{path}.{name}"))).collect()
    }

    #[test]
    fn the_manual_lists_every_key() {
        assert_lists(&["Every feed's file", "A feed of tables"], keys_of::<File>());
        assert_lists(
            &["TiCDC's keys that are refused"],
            names(&lacking(), "").into_iter().collect(),
        );
    }
}
