//! The clauses for indexes.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Index, IndexKind, IndexPart, TableDefinition};
use spanfeed_schema::sql::{self, create};

use super::alteration::Alteration;
use super::clause::Clause;

/// Drops and renames, which come before any change of columns.
pub(super) fn removals(alteration: &Alteration<'_>) -> Vec<Clause> {
    let Alteration { before, after, target, .. } = *alteration;
    let mut clauses = Vec::new();
    for old in &before.indexes {
        let Some(found) = target.index(&old.name) else { continue };
        let name = sql::name(&old.name);
        match after.indexes.iter().find(|new| predecessor(new, alteration) == Some(old)) {
            Some(new) if new.name == old.name || new.name == found.name => {}
            Some(new) => {
                let clause = format!("RENAME INDEX {name} TO {}", sql::name(&new.name));
                clauses.push(Clause::visible(clause));
            }
            // Another has taken its name, and the target has that one already.
            None if after.index(&old.name).is_some_and(|new| shows(found, new)) => {}
            None if old.kind == IndexKind::Primary => {
                clauses.push(Clause::visible("DROP PRIMARY KEY".into()))
            }
            None => clauses.push(Clause::visible(format!("DROP INDEX {name}"))),
        }
    }
    clauses
}

pub(super) fn additions(alteration: &Alteration<'_>) -> Result<Vec<Clause>> {
    let Alteration { before, after, target, .. } = *alteration;
    let mut clauses = Vec::new();
    for new in &after.indexes {
        let found = target.index(&new.name);
        let name = sql::name(&new.name);
        let clause = match (predecessor(new, alteration), found) {
            (Some(old), Some(found))
                if ![old.is_invisible, found.is_invisible].contains(&new.is_invisible) =>
            {
                format!("ALTER INDEX {name} {}VISIBLE", if new.is_invisible { "IN" } else { "" })
            }
            (Some(_), _) => continue,
            (None, Some(found)) if shows(found, new) => continue,
            (None, Some(_)) if before.index(&new.name).is_none() => {
                return Err(Error::invalid(format!(
                    "the target's table {after} has an index {name} of its own; drop or rename it, \
                     and start again"
                )));
            }
            (None, _) if new.kind == IndexKind::Vector => {
                format!("ADD {} ADD_TIFLASH_ON_DEMAND", create::index(new))
            }
            (None, _) => format!("ADD {}", create::index(new)),
        };
        clauses.push(Clause::visible(clause));
    }
    Ok(clauses)
}

/// The same index before the DDL. One that is rebuilt has a new id, and one that is renamed has not.
fn predecessor<'a>(new: &Index, alteration: &Alteration<'a>) -> Option<&'a Index> {
    let Alteration { before, after, .. } = *alteration;
    let is_same_part = |(old, new): (&IndexPart, &IndexPart)| match (old, new) {
        (IndexPart::Column { name: was, prefix }, IndexPart::Column { name: is, prefix: now }) => {
            let was = column_of(before, was);
            let is = column_of(after, is);
            // A server shortens a prefix by itself, together with its column.
            was.as_ref().map(|it| it.0) == is.as_ref().map(|it| it.0)
                && (prefix == now || was != is)
        }
        _ => old == new,
    };
    before.indexes.iter().find(|old| {
        let is_renamed = old.id == new.id && after.index(&old.name).is_none();
        (sql::same_name(&old.name, &new.name) || is_renamed)
            && (old.kind, old.parts.len()) == (new.kind, new.parts.len())
            && old.parts.iter().zip(&new.parts).all(is_same_part)
    })
}

/// Its id and its type.
fn column_of(table: &TableDefinition, name: &str) -> Option<(i64, String)> {
    table.column(name).map(|it| (it.id, it.column.full_type()))
}

/// Whether the target's index is `wanted`, as far as a server shows it alike.
fn shows(found: &Index, wanted: &Index) -> bool {
    let is_same_part = |(found, wanted): (&IndexPart, &IndexPart)| {
        sql::same_name(found.column().unwrap_or_default(), wanted.column().unwrap_or_default())
    };
    wanted.kind == IndexKind::Vector
        || ((found.kind, found.parts.len()) == (wanted.kind, wanted.parts.len())
            && found.parts.iter().zip(&wanted.parts).all(is_same_part))
}
