//! What the text of an `ALTER TABLE` does to the values of the rows that are there.

use super::tokens::{self, Token};

/// A clause whose outcome may depend on the time zone of its session.
#[derive(Debug, PartialEq, Eq)]
pub enum ColumnClause {
    /// It adds a TIMESTAMP whose default is neither NULL nor zero.
    AddsInstant { name: String },
    /// A MODIFY or a CHANGE. `name` is the column's old one.
    Redefines { name: String, is_timestamp: bool },
}

pub fn column_clauses(query: &str) -> Vec<ColumnClause> {
    let tokens = tokens::read(query, 0);
    let clauses = match skip(skip(&tokens, &["ALTER"]), &["IGNORE"]) {
        [word, _, dot, _, rest @ ..] if word.is("TABLE") && dot.is(".") => rest,
        [word, _, rest @ ..] if word.is("TABLE") => rest,
        _ => return Vec::new(),
    };
    split(clauses, 0).flat_map(read_clause).collect()
}

fn read_clause(clause: &[Token]) -> Vec<ColumnClause> {
    let Some((verb, rest)) = clause.split_first() else { return Vec::new() };
    let rest = skip(rest, &["COLUMN"]);
    let rest = skip(skip(rest, &["IF", "EXISTS"]), &["IF", "NOT", "EXISTS"]);
    let redefines = |name: &Token, kind: &Token| {
        vec![ColumnClause::Redefines { name: name.name(), is_timestamp: kind.is("TIMESTAMP") }]
    };
    match rest {
        [open, list @ ..] if verb.is("ADD") && open.is("(") => {
            split(list, 1).filter_map(read_added).collect()
        }
        _ if verb.is("ADD") => Vec::from_iter(read_added(rest)),
        [name, kind, ..] if verb.is("MODIFY") => redefines(name, kind),
        [name, _, kind, ..] if verb.is("CHANGE") => redefines(name, kind),
        _ => Vec::new(),
    }
}

fn read_added(definition: &[Token]) -> Option<ColumnClause> {
    let [name, kind, options @ ..] = definition else { return None };
    let default = options.iter().position(|token| token.is("DEFAULT"))?;
    // TiCDC writes a charset before each string, as in `_UTF8MB4'text'`.
    let value = options[default + 1..].iter().find(|it| !it.text.starts_with(['(', '_']))?;
    let is_zero = value.text.chars().all(|c| "0-:. '\"".contains(c));
    let is_instant = kind.is("TIMESTAMP") && !value.is("NULL") && !is_zero;
    is_instant.then(|| ColumnClause::AddsInstant { name: name.name() })
}

fn split(tokens: &[Token], depth: usize) -> impl Iterator<Item = &[Token]> {
    tokens.split(move |token| token.is(",") && token.depth == depth)
}

/// What follows `words`, or all of `tokens` if they begin otherwise.
fn skip<'a>(tokens: &'a [Token], words: &[&str]) -> &'a [Token] {
    match tokens.split_at_checked(words.len()) {
        Some((start, rest)) if start.iter().zip(words).all(|(token, word)| token.is(word)) => rest,
        _ => tokens,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_timestamp_with_a_time_for_its_default_adds_an_instant() {
        for (clauses, is_instant) in [
            ("ADD z TIMESTAMP DEFAULT '2020-07-01 12:00:00'", true),
            ("ADD a INT, ADD COLUMN `z` timestamp(3) NOT NULL DEFAULT _UTF8MB4'2020-07-01'", true),
            ("ADD (a DECIMAL(5, 2) DEFAULT 1, z TIMESTAMP DEFAULT 20200701120000)", true),
            ("ADD COLUMN IF NOT EXISTS z TIMESTAMP DEFAULT ('2020-07-01')", true),
            ("ADD z TIMESTAMP NULL, ADD a INT DEFAULT 1", false),
            ("ADD z TIMESTAMP NULL DEFAULT NULL", false),
            ("ADD z TIMESTAMP DEFAULT 0", false),
            ("ADD z TIMESTAMP DEFAULT _UTF8MB4'0000-00-00 00:00:00'", false),
            ("ADD timestamp DATETIME DEFAULT '2020-07-01 12:00:00'", false),
            ("ALTER z SET DEFAULT '2020-07-01 12:00:00'", false),
        ] {
            let expected = is_instant.then(|| ColumnClause::AddsInstant { name: "z".into() });
            let found = column_clauses(&format!("ALTER TABLE t {clauses}"));
            assert_eq!(found, Vec::from_iter(expected), "{clauses}");
        }
    }

    #[test]
    fn a_redefined_column_goes_by_its_old_name() {
        let query =
            "ALTER TABLE `d`.`t` MODIFY a TIMESTAMP(6), CHANGE COLUMN `b` timestamp DATETIME";
        let expected = [("a", true), ("b", false)].map(|(name, is_timestamp)| {
            ColumnClause::Redefines { name: name.into(), is_timestamp }
        });
        assert_eq!(column_clauses(query), expected);
    }
}
