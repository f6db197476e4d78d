//! Compares one range of a table, at a snapshot of its own.

use std::collections::HashMap;

use bytes::Bytes;
use spanfeed_core::task::joined;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Image, sql};
use spanfeed_sink::RowChoice;
use spanfeed_tidb::FilteredRows;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::comparison::{Range, SourceRow, TableComparison};
use super::digest::RowId;
use super::history::History;
use super::pairing::{Mismatches, Pairing};
use super::repair::repair;
use super::report::{Finding, RowDifference};
use super::settle::{KEYS_PER_READ, keys_of, settle};
use super::suspects::{Pair, Suspects};
use crate::holds::Holds;

/// Reports each difference, adds to the table's counts, and repairs if told to.
pub(super) async fn compare_range(table: &TableComparison, range: &Range) -> Result<()> {
    let source = &table.context.source.client;
    let snapshot_ts = source.pd().now().await?;
    let holds = Holds::place(&[(source, snapshot_ts, "source")]).await?;
    holds.during(compare_at(table, range, snapshot_ts)).await
}

async fn compare_at(table: &TableComparison, range: &Range, snapshot_ts: Ts) -> Result<()> {
    table.check_definition(snapshot_ts).await?;
    let mut mismatches = pair_rows(table, range, snapshot_ts).await?;
    let since = Instant::now();
    loop {
        let filtered = table.filtered;
        let bytes_max = table.context.range_bytes / 8;
        let taken;
        (taken, mismatches) = joined(spawn_blocking(move || {
            (take_suspects(&mut mismatches, filtered, bytes_max), mismatches)
        }))
        .await;
        let (mut suspects, filtered_rows) = taken?;
        table.counts().filtered += filtered_rows;
        if suspects.is_empty() {
            return Ok(());
        }
        let mut history = History::open(table, range, snapshot_ts).await?;
        let judged = judge(&mut history, &mut suspects, since).await;
        history.close().await.and(judged)?;
    }
}

/// The target goes first, while it is still close to the snapshot.
async fn pair_rows(table: &TableComparison, range: &Range, snapshot_ts: Ts) -> Result<Mismatches> {
    let mut pairing = Pairing::new(table.context.pairing_bytes());
    table
        .read_target(RowChoice::Range(range.rows), &mut |row, digest| {
            let key = table.digester.key_of(row);
            let mut pair = Pair { key, row_bytes: digest.row_bytes, ..Pair::default() };
            pair.target.add(digest);
            pairing.add(digest.id, pair)
        })
        .await?;

    let mut row = SourceRow::default();
    let mut rows = 0;
    table
        .scan_source(&range.spans, snapshot_ts, &mut |record_key, value| {
            let Some(digest) = table.decode(record_key, value, &mut row)? else { return Ok(()) };
            let mut pair = Pair {
                key: table.digester.key_of(row.image.view()),
                record_key: record_key.to_vec(),
                row_bytes: digest.row_bytes,
                ..Pair::default()
            };
            pair.source.add(digest);
            rows += 1;
            pairing.add(digest.id, pair)
        })
        .await?;
    table.counts().compared += rows;
    pairing.finish()
}

/// Also returns how many mismatches the filters have explained. No suspects means the end.
fn take_suspects(
    mismatches: &mut Mismatches,
    filtered: FilteredRows,
    bytes_max: usize,
) -> Result<(Suspects, u64)> {
    let mut suspects = Suspects::new(filtered);
    let mut filtered_rows = 0;
    let mut bytes = 0;
    while bytes <= bytes_max
        && let Some((id, pair)) = mismatches.pop()?
    {
        let pair_bytes = pair.memory_bytes();
        if suspects.add(id, pair) {
            bytes += pair_bytes;
        } else {
            filtered_rows += 1;
        }
    }
    Ok((suspects, filtered_rows))
}

async fn judge(history: &mut History<'_>, suspects: &mut Suspects, since: Instant) -> Result<()> {
    let table = history.table;
    let context = &table.context;
    settle(history, suspects, since).await?;
    if !suspects.is_empty() && context.tables.wait_for_feed.is_some() {
        context.wait_for_feed(history.snapshot_ts).await?;
        settle(history, suspects, since).await?;
    }
    for page in suspects.pages(KEYS_PER_READ) {
        report(table, history.ts, suspects, &page).await?;
    }
    // Without a key, a row that the feed has yet to write would be there twice in the end.
    if !context.options.repairs || !table.digester.has_key() {
        return Ok(());
    }
    if !context.options.deletes_extra {
        suspects.retain(|pair| pair.difference() != RowDifference::Extra);
    }
    let wrong = suspects.len();
    repair(history, suspects).await?;
    table.counts().repaired += (wrong - suspects.len()) as u64;
    Ok(())
}

/// Drops the suspects in which no column turns out to differ.
async fn report(
    table: &TableComparison,
    ts: Ts,
    suspects: &mut Suspects,
    page: &[RowId],
) -> Result<()> {
    let mut columns = differing_columns(table, ts, suspects, page).await?;
    let schema = table.reader.schema();
    for &id in page {
        let pair = suspects.pair(id);
        let detail = match columns.remove(&id) {
            Some(places) if places.is_empty() => {
                suspects.remove(id);
                continue;
            }
            Some(places) => Some(sql::names(places.iter().map(|&at| &schema.columns[at].name))),
            None if pair.source.rows + pair.target.rows > 1 => Some(format!(
                "{} in the source, {} in the target",
                pair.source.rows, pair.target.rows
            )),
            None => None,
        };
        table.counts().different += 1;
        (table.context.tables.on_finding)(&Finding::Row {
            table: schema.to_string(),
            key: table.digester.describe_key(pair.key.view()),
            difference: pair.difference(),
            detail,
        });
    }
    Ok(())
}

/// For each row of `page` that both sides have once. The suspects know the source at `ts`.
async fn differing_columns(
    table: &TableComparison,
    ts: Ts,
    suspects: &Suspects,
    page: &[RowId],
) -> Result<HashMap<RowId, Vec<usize>>> {
    let mut ids = Vec::new();
    let mut record_keys = Vec::new();
    for &id in page {
        let pair = suspects.pair(id);
        if pair.source.rows == 1 && pair.target.rows == 1 {
            ids.push(id);
            record_keys.push(Bytes::copy_from_slice(&pair.record_key));
        }
    }
    let mut columns = HashMap::new();
    if ids.is_empty() {
        return Ok(columns);
    }
    let mut in_target = HashMap::<RowId, Image>::new();
    let keys = keys_of(suspects, &ids);
    table
        .read_target(RowChoice::Keys(&keys), &mut |row, digest| {
            in_target.insert(digest.id, row.values().collect());
            Ok(())
        })
        .await?;

    let mut row = SourceRow::default();
    for (record_key, value) in table.get_source(record_keys, ts).await? {
        if let Some(digest) = table.decode(&record_key, &value, &mut row)?
            && let Some(there) = in_target.get(&digest.id)
        {
            let mut places = table.digester.differing_columns(row.image.view(), there.view());
            // The target has the day of the DDL there.
            places.retain(|&at| !table.reader.shows_today(&value, at));
            columns.insert(digest.id, places);
        }
    }
    Ok(columns)
}
