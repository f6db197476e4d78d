//! Alters a table, and makes sure that the target shows all of the change.

use spanfeed_core::{Error, Result};
use spanfeed_schema::Action;
use spanfeed_schema::definition::{Change, TableDefinition};
use spanfeed_schema::sql::{self, create};

use super::alteration::Alteration;
use super::clause::Clause;
use super::constraints::{self, Constraints};
use super::session::Session;
use super::{columns, indexes, objects, partition_rows, partitions, values, zones};
use crate::target_table::TargetTable;

pub(super) async fn alter(
    session: &mut Session<'_>,
    action: Action,
    source_before: &TableDefinition,
    source_after: &TableDefinition,
    change: &Change,
) -> Result<()> {
    let mut target = session.existing(source_after).await?;
    if action == Action::TRUNCATE_TABLE {
        return session.run(&format!("TRUNCATE TABLE {source_after}")).await;
    }
    if let Some(exchange) = &change.exchange {
        return partition_rows::exchange(session, source_before, &target, exchange).await;
    }
    let old = session.project(source_before).await?;
    let mut new = session.project(source_after).await?;
    let before = &old.table;
    let after = &new.table;
    let dialect = &session.dialect.clone();
    let empty = TargetTable::default();
    let alteration = Alteration {
        before,
        after,
        target: &empty,
        fills: &change.fills,
        dialect,
        is_repeat: session.is_repeat,
    };

    values::check_new_columns(session, &Alteration { target: &target, ..alteration }).await?;
    zones::check(session, &alteration, &change.zone).await?;
    if values::prepare_conversions(
        session,
        &Alteration { target: &target, ..alteration },
        change.converted_rows.as_ref(),
    )
    .await?
    {
        target = session.existing(after).await?;
    }
    let drops_rows =
        partition_rows::remove(session, action, source_before, source_after, &target).await?;
    partitions::unpartition(session, before, after).await?;
    if action == Action::ALTER_CHARSET && dialect.is_tidb() && before.columns != after.columns {
        // TiDB converts columns in this way that it refuses to modify one by one.
        let charset = create::charset(&after.charset, &after.collation);
        session.run(&format!("ALTER TABLE {after} CONVERT TO{charset}")).await?;
        target = session.existing(after).await?;
    }
    if zones::convert(session, &Alteration { target: &target, ..alteration }, &change.zone).await? {
        target = session.existing(after).await?;
    }

    let present = Alteration { target: &target, ..alteration };
    let (changes, defaults) = clauses(session, &present).await?;
    run(session, after, changes).await?;
    values::fill_columns(session, &present).await?;
    run(session, after, defaults).await?;
    partitions::arrange(session, action, before, after, drops_rows).await?;

    let altered = session.existing(after).await?;
    let (left, _) = clauses(session, &Alteration { target: &altered, ..alteration }).await?;
    if let Some(clause) = left.iter().find(|clause| clause.is_visible) {
        return Err(Error::invalid(format!(
            "the target's table {after} does not show the effect of {:?}; make that change by hand, \
             and start again",
            clause.text
        )));
    }
    new.lacks.retain(|lack| !old.lacks.contains(lack));
    objects::warn_of_lacks(source_after, &new.lacks);
    Ok(())
}

/// Those that are due, and those that set new columns' defaults afterwards.
async fn clauses(
    session: &mut Session<'_>,
    alteration: &Alteration<'_>,
) -> Result<(Vec<Clause>, Vec<Clause>)> {
    let Alteration { before, after, dialect, .. } = *alteration;
    let mut constraints = match constraints::differ(before, after) {
        true => Constraints::read(session, after).await?,
        false => Constraints::default(),
    };
    let columns = columns::clauses(alteration)?;
    let mut clauses = constraints.drops(before, after, dialect);
    clauses.extend(indexes::removals(alteration));
    clauses.extend(columns.changes);
    clauses.extend(indexes::additions(alteration)?);
    clauses.extend(constraints.additions(before, after));
    clauses.extend(options(before, after).into_iter().map(Clause::unseen));
    Ok((clauses, columns.defaults))
}

fn options(before: &TableDefinition, after: &TableDefinition) -> Vec<String> {
    let mut options = Vec::new();
    if before.comment != after.comment {
        options.push(format!("COMMENT = {}", sql::string(&after.comment)));
    }
    if before.collation != after.collation {
        options.push(format!("DEFAULT{}", create::charset(&after.charset, &after.collation)));
    }
    let old = &before.tidb;
    let new = &after.tidb;
    for (option, was, is) in [
        ("AUTO_INCREMENT", before.auto_increment, after.auto_increment),
        ("AUTO_RANDOM_BASE", old.auto_random_base, new.auto_random_base),
        ("AUTO_ID_CACHE", old.auto_id_cache as u64, new.auto_id_cache as u64),
        ("SHARD_ROW_ID_BITS", old.shard_row_id_bits, new.shard_row_id_bits),
    ] {
        if was != is {
            options.push(format!("{option} = {is}"));
        }
    }
    if old.ttl != new.ttl {
        options.push(new.ttl.as_ref().map_or("REMOVE TTL".into(), create::ttl));
    }
    options
}

/// MySQL rebuilds a table once for all the clauses of a statement. TiDB refuses many of them together.
async fn run(
    session: &mut Session<'_>,
    table: &TableDefinition,
    clauses: Vec<Clause>,
) -> Result<()> {
    let texts = Vec::from_iter(clauses.into_iter().map(|clause| clause.text));
    for together in texts.chunks(if session.dialect.is_tidb() { 1 } else { usize::MAX }) {
        session.run(&format!("ALTER TABLE {table} {}", together.join(", "))).await?;
    }
    Ok(())
}
