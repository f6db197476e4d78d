//! A feed's file as JSON, which is how a request carries it and a cluster stores it.

use serde_json::{Map, Value};

/// Settings as they are stored: named in lower case, and without those that are null.
pub fn lower_names(table: Map<String, Value>) -> Map<String, Value> {
    let setting = |(name, value): (String, Value)| match value {
        Value::Null => None,
        Value::Object(inner) => {
            let inner = Some(lower_names(inner)).filter(|inner| !inner.is_empty())?;
            Some((name.to_ascii_lowercase(), inner.into()))
        }
        Value::Array(items) => {
            let item = |item| match item {
                Value::Object(inner) => lower_names(inner).into(),
                other => other,
            };
            Some((name.to_ascii_lowercase(), items.into_iter().map(item).collect()))
        }
        other => Some((name.to_ascii_lowercase(), other)),
    };
    // `[Filter]` and `[filter]` are one table.
    let mut lowered = Map::new();
    for setting in table.into_iter().filter_map(setting) {
        merge(&mut lowered, Map::from_iter([setting]));
    }
    lowered
}

pub fn is_within(value: &Value, depth: usize) -> bool {
    let fits = |inner| depth > 0 && is_within(inner, depth - 1);
    match value {
        Value::Object(table) => table.values().all(fits),
        Value::Array(items) => items.iter().all(fits),
        _ => true,
    }
}

/// `layer` wins, key by key and at any depth.
pub fn merge(table: &mut Map<String, Value>, layer: Map<String, Value>) {
    for (name, value) in layer {
        match (table.get_mut(&name), value) {
            (Some(Value::Object(inner)), Value::Object(layer)) => merge(inner, layer),
            (_, value) => drop(table.insert(name, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tables_that_differ_only_in_case_are_merged_and_nulls_go() {
        let Value::Object(given) = json!({"Filter": {"A": 1, "b": null}, "filter": {"c": "X"}})
        else {
            unreachable!()
        };
        assert_eq!(Value::from(lower_names(given)), json!({"filter": {"a": 1, "c": "X"}}));
    }
}
