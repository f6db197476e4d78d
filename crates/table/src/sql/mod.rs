//! The text of DDL. Tables' shapes come from TiDB's jobs, so statements are never parsed.

mod create;
mod statement;
pub(crate) mod tokens;

pub(crate) use self::create::{create_database, create_table};
pub(crate) use self::statement::{Statement, renamed_tables};

/// A name in backquotes.
pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn qualified(db: &str, table: &str) -> String {
    format!("{}.{}", name(db), name(table))
}

/// [`crate::Ddl::other`] as SQL, read from the text of a DDL that came without it.
pub fn other_table(ddl: &crate::Ddl) -> Option<String> {
    let tokens = tokens::read(&ddl.query, 0);
    let is_table = |token: &tokens::Token| token.is("TABLE");
    let at = match ddl.action {
        crate::Action::RENAME_TABLE => tokens.iter().position(is_table)?,
        crate::Action::EXCHANGE_PARTITION => tokens.iter().rposition(is_table)?,
        _ => return None,
    };
    match &tokens[at + 1..] {
        [db, dot, table, ..] if dot.is(".") => Some(qualified(&db.name(), &table.name())),
        rest => rest.first().map(|table| qualified(&ddl.db, &table.name())),
    }
}

/// Whether a statement is `ALTER TABLE ... EXCHANGE PARTITION`.
pub fn is_exchange(query: &str) -> bool {
    tokens::read(query, 0)
        .array_windows()
        .any(|[first, second]| first.is("EXCHANGE") && second.is("PARTITION"))
}

/// A string literal, for a session in which a backslash escapes.
pub(crate) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0"))
}
