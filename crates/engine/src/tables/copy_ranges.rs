//! Chooses the ranges for the next step of a table's copy, and reads them.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use spanfeed_core::{Budget, ErrorKind, Result, Span, Ts};
use spanfeed_tikv::{Client, Scanned};

use super::schema::retried;
use crate::snapshot_pages::{PageSize, READERS, read_page};

/// Of small tables, one step reads up to so many.
pub(super) const RANGES_MAX: usize = 64;

/// Reads several ranges at once, a page of each at a time.
pub(super) struct RangeReader {
    client: Client,
    page_size: PageSize,
}

/// The first parts of `uncopied` that have about `keys` rows in all, from several regions if it can.
pub(super) async fn choose_ranges(
    snapshot: Client,
    uncopied: Vec<Span>,
    keys: u32,
) -> Result<Vec<Span>> {
    let mut waiting = VecDeque::from(uncopied);
    while waiting.len() < READERS
        && let Some(last) = waiting.back_mut()
    {
        let region = retried(|| snapshot.region_span(&last.start)).await?;
        let Some(rest) = last.after(&region) else { break };
        last.end = Some(rest.start.clone());
        waiting.push_back(rest);
    }

    let mut chosen = Vec::new();
    let mut keys_left = keys;
    while keys_left > 0 && !waiting.is_empty() {
        let ranges = Vec::from_iter(waiting.drain(..waiting.len().min(READERS)));
        let share = keys_left.div_ceil(ranges.len() as u32);
        let scans = ranges.iter().map(|range| retried(|| snapshot.scan(range, share, true)));
        let pages = try_join_all(Vec::from_iter(scans)).await?;
        for (mut range, page) in ranges.into_iter().zip(pages) {
            keys_left = keys_left.saturating_sub(page.pairs.len() as u32);
            if let Some(rest) = page.rest {
                // A slice would keep the whole page alive.
                range.end = Some(Bytes::copy_from_slice(&rest.start));
                // Beginning more tables would only leave more of them half read.
                keys_left = 0;
            }
            chosen.push(range);
        }
    }
    chosen.retain(|range| !range.is_empty());
    Ok(chosen)
}

impl RangeReader {
    pub fn new(client: Client, budget: Budget) -> Self {
        Self { client, page_size: PageSize::new(budget) }
    }

    /// The next keys and values of `waiting` at `ts`. What is left stays in `waiting`.
    pub async fn read(&mut self, waiting: &mut Vec<Span>, ts: Ts) -> Result<Vec<(Bytes, Bytes)>> {
        let snapshot = self.client.at(ts);
        let ranges = waiting.drain(waiting.len().saturating_sub(READERS)..);
        let reads =
            Vec::from_iter(ranges.map(|range| read_page(&snapshot, range, &self.page_size)));
        let mut pairs = Vec::new();
        for (range, scanned) in join_all(reads).await {
            match scanned {
                Ok(Scanned::Page(page)) => {
                    self.page_size.learn(&page.pairs);
                    pairs.extend(page.pairs);
                    waiting.extend(page.rest);
                }
                Ok(Scanned::Locked(_)) => waiting.push(range),
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!(%error, "cannot read the source's snapshot; trying again");
                    waiting.push(range);
                }
                Err(error) => return Err(error.context("source")),
            }
        }
        Ok(pairs)
    }
}
