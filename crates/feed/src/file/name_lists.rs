//! `do-dbs`, `ignore-dbs`, `do-tables` and `ignore-tables`, which TiCDC took up to 7.5, as rules.

use serde::Deserialize;
use spanfeed_core::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TableName {
    db_name: String,
    tbl_name: String,
}

/// A table must pass both the lists of databases and those of tables. Of each pair, the list of
/// what to carry wins.
pub struct NameLists<'a> {
    pub do_dbs: &'a [String],
    pub ignore_dbs: &'a [String],
    pub do_tables: &'a [TableName],
    pub ignore_tables: &'a [TableName],
}

impl NameLists<'_> {
    pub fn to_rules(&self) -> Result<Vec<String>> {
        let whole = |db: &String| format!("{}.*", pattern(db));
        let table = |it: &TableName| format!("{}.{}", pattern(&it.db_name), pattern(&it.tbl_name));
        let mut rules: Vec<String> = match (self.do_dbs, self.do_tables) {
            ([], []) => vec!["*.*".into()],
            (dbs, []) => dbs.iter().map(whole).collect(),
            ([], tables) => tables.iter().map(table).collect(),
            _ => {
                return Err(Error::invalid(
                    "filter.do-dbs and filter.do-tables cannot go together; write filter.rules",
                ));
            }
        };
        if self.do_dbs.is_empty() {
            rules.extend(self.ignore_dbs.iter().map(|db| format!("!{}", whole(db))));
        }
        if self.do_tables.is_empty() {
            rules.extend(self.ignore_tables.iter().map(|it| format!("!{}", table(it))));
        }
        Ok(rules)
    }
}

/// A name is a regular expression after `~`, and otherwise has the wildcards `*`, `?` and `[...]`.
fn pattern(name: &str) -> String {
    if let Some(regex) = name.strip_prefix('~') {
        return format!("/{}/", regex.replace('/', "\\/"));
    }
    let mut pattern = String::new();
    let mut is_in_class = false;
    for c in name.chars() {
        let is_plain = !c.is_ascii() || c.is_ascii_alphanumeric() || "_$*?[]".contains(c);
        if !is_plain && !is_in_class {
            pattern.push('\\');
        }
        pattern.push(c);
        is_in_class = c == '[' || (is_in_class && c != ']');
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_list_becomes_rules_that_choose_the_same_tables() {
        let dbs = ["my-shop".to_owned(), "~^log/\\d".to_owned()];
        let tables = [TableName { db_name: "a*".into(), tbl_name: "t[0-4].x".into() }];
        let none = NameLists { do_dbs: &[], ignore_dbs: &[], do_tables: &[], ignore_tables: &[] };
        let rules = |lists: NameLists| lists.to_rules().map(|rules| rules.join(" "));

        let chosen_dbs = NameLists { do_dbs: &dbs, ignore_tables: &tables, ..none };
        assert_eq!(rules(chosen_dbs).unwrap(), r"my\-shop.* /^log\/\d/.* !a*.t[0-4]\.x");
        let chosen_tables = NameLists { do_tables: &tables, ignore_dbs: &dbs[..1], ..none };
        assert_eq!(rules(chosen_tables).unwrap(), r"a*.t[0-4]\.x !my\-shop.*");
        assert!(rules(NameLists { do_dbs: &dbs, do_tables: &tables, ..none }).is_err());
    }
}
