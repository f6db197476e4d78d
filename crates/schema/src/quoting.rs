//! Names and strings as SQL.

/// A name in backquotes.
pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Names in backquotes, with commas between them.
pub fn names<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    names.into_iter().map(|it| name(it.as_ref())).collect::<Vec<_>>().join(", ")
}

/// TiDB's names, and MySQL's of columns and indexes, are the same in any letter case.
pub fn same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

pub fn qualified(db: &str, table: &str) -> String {
    format!("{}.{}", name(db), name(table))
}

/// A string literal, for a session in which a backslash escapes.
pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0"))
}
