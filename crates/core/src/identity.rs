//! All that decides what a feed delivers, and where. Progress that was made under one identity says
//! nothing about another.
//!
//! This is part of stored formats. It holds no secret.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{FilterConfig, Mode, OnMismatch, Span};

/// A setting can have thousands of rules, and a message must stay readable.
const SHOWN_CHARS_MAX: usize = 300;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Identity {
    pub cluster_id: u64,
    pub mode: Mode,
    pub keyspace_id: u32,
    pub range: Span,
    pub filter: FilterConfig,
    /// `None` for a feed of keys, and in state that does not tell.
    pub tables: Option<TableChoice>,
    /// `None` for a sink that takes no messages, and in state that does not tell.
    pub messages: Option<Messages>,
    pub target: Target,
}

/// Which tables a feed carries, and what of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct TableChoice {
    /// As in `filter.rules`, where the last match decides.
    pub rules: Vec<String>,
    pub case_sensitive: bool,
    /// Tables without a key are not left out.
    #[serde(rename = "force_replicate")]
    pub carries_keyless: bool,
    /// One entry for each kind of event, or choice of columns, that is left out of some tables.
    pub exclusions: BTreeSet<String>,
    /// One entry for each rule that gives tables other names in the target, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renames: Vec<String>,
}

/// What consumers rely on.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Messages {
    pub protocol: String,
    /// Empty for keys, as is `dispatchers`.
    pub zone: String,
    pub dispatchers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Target {
    /// What the URI alone says, such as `kafka topic orders`.
    pub name: String,
    /// Counts only while `id` is unknown. Empty in state that does not tell.
    pub address: String,
    /// What the target says that it is. It stays the same when its addresses change.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub subject: Subject,
    /// The feed now delivers only less, so what it has delivered has no gap.
    pub is_narrower: bool,
    stored: String,
    asked: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Source,
    Mode,
    Keyspace,
    Filter,
    Range,
    Rules,
    CaseSensitive,
    IgnoreIneligible,
    Exclusions,
    Renames,
    Sink,
    Protocol,
    Zone,
    Dispatchers,
}

impl Identity {
    /// How `asked` differs from `self`, which is stored. What `self` does not tell is no difference.
    pub fn differences(&self, asked: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        found.extend(compare(Subject::Source, &self.cluster_id, &asked.cluster_id));
        found.extend(compare(Subject::Mode, &self.mode, &asked.mode));
        found.extend(compare(Subject::Keyspace, &self.keyspace_id, &asked.keyspace_id));
        found.extend(compare_filters(&self.filter, &asked.filter));
        found.extend(compare_ranges(&self.range, &asked.range));
        if let (Some(stored), Some(asked)) = (&self.tables, &asked.tables) {
            found.extend(stored.differences(asked));
        }
        found.extend(self.target.difference(&asked.target));
        if let (Some(stored), Some(asked)) = (&self.messages, &asked.messages) {
            found.extend(compare(Subject::Protocol, &stored.protocol, &asked.protocol));
            found.extend(compare(Subject::Zone, &stored.zone, &asked.zone));
            let [stored, asked] = [stored, asked].map(|it| list(&it.dispatchers));
            found.extend(compare(Subject::Dispatchers, &stored, &asked));
        }
        found
    }

    /// Its choice of tables, if `asked` may choose one that it did not.
    pub fn choice_widened_by(&self, asked: &Self) -> Option<&TableChoice> {
        let stored = self.tables.as_ref()?;
        (!stored.covers(asked.tables.as_ref()?)).then_some(stored)
    }

    /// What it would be, had it chosen the tables of `asked` all along. A copy of those makes that so.
    #[must_use]
    pub fn with_tables_of(&self, asked: &Self) -> Self {
        let mut identity = self.clone();
        if let (Some(stored), Some(asked)) = (&mut identity.tables, &asked.tables) {
            *stored = TableChoice {
                exclusions: stored.exclusions.clone(),
                renames: stored.renames.clone(),
                ..asked.clone()
            };
        }
        identity
    }
}

impl TableChoice {
    /// Whether it is sure to choose every table that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.case_sensitive == other.case_sensitive
            && (self.carries_keyless || !other.carries_keyless)
            && (self.rules == other.rules || narrows(&self.rules, &other.rules))
    }

    fn differences(&self, asked: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        if let Some(rules) = compare(Subject::Rules, &list(&self.rules), &list(&asked.rules)) {
            found.push(Difference { is_narrower: narrows(&self.rules, &asked.rules), ..rules });
        }
        found.extend(compare(Subject::CaseSensitive, &self.case_sensitive, &asked.case_sensitive));
        // It is never narrower: an older node that rewrites a feed's record can switch it on unasked.
        let [stored_ignores, asked_ignores] = [self, asked].map(|it| !it.carries_keyless);
        found.extend(compare(Subject::IgnoreIneligible, &stored_ignores, &asked_ignores));
        // Leaving out more is how a feed gets past a statement or a column that its sink refuses.
        if !self.exclusions.is_subset(&asked.exclusions) {
            let removed = list(self.exclusions.difference(&asked.exclusions));
            let added = list(asked.exclusions.difference(&self.exclusions));
            found.extend(compare(Subject::Exclusions, &removed, &added));
        }
        found.extend(compare(Subject::Renames, &list(&self.renames), &list(&asked.renames)));
        found
    }
}

impl Target {
    pub fn difference(&self, asked: &Self) -> Option<Difference> {
        let differs = match &self.id {
            _ if self.name != asked.name => true,
            Some(_) => self.id != asked.id,
            None => !self.address.is_empty() && self.address != asked.address,
        };
        differs.then(|| Difference {
            subject: Subject::Sink,
            is_narrower: false,
            stored: self.to_string(),
            asked: asked.to_string(),
        })
    }
}

impl Subject {
    /// Whether it decides which changes are read, and not where they go.
    pub fn is_content(self) -> bool {
        !matches!(self, Self::Sink | Self::Protocol | Self::Zone | Self::Dispatchers)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if !self.address.is_empty() {
            write!(f, " at {}", self.address)?;
        }
        match &self.id {
            Some(id) => write!(f, " ({id})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self.subject {
            Subject::Source => "source is",
            Subject::Mode => "mode is",
            Subject::Keyspace => "keyspace id is",
            Subject::Filter => "filter is",
            Subject::Range => "range is",
            Subject::Rules => "table rules are",
            Subject::CaseSensitive => "case-sensitive is",
            Subject::IgnoreIneligible => "ignore-ineligible-table is",
            Subject::Exclusions => "event filters and column selectors include",
            Subject::Renames => "target names are",
            Subject::Sink => "sink is",
            Subject::Protocol => "protocol is",
            Subject::Zone => "time zone is",
            Subject::Dispatchers => "dispatchers are",
        };
        let Self { stored, asked, .. } = self;
        write!(f, "its {subject} {stored:.SHOWN_CHARS_MAX$}, not {asked:.SHOWN_CHARS_MAX$}")
    }
}

fn compare<T: PartialEq + ToString>(subject: Subject, stored: &T, asked: &T) -> Option<Difference> {
    (stored != asked).then(|| Difference {
        subject,
        is_narrower: false,
        stored: stored.to_string(),
        asked: asked.to_string(),
    })
}

/// The range shows whether a new prefix is narrower.
fn compare_filters(stored: &FilterConfig, asked: &FilterConfig) -> Option<Difference> {
    let drops = |filter: &FilterConfig| {
        !filter.value_pattern.is_empty() && filter.on_mismatch == Some(OnMismatch::Drop)
    };
    // Going from `drop` to `delete` only repairs the target.
    let show = |filter: &FilterConfig, drops: bool| {
        let FilterConfig { key_prefix, key_pattern, value_pattern, .. } = filter;
        let ending = if drops { ", on-mismatch drop" } else { "" };
        format!(
            "{{key-prefix {key_prefix:?}, key-pattern {key_pattern:?}, value-pattern {value_pattern:?}{ending}}}"
        )
    };
    let shown_stored = show(stored, drops(stored) && drops(asked));
    let difference = compare(Subject::Filter, &shown_stored, &show(asked, drops(asked)))?;
    let keeps = |stored: &str, asked: &str| stored.is_empty() || stored == asked;
    let is_narrower = keeps(&stored.key_pattern, &asked.key_pattern)
        && keeps(&stored.value_pattern, &asked.value_pattern);
    Some(Difference { is_narrower, ..difference })
}

fn compare_ranges(stored: &Span, asked: &Span) -> Option<Difference> {
    let show = |span: &Span| {
        let end = span.end.as_deref().unwrap_or_default();
        format!("hex {}..{}", hex::encode(&span.start), hex::encode(end))
    };
    let difference = compare(Subject::Range, &show(stored), &show(asked))?;
    Some(Difference { is_narrower: stored.intersect(asked).as_ref() == Some(asked), ..difference })
}

/// Whether `asked` is sure to choose no table that `stored` did not: it only lacks or tightens
/// some rules that choose, and has more rules that refuse.
fn narrows(stored: &[String], asked: &[String]) -> bool {
    let refuses = |rule: &String| rule.starts_with('!');
    let covers = |wide: &String, rule: &String| {
        let database = wide.strip_suffix('*').filter(|start| start.ends_with('.'));
        wide == "*.*" || wide == rule || database.is_some_and(|start| rule.starts_with(start))
    };
    if !stored.iter().any(refuses) {
        let is_covered = |rule: &String| stored.iter().any(|wide| covers(wide, rule));
        return asked.iter().all(|rule| refuses(rule) || is_covered(rule));
    }
    let mut stored = stored.iter().peekable();
    for rule in asked {
        if refuses(rule) && !stored.clone().any(|it| it == rule) {
            continue;
        }
        while stored.next_if(|it| *it != rule && !refuses(it)).is_some() {}
        if stored.next() != Some(rule) {
            return false;
        }
    }
    !stored.any(refuses)
}

fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    format!("{:?}", Vec::from_iter(items))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    fn sample() -> Identity {
        Identity {
            cluster_id: 7,
            mode: Mode::Raw,
            keyspace_id: 0,
            range: Span::new("a", "z"),
            filter: FilterConfig { value_pattern: "yes".into(), ..FilterConfig::default() },
            tables: Some(TableChoice { exclusions: ["x".into()].into(), ..TableChoice::default() }),
            messages: None,
            target: Target { name: "mysql".into(), address: "a:1".into(), id: Some("one".into()) },
        }
    }

    /// Each subject that `change` alters, marked if it narrows.
    fn changed(change: impl FnOnce(&mut Identity)) -> String {
        let mut asked = sample();
        change(&mut asked);
        let show = |it: &Difference| {
            format!("{:?}{}", it.subject, if it.is_narrower { " narrower" } else { "" })
        };
        Vec::from_iter(sample().differences(&asked).iter().map(show)).join(", ")
    }

    #[test]
    fn each_change_is_named_and_only_a_sure_one_is_narrower() {
        assert_eq!(changed(|it| it.target.address = "b:1".into()), "");
        assert_eq!(changed(|it| it.target.id = Some("two".into())), "Sink");
        assert_eq!(changed(|it| it.target.id = None), "Sink");
        assert_eq!(changed(|it| it.range = Span::new("b", "z")), "Range narrower");
        assert_eq!(changed(|it| it.range = Span::new("b", "")), "Range");
        assert_eq!(changed(|it| it.filter.key_pattern = "k".into()), "Filter narrower");
        assert_eq!(changed(|it| it.filter.value_pattern.clear()), "Filter");
        assert_eq!(changed(|it| it.filter.on_mismatch = Some(OnMismatch::Delete)), "");
        assert_eq!(changed(|it| it.filter.on_mismatch = Some(OnMismatch::Drop)), "Filter narrower");
        assert_eq!(changed(|it| it.tables.as_mut().unwrap().exclusions.clear()), "Exclusions");
        assert_eq!(changed(|it| _ = it.tables.as_mut().unwrap().exclusions.insert("y".into())), "");
    }

    #[test]
    fn without_an_id_a_target_is_known_by_its_address() {
        let at = |address: &str| Target { name: "mysql".into(), address: address.into(), id: None };
        assert!(at("a:1").difference(&at("b:1")).is_some());
        assert_eq!(at("a:1").difference(&sample().target), None);
        assert_eq!(at("").difference(&at("b:1")), None);
    }

    #[test]
    fn rules_narrow_only_by_choosing_less_or_refusing_more() {
        for (stored, asked, expected) in [
            ("*.*", "a.* b.*", true),
            ("a.* b.*", "b.*", true),
            ("a.* b.*", "a.* !a.t b.*", true),
            ("a.* !a.t b.*", "a.* !a.t", true),
            ("a.*", "a.t", true),
            ("a.*", "ab.t", false),
            ("a.*", "a.* b.*", false),
            ("a.* !a.t", "a.*", false),
            ("a.* !a.t", "!a.t a.*", false),
            ("*.* !a.*", "a.t", false),
        ] {
            assert_eq!(narrows(&rules(stored), &rules(asked)), expected, "{stored} to {asked}");
        }
    }
}
