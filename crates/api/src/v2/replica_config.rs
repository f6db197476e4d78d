//! `replica_config`, which is a feed's file with other spellings.

use serde_json::{Map, Value, json};
use spanfeed_core::parse_duration;

/// The keys that differ by more than underscores for hyphens: their table, the API's name with
/// hyphens, and the file's.
const RENAMED: [(&str, &str, &str); 9] = [
    ("sink", "file-index-width", "file-index-digit"),
    ("sink", "advance-timeout", "advance-timeout-in-sec"),
    ("mysql-config", "max-multi-update-row-count", "max-multi-update-row"),
    ("pulsar-config", "tls-certificate-path", "tls-certificate-file"),
    ("pulsar-config", "tls-private-key-path", "tls-key-file-path"),
    ("do-tables", "database-name", "db-name"),
    ("do-tables", "table-name", "tbl-name"),
    ("ignore-tables", "database-name", "db-name"),
    ("ignore-tables", "table-name", "tbl-name"),
];
/// The API spells the keys of these tables with hyphens, and one more key.
const HYPHENATED_TABLES: [&str; 2] = ["pulsar-config", "oauth2"];
const HYPHENATED_KEY: &str = "send-all-bootstrap-at-start";
const DURATIONS: [&str; 3] =
    ["sync-point-interval", "sync-point-retention", "changefeed-error-stuck-duration"];
/// Every release of TiCDC's client sends these, and people who write a request seldom do.
const KEYS_OF_WHOLE: [&str; 5] =
    ["case-sensitive", "force-replicate", "check-gc-safe-point", "filter", "sink"];
/// That client leaves these out when they are empty.
const LISTS: [(&str, &str); 4] = [
    ("filter", "event-filters"),
    ("filter", "ignore-txn-start-ts"),
    ("sink", "dispatchers"),
    ("sink", "column-selectors"),
];

/// An update keeps the settings that it does not give. So in a whole config, as TiCDC's client sends
/// it, the lists that are left out become empty ones.
pub fn to_file(config: Map<String, Value>) -> Map<String, Value> {
    let mut file = respell(config, "", file_name);
    if KEYS_OF_WHOLE.iter().all(|name| file.contains_key(*name)) {
        for (table, list) in LISTS {
            if let Some(Value::Object(table)) = file.get_mut(table) {
                table.entry(list).or_insert(json!([]));
            }
        }
    }
    file
}

/// The file of a feed of tables gets TiCDC's defaults. Its client would otherwise send back zeros in
/// their place when it updates the feed.
pub fn from_file(file: &Value, is_of_tables: bool) -> Map<String, Value> {
    let mut file = file.clone();
    if is_of_tables {
        add_defaults(&mut file, defaults());
    }
    let mut file = file.as_object().cloned().unwrap_or_default();
    for name in DURATIONS {
        let duration = file.get(name).and_then(Value::as_str).map(|it| parse_duration(it.trim()));
        if let Some(Ok(duration)) = duration {
            file.insert(name.into(), json!(duration.as_nanos() as u64));
        }
    }
    respell(file, "", api_name)
}

fn file_name(table: &str, name: &str) -> String {
    let table = table.replace('_', "-");
    let name = name.replace('_', "-");
    let renamed = RENAMED.iter().find(|it| it.0 == table && it.1 == name);
    renamed.map_or(name, |it| it.2.into())
}

fn api_name(table: &str, name: &str) -> String {
    if table == "dispatchers" && name == "dispatcher" {
        return "partition".into();
    }
    let renamed = RENAMED.iter().find(|it| it.0 == table && it.2 == name);
    let name = renamed.map_or(name, |it| it.1);
    if HYPHENATED_TABLES.contains(&table) || name == HYPHENATED_KEY {
        return name.into();
    }
    name.replace('-', "_")
}

/// Renames members at any depth, and drops those that are null.
fn respell(
    members: Map<String, Value>,
    table: &str,
    rename: fn(&str, &str) -> String,
) -> Map<String, Value> {
    let mut respelled = Map::new();
    for (name, value) in members {
        let inner = |value| match value {
            Value::Object(members) => respell(members, &name, rename).into(),
            other => other,
        };
        let value = match value {
            Value::Null => continue,
            // A dispatcher that TiCDC has stored has both names of one key, and one of them is empty.
            Value::String(text) if text.is_empty() && table == "dispatchers" => continue,
            Value::Array(items) => items.into_iter().map(inner).collect(),
            other => inner(other),
        };
        respelled.insert(rename(table, &name), value);
    }
    respelled
}

fn add_defaults(table: &mut Value, defaults: Value) {
    let (Value::Object(table), Value::Object(defaults)) = (table, defaults) else { return };
    for (name, default) in defaults {
        match table.get_mut(&name) {
            Some(given) => add_defaults(given, default),
            None => drop(table.insert(name, default)),
        }
    }
}

fn defaults() -> Value {
    let sink = json!({
        "csv": {"delimiter": ",", "quote": "\"", "null": "\\N", "binary-encoding-method": "base64"},
        "open": {"output-old-value": true},
        "debezium": {"output-old-value": true},
    });
    json!({
        "memory-quota": 1 << 30,
        "case-sensitive": false,
        "force-replicate": false,
        "ignore-ineligible-table": false,
        "check-gc-safe-point": true,
        "enable-sync-point": false,
        "bdr-mode": false,
        "sync-point-interval": "10m",
        "sync-point-retention": "24h",
        "filter": {"rules": ["*.*"]},
        "mounter": {"worker-num": 16},
        "sink": sink,
        "scheduler": {"enable-table-across-nodes": false, "region-threshold": 100_000},
        "integrity": {"integrity-check-level": "none", "corruption-handle-level": "warn"},
        "synced-status": {"synced-check-interval": 300, "checkpoint-interval": 15},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_comes_back_from_the_api_with_its_meaning() {
        let file = json!({
            "sync-point-interval": "30s",
            "sink": {
                "file-index-digit": 6,
                "send-all-bootstrap-at-start": true,
                "mysql-config": {"max-multi-update-row": 4},
                "pulsar-config": {"tls-key-file-path": "k", "oauth2": {"oauth2-scope": "s"}},
                "dispatchers": [{"matcher": ["a.*"], "dispatcher": "ts", "partition": ""}],
            },
        });
        let config = from_file(&file, true);
        assert_eq!(config["sync_point_interval"], 30_000_000_000_u64);
        let sink = &config["sink"];
        assert_eq!(sink["file_index_width"], 6);
        assert_eq!(sink["send-all-bootstrap-at-start"], true);
        assert_eq!(sink["mysql_config"], json!({"max_multi_update_row_count": 4}));
        assert_eq!(sink["pulsar_config"]["tls-private-key-path"], "k");
        assert_eq!(sink["dispatchers"], json!([{"matcher": ["a.*"], "partition": "ts"}]));

        let again = to_file(config);
        for name in ["file-index-digit", "mysql-config", "pulsar-config"] {
            assert_eq!(again["sink"][name], file["sink"][name]);
        }
    }

    #[test]
    fn only_a_whole_config_empties_the_lists_that_it_leaves_out() {
        assert_eq!(to_file(from_file(&json!({}), true))["filter"]["event-filters"], json!([]));
        let part = json!({"filter": {"rules": ["a.*"]}}).as_object().unwrap().clone();
        assert_eq!(to_file(part.clone()), part);
    }
}
