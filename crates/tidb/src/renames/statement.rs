//! Puts the target's names into the text of a DDL.

use spanfeed_schema::Ddl;
use spanfeed_schema::sql::tokens::{self, Token};
use spanfeed_schema::sql::{self, same_name};

use super::Renames;

/// `ddl` still has the source's names. Each table in the result has its database before it.
pub fn rename(ddl: &Ddl, renames: &Renames) -> String {
    let tokens = tokens::read(&ddl.query, 0);
    // A client may have typed a name in other letters than it was declared in.
    let declared =
        |typed: String, known: &str| if same_name(&typed, known) { known.into() } else { typed };
    let mut text = String::new();
    let mut has_named = false;
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        text += &token.gap;
        if !is_name(&tokens, at, has_named, ddl.table.is_empty()) {
            text += &token.text;
            at += 1;
            continue;
        }
        has_named = true;
        if ddl.table.is_empty() {
            text += &sql::name(&renames.names(&ddl.db, "").0);
            at += 1;
            continue;
        }
        let (db, table, length) = match &tokens[at..] {
            [db, dot, table, ..] if dot.is(".") => (declared(db.name(), &ddl.db), table.name(), 3),
            _ => (ddl.db.clone(), token.name(), 1),
        };
        let (db, table) = renames.names(&db, &declared(table, &ddl.table));
        text += &sql::qualified(&db, &table);
        at += length;
    }
    text.extend([Ddl::COPY_BEGINS, Ddl::COPY_ENDS].into_iter().find(|it| ddl.query.ends_with(it)));
    text
}

/// Whether the name of a table, or in a database's DDL that of the database, begins at `at`.
/// Only reserved words can be trusted once the statement has named its subject.
fn is_name(tokens: &[Token], at: usize, has_named: bool, is_of_database: bool) -> bool {
    let is_condition = |token: &&Token| ["IF", "NOT", "EXISTS"].iter().any(|it| token.is(it));
    let token = &tokens[at];
    let Some(before) = tokens[..at].iter().rfind(|it| !is_condition(it)) else { return false };
    if is_condition(&token) || token.is("TABLE") {
        return false;
    }
    let follows = |words: &[&str]| words.iter().any(|word| before.is(word));
    if is_of_database {
        let is_option =
            ["DEFAULT", "CHARACTER", "CHARSET", "COLLATE"].iter().any(|it| token.is(it));
        return !has_named && follows(&["DATABASE", "SCHEMA"]) && !is_option;
    }
    follows(&["TABLE", "REFERENCES"])
        || (follows(&["TO"]) && tokens[0].is("RENAME"))
        || (!has_named && follows(&["VIEW", "SEQUENCE", "TRUNCATE", "ON"]))
}
