//! Rules of the form `@FILE`, which stand for that file's lines. Only a command expands them, so
//! no request can make a server read a file.

use std::io::Read;

use serde_json::{Map, Value};
use spanfeed_core::{Error, Result, text_file};

const FILE_BYTES_MAX: u64 = 1 << 20;
/// Of all files of one feed together.
const RULES_MAX: usize = 100_000;

/// The way to each list of rules. An array on the way stands for each of its tables.
const LISTS: [&[&str]; 5] = [
    &["filter", "rules"],
    &["filter", "event-filters", "matcher"],
    &["sink", "dispatchers", "matcher"],
    &["sink", "column-selectors", "matcher"],
    &["sink", "column-selectors", "columns"],
];

/// `settings` are named in lower case. As in TiCDC, a relative path starts at the current directory.
pub fn expand_rule_files(settings: &mut Map<String, Value>) -> Result<()> {
    let mut room = RULES_MAX;
    for path in LISTS {
        if let Some(table) = settings.get_mut(path[0]) {
            expand_at(table, &path[1..], &mut room)
                .map_err(|error| error.context(path.join(".")))?;
        }
    }
    Ok(())
}

fn expand_at(value: &mut Value, path: &[&str], room: &mut usize) -> Result<()> {
    match (value, path) {
        (Value::Array(rules), []) => {
            for rule in std::mem::take(rules) {
                match rule.as_str().and_then(|rule| rule.trim().strip_prefix('@')) {
                    Some(file) => rules.extend(read(file, room)?.into_iter().map(Value::from)),
                    None => rules.push(rule),
                }
            }
        }
        (Value::Array(tables), _) => {
            for table in tables {
                expand_at(table, path, room)?;
            }
        }
        (Value::Object(table), [name, rest @ ..]) => {
            if let Some(inner) = table.get_mut(*name) {
                expand_at(inner, rest, room)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn read(path: &str, room: &mut usize) -> Result<Vec<String>> {
    let refuse = |why: &dyn std::fmt::Display| Error::invalid(format!("the file {path}: {why}"));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(refuse(&"it is larger than 1 MiB"));
    }
    let text = text_file::decode(&bytes).ok_or_else(|| refuse(&"save it as UTF-8"))?;
    let lines = text.lines().map(str::trim);
    let rules = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    if rules.is_empty() {
        // Were it the only entry of `filter.rules`, every table would be chosen.
        return Err(refuse(&"it holds no rule"));
    }
    if rules.iter().any(|rule| rule.starts_with('@')) {
        return Err(refuse(&"a file of rules cannot name another"));
    }
    *room = room.checked_sub(rules.len()).ok_or_else(|| refuse(&"there are too many rules"))?;
    Ok(rules.into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expand(contents: &str) -> Result<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        let rule = format!("@{}", file.path().display());
        let settings = json!({
            "filter": {"rules": ["a.*", rule, "!c.d"]},
            "sink": {"dispatchers": [{"matcher": [rule]}]},
        });
        let mut settings = settings.as_object().unwrap().clone();
        expand_rule_files(&mut settings).map(|()| settings.into())
    }

    #[test]
    fn a_files_rules_take_its_place_however_it_was_saved() {
        let settings = expand("\u{feff}# ours\r\n b.* \r\n\r\n!b.log").unwrap();
        assert_eq!(settings["filter"]["rules"], json!(["a.*", "b.*", "!b.log", "!c.d"]));
        assert_eq!(settings["sink"]["dispatchers"][0]["matcher"], json!(["b.*", "!b.log"]));
    }

    #[test]
    fn an_empty_file_and_one_that_names_another_are_refused() {
        assert!(expand("# none\n").unwrap_err().to_string().ends_with("it holds no rule"));
        assert!(expand("@other").unwrap_err().to_string().ends_with("cannot name another"));
    }
}
