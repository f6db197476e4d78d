//! The clauses for columns.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{ColumnDefault, ColumnDefinition};
use spanfeed_schema::sql::{self, create};
use spanfeed_schema::{Column, ColumnType, Flags, Value};

use super::alteration::Alteration;
use super::clause::Clause;
use super::column_order::{moved, place};
use super::dialect::{Dialect, Flavor};
use crate::target_table::TargetColumn;
use crate::types::{holds, is_same_type};

#[derive(Default)]
pub(super) struct ColumnClauses {
    pub changes: Vec<Clause>,
    /// A new column comes with the value of the old rows as its default. These set the real one.
    pub defaults: Vec<Clause>,
}

pub(super) fn clauses(alteration: &Alteration<'_>) -> Result<ColumnClauses> {
    let Alteration { before, after, target, dialect, .. } = *alteration;
    let mut clauses = ColumnClauses::default();
    for gone in before.columns.iter().rev().filter(|it| after.column_with_id(it.id).is_none()) {
        if target.column(&gone.column.name).is_some() {
            let name = sql::name(&gone.column.name);
            clauses.changes.push(Clause::visible(format!("DROP COLUMN {name}")));
        }
    }
    let moved = moved(alteration);
    for (at, new) in after.columns.iter().enumerate() {
        match (before.column_with_id(new.id), alteration.target_column(new)) {
            (None, None) => {
                let first = with_fill_as_default(new, alteration)?;
                let place = if at + 1 == after.columns.len() {
                    String::new()
                } else {
                    place(alteration, at)
                };
                let clause = format!("ADD COLUMN {}{place}", create::column(&first, ""));
                clauses.changes.push(Clause::visible(clause));
                if first != *new {
                    clauses.defaults.push(set_default(new, dialect));
                }
            }
            (None, Some(found))
                if alteration.is_repeat
                    && (found.has_default || new.default.is_some())
                    && with_fill_as_default(new, alteration)? != *new =>
            {
                clauses
                    .defaults
                    .push(set_default(&as_owner_has_it(new, new, &found.column), dialect))
            }
            (None, Some(_)) => {}
            (Some(old), _) if old == new && !moved.contains(&new.id) => {}
            (Some(_), None) if new.generated.is_some() => {}
            (Some(old), None) => {
                return Err(Error::invalid(format!(
                    "the target's table {after} has no column {}; add it with the source's values, \
                     and start again",
                    sql::name(&old.column.name)
                )));
            }
            (Some(old), Some(found)) => {
                let place =
                    if moved.contains(&new.id) { place(alteration, at) } else { String::new() };
                clauses.changes.extend(change(old, new, found, &place, dialect));
                // In place, MySQL would take the new digits of a FLOAT and round no value to them.
                let is_float = matches!(new.column.kind, ColumnType::Float | ColumnType::Double);
                if is_float
                    && !dialect.is_tidb()
                    && !holds(&new.column, &found.column)
                    && !holds(&new.column, &old.column)
                {
                    clauses.changes.push(Clause::unseen("ALGORITHM = COPY".into()));
                }
            }
        }
    }
    Ok(clauses)
}

/// Whether a server fills old rows from a default that names the value.
pub(super) fn takes_literal_default(column: &Column) -> bool {
    !column.kind.is_long() && !matches!(column.kind, ColumnType::Json | ColumnType::Vector)
}

fn with_fill_as_default(
    new: &ColumnDefinition,
    alteration: &Alteration<'_>,
) -> Result<ColumnDefinition> {
    if new.generated.is_some() {
        return Ok(new.clone());
    }
    let Some(fill) = alteration.fills.get(&new.id) else {
        return Err(Error::invalid(format!(
            "the value of column {} in the older rows of table {} cannot be read; load the table into \
             the target as it was at this ts, and skip the DDL",
            sql::name(&new.column.name),
            alteration.after
        )));
    };
    let literal = |cell: &String| match new.column.kind {
        ColumnType::Enum | ColumnType::Set => ColumnDefault::Literal(
            Value::from_text(&new.column, cell.as_bytes()).label(&new.column),
        ),
        ColumnType::Year => ColumnDefault::Literal(format!("{cell:0>4}")),
        _ => ColumnDefault::Literal(cell.clone()),
    };
    let default =
        if takes_literal_default(&new.column) { fill.as_ref().map(literal) } else { None };
    Ok(ColumnDefinition { default, ..new.clone() })
}

fn change(
    old: &ColumnDefinition,
    new: &ColumnDefinition,
    found: &TargetColumn,
    place: &str,
    dialect: &Dialect,
) -> Option<Clause> {
    let there = &found.column;
    let wanted = as_owner_has_it(old, new, there);
    let name = sql::name(&there.name);
    let is_renamed = there.name != new.column.name;
    let is_json_as_text =
        dialect.flavor == Flavor::Mariadb && wanted.column.kind == ColumnType::Json;
    let shows_type = (is_same_type(there, &wanted.column)
        || (is_json_as_text && there.kind == ColumnType::LongText))
        && there.has(Flags::NULLABLE) == wanted.column.has(Flags::NULLABLE)
        && there.auto_increment == wanted.column.auto_increment;
    // What the target does not show alike is known to be due only from the two definitions.
    let details = |it: &ColumnDefinition| {
        let has_width = it.column.kind.is_integer() && old.column.kind == new.column.kind;
        let width = has_width.then_some(it.column.length);
        (it.column.comment.clone(), width, it.updates_to_now, it.generated.clone(), it.auto_random)
    };
    let hides_labels = old.column.labels != new.column.labels && there.labels != new.column.labels;
    let is_plain = shows_type && place.is_empty() && details(old) == details(new) && !hides_labels;
    let keeps_default = old.default == new.default
        && (new.default.is_none() || !old.column.crosses_zones_to(&new.column));
    match (is_plain, is_renamed, keeps_default) {
        (true, false, true) => None,
        (true, false, false) => Some(set_default(&wanted, dialect)),
        // It ignores a `RENAME` that changes only the letter case.
        (true, true, true)
            if dialect.is_tidb() && !sql::same_name(&there.name, &new.column.name) =>
        {
            Some(Clause::visible(format!(
                "RENAME COLUMN {name} TO {}",
                sql::name(&new.column.name)
            )))
        }
        _ => {
            let text = format!("CHANGE COLUMN {name} {}{place}", create::column(&wanted, ""));
            Some(if shows_type && !is_renamed {
                Clause::unseen(text)
            } else {
                Clause::visible(text)
            })
        }
    }
}

/// The target's owner may have made a generated column plain, or chosen a wider type. That stays
/// while the source changes no value.
fn as_owner_has_it(
    old: &ColumnDefinition,
    new: &ColumnDefinition,
    there: &Column,
) -> ColumnDefinition {
    let mut wanted = new.clone();
    if !there.has(Flags::GENERATED) {
        wanted.generated = None;
    }
    let is_own = !is_same_type(there, &old.column) && !is_same_type(there, &new.column);
    if is_own && holds(there, &new.column) && holds(&new.column, &old.column) {
        let type_flags = Flags::BINARY | Flags::UNSIGNED;
        wanted.column = Column {
            flags: Flags(new.column.flags.0 & !type_flags | there.flags.0 & type_flags),
            name: new.column.name.clone(),
            comment: new.column.comment.clone(),
            auto_increment: new.column.auto_increment,
            ..there.clone()
        };
    }
    wanted
}

/// TiDB refuses `MODIFY` of some columns whose default it lets change.
fn set_default(new: &ColumnDefinition, dialect: &Dialect) -> Clause {
    let name = sql::name(&new.column.name);
    Clause::unseen(match create::default(new) {
        _ if !dialect.is_tidb() || new.default == Some(ColumnDefault::Now) => {
            format!("MODIFY COLUMN {}", create::column(new, ""))
        }
        Some(value) if matches!(new.default, Some(ColumnDefault::Sequence(_))) => {
            format!("ALTER COLUMN {name} SET DEFAULT ({value})")
        }
        Some(value) => format!("ALTER COLUMN {name} SET DEFAULT {value}"),
        None if new.column.has(Flags::NULLABLE) => format!("ALTER COLUMN {name} SET DEFAULT NULL"),
        None => format!("ALTER COLUMN {name} DROP DEFAULT"),
    })
}
