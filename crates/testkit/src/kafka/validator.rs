//! The judge of every run. It sees only what a consumer sees, and what the source ends with.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Event, Record};
use crate::{Contents, StoredValue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    AtLeastOnce,
    ExactlyOnce,
}

/// Asserts, of a whole topic, that:
///
/// - nothing is lost: applying it in order gives `source`;
/// - each key keeps to one partition;
/// - a key's versions first appear in order, although a repeat may go back;
/// - nothing new comes behind a partition's resolved message;
/// - under exactly-once, nothing is repeated.
#[track_caller]
pub fn validate(records: &[Record], protocol: &str, source: &Contents, promise: Promise) {
    assert!(!source.0.is_empty(), "a comparison with nothing proves nothing");
    let events = |record: &Record| {
        let partition = record.partition;
        record.events(protocol).into_iter().map(move |event| (partition, event))
    };
    let found = violations(records.iter().flat_map(events), source, promise);
    assert!(found.is_empty(), "{} violations: {:#?}", found.len(), &found[..found.len().min(20)]);
}

fn violations(
    events: impl Iterator<Item = (i32, Event)>,
    source: &Contents,
    promise: Promise,
) -> Vec<String> {
    let mut found = Vec::new();
    let mut seen = BTreeSet::new();
    let mut applied = Contents::default();
    // Each partition's highest resolved ts, and each key's partition and highest ts.
    let mut resolved = BTreeMap::new();
    let mut keys = BTreeMap::new();
    for (partition, event) in events {
        let mark = resolved.entry(partition).or_insert(0);
        let change = match event {
            Event::Change(change) => change,
            Event::Resolved(ts) => {
                *mark = ts.max(*mark);
                continue;
            }
            Event::Claim(location) => panic!("redeem {location} first"),
        };
        let new = seen.insert(change.clone());
        let Change { key, ts, value, expires_at } = change;
        let (home, newest) = keys.entry(key.clone()).or_insert((partition, ts));
        let mut violation = |what| {
            found.push(format!("{}@{ts} on partition {partition} {what}", key.escape_ascii()))
        };
        if *home != partition {
            violation(format!("has left partition {home}"));
        }
        if new && ts < *newest {
            violation(format!("first appears after {newest}"));
        }
        if new && ts <= *mark {
            violation(format!("is new behind resolved {mark}"));
        }
        if !new && promise == Promise::ExactlyOnce {
            violation("is repeated".into());
        }
        *newest = ts.max(*newest);
        match value {
            Some(value) => applied.0.insert(key, StoredValue { value, expires_at }),
            None => applied.0.remove(&key),
        };
    }
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    applied.0.retain(|_, entry| entry.expires_at.is_none_or(|expiry| expiry > now));
    found.extend(
        source
            .differences(&applied)
            .into_iter()
            .map(|difference| format!("in the end: {difference}")),
    );
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Events are `partition:key=value@ts`, with no `=value` for a delete and no key for a resolved ts.
    /// The source ends as `a=2`.
    #[track_caller]
    fn check(topic: &str, promise: Promise, expected: &[&str]) {
        let event = |text: &str| {
            let (partition, rest) = text.split_once(':').unwrap();
            let (pair, ts) = rest.split_once('@').unwrap();
            let (key, value) =
                pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value.into())));
            let ts = ts.parse().unwrap();
            let expires_at = None;
            let change = Event::Change(Change { key: key.into(), ts, value, expires_at });
            (partition.parse().unwrap(), if key.is_empty() { Event::Resolved(ts) } else { change })
        };
        let source = Contents([("a".into(), StoredValue::new("2".into(), 0))].into());
        assert_eq!(violations(topic.split(' ').map(event), &source, promise), expected);
    }

    #[test]
    fn a_replay_behind_a_resolved_message_is_allowed_only_at_least_once() {
        let topic = "1:b=1@1 1:b@2 1:@9 0:a=1@3 0:a=2@4 0:@5 0:a=1@3 0:a=2@4";
        check(topic, Promise::AtLeastOnce, &[]);
        check(
            topic,
            Promise::ExactlyOnce,
            &["a@3 on partition 0 is repeated", "a@4 on partition 0 is repeated"],
        );
    }

    #[test]
    fn each_kind_of_violation_is_caught() {
        let caught = |topic, violation| check(topic, Promise::AtLeastOnce, &[violation]);
        caught("0:@1", "in the end: missing a");
        caught("0:a=1@1", "in the end: differs a");
        caught("0:a=2@1 1:b=1@1", "in the end: extra b");
        caught("0:a=1@1 0:a=2@2 0:a=1@1", "in the end: differs a");
        caught("0:a=1@1 1:a=2@2", "a@2 on partition 1 has left partition 0");
        caught("0:a=2@2 0:a=1@1 0:a=2@2", "a@1 on partition 0 first appears after 2");
        caught("0:@2 0:@1 0:a=2@2", "a@2 on partition 0 is new behind resolved 2");
    }
}
