//! Lays a table's partitions out as the source has. It moves rows, and decides on none.
//!
//! A table that its owner has partitioned in another way, or not at all, stays so.

use spanfeed_core::Result;
use spanfeed_schema::Action;
use spanfeed_schema::definition::{Method, Partition, Partitioning, TableDefinition};
use spanfeed_schema::sql::{self, create};

use super::session::Session;

/// The target's partitions, in order: each one's name, method, expression and bounds.
pub(super) struct Layout(Vec<(String, String, String, String)>);

impl Layout {
    pub async fn read(session: &mut Session<'_>, table: &TableDefinition) -> Result<Self> {
        let query = format!(
            "SELECT partition_name, COALESCE(partition_method, ''), COALESCE(partition_expression, ''), \
             COALESCE(partition_description, '') FROM information_schema.partitions \
             WHERE table_schema = {} AND table_name = {} AND partition_name IS NOT NULL \
             ORDER BY partition_ordinal_position",
            sql::string(&table.db),
            sql::string(&table.name)
        );
        session.rows(&query).await.map(Self)
    }

    pub fn has_names_of(&self, layout: &Partitioning) -> bool {
        self.0.len() == layout.partitions.len()
            && self
                .0
                .iter()
                .zip(&layout.partitions)
                .all(|((name, ..), it)| sql::same_name(name, &it.name))
    }

    fn has_all(&self, partitions: &[Partition]) -> bool {
        partitions.iter().all(|it| self.0.iter().any(|(name, ..)| sql::same_name(name, &it.name)))
    }

    /// Whether it is known to be `layout` in all respects.
    pub fn is(&self, layout: &Partitioning) -> bool {
        let by = if layout.columns.is_empty() {
            layout.expression.clone()
        } else {
            layout.columns.join(",")
        };
        let is_same = |((_, method, expression, bounds), it): (
            &(String, String, String, String),
            &Partition,
        )| {
            let mut values =
                Vec::from_iter(it.values.iter().flatten().chain(&it.less_than).cloned());
            if it.is_default {
                values.push("DEFAULT".into());
            }
            method.starts_with(create::method(layout.method))
                && bare(expression).eq_ignore_ascii_case(&bare(&by))
                && bare(bounds) == bare(&values.join(","))
        };
        self.has_names_of(layout) && self.0.iter().zip(&layout.partitions).all(is_same)
    }
}

/// It comes first, since the table's new keys may not go with partitions.
pub(super) async fn unpartition(
    session: &mut Session<'_>,
    before: &TableDefinition,
    after: &TableDefinition,
) -> Result<()> {
    if let (Some(old), None) = (&before.partitioning, &after.partitioning)
        && Layout::read(session, after).await?.has_names_of(old)
    {
        session.run(&format!("ALTER TABLE {after} REMOVE PARTITIONING")).await?;
    }
    Ok(())
}

/// `drops_rows` says that the partitions to drop are known to hold just the rows that are to go.
pub(super) async fn arrange(
    session: &mut Session<'_>,
    action: Action,
    before: &TableDefinition,
    after: &TableDefinition,
    drops_rows: bool,
) -> Result<()> {
    let Some(new) = &after.partitioning else { return Ok(()) };
    let old = before.partitioning.as_ref();
    let is_same = old.map(create::partitioning) == Some(create::partitioning(new));
    let changes_scopes =
        action == Action::PARTITION_BY && global_indexes(before) != global_indexes(after);
    if is_same && !changes_scopes {
        return Ok(());
    }
    let found = Layout::read(session, after).await?;
    // It has more partitions than the source where a filter has kept old ones from being dropped.
    let is_partial =
        action != Action::PARTITION_BY && matches!(new.method, Method::Range | Method::List);
    let is_due = match old {
        None => found.0.is_empty(),
        Some(old) if is_partial => found.has_all(&old.partitions),
        Some(old) => found.has_names_of(old),
    };
    if !is_due || (action == Action::ADD_PARTITION && found.has_all(&new.partitions)) {
        return Ok(());
    }
    let clause = match old {
        Some(old) if action == Action::DROP_PARTITION => {
            let removed = old.partitions.iter().filter(|it| new.partition(&it.name).is_none());
            let names = sql::names(removed.map(|it| &it.name));
            // The source's rows are gone. Any others show that the bounds here are not the source's.
            if !drops_rows && session.has_row(&format!("{after} PARTITION ({names})")).await? {
                return Ok(());
            }
            format!("DROP PARTITION {names}")
        }
        Some(old) if is_partial => regroup(old, new),
        _ if changes_scopes => {
            let scopes = after.indexes.iter().filter(|index| !index.is_clustered).map(|index| {
                format!(
                    "{} {}",
                    sql::name(&index.name),
                    if index.is_global { "GLOBAL" } else { "LOCAL" }
                )
            });
            format!(
                "{} UPDATE INDEXES ({})",
                create::partitioning(new),
                Vec::from_iter(scopes).join(", ")
            )
        }
        _ => create::partitioning(new),
    };
    session.run(&format!("ALTER TABLE {after} {clause}")).await
}

/// The clause that touches only the partitions between the first and the last that differ.
fn regroup(old: &Partitioning, new: &Partitioning) -> String {
    let is_same = |(old, new): &(&Partition, &Partition)| old == new;
    let first = old.partitions.iter().zip(&new.partitions).take_while(is_same).count();
    let removed = &old.partitions[first..];
    let added = &new.partitions[first..];
    let last = removed.iter().rev().zip(added.iter().rev()).take_while(is_same).count();
    match (&removed[..removed.len() - last], &added[..added.len() - last]) {
        ([], added) if last == 0 => format!("ADD PARTITION {}", create::partitions(new, added)),
        ([], _) | (_, []) => create::partitioning(new),
        (removed, added) => format!(
            "REORGANIZE PARTITION {} INTO {}",
            sql::names(removed.iter().map(|it| &it.name)),
            create::partitions(new, added)
        ),
    }
}

fn global_indexes(table: &TableDefinition) -> Vec<&str> {
    table.indexes.iter().filter(|index| index.is_global).map(|index| &*index.name).collect()
}

/// Without what servers put around names and values in different ways.
fn bare(text: &str) -> String {
    text.replace([' ', '`', '\'', '(', ')'], "")
}
