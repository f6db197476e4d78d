//! Checks `docs/configuration.md` against what the code reads.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::json;

const PAGE: &str = include_str!("../../../docs/configuration.md");

/// The names in the first column of the tables under `headings`. A table whose own first heading is
/// "key of `[a.b]`" lists the keys of that table.
fn listed(headings: &[&str]) -> BTreeSet<String> {
    let is_wanted = |section: &&str| headings.contains(&section.lines().next().unwrap());
    let (mut names, mut prefix) = (BTreeSet::new(), String::new());
    for line in PAGE.split("\n## ").filter(is_wanted).flat_map(str::lines) {
        let Some(cell) = line.strip_prefix("| ").and_then(|row| row.split('|').next()) else {
            continue;
        };
        let mut quoted = cell.split('`').skip(1).step_by(2);
        if cell.starts_with('`') {
            names.extend(quoted.map(|name| format!("{prefix}{name}")));
        } else {
            prefix = quoted
                .next()
                .map_or(String::new(), |it| it.trim_matches(['[', ']']).to_owned() + ".");
        }
    }
    names
}

/// Every key that `T` takes, found by offering each of its tables one that it does not.
pub fn keys_of<T: DeserializeOwned>() -> BTreeSet<String> {
    let (mut keys, mut open) = (BTreeSet::new(), vec![Vec::<(String, bool)>::new()]);
    while let Some(path) = open.pop() {
        let nest = |inner, (name, is_list): &(String, bool)| {
            if *is_list { json!({name: [inner]}) } else { json!({name: inner}) }
        };
        let offer = path.iter().rev().fold(json!({"?": 0}), nest);
        let error = serde_json::from_value::<T>(offer).err().map(|it| it.to_string());
        match (error.as_deref().and_then(|it| it.strip_prefix("unknown field `?`")), path.last()) {
            (Some(known), _) => open.extend(
                (known.split('`').skip(1).step_by(2))
                    .map(|name| [&path[..], &[(name.to_owned(), false)]].concat()),
            ),
            (None, Some((name, false))) => {
                open.push([&path[..path.len() - 1], &[(name.clone(), true)]].concat());
            }
            (None, _) => {
                keys.insert(Vec::from_iter(path.iter().map(|(name, _)| &**name)).join("."));
            }
        }
    }
    keys
}

#[track_caller]
pub fn assert_lists(headings: &[&str], in_code: BTreeSet<String>) {
    let on_page = listed(headings);
    let [missing, extra] = [&in_code - &on_page, &on_page - &in_code];
    assert!(
        missing.is_empty() && extra.is_empty(),
        "under {headings:?}, docs/configuration.md lacks {missing:?}, and should not have {extra:?}"
    );
}
