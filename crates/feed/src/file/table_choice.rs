//! What a feed's settings choose, in a form that spelling does not change.

use std::collections::BTreeSet;

use serde_json::Value;
use spanfeed_core::identity::TableChoice;

/// `settings` have passed every check.
pub fn tables(settings: &Value) -> TableChoice {
    let case_sensitive = settings["case-sensitive"] == true;
    let rules_in = |list: &Value| {
        let fold = |rule: &str| if case_sensitive { rule.to_owned() } else { rule.to_lowercase() };
        Vec::from_iter(texts(list).map(fold))
    };
    let mut exclusions = BTreeSet::new();
    for filter in items(&settings["filter"]["event-filters"]) {
        let tables = rules_in(&filter["matcher"]).join(" ");
        for event in texts(&filter["ignore-event"]) {
            exclusions.insert(format!("ignore-event {} in {tables}", event.to_lowercase()));
        }
        for pattern in texts(&filter["ignore-sql"]) {
            exclusions.insert(format!("ignore-sql {pattern} in {tables}"));
        }
    }
    for selector in items(&settings["sink"]["column-selectors"]) {
        let tables = rules_in(&selector["matcher"]).join(" ");
        let columns = Vec::from_iter(texts(&selector["columns"])).join(" ").to_lowercase();
        exclusions.insert(format!("columns {columns} in {tables}"));
    }
    let rules = rules_in(&settings["filter"]["rules"]);
    TableChoice {
        rules: if rules.is_empty() { vec!["*.*".into()] } else { rules },
        case_sensitive,
        carries_keyless: true,
        exclusions,
    }
}

/// Each dispatcher, without the keys that it leaves empty.
pub fn dispatchers(settings: &Value) -> Vec<String> {
    let describe = |dispatcher: &Value| {
        let mut dispatcher = dispatcher.as_object().cloned().unwrap_or_default();
        dispatcher.retain(|_, value| *value != "" && *value != Value::Array(Vec::new()));
        dispatcher.sort_keys();
        Value::Object(dispatcher).to_string()
    };
    items(&settings["sink"]["dispatchers"]).map(describe).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str).map(str::trim).filter(|text| !text.is_empty())
}
