//! Pages of a snapshot, in a size that suits the memory budget.

use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::{Budget, Result, Span};
use spanfeed_tikv::{Client, Scanned};
use tokio::time::sleep;

/// Pages that are read at once.
pub(crate) const READERS: usize = 4;
pub(crate) const PAGE_BYTES_MAX: usize = 2 << 20;
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Few at first, since nothing is known of the values' size.
const PAGE_KEYS_FIRST: u32 = 16;
const PAGE_KEYS_MAX: u32 = 8192;

/// A store knows only counts, so the sizes seen so far choose the next count.
pub(crate) struct PageSize {
    budget: Budget,
    keys: u32,
}

impl PageSize {
    pub fn new(budget: Budget) -> Self {
        Self { budget, keys: PAGE_KEYS_FIRST }
    }

    pub fn learn(&mut self, pairs: &[(Bytes, Bytes)]) {
        if pairs.is_empty() {
            return;
        }
        let bytes: usize = pairs.iter().map(|(key, value)| key.len() + value.len() + 256).sum();
        let fitting = u32::try_from(self.bytes() * pairs.len() / bytes).unwrap_or(u32::MAX);
        self.keys = fitting.clamp(1, PAGE_KEYS_MAX.min(4 * self.keys));
    }

    fn bytes(&self) -> usize {
        (self.budget.limit() / 8 / READERS).clamp(32 << 10, PAGE_BYTES_MAX)
    }
}

/// Gives `span` back with the outcome, and after a pause unless that is a page.
pub(crate) fn read_page<'a>(
    snapshot: &'a Client,
    span: Span,
    size: &PageSize,
) -> impl Future<Output = (Span, Result<Scanned>)> + use<'a> {
    let keys = size.keys;
    let bytes_max = 4 * size.bytes();
    async move {
        let scanned = snapshot.try_scan(&span, keys, bytes_max, false).await;
        if !matches!(scanned, Ok(Scanned::Page(_))) {
            sleep(RETRY_PAUSE).await;
        }
        (span, scanned)
    }
}
