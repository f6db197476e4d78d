//! What keeps the target's table from holding the source's rows as they are.
//!
//! Wider types, extra plain indexes and extra columns do not.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Index, IndexPart};
use spanfeed_schema::{Column, Flags, TableSchema, sql};

use crate::target_table::{TargetColumn, TargetTable};
use crate::types::{holds, size, tells_apart};

/// More than this would bury the first.
const DIFFERENCES_SHOWN_MAX: usize = 5;

pub(crate) fn check(source: &TableSchema, target: &TargetTable) -> Result<()> {
    let mut found = differences(source, target);
    if found.is_empty() {
        return Ok(());
    }
    found.truncate(DIFFERENCES_SHOWN_MAX);
    Err(Error::invalid(format!(
        "the target's table {source} cannot hold the source's rows: {}. Alter it to match the \
         source's, and start again",
        found.join("; ")
    )))
}

/// TiCDC's formats describe a table only roughly, and give no charset.
pub(crate) fn is_exact(table: &TableSchema) -> bool {
    !table.charset.is_empty()
}

/// The columns of a unique key of the target that no NULL can be in. Empty if there is none.
pub(crate) fn identity(source: &TableSchema, target: &TargetTable) -> Vec<usize> {
    let not_null = |part: &IndexPart| {
        let at = source.column_named(part.column()?)?;
        let found = target.column(part.column()?)?;
        let is_handle = source.columns[at].has(Flags::HANDLE);
        (is_handle || !found.column.has(Flags::NULLABLE)).then_some(at)
    };
    let mut keys = target.indexes.iter().filter(|index| index.is_unique());
    keys.find_map(|index| index.parts.iter().map(not_null).collect()).unwrap_or_default()
}

/// `TIDB_SHARD(a)` spreads an index over stores, and says nothing that `a` does not.
pub(crate) fn is_shard(part: &IndexPart) -> bool {
    matches!(part, IndexPart::Expression(text) if text.starts_with("tidb_shard("))
}

pub(crate) fn differences(source: &TableSchema, target: &TargetTable) -> Vec<String> {
    if target.is_view {
        return vec!["it is a view".into()];
    }
    let mut found = Vec::new();
    if let Some(engine) = &target.unsafe_engine {
        found.push(format!("its engine, {engine}, has no transactions"));
    }
    for column in &source.columns {
        let difference = match target.column(&column.name) {
            // A rough description does not tell a stored generated column from a virtual one.
            None if column.has(Flags::GENERATED) && !is_exact(source) => None,
            None => Some("is missing".into()),
            Some(there) if is_exact(source) => column_difference(column, there),
            Some(_) => None,
        };
        found.extend(difference.map(|what| format!("column {} {what}", sql::name(&column.name))));
    }
    for own in target.columns.iter().filter(|it| source.column_named(&it.column.name).is_none()) {
        let column = &own.column;
        if !(own.has_default
            || column.auto_increment
            || column.has(Flags::NULLABLE | Flags::GENERATED))
        {
            let name = sql::name(&column.name);
            found.push(format!("column {name} is not in the source, and has no default"));
        }
    }
    for (name, _) in &source.virtual_columns {
        if target.column(name).is_some_and(|it| !it.column.has(Flags::GENERATED)) {
            found.push(format!(
                "column {} is virtual in the source, and not generated there",
                sql::name(name)
            ));
        }
    }
    if let Some(keys) = &source.unique_indexes {
        let unique = target.indexes.iter().filter(|index| index.is_unique());
        found.extend(unique.filter_map(|index| key_difference(index, keys, source, target)));
    }
    if source.handle().next().is_some() && identity(source, target).is_empty() {
        let key = sql::names(source.handle().map(|at| &source.columns[at].name));
        found.push(format!("it has no unique key on ({key})"));
    }
    found
}

fn column_difference(source: &Column, there: &TargetColumn) -> Option<String> {
    let target = &there.column;
    let charset = |column: &Column| match column.has_charset() {
        true => format!(" in {}", column.charset()),
        false => String::new(),
    };
    if there.has_foreign_type || !holds(target, source) {
        return Some(format!(
            "is {}{} there, and {}{} in the source",
            there.type_text,
            charset(target),
            source.full_type(),
            charset(source)
        ));
    }
    let difference = match (target.has(Flags::GENERATED), source.has(Flags::GENERATED)) {
        (true, false) => "is generated there, and not in the source",
        (true, true) if source.depends_on_zone => {
            "depends on the time zone of the session that writes it, so it must be a plain column there"
        }
        _ if source.has(Flags::NULLABLE) && !target.has(Flags::NULLABLE) => {
            "is NOT NULL there, and not in the source"
        }
        _ => return None,
    };
    Some(difference.into())
}

/// A unique key of the target makes one row replace another, unless one of the source's `keys`
/// keeps such rows from ever being there together.
fn key_difference(
    index: &Index,
    keys: &[Index],
    source: &TableSchema,
    target: &TargetTable,
) -> Option<String> {
    let never_repeats = |name: &str| {
        source.column_named(name).is_none()
            && target.column(name).is_some_and(|own| {
                let is_null = own.column.has(Flags::NULLABLE) && !own.has_default;
                own.column.auto_increment || (is_null && !own.column.has(Flags::GENERATED))
            })
    };
    if index.parts.iter().filter_map(IndexPart::column).any(never_repeats) {
        return None;
    }
    let pair = |name: &str| {
        Some((&target.column(name)?.column, &source.columns[source.column_named(name)?]))
    };
    let has_same_rule = |name: &str| {
        let rule = source.virtual_columns.iter().find(|(it, _)| sql::same_name(it, name));
        rule.zip(target.column(name))
            .is_none_or(|((_, rule), there)| sql::reads_all_of(&there.expression, rule))
    };
    let covers = |key: &Index, there: &IndexPart, part: &IndexPart| match (there, part) {
        // Servers spell an expression in different ways, so the key's name must vouch for it too.
        (IndexPart::Expression(there), IndexPart::Expression(rule)) => {
            sql::same_name(&key.name, &index.name) && sql::reads_all_of(there, rule)
        }
        (IndexPart::Column { name: other, prefix: length }, IndexPart::Column { name, prefix }) => {
            let whole = pair(name).map_or(u64::MAX, |(_, column)| size(column) as u64);
            let is_long_enough = length.is_none_or(|it| it >= prefix.unwrap_or(whole));
            sql::same_name(name, other) && is_long_enough && has_same_rule(name)
        }
        _ => false,
    };
    let is_covered = |key: &Index, part: &IndexPart| {
        is_shard(part) || index.parts.iter().any(|there| covers(key, there, part))
    };
    let merging = |key: &Index| {
        let mut pairs = key.parts.iter().filter_map(IndexPart::column).filter_map(pair);
        pairs.find(|(there, column)| match (target.compares_bytes, source.compares_bytes) {
            (true, _) => false,
            (_, true) => there.kind.is_string() && there.collation.ends_with("_ci"),
            _ => !tells_apart(there, column),
        })
    };
    let covering = keys.iter().filter(|key| key.parts.iter().all(|part| is_covered(key, part)));
    let merges = covering.map(merging).collect::<Option<Vec<_>>>()?;
    let name = sql::name(&index.name);
    Some(match merges.first() {
        None => {
            format!("its unique key {name} is not in the source, so rows could replace one another")
        }
        Some((there, column)) => format!(
            "column {} of key {name} has collation {} there, and {} in the source, so rows could \
             replace one another",
            sql::name(&column.name),
            there.collation,
            if source.compares_bytes { "binary" } else { &column.collation }
        ),
    })
}
