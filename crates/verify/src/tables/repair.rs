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
use super::settle::{HISTORY_TIMEOUT, settle};
use super::suspects::Suspects;

const ROUNDS_MAX: usize = 3;
const ROWS_PER_TRANSACTION: usize = 4096;
/// For how long rows may stay locked. It is less than a feed waits for a lock by default.
const LOCKED_TIMEOUT: Duration = Duration::from_secs(30);
/// Deadlocks with the feed, and the like, in one round.
const FAILURES_MAX: usize = 10;

/// Leaves the suspects that still differ.
pub(super) async fn repair(history: &mut History<'_>, suspects: &mut Suspects) -> Result<()> {
    for _ in 0..ROUNDS_MAX {
        if suspects.is_empty() {
            break;
        }
        write_all(history, suspects).await?;
        history.advance(suspects, HISTORY_TIMEOUT).await?;
        suspects.forget_earlier_versions();
        settle(history, suspects, Instant::now()).await?;
    }
    Ok(())
}

async fn write_all(history: &mut History<'_>, suspects: &mut Suspects) -> Result<()> {
    let mut pages = suspects.pages(ROWS_PER_TRANSACTION);
    let mut failures = 0;
    while let Some(page) = pages.pop() {
        match write_page(history, suspects, &page).await {
            Ok(unwritten) => {
                // Fewer rows are less likely to meet another change.
                for half in unwritten.chunks(unwritten.len().div_ceil(2).max(1)) {
                    pages.push(half.to_vec());
                }
            }
            Err(error) if error.kind() == ErrorKind::Unavailable && failures < FAILURES_MAX => {
                tracing::warn!(%error, "cannot repair rows; trying again");
                failures += 1;
                pages.push(page);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// If the source changes any of the rows meanwhile, none is written, and the others are returned. The
/// changed ones are the feed's to write.
async fn write_page(
    history: &mut History<'_>,
    suspects: &mut Suspects,
    page: &[RowId],
) -> Result<Vec<RowId>> {
    let table = history.table;
    let read_ts = history.ts;
    let mut deleted_keys = Vec::new();
    let mut record_keys = Vec::new();
    for &id in page {
        let pair = suspects.pair(id);
        if pair.source.rows > 0 {
            record_keys.push(Bytes::copy_from_slice(&pair.record_key));
        } else if !table.filtered.may_be_extra {
            deleted_keys.push(pair.key.clone());
        }
    }
    let mut rows = Vec::new();
    for (key, value) in table.get_source(record_keys, read_ts).await? {
        let mut row = Image::default();
        table.reader.decode(&key, &value, &mut row)?;
        rows.push(row);
    }

    let mut transaction = table.target.begin_repair().await?;
    transaction.write(&deleted_keys, &rows).await?;
    history.advance(suspects, LOCKED_TIMEOUT).await?;
    let mut unchanged = page.to_vec();
    unchanged.retain(|&id| !suspects.has_changed_after(id, read_ts));
    if unchanged.len() < page.len() {
        return Ok(unchanged);
    }
    transaction.commit().await?;
    Ok(Vec::new())
}
