//! Writes the source's rows over the target's, beside a feed that may be running.
//!
//! A transaction writes its rows, which locks them, and commits only if the source has changed none
//! between their reading and a ts after the writes. So whatever the feed wrote before is no newer, and
//! whatever is newer lands on top. TiDB lets the feed's delete pass a row that is not committed yet, so
//! the rows are also compared again afterwards. Only that makes one count as repaired.

use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::{ErrorKind, Result};
use spanfeed_schema::Image;
use tokio::time::Instant;

use super::digest::RowId;
use super::history::History;
use super::report::{RowCounts, RowDifference};
use super::settle::{HISTORY_TIMEOUT, settle};
use super::suspects::Suspects;

const ROUNDS_MAX: usize = 3;
const ROWS_PER_TRANSACTION: usize = 4096;
/// For how long rows may stay locked. It is less than a feed waits for a lock by default.
const LOCKED_TIMEOUT: Duration = Duration::from_secs(30);
/// Deadlocks with the feed, and the like, in one round.
const FAILURES_MAX: usize = 10;

enum Written {
    All,
    /// The source has changed some rows meanwhile, which are the feed's to write. These are the others.
    Overtaken(Vec<RowId>),
    /// Another row of the target has a unique value of one of them.
    Blocked,
}

/// Counts each suspect as repaired, or by why it is not.
pub(super) async fn repair(
    history: &mut History<'_>,
    suspects: &mut Suspects,
    counts: &mut RowCounts,
) -> Result<()> {
    let table = history.table;
    // Without a key, a row that the feed has yet to write would be there twice in the end.
    if !table.digester.has_key() {
        counts.unrepaired.keyless += suspects.len() as u64;
        return Ok(());
    }
    if !table.deletes_extra() {
        let before = suspects.len();
        suspects.retain(|pair| pair.difference() != RowDifference::Extra);
        let unrepaired = &mut counts.unrepaired;
        let reason =
            if table.filtered.may_keep_rows { &mut unrepaired.kept } else { &mut unrepaired.extra };
        *reason += (before - suspects.len()) as u64;
    }

    let wrong = suspects.len();
    let mut blocked = Vec::new();
    for _ in 0..ROUNDS_MAX {
        let tried = suspects.len();
        if tried == 0 {
            break;
        }
        blocked = write_all(history, suspects).await?;
        let is_stuck = blocked.len() == tried;
        history.advance(suspects, HISTORY_TIMEOUT).await?;
        suspects.forget_earlier_versions();
        settle(history, suspects, Instant::now()).await?;
        if is_stuck {
            break;
        }
    }
    counts.repaired += (wrong - suspects.len()) as u64;
    blocked.retain(|&id| suspects.contains(id));
    counts.unrepaired.blocked += blocked.len() as u64;
    counts.unrepaired.undone += (suspects.len() - blocked.len()) as u64;
    Ok(())
}

/// Returns the rows that another one is in the way of.
async fn write_all(history: &mut History<'_>, suspects: &mut Suspects) -> Result<Vec<RowId>> {
    // Extra rows are in the first pages, and deleting them can make way for others.
    let mut pages = suspects.pages(ROWS_PER_TRANSACTION);
    pages.reverse();
    let mut blocked = Vec::new();
    let mut failures = 0;
    while let Some(page) = pages.pop() {
        match write_page(history, suspects, &page).await {
            Ok(Written::All) => {}
            Ok(Written::Blocked) if page.len() == 1 => blocked.extend(page),
            Ok(Written::Blocked) => push_halves(&mut pages, &page),
            // Fewer rows are less likely to meet another change.
            Ok(Written::Overtaken(others)) => push_halves(&mut pages, &others),
            Err(error) if error.kind() == ErrorKind::Unavailable && failures < FAILURES_MAX => {
                tracing::warn!(%error, "cannot repair rows; trying again");
                failures += 1;
                pages.push(page);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(blocked)
}

/// The first half is popped first.
fn push_halves(pages: &mut Vec<Vec<RowId>>, page: &[RowId]) {
    pages.extend(page.chunks(page.len().div_ceil(2).max(1)).rev().map(<[RowId]>::to_vec));
}

/// Writes all of the rows or none.
async fn write_page(
    history: &mut History<'_>,
    suspects: &mut Suspects,
    page: &[RowId],
) -> Result<Written> {
    let table = history.table;
    let read_ts = history.ts;
    let mut deleted_keys = Vec::new();
    let mut record_keys = Vec::new();
    for &id in page {
        let pair = suspects.pair(id);
        if pair.source.rows > 0 {
            record_keys.push(Bytes::copy_from_slice(&pair.record_key));
        } else if table.deletes_extra() && !history.range.is_by_key {
            deleted_keys.push(pair.key.clone());
        }
    }
    let mut rows = Vec::new();
    for (key, value) in table.get_source(record_keys, read_ts).await? {
        let mut row = Image::default();
        table.reader.decode(&key, &value, &mut row)?;
        if !row.view().is_empty() {
            rows.push(row);
        }
    }

    let mut transaction = table.target.begin_repair().await?;
    if !transaction.write(&deleted_keys, &rows).await? {
        return Ok(Written::Blocked);
    }
    history.advance(suspects, LOCKED_TIMEOUT).await?;
    let mut unchanged = page.to_vec();
    unchanged.retain(|&id| !suspects.has_changed_after(id, read_ts));
    if unchanged.len() < page.len() {
        return Ok(Written::Overtaken(unchanged));
    }
    transaction.commit().await?;
    Ok(Written::All)
}
