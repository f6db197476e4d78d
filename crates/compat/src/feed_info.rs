//! A feed's settings as TiKV-CDC prints them: its fields in its order, then ours. Secrets are masked.

use serde::Serialize;
use serde_json::{Map, Value, json};
use spanfeed_api::model::FeedError;
use spanfeed_cluster::{Definition, Feed, FeedState};
use spanfeed_core::{Ts, Uri};
use spanfeed_node::{admin, secrets};

/// TiKV-CDC copies these from the URI. We only show them there, so they go when the URI drops them.
const COPIED_OPTS: [&str; 3] = ["concurrency", "max-message-bytes", "max-batch-size"];

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Info {
    sink_uri: String,
    opts: Value,
    create_time: String,
    start_ts: Ts,
    target_ts: Ts,
    start_key: String,
    end_key: String,
    format: String,
    admin_job_type: u8,
    sort_engine: String,
    sort_dir: &'static str,
    config: Table,
    state: &'static str,
    history: Option<Vec<u64>>,
    error: Option<FeedError>,
    creator_version: String,
    mode: spanfeed_core::Mode,
    keyspace: Option<String>,
    delivery: &'static str,
    rate_limit: Option<String>,
}

/// JSON whose objects keep their order.
#[derive(Serialize)]
#[serde(untagged)]
enum Table {
    Value(Value),
    #[serde(serialize_with = "in_order")]
    Fields(Vec<(String, Table)>),
}

impl Info {
    pub fn of(feed: &Feed, error: Option<FeedError>) -> Self {
        let definition = feed.definition.clone();
        let uri = definition.sink_uri.parse::<Uri>().ok();
        let parameter = |name| uri.as_ref()?.get(name).map(str::to_owned);
        let mut opts = definition.opts;
        opts.extend(
            COPIED_OPTS.into_iter().filter_map(|name| Some((name.into(), parameter(name)?))),
        );
        let mut config = secrets::mask(definition.config.into());
        if let Some(protocol) = parameter("protocol") {
            config["sink"]["protocol"] = protocol.into();
        }
        Self {
            sink_uri: Uri::mask(&definition.sink_uri),
            opts: secrets::mask(json!(opts)),
            create_time: definition.created,
            start_ts: definition.start_ts,
            target_ts: definition.target_ts.unwrap_or_default(),
            start_key: definition.start_key,
            end_key: definition.end_key,
            format: definition.format,
            admin_job_type: admin_job_type(feed.state),
            sort_engine: definition.sort_engine,
            sort_dir: "",
            config: Table::new("", config),
            state: feed.state.name(),
            history: Some(feed.history.clone()).filter(|times| !times.is_empty()),
            error,
            creator_version: definition.creator_version,
            mode: definition.mode,
            keyspace: definition.keyspace,
            delivery: admin::delivery_name(definition.delivery),
            rate_limit: definition.rate.map(|rate| rate.to_string()),
        }
    }
}

impl Table {
    /// The table `name` of a feed's file, with the defaults of what it leaves out.
    fn new(name: &str, value: Value) -> Self {
        let defaults = match name {
            "" => vec![
                ("enable-old-value", json!(false)),
                ("check-gc-safe-point", json!(true)),
                ("sink", json!({})),
                ("scheduler", json!({})),
                ("filter", Value::Null),
            ],
            "sink" => vec![
                ("dispatchers", Value::Null),
                ("protocol", json!("")),
                ("column-selectors", Value::Null),
            ],
            "scheduler" => vec![("type", json!("keyspan-number")), ("polling-time", json!(-1))],
            "filter" => {
                ["key-prefix", "key-pattern", "value-pattern"].map(|name| (name, json!(""))).into()
            }
            _ => return Self::Value(value),
        };
        let Value::Object(mut given) = value else { return Self::Value(value) };
        let field = |(name, default): (&str, Value)| {
            (name.to_owned(), given.remove(name).unwrap_or(default))
        };
        let theirs: Vec<_> = defaults.into_iter().map(field).collect();
        let table = |(name, value): (String, Value)| (name.clone(), Self::new(&name, value));
        Self::Fields(theirs.into_iter().chain(given).map(table).collect())
    }
}

pub(crate) fn admin_job_type(state: FeedState) -> u8 {
    match state {
        FeedState::Normal => 0,
        FeedState::Error | FeedState::Failed | FeedState::Stopped => 1,
        FeedState::Removed => 3,
        FeedState::Finished => 4,
    }
}

/// One line for each setting that differs, under the name of TiKV-CDC's Go field.
pub fn differences(old: &Definition, new: &Definition) -> Vec<String> {
    let settings = |definition: &Definition| {
        json!({
            "sink-uri": definition.sink_uri,
            "opts": definition.opts,
            "target-ts": definition.target_ts.unwrap_or_default(),
            "engine": definition.sort_engine,
            "config": definition.config,
            "delivery": definition.delivery,
            "rate-limit": definition.rate.map(|rate| rate.to_string()),
        })
    };
    let mut lines = Vec::new();
    compare(&[], &settings(old), &settings(new), &mut lines);
    lines
}

fn compare(path: &[&str], old: &Value, new: &Value, lines: &mut Vec<String>) {
    if old.is_object() || new.is_object() {
        let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for name in std::collections::BTreeSet::from_iter(names) {
            compare(&[path, &[name]].concat(), &old[name], &new[name], lines);
        }
    } else if old != new {
        let name = path.last().copied().unwrap_or_default();
        let show = |value: &Value| match &secrets::mask(json!({ name: value }))[name] {
            Value::Null => "<nil>".to_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let kind = if old.is_null() { "create" } else { "update" };
        let path = Vec::from_iter(path.iter().map(|name| go_name(name))).join(" ");
        lines.push(format!("{{Type:{kind} Path:[{path}] From:{} To:{}}}", show(old), show(new)));
    }
}

fn go_name(name: &str) -> String {
    let word = |word: &str| {
        let (first, rest) =
            word.split_at_checked(if word == "uri" { 3 } else { 1 }).unwrap_or((word, ""));
        first.to_uppercase() + rest
    };
    name.split('-').map(word).collect()
}

fn in_order<S: serde::Serializer>(fields: &[(String, Table)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(fields.iter().map(|(name, value)| (name, value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_has_its_go_name_and_no_secret() {
        let old = json!({"sink-uri": "a://h", "config": {"kept": 1}});
        let new = json!({"sink-uri": "b://h", "config": {"kept": 1, "sasl-password": "x"}});
        let mut lines = Vec::new();
        compare(&[], &old, &new, &mut lines);
        lines.sort();
        let expected = [
            "{Type:create Path:[Config SaslPassword] From:<nil> To:xxxxx}",
            "{Type:update Path:[SinkURI] From:a://h To:b://h}",
        ];
        assert_eq!(lines, expected);
    }
}
