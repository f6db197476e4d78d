//! The text of DDL. Tables' shapes come from TiDB's definitions, so statements are read only as tokens.

mod columns;
pub mod create;
mod mysql;
mod references;
mod statement;
pub mod tokens;

use std::collections::BTreeSet;

pub use self::columns::{ColumnClause, column_clauses};
pub use self::mysql::for_mysql;
pub use self::references::{named_tables, respell_tables};
pub use self::statement::Statement;
use crate::ddl::{Action, Ddl};
pub use crate::quoting::{name, names, qualified, same_name, string};

/// [`Ddl::other`] as SQL, read from the text of a DDL that came without it.
pub fn other_table(ddl: &Ddl) -> Option<String> {
    let tokens = tokens::read(&ddl.query, 0);
    let is_table = |token: &tokens::Token| token.is("TABLE");
    let at = match ddl.action {
        Action::RENAME_TABLE => tokens.iter().position(is_table)?,
        Action::EXCHANGE_PARTITION => tokens.iter().rposition(is_table)?,
        _ => return None,
    };
    match &tokens[at + 1..] {
        [db, dot, table, ..] if dot.is(".") => Some(qualified(&db.name(), &table.name())),
        rest => rest.first().map(|table| qualified(&ddl.db, &table.name())),
    }
}

/// The action and the database of `CREATE DATABASE`, `DROP DATABASE` or `ALTER DATABASE`.
pub fn database_statement(query: &str) -> Option<(Action, String)> {
    let tokens = tokens::read(query, 0);
    let [verb, object, rest @ ..] = &tokens[..] else { return None };
    if !object.is("DATABASE") && !object.is("SCHEMA") {
        return None;
    }
    let actions = [
        ("CREATE", Action::CREATE_DATABASE),
        ("DROP", Action::DROP_DATABASE),
        ("ALTER", Action::ALTER_DATABASE),
    ];
    let (_, action) = actions.into_iter().find(|(word, _)| verb.is(word))?;
    let is_condition =
        |token: &tokens::Token| ["IF", "NOT", "EXISTS"].iter().any(|it| token.is(it));
    Some((action, rest.iter().find(|token| !is_condition(token))?.name()))
}

/// Whether a statement is `ALTER TABLE ... EXCHANGE PARTITION`.
pub fn is_exchange(query: &str) -> bool {
    tokens::read(query, 0)
        .array_windows()
        .any(|[first, second]| first.is("EXCHANGE") && second.is("PARTITION"))
}

/// Whether a statement has several clauses, or adds a list of columns or partitions in one.
pub fn has_several_clauses(query: &str) -> bool {
    let tokens = tokens::read(query, 0);
    let adds_list = tokens.array_windows().any(|[word, next]| {
        next.is("(") && ["ADD", "COLUMN", "PARTITION"].iter().any(|it| word.is(it))
    });
    tokens.iter().any(|token| token.is(",") && token.depth <= usize::from(adds_list))
}

/// Whether an `ALTER TABLE` adds a column, and has a `DEFAULT` that is the present time.
pub fn adds_column_with_present_time(query: &str) -> bool {
    const CLOCKS: [&str; 6] =
        ["CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP", "CURRENT_DATE", "CURDATE"];
    let mut tokens = tokens::read(query, 0);
    tokens.retain(|token| !token.is("("));
    tokens.iter().any(|token| token.is("ADD"))
        && tokens.array_windows().any(|[first, second]| {
            first.is("DEFAULT") && CLOCKS.iter().any(|clock| second.is(clock))
        })
}

/// Whether an expression has every column and number that `other` has. Servers rename functions and
/// add parentheses, and leave these alone. MySQL shows a backslash before each quote.
pub fn reads_all_of(expression: &str, other: &str) -> bool {
    let operands = |text: &str| {
        let texts = tokens::read(text, 0).into_iter().map(|token| token.text.to_lowercase());
        BTreeSet::from_iter(
            texts.filter(|text| text.starts_with('`') || text.parse::<u64>().is_ok()),
        )
    };
    let wanted = operands(other);
    [expression, &expression.replace("\\'", "'")].iter().any(|it| operands(it).is_superset(&wanted))
}

/// Whether an expression has no function and no constant but NULL.
pub fn only_compares_columns(expression: &str) -> bool {
    const WORDS: [&str; 15] =
        ["(", ")", "<", "<=", "=", "<=>", "!=", "<>", ">=", ">", "IS", "NOT", "NULL", "AND", "OR"];
    let is_plain =
        |token: &tokens::Token| token.text.starts_with('`') || WORDS.iter().any(|it| token.is(it));
    tokens::read(expression, 0).iter().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_columns_is_several_clauses_and_that_of_an_index_is_one() {
        for (query, expected) in [
            ("ALTER TABLE t ADD a INT, DROP b", true),
            ("ALTER TABLE t ADD (a INT, b INT)", true),
            (
                "ALTER TABLE t ADD PARTITION (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2))",
                true,
            ),
            ("ALTER TABLE t ADD PARTITION (PARTITION a VALUES IN (1, 2))", false),
            ("ALTER TABLE t ADD a DECIMAL(5, 2) COMMENT ','", false),
            ("CREATE INDEX i ON t (a, b)", false),
        ] {
            assert_eq!(has_several_clauses(query), expected, "{query}");
        }
    }
}
