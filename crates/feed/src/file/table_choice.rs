//! What a feed's settings choose, in a form that spelling does not change.

use std::collections::BTreeSet;

use serde_json::Value;
use spanfeed_core::identity::TableChoice;

const VALUE_FILTERS: [&str; 4] = [
    "ignore-insert-value-expr",
    "ignore-delete-value-expr",
    "ignore-update-old-value-expr",
    "ignore-update-new-value-expr",
];
/// The keys of a dispatcher that rename tables.
const TARGET_NAMES: [&str; 2] = ["target-schema", "target-table"];

/// `settings` have passed every check. `rules` are those that choose their tables.
pub fn tables(settings: &Value, rules: &[String]) -> TableChoice {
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
        for name in VALUE_FILTERS {
            if let Some(expression) = text(&filter[name]) {
                exclusions.insert(format!("{name} {expression} in {tables}"));
            }
        }
    }
    for selector in items(&settings["sink"]["column-selectors"]) {
        let tables = rules_in(&selector["matcher"]).join(" ");
        let columns = Vec::from_iter(texts(&selector["columns"])).join(" ").to_lowercase();
        exclusions.insert(format!("columns {columns} in {tables}"));
    }
    let mut renames = Vec::new();
    for dispatcher in items(&settings["sink"]["dispatchers"]) {
        let [db, table] = TARGET_NAMES.map(|name| text(&dispatcher[name]));
        if db.is_some() || table.is_some() {
            let tables = rules_in(&dispatcher["matcher"]).join(" ");
            let db = db.unwrap_or("{schema}");
            let table = table.unwrap_or("{table}");
            renames.push(format!("{tables} to {db}.{table}"));
        }
    }
    let rules = rules_in(&rules.into());
    TableChoice {
        rules: if rules.is_empty() { vec!["*.*".into()] } else { rules },
        case_sensitive,
        carries_keyless: true,
        exclusions,
        renames,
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
    items(list).filter_map(text)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}
