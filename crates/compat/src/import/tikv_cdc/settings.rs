//! TiKV-CDC's settings of a feed, respelled to keep their meaning. Each change gets a note.

use serde_json::{Map, Value};
use spanfeed_api::Failure;
use spanfeed_core::peer_pattern;
use spanfeed_feed::file::json::lower_names;
use spanfeed_node::admin::Result;

/// Keeps only the parameters that TiKV-CDC acts on, since we act on more.
pub fn sink_uri(text: &str, notes: &mut Vec<String>) -> String {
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
pub fn config(theirs: Map<String, Value>, notes: &mut Vec<String>) -> Result<Map<String, Value>> {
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
            .map_err(|why| Failure::refused("", format_args!("invalid {name}: {why}")))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_keeps_only_what_had_an_effect() {
        for (theirs, ours, note_count) in [
            ("tikv://a:1?concurrency=2", "tikv://a:1?concurrency=2", 0),
            ("tikv://a:1?keyspace=k&cert-path=c", "tikv://a:1", 2),
            ("kafka+ssl://a:1/t?protocol=avro", "kafka://a:1/t?protocol=open-protocol", 2),
        ] {
            let mut notes = Vec::new();
            assert_eq!(sink_uri(theirs, &mut notes), ours);
            assert_eq!(notes.len(), note_count, "{notes:?}");
        }
    }
}
