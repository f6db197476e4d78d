//! Values in etcd: JSON objects that carry a version.
//!
//! This is a stored format. A reader ignores fields that it does not know, so that nodes of
//! different releases can run side by side.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
/// The same format, for a record with fields that a reader must not ignore. One that knows only
/// [`VERSION`] would go on with half of a table, or with none of one that has no key.
const VERSION_WITH_COPIES: u64 = 2;

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    record: T,
}

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    encode_with(record, false)
}

pub(crate) fn encode_with(record: &impl Serialize, has_copies: bool) -> Vec<u8> {
    let version = if has_copies { VERSION_WITH_COPIES } else { VERSION };
    serde_json::to_vec(&Versioned { version, record }).expect("records are plain objects")
}

/// The error says what is wrong with the value, and never quotes it.
pub(crate) fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Head {
        version: u64,
    }
    let damaged = |error: serde_json::Error| format!("is damaged at column {}", error.column());
    match serde_json::from_slice(value).map_err(damaged)? {
        Head { version: VERSION | VERSION_WITH_COPIES } => {
            serde_json::from_slice(value).map_err(damaged)
        }
        Head { version } => {
            Err(format!("has format version {version}, which needs a newer spanfeed"))
        }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Feed, View};

    /// One key and its value a line, as the first release stored them. It must never be edited.
    const FROZEN: &str = include_str!("../../../testdata/cluster-v1.txt");

    fn view_of(text: &str) -> View {
        let mut view = View::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            view.apply(key, Some(value.as_bytes()), 1);
        }
        view
    }

    #[test]
    fn the_frozen_sample_opens_whole() {
        let view = view_of(FROZEN);
        let mut values = vec![
            encode(&*view.meta.as_ref().unwrap().value),
            encode(&*view.owner.as_ref().unwrap().value),
        ];
        values.extend(view.nodes.values().map(|it| encode(&*it.value)));
        values.extend(view.reports.values().map(|it| encode(&*it.value)));
        values.extend(view.feeds.values().map(|it| encode(&*it.value)));
        let json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
        let frozen = FROZEN.lines().map(|line| json(line.split_once(' ').unwrap().1.as_bytes()));
        assert_eq!(Vec::from_iter(values.iter().map(|value| json(value))), Vec::from_iter(frozen));

        let feed = view.feed("orders").unwrap();
        let states = feed.slots.iter().map(|slot| view.state(feed, slot).progress.to_string());
        assert_eq!(Vec::from_iter(states), ["a..g@900", "g..k@800 k..m@0", "m..x@700 x..@0"]);
        assert_eq!(view.needed_ts(feed).0, 600);
    }

    #[test]
    fn an_imported_feed_keeps_the_changefeed_that_it_came_from() {
        let origin = r#""imported_from":{"cluster":"c","namespace":"n","name":"f","created":"t"}"#;
        let view = view_of(&FROZEN.replace(r#""uid""#, &format!(r#"{origin},"uid""#)));
        let stored = String::from_utf8(encode(view.feed("orders").unwrap())).unwrap();
        assert!(stored.contains(origin), "{stored}");
    }

    #[test]
    fn a_check_is_read_from_the_first_spans_report_unless_that_is_outdated() {
        let stored = FROZEN.replace(r#""uid""#, r#""verify":{"ts":1},"uid""#);
        let view = view_of(&stored.replace(r#""resolved""#, r#""verify":{"ts":2},"resolved""#));
        let ts = |view: &View, feed: &Feed| Some(view.verify_record(feed)?.last.ts?.0);
        let mut feed = view.feed("orders").unwrap().clone();
        assert_eq!(ts(&view_of(&stored), &feed), Some(1));
        assert_eq!(ts(&view, &feed), Some(2));
        feed.forget_verification();
        assert_eq!(ts(&view, &feed), None);
    }

    #[test]
    fn an_older_feed_of_tables_is_given_the_setting_that_leaves_out_those_without_a_key() {
        let stored = |old: &str, new: &str| {
            let view =
                view_of(&FROZEN.replace(r#""mode":"raw""#, r#""mode":"table""#).replace(old, new));
            view.feed("orders").unwrap().clone()
        };
        let setting = |feed: &Feed| feed.definition.config.get("ignore-ineligible-table").cloned();
        let mut feed = stored(r#""config":{"#, r#""config":{"ignore-ineligible-table":false,"#);
        assert_eq!(setting(&feed), Some(true.into()));
        assert_eq!(setting(&stored(r#""config":{"#, r#""config":{"force-replicate":true,"#)), None);

        // An update can take it out for good.
        feed.definition.config.clear();
        assert_eq!(setting(&Feed::decode(&encode(&feed)).unwrap()), None);
    }

    #[test]
    fn a_record_that_cannot_be_trusted_is_set_aside_and_a_new_field_is_not_a_reason() {
        let why = |old, new| view_of(&FROZEN.replace(old, new)).unreadable.remove("feed/orders");
        assert_eq!(why(r#""uid""#, r#""later":[1],"uid""#), None);
        assert!(
            why(r#""version":1"#, r#""version":3"#).unwrap().contains("needs a newer spanfeed")
        );
        assert!(why(r#""uid""#, r#""uid"#).unwrap().contains("damaged"));
        assert!(
            why(r#"[["61","67"],500]"#, r#"[["61","66"],500]"#).unwrap().contains("do not tile")
        );
    }
}
