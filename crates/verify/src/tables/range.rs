//! Compares one range of a table, at a snapshot of its own.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use spanfeed_core::task::joined;
use spanfeed_core::{Error, ErrorKind, Result, Ts};
use spanfeed_engine::check_safe_point;
use spanfeed_schema::{Image, ImageRef, sql};
use spanfeed_sink::RowChoice;
use spanfeed_tidb::FilteredRows;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::comparison::{BACKOFF, Range, SourceRow, TableComparison};
use super::digest::{Digest, RowId};
use super::history::History;
use super::pairing::{Mismatches, Pairing};
use super::repair::repair;
use super::report::{Finding, RowCounts};
use super::settle::{KEYS_PER_READ, keys_of, settle};
use super::suspects::{Pair, Suspects};
use crate::holds::Holds;

const RETRIES_MAX: u32 = 5;

#[derive(PartialEq)]
pub(super) enum RangeEnd {
    Compared,
    /// It exceeds the context's limit, and nothing has been reported.
    TooLarge,
}

/// What one try at a range has found.
#[derive(Default)]
struct Attempt {
    counts: RowCounts,
    /// The table has no key, and a row shows a day that it does not store.
    has_unstored_day: bool,
    target_rows: u64,
    target_bytes: u64,
}

/// What became of a row that both sides have once.
enum Columns {
    Equal,
    /// All are equal but for a day that the source does not store.
    Undated,
    Differ(Vec<usize>),
}

/// Reports each difference, adds to the table's counts, and repairs if told to. An outage that it
/// cannot get past concerns only this table.
pub(super) async fn compare_range(table: &TableComparison, range: &Range) -> Result<RangeEnd> {
    let mut failures = 0;
    loop {
        let mut attempt = Attempt::default();
        let outcome = compare_once(table, range, &mut attempt).await;
        if attempt.is_too_large(table) {
            table.counts().read_time += attempt.counts.read_time;
            return Ok(RangeEnd::TooLarge);
        }
        // Another try would report the same rows again.
        let may_retry = attempt.counts.different == 0 && failures < RETRIES_MAX;
        let outcome = match outcome {
            Err(error) if error.kind() == ErrorKind::Unavailable && may_retry => {
                tracing::warn!(%error, table = %table.reader.schema(), "comparing a range again");
                sleep(BACKOFF.delay(failures, 0)).await;
                failures += 1;
                continue;
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                Err(Error::invalid(format!("{error}; try again")))
            }
            outcome => outcome,
        };
        *table.counts() += attempt.counts;
        return outcome.map(|()| RangeEnd::Compared);
    }
}

async fn compare_once(table: &TableComparison, range: &Range, attempt: &mut Attempt) -> Result<()> {
    let source = &table.context.source.client;
    let snapshot_ts = source.pd().now().await?;
    if !table.context.holds_gc {
        let outcome = compare_at(table, range, snapshot_ts, attempt).await;
        return check_safe_point(source.pd(), snapshot_ts).await.and(outcome);
    }
    let holds = Holds::place(&[(source, snapshot_ts, "source")]).await?;
    holds.during(compare_at(table, range, snapshot_ts, attempt)).await
}

async fn compare_at(
    table: &TableComparison,
    range: &Range,
    snapshot_ts: Ts,
    attempt: &mut Attempt,
) -> Result<()> {
    table.check_definition(snapshot_ts).await?;
    let began = Instant::now();
    let paired = pair_rows(table, range, snapshot_ts, attempt).await;
    attempt.counts.read_time = began.elapsed();
    let mut mismatches = paired?;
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
        attempt.counts.filtered += filtered_rows;
        if suspects.is_empty() {
            return Ok(());
        }
        let mut history = History::open(table, range, snapshot_ts).await?;
        let judged = judge(&mut history, &mut suspects, since, attempt).await;
        history.close().await.and(judged)?;
        if table.context.range_limit.is_some() && attempt.counts.different > attempt.counts.repaired
        {
            return Ok(());
        }
    }
}

async fn pair_rows(
    table: &TableComparison,
    range: &Range,
    snapshot_ts: Ts,
    attempt: &mut Attempt,
) -> Result<Mismatches> {
    let mut pairing = Pairing::new(table.context.pairing_bytes());
    // The target goes first if it can, while it is still close to the snapshot.
    if !range.is_by_key {
        table
            .read_target(RowChoice::Range(range.rows), &mut |row, digest| {
                attempt.target_rows += 1;
                attempt.target_bytes += digest.row_bytes as u64;
                attempt.check_size(table)?;
                pairing.add(digest.id, target_pair(table, row, digest))
            })
            .await?;
    }

    let mut row = SourceRow::default();
    let mut wanted = Vec::new();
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
            if range.is_by_key {
                wanted.push((digest.id, pair.key.clone()));
            }
            attempt.counts.compared += 1;
            attempt.counts.source_bytes += value.len() as u64;
            attempt.check_size(table)?;
            attempt.has_unstored_day |=
                !table.digester.has_key() && !table.reader.unstored_days(value).is_empty();
            pairing.add(digest.id, pair)
        })
        .await?;

    for page in wanted.chunks(KEYS_PER_READ) {
        let (ids, keys): (HashSet<RowId>, Vec<Image>) = page.iter().cloned().unzip();
        table
            .read_target(RowChoice::Keys(&keys), &mut |row, digest| {
                // The target's collation may take the keys of other rows for the same.
                if !ids.contains(&digest.id) {
                    return Ok(());
                }
                pairing.add(digest.id, target_pair(table, row, digest))
            })
            .await?;
    }
    pairing.finish()
}

fn target_pair(table: &TableComparison, row: ImageRef<'_>, digest: Digest) -> Pair {
    let key = table.digester.key_of(row);
    let mut pair = Pair { key, row_bytes: digest.row_bytes, ..Pair::default() };
    pair.target.add(digest);
    pair
}

impl Attempt {
    fn is_too_large(&self, table: &TableComparison) -> bool {
        table.context.range_limit.is_some_and(|limit| {
            self.target_rows.max(self.counts.compared) > limit.rows
                || self.target_bytes.max(self.counts.source_bytes) > limit.bytes
        })
    }

    /// The error only ends the reading.
    fn check_size(&self, table: &TableComparison) -> Result<()> {
        if self.is_too_large(table) {
            return Err(Error::invalid("the range is too large"));
        }
        Ok(())
    }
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

async fn judge(
    history: &mut History<'_>,
    suspects: &mut Suspects,
    since: Instant,
    attempt: &mut Attempt,
) -> Result<()> {
    let table = history.table;
    let context = &table.context;
    settle(history, suspects, since).await?;
    if !suspects.is_empty() && context.tables.feed.is_some() {
        context.wait_for_feed(history.snapshot_ts).await?;
        settle(history, suspects, since).await?;
    }
    if history.range.is_by_key {
        // A row that has left these record keys may live on under others.
        suspects.retain(|pair| pair.source.rows > 0);
    }
    if !suspects.is_empty() && attempt.has_unstored_day {
        return Err(Error::invalid(
            "it has no key, and its rows from before a DEFAULT CURRENT_DATE column show another day \
             each day, so they cannot be paired; give it a key",
        ));
    }
    for page in suspects.pages(KEYS_PER_READ) {
        report(table, history.ts, suspects, &page, &mut attempt.counts).await?;
    }
    if table.repairs && !history.range.is_read_only {
        repair(history, suspects, &mut attempt.counts).await?;
    }
    Ok(())
}

/// Drops the suspects in which no column turns out to differ.
async fn report(
    table: &TableComparison,
    ts: Ts,
    suspects: &mut Suspects,
    page: &[RowId],
    counts: &mut RowCounts,
) -> Result<()> {
    let mut columns = compare_columns(table, ts, suspects, page).await?;
    let schema = table.reader.schema();
    for &id in page {
        let pair = suspects.pair(id);
        let detail = match columns.remove(&id) {
            Some(same @ (Columns::Equal | Columns::Undated)) => {
                counts.undated += u64::from(matches!(same, Columns::Undated));
                suspects.remove(id);
                continue;
            }
            Some(Columns::Differ(places)) => {
                Some(sql::names(places.iter().map(|&at| &schema.columns[at].name)))
            }
            None if pair.source.rows + pair.target.rows > 1 => Some(format!(
                "{} in the source, {} in the target",
                pair.source.rows, pair.target.rows
            )),
            None => None,
        };
        counts.different += 1;
        (table.context.tables.on_finding)(&Finding::Row {
            table: schema.to_string(),
            key: table.digester.describe_key(pair.key.view(), &table.context.zone),
            difference: pair.difference(),
            detail,
        });
    }
    Ok(())
}

/// For each row of `page` that both sides have once. The suspects know the source at `ts`.
async fn compare_columns(
    table: &TableComparison,
    ts: Ts,
    suspects: &Suspects,
    page: &[RowId],
) -> Result<HashMap<RowId, Columns>> {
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
            let places = table.digester.differing_columns(row.image.view(), there.view());
            columns.insert(digest.id, excuse_days(table, &value, there, places));
        }
    }
    Ok(columns)
}

/// Where the source's `value` stores no day, the target has that of the DDL, of a copy or of a repair.
fn excuse_days(
    table: &TableComparison,
    value: &[u8],
    there: &Image,
    mut differing: Vec<usize>,
) -> Columns {
    if differing.is_empty() {
        return Columns::Equal;
    }
    let unstored = table.reader.unstored_days(value);
    let was_shown = |at: usize| {
        there.view().values().nth(at).is_some_and(|day| table.reader.may_have_shown(day))
    };
    differing.retain(|&at| !(unstored.contains(&at) && was_shown(at)));
    if differing.is_empty() { Columns::Undated } else { Columns::Differ(differing) }
}
