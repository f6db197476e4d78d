//! TiDB's table filter syntax.

use regex::{Regex, RegexBuilder};
use spanfeed_core::{Error, Result};

const RULES_MAX: usize = 10_000;
const REGEX_BYTES_MAX: usize = 1 << 20;

/// A list in which the last match decides, and no match excludes.
#[derive(Clone, Debug)]
pub(crate) struct Rules(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    includes: bool,
    /// A database and a table, or one column.
    parts: Vec<Pattern>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Any,
    Matching(Regex),
}

impl Rules {
    pub fn for_tables(setting: &str, rules: &[String], case_sensitive: bool) -> Result<Self> {
        Self::new(setting, rules, 2, case_sensitive)
    }

    pub fn for_columns(setting: &str, rules: &[String]) -> Result<Self> {
        Self::new(setting, rules, 1, false)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, names: &[&str]) -> bool {
        let fits =
            |rule: &&Rule| rule.parts.iter().zip(names).all(|(part, name)| part.matches(name));
        self.0.iter().rfind(fits).is_some_and(|rule| rule.includes)
    }

    /// Excluding some of a database's tables does not exclude the database.
    pub fn matches_database(&self, db: &str) -> bool {
        let counts = |rule: &Rule| rule.includes || matches!(rule.parts[1], Pattern::Any);
        self.0
            .iter()
            .rfind(|rule| counts(rule) && rule.parts[0].matches(db))
            .is_some_and(|rule| rule.includes)
    }

    fn new(setting: &str, rules: &[String], parts: usize, case_sensitive: bool) -> Result<Self> {
        if rules.len() > RULES_MAX {
            return Err(Error::invalid(format!("{setting} has more than {RULES_MAX} rules")));
        }
        let rules = rules
            .iter()
            .map(|rule| rule.trim())
            .filter(|rule| !rule.is_empty() && !rule.starts_with('#'));
        let parse = |rule| {
            Rule::parse(rule, parts, case_sensitive)
                .map_err(|why| Error::invalid(format!("invalid rule {rule:?} in {setting}: {why}")))
        };
        rules.map(parse).collect::<Result<_>>().map(Self)
    }
}

impl Rule {
    fn parse(rule: &str, count: usize, case_sensitive: bool) -> Result<Self, String> {
        if rule.starts_with('@') {
            return Err("rules are not read from files; list them here".into());
        }
        let (mut rest, mut parts) = (rule.strip_prefix('!').unwrap_or(rule), Vec::new());
        while parts.len() < count {
            if !parts.is_empty() {
                rest = rest.strip_prefix('.').ok_or("it must be database.table")?;
            }
            parts.push(Pattern::take(&mut rest, case_sensitive)?);
        }
        if !rest.is_empty() {
            return Err(format!("{rest:?} follows its end"));
        }
        Ok(Self { includes: !rule.starts_with('!'), parts })
    }
}

impl Pattern {
    fn take(rest: &mut &str, case_sensitive: bool) -> Result<Self, String> {
        let mut chars = rest.chars();
        let regex = match chars.next() {
            None | Some('.') => return Err("a name is missing".into()),
            Some('/') => take_regex(&mut chars)?,
            Some(quote @ ('"' | '`')) => {
                format!("^{}$", regex::escape(&take_quoted(&mut chars, quote)?))
            }
            Some(_) => {
                chars = rest.chars();
                format!("(?s)^{}$", take_glob(&mut chars)?)
            }
        };
        *rest = chars.as_str();
        if regex == "(?s)^.*$" {
            Ok(Self::Any)
        } else {
            compile(&regex, case_sensitive).map(Self::Matching)
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Matching(regex) => regex.is_match(name),
        }
    }
}

/// The error is one line.
pub(crate) fn compile(regex: &str, case_sensitive: bool) -> Result<Regex, String> {
    let built = RegexBuilder::new(regex)
        .case_insensitive(!case_sensitive)
        .size_limit(REGEX_BYTES_MAX)
        .build();
    built.map_err(|error| {
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into()
    })
}

fn take_regex(chars: &mut std::str::Chars<'_>) -> Result<String, &'static str> {
    let mut regex = String::new();
    loop {
        match chars.next().ok_or("a / is not closed")? {
            '/' => return Ok(regex),
            '\\' => regex.extend(['\\'].into_iter().chain(chars.next())),
            c => regex.push(c),
        }
    }
}

fn take_quoted(chars: &mut std::str::Chars<'_>, quote: char) -> Result<String, &'static str> {
    let mut name = String::new();
    loop {
        match chars.next().ok_or("a quote is not closed")? {
            c if c != quote => name.push(c),
            _ if chars.as_str().starts_with(quote) => name.extend(chars.next()),
            _ => return Ok(name),
        }
    }
}

fn take_glob(chars: &mut std::str::Chars<'_>) -> Result<String, String> {
    let (mut regex, literal) = (String::new(), |c: char| regex::escape(&c.to_string()));
    while !chars.as_str().starts_with('.')
        && let Some(c) = chars.next()
    {
        match c {
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            '\\' => {
                let escaped = chars.next().filter(|c| !c.is_ascii_alphanumeric());
                regex.push_str(&literal(escaped.ok_or("only punctuation can follow a backslash")?));
            }
            '[' => {
                let (class, rest) = chars.as_str().split_once(']').ok_or("a [ is not closed")?;
                let members = class.strip_prefix('!').unwrap_or(class).chars();
                regex.push_str(if class.starts_with('!') { "[^" } else { "[" });
                regex.extend(members.map(|c| if c == '-' { c.into() } else { literal(c) }));
                regex.push(']');
                *chars = rest.chars();
            }
            c if c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii() => {
                regex.push_str(&literal(c))
            }
            c => {
                return Err(format!(
                    "{c:?} needs a backslash before it, or quotes around the name"
                ));
            }
        }
    }
    Ok(regex)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(list: &[&str]) -> Result<Rules> {
        Rules::for_tables("rules", &Vec::from_iter(list.iter().map(|rule| rule.to_string())), false)
    }

    #[test]
    fn the_last_matching_rule_decides() {
        let list =
            ["# note", " a*.t[0-5]? ", "!ab.*", "`x``.y`.\"z\"", r"/^d\/\d+$/.my\-[!^]", "!a.t1x"];
        let rules = rules(&list).unwrap();
        for (db, table, expected) in [
            ("A1", "T3x", true),
            ("a1", "t6x", false),
            ("ab", "t3x", false),
            ("a", "t1x", false),
            ("x`.y", "z", true),
            ("d/12", "my-a", true),
            ("d/12", "my-^", false),
        ] {
            assert_eq!(rules.matches(&[db, table]), expected, "{db}.{table}");
        }
        assert_eq!(["a", "ab", "q"].map(|db| rules.matches_database(db)), [true, false, false]);
    }

    #[test]
    fn malformed_rules_are_named() {
        for rule in ["a", "a.", "a-b.c", "a.b.c", "`a.b", "/(/.b", "a.[b", r"a.\b", "@file"] {
            assert!(rules(&[rule]).unwrap_err().to_string().contains("invalid rule"), "{rule}");
        }
    }
}
