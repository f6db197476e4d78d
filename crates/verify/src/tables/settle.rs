//! Gives the feed time to bring the suspects up to date.

use std::collections::HashMap;
use std::time::Duration;

use spanfeed_core::Result;
use spanfeed_schema::Image;
use spanfeed_sink::{RowChoice, RowRange};
use tokio::time::{Instant, sleep_until};

use super::comparison::TableComparison;
use super::digest::RowId;
use super::history::History;
use super::suspects::{Content, Suspects};

pub(super) const KEYS_PER_READ: usize = 200;
/// The first changes come only after a scan of the range, which can wait behind those of feeds.
pub(super) const HISTORY_TIMEOUT: Duration = Duration::from_secs(600);
const PAUSE_FIRST: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// Leaves the suspects that stay different for the time to settle. That counts from `since`, and anew
/// whenever one is cleared, since the feed is then still working its way towards the snapshot.
pub(super) async fn settle(
    history: &mut History<'_>,
    suspects: &mut Suspects,
    since: Instant,
) -> Result<()> {
    let timeout = history.table.context.settle;
    let mut deadline = since + timeout;
    let mut pause = PAUSE_FIRST;
    while !suspects.is_empty() {
        let began = Instant::now();
        read_again(history.table, history.range.rows, suspects).await?;
        // The target is left alone for at least half of the time.
        let next = began + pause.max(2 * began.elapsed());
        history.advance(suspects, HISTORY_TIMEOUT).await?;
        if suspects.clear_settled() > 0 {
            deadline = began + timeout;
        }
        if suspects.is_empty() || began >= deadline {
            break;
        }
        sleep_until(next.min(deadline)).await;
        pause = (2 * pause).min(PAUSE_MAX);
    }
    Ok(())
}

pub(super) fn keys_of(suspects: &Suspects, page: &[RowId]) -> Vec<Image> {
    page.iter().map(|&id| suspects.pair(id).key.clone()).collect()
}

async fn read_again(
    table: &TableComparison,
    rows: RowRange,
    suspects: &mut Suspects,
) -> Result<()> {
    let pages = suspects.pages(KEYS_PER_READ);
    if !table.digester.has_key() {
        let found = find(table, RowChoice::Range(rows), suspects).await?;
        suspects.target_holds(&pages.concat(), &found);
        return Ok(());
    }
    for page in pages {
        let keys = keys_of(suspects, &page);
        let found = find(table, RowChoice::Keys(&keys), suspects).await?;
        suspects.target_holds(&page, &found);
    }
    Ok(())
}

/// What the target holds for the suspects among the chosen rows.
async fn find(
    table: &TableComparison,
    choice: RowChoice<'_>,
    suspects: &Suspects,
) -> Result<HashMap<RowId, Content>> {
    let mut found = HashMap::<RowId, Content>::new();
    table
        .read_target(choice, &mut |_, digest| {
            if suspects.contains(digest.id) {
                found.entry(digest.id).or_default().add(digest);
            }
            Ok(())
        })
        .await?;
    Ok(found)
}
