//! What the text of an `ALTER TABLE` does to the values of the rows that are there.

use super::tokens::{self, Token};
use crate::table::TableSchema;
use crate::temporal::DateTime;

const MICROS_PER_MINUTE: i64 = 60_000_000;

/// A clause whose outcome may depend on the time zone of its session.
#[derive(Debug, PartialEq, Eq)]
pub enum ColumnClause {
    /// It adds a TIMESTAMP whose default is neither NULL nor zero.
    AddsInstant { name: String, default: String },
    /// A MODIFY or a CHANGE. `name` is the column's old one.
    Redefines { name: String, is_timestamp: bool },
}

impl ColumnClause {
    pub fn name(&self) -> &str {
        let (Self::AddsInstant { name, .. } | Self::Redefines { name, .. }) = self;
        name
    }

    /// The offset in which the source read a new default, as `+08:00`. `result` is the table after the
    /// statement, where TiDB keeps that default in UTC.
    pub fn source_offset(&self, result: &TableSchema) -> Option<String> {
        let Self::AddsInstant { name, default } = self else { return None };
        let in_utc = result.columns[result.column_named(name)?].default.as_ref()?;
        let micros = |text: &str| DateTime::parse(text.as_bytes())?.unix_micros();
        let offset = micros(default)? - micros(in_utc)?;
        if offset % MICROS_PER_MINUTE != 0 {
            return None;
        }
        let sign = if offset < 0 { '-' } else { '+' };
        let minutes = offset.abs() / MICROS_PER_MINUTE;
        Some(format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60))
    }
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
    let default = value.text.trim_matches(['\'', '"']).to_owned();
    is_instant.then(|| ColumnClause::AddsInstant { name: name.name(), default })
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
    use crate::column::Column;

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
            let found = column_clauses(&format!("ALTER TABLE t {clauses}"));
            let adds_z =
                matches!(&found[..], [ColumnClause::AddsInstant { name, .. }] if name == "z");
            assert!(if is_instant { adds_z } else { found.is_empty() }, "{clauses}: {found:?}");
        }
    }

    #[test]
    fn the_stored_default_shows_the_offset_of_the_sources_session() {
        let default = Some("2020-07-01 12:00:00".into());
        let columns = vec![Column { name: "z".into(), default, ..Column::default() }];
        let result = TableSchema { columns, ..TableSchema::default() };
        for (clause, offset) in [
            ("ADD z TIMESTAMP DEFAULT '2020-07-01 12:00:00'", Some("+00:00")),
            ("ADD z TIMESTAMP DEFAULT _UTF8MB4'2020-07-01 17:45:00'", Some("+05:45")),
            ("ADD Z TIMESTAMP DEFAULT '2020-07-01 08:30:00'", Some("-03:30")),
            ("ADD z TIMESTAMP DEFAULT 20200701120000", None),
            ("ADD y TIMESTAMP DEFAULT '2020-07-01 12:00:00'", None),
            ("MODIFY z TIMESTAMP DEFAULT '2020-07-01 12:00:00'", None),
        ] {
            let found = column_clauses(&format!("ALTER TABLE t {clause}"));
            assert_eq!(found[0].source_offset(&result).as_deref(), offset, "{clause}");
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
