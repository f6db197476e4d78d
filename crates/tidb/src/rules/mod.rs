//! TiDB's table filter syntax.

mod budget;
mod class;
mod pattern;

use std::sync::Arc;

use regex_syntax::escape;
use spanfeed_core::{Error, Result, excerpt};

pub(crate) use self::budget::RuleBudget;
pub(crate) use self::pattern::Pattern;

const RULES_MAX: usize = 10_000;
const RULE_BYTES_MAX: usize = 32 << 10;

/// A list in which the last match decides, and no match excludes.
#[derive(Clone, Debug)]
pub(crate) struct Rules(Arc<[Rule]>);

#[derive(Debug)]
struct Rule {
    includes: bool,
    /// A database and a table, or one column.
    parts: Box<[Part]>,
}

#[derive(Debug)]
enum Part {
    Any,
    Matching(Pattern),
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

    /// For settings that have many lists, and one budget for all of them.
    pub fn count_against(&self, budget: &mut RuleBudget, setting: &str) -> Result<()> {
        self.0.iter().try_for_each(|rule| rule.count_against(budget, setting))
    }

    pub fn matches(&self, names: &[&str]) -> bool {
        let fits =
            |rule: &&Rule| rule.parts.iter().zip(names).all(|(part, name)| part.matches(name));
        self.0.iter().rfind(fits).is_some_and(|rule| rule.includes)
    }

    /// Excluding some of a database's tables does not exclude the database.
    pub fn matches_database(&self, db: &str) -> bool {
        let counts = |rule: &Rule| rule.includes || matches!(rule.parts[1], Part::Any);
        self.0
            .iter()
            .rfind(|rule| counts(rule) && rule.parts[0].matches(db))
            .is_some_and(|rule| rule.includes)
    }

    /// Whether a rule chooses the whole database, whichever tables later ones take out.
    pub fn matches_all_of(&self, db: &str) -> bool {
        let is_whole =
            |rule: &&Rule| matches!(rule.parts[1], Part::Any) && rule.parts[0].matches(db);
        self.0.iter().rfind(is_whole).is_some_and(|rule| rule.includes)
    }

    fn new(setting: &str, rules: &[String], parts: usize, case_sensitive: bool) -> Result<Self> {
        if rules.len() > RULES_MAX {
            return Err(Error::invalid(format!("{setting} has more than {RULES_MAX} rules")));
        }
        let mut parsed = Vec::with_capacity(rules.len());
        let mut budget = RuleBudget::default();
        for text in rules.iter().map(|rule| rule.trim()) {
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            let rule = Rule::parse(text, parts, case_sensitive).map_err(|why| {
                Error::invalid(format!("invalid rule {:?} in {setting}: {why}", excerpt(text)))
                    .with_code("ErrFilterRuleInvalid")
            })?;
            rule.count_against(&mut budget, setting)?;
            parsed.push(rule);
        }
        Ok(Self(parsed.into()))
    }
}

impl Rule {
    fn count_against(&self, budget: &mut RuleBudget, setting: &str) -> Result<()> {
        for part in &self.parts {
            if let Part::Matching(pattern) = part {
                budget.count(setting, pattern)?;
            }
        }
        Ok(())
    }

    fn parse(rule: &str, count: usize, case_sensitive: bool) -> Result<Self, String> {
        if rule.len() > RULE_BYTES_MAX {
            return Err(format!("a rule has at most {RULE_BYTES_MAX} bytes"));
        }
        if rule.starts_with('@') {
            return Err(
                "a server reads no file of rules; list them here, or let `spanfeed cli` read it"
                    .into(),
            );
        }
        let mut rest = rule.strip_prefix('!').unwrap_or(rule);
        let mut parts = Vec::new();
        while parts.len() < count {
            if !parts.is_empty() {
                rest = rest.strip_prefix('.').ok_or("it must be database.table")?;
            }
            parts.push(Part::take(&mut rest, case_sensitive)?);
        }
        if !rest.is_empty() {
            return Err(format!("{:?} follows its end", excerpt(rest)));
        }
        Ok(Self { includes: !rule.starts_with('!'), parts: parts.into() })
    }
}

impl Part {
    fn take(rest: &mut &str, case_sensitive: bool) -> Result<Self, String> {
        let mut chars = rest.chars();
        let regex = match chars.next() {
            None | Some('.') => return Err("a name is missing".into()),
            Some('/') => take_regex(&mut chars)?,
            Some(quote @ ('"' | '`')) => {
                format!("^{}$", escape(&take_quoted(&mut chars, quote)?))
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
            Pattern::new(&regex, case_sensitive).map(Self::Matching)
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Matching(pattern) => pattern.is_match(name),
        }
    }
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
    let mut regex = String::new();
    let literal = |c: char| escape(&c.to_string());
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
    fn ten_thousand_rules_of_any_kind_fit_the_allowance_and_repetitions_do_not() {
        let many = |shape: &str| {
            let list = (0..RULES_MAX).map(|number| shape.replace('#', &number.to_string()));
            Rules::for_tables("rules", &Vec::from_iter(list), false)
        };
        for shape in ["shop_#.orders_#", "shop_#*.order?_#*", r"/^shop_#$/./^[a-z]+_\d{1,4}$/"] {
            let rules = many(shape).unwrap();
            assert!(rules.matches(&["shop_0", "Orders_0"]), "{shape}");
            assert!(!rules.matches(&["shop_x", "orders_0"]), "{shape}");
        }
        assert!(many("/a{999}/.t#").unwrap_err().to_string().contains("more than 16 MiB"));
    }

    #[test]
    fn malformed_rules_are_named() {
        for rule in ["a", "a.", "a-b.c", "a.b.c", "`a.b", "/(/.b", "a.[b", r"a.\b", "@file"] {
            assert!(rules(&[rule]).unwrap_err().to_string().contains("invalid rule"), "{rule}");
        }
    }
}
