//! What the target says of the tables that a DDL concerns, which tells whether the DDL has run.

use mysql_async::Row;
use mysql_async::prelude::Queryable;
use spanfeed_schema::{Action, Ddl, sql};

use crate::connection::Connection;
use crate::errors::{NO_SUCH_TABLE, unless};

/// Table options that move with no DDL: at an insert, and on some servers at a restart.
const COUNTERS: [(&str, &str); 2] =
    [(" AUTO_INCREMENT=", ""), (" /*T![auto_rand_base] AUTO_RANDOM_BASE=", " */")];

/// Of the DDL's own table or database, and then of its other table. `None` if that is absent.
pub(super) struct Definitions(Vec<Option<String>>);

impl Definitions {
    pub async fn read(connection: &mut Connection, ddl: &Ddl) -> mysql_async::Result<Self> {
        let other = ddl.other.as_ref().map(|(db, table)| sql::qualified(db, table));
        let mut questions = vec![match &*ddl.table {
            "" => format!("SHOW CREATE DATABASE {}", sql::name(&ddl.db)),
            table => format!("SHOW CREATE TABLE {}", sql::qualified(&ddl.db, table)),
        }];
        match (ddl.action, other.or_else(|| sql::other_table(ddl))) {
            // An exchange changes no definition, and a second one would undo the first.
            (Action::EXCHANGE_PARTITION, Some(plain)) => {
                let admin = if connection.is_tidb { "ADMIN " } else { "" };
                questions.push(format!("{admin}CHECKSUM TABLE {plain}"));
            }
            (_, other) => questions.extend(other.map(|old| format!("SHOW CREATE TABLE {old}"))),
        }
        let mut answers = Vec::new();
        for question in questions {
            let row =
                unless(&NO_SUCH_TABLE, connection.query_first::<Row, _>(question).await)?.flatten();
            answers.push(row.map(|row| {
                row.unwrap().iter().map(|value| value.as_sql(true)).collect::<String>()
            }));
        }
        Ok(Self(answers))
    }

    /// The journal stores it, so it must not change between releases.
    pub fn digest(&self) -> u64 {
        self.digest_by(without_counters)
    }

    /// A short one of the DDL's other table alone. For an exchange, that is of its rows.
    pub fn digest_of_other(&self) -> u64 {
        let answer = self.0.get(1).and_then(Option::as_deref).unwrap_or_default();
        u64::from(digest_of(answer.as_bytes()) as u32)
    }

    /// A journal may also hold the digest of an earlier release, which covers the counters.
    pub fn have_digest(&self, stored: u64) -> bool {
        stored == self.digest() || stored == self.digest_by(str::to_owned)
    }

    /// Whether `ddl` is a rename that somebody has made already.
    pub fn show_renamed(&self, ddl: &Ddl) -> bool {
        ddl.action == Action::RENAME_TABLE && matches!(&self.0[..], [Some(_), None])
    }

    fn digest_by(&self, text_of: fn(&str) -> String) -> u64 {
        let texts = self.0.iter().map(|answer| text_of(answer.as_deref().unwrap_or_default()));
        digest_of(Vec::from_iter(texts).join("\n").as_bytes())
    }
}

pub(crate) fn digest_of(bytes: &[u8]) -> u64 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, bytes)
}

/// The options follow the line that closes the list of columns.
fn without_counters(definition: &str) -> String {
    let (columns, options) =
        definition.split_at(definition.find("\n)").unwrap_or(definition.len()));
    let mut options = options.to_owned();
    for (opening, closing) in COUNTERS {
        if let Some((before, number)) = options.split_once(opening) {
            let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
            options = [before, rest.strip_prefix(closing).unwrap_or(rest)].concat();
        }
    }
    columns.to_owned() + &options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(default: u8, options: &str) -> String {
        let columns =
            format!("`id` int AUTO_INCREMENT,\n  `s` text DEFAULT ' AUTO_INCREMENT={default}'");
        format!("CREATE TABLE `t` (\n  {columns}\n) ENGINE=InnoDB{options} COMMENT='c'")
    }

    #[test]
    fn counters_do_not_count_and_a_digest_that_covers_them_is_still_known() {
        let table = |default, options| Definitions(vec![Some(text(default, options))]);
        let stored = digest_of(text(1, "").as_bytes());
        for options in ["", " AUTO_INCREMENT=42", " /*T![auto_rand_base] AUTO_RANDOM_BASE=30001 */"]
        {
            assert_eq!(table(1, options).digest(), stored, "{options}");
            assert!(table(1, options).have_digest(digest_of(text(1, options).as_bytes())));
            assert!(!table(2, options).have_digest(stored));
        }
    }
}
