//! One table on both sides, and how to read each.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use spanfeed_capture::Source;
use spanfeed_core::{Backoff, Error, Result, Span, Ts};
use spanfeed_schema::{Image, ImageRef, Value, Zone};
use spanfeed_sink::{RowChoice, RowRange, StoredTable};
use spanfeed_tidb::{FilteredRows, TableReader};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio::try_join;

use super::digest::{Digest, Digester};
use super::options::TableOptions;
use super::report::RowCounts;

use crate::pacer::Pacer;

/// Few at first, since nothing is known of the rows' size.
const PAGE_ROWS_FIRST: usize = 16;
const PAGE_ROWS_MAX: usize = 8192;
const PAGE_BYTES: usize = 2 << 20;
/// What a row with a small key takes while it is paired, with room for rows that the target lacks.
const PAIRED_ROW_BYTES: usize = 320;
const DDL_POLL_INTERVAL: Duration = Duration::from_millis(500);
pub(super) const BACKOFF: Backoff = Backoff::from_millis(250, 4000);

/// What the comparisons of all tables share.
pub(super) struct Context {
    pub source: Source,
    /// How long a row must stay different to count.
    pub settle: Duration,
    /// A repair also deletes what only the target has.
    pub deletes_extra: bool,
    pub tables: TableOptions,
    pub pacer: Pacer,
    /// The one that findings show a TIMESTAMP in.
    pub zone: Zone,
    /// For each range that is being compared.
    pub range_bytes: usize,
    pub range_limit: Option<RangeLimit>,
    /// Otherwise a range counts only if the source has not collected its snapshot by its end.
    pub holds_gc: bool,
}

/// A range is given up if either side has more than this. It also ends with the first batch of rows that
/// stay different, since all of them could take hours.
#[derive(Clone, Copy)]
pub(super) struct RangeLimit {
    pub rows: u64,
    pub bytes: u64,
}

pub(super) struct TableComparison {
    pub context: Arc<Context>,
    pub reader: Arc<TableReader>,
    pub target: Box<dyn StoredTable>,
    pub digester: Digester,
    pub filtered: FilteredRows,
    pub repairs: bool,
    counts: Mutex<RowCounts>,
}

/// The same rows on both sides.
#[derive(Clone)]
pub(super) struct Range {
    pub rows: RowRange,
    /// The source's record keys, in order.
    pub spans: Vec<Span>,
    /// `spans` are only a part of `rows`. The source's rows in them are looked up in the target, so no extra
    /// row is found.
    pub is_by_key: bool,
    /// It is not repaired, even if its table is.
    pub is_read_only: bool,
}

/// A row of the source, with the buffers that reading the next can use again.
#[derive(Default)]
pub(super) struct SourceRow {
    /// As the target would show it.
    pub image: Image,
    scratch: Image,
}

/// Takes a record key and its value.
type EachRecord<'a> = &'a mut (dyn FnMut(&[u8], &[u8]) -> Result<()> + Send);
type EachRow<'a> = &'a mut (dyn FnMut(ImageRef<'_>, Digest) -> Result<()> + Send);

impl Context {
    pub fn pairing_bytes(&self) -> usize {
        self.range_bytes / 2
    }

    /// How many rows can be paired in memory.
    pub fn pairing_rows(&self) -> usize {
        self.pairing_bytes() / PAIRED_ROW_BYTES
    }

    /// Returns at once if the feed's checkpoint is not known.
    pub async fn wait_for_feed(&self, ts: Ts) -> Result<()> {
        match &self.tables.feed {
            Some(feed) => feed.wait_until(ts).await,
            None => Ok(()),
        }
    }

    /// Whether `reader` no longer fits its table at `ts`.
    pub async fn is_redefined(&self, reader: &TableReader, ts: Ts) -> Result<bool> {
        let definition = self.definition(reader, ts).await?;
        Ok(!definition.is_some_and(|definition| reader.reads_as(&definition)))
    }

    async fn definition(&self, reader: &TableReader, ts: Ts) -> Result<Option<Bytes>> {
        let key = Bytes::from(reader.definition_key());
        let mut stored = self.source.client.at(ts).get(std::slice::from_ref(&key)).await?;
        Ok(stored.remove(&key))
    }

    async fn count_read(&self, rows: usize, bytes: usize) {
        self.tables.progress.rows_read.fetch_add(rows as u64, Ordering::Relaxed);
        self.pacer.pay(rows, bytes).await;
    }
}

impl TableComparison {
    pub fn new(
        context: Arc<Context>,
        reader: Arc<TableReader>,
        target: Box<dyn StoredTable>,
        filtered: FilteredRows,
        repairs: bool,
    ) -> Self {
        let digester = Digester::new(reader.schema(), target.key());
        Self { context, reader, target, digester, filtered, repairs, counts: Mutex::default() }
    }

    pub fn counts(&self) -> MutexGuard<'_, RowCounts> {
        self.counts.lock().expect("no panic under this lock")
    }

    /// Whether a repair may delete the rows that only the target has.
    pub fn deletes_extra(&self) -> bool {
        self.context.deletes_extra && !self.filtered.may_keep_rows
    }

    /// About `row_count` rows, from the first or from `start`. Both sides order integers alike, and nothing
    /// else for sure. So a table that the source does not order by an integer of its key is one range.
    pub async fn range_from(&self, start: Option<i128>, row_count: usize) -> Result<Range> {
        let mut rows = RowRange { column: 0, start: None, end: None };
        if let Some(column) = self.reader.leading_column()
            && self.target.key().contains(&column)
        {
            rows.column = column;
            rows.start = start;
            let cut = self.target.cut(rows, row_count).await?;
            // More rows than a range can share the first value of their key.
            let least_end = start.map_or(i128::MIN, |start| start.saturating_add(1));
            rows.end = cut.map(|cut| cut.max(least_end));
        }
        Ok(Range {
            rows,
            spans: self.reader.spans(rows.start, rows.end),
            is_by_key: false,
            is_read_only: false,
        })
    }

    pub async fn check_definition(&self, ts: Ts) -> Result<()> {
        if self.context.is_redefined(&self.reader, ts).await? {
            return Err(redefined());
        }
        Ok(())
    }

    /// `None` if `value` is empty, which is no row, and for a row that a filter keeps out.
    pub fn decode(&self, key: &[u8], value: &[u8], row: &mut SourceRow) -> Result<Option<Digest>> {
        self.reader.decode(key, value, &mut row.scratch)?;
        if row.scratch.view().is_empty() {
            return Ok(None);
        }
        row.image.clear();
        for (at, value) in row.scratch.view().values().enumerate() {
            match value.as_bytes().and_then(|text| self.target.shown_text(at, text)) {
                Some(shown) => row.image.push(Value::Bytes(shown.as_bytes())),
                None => row.image.push(value),
            }
        }
        Ok(Some(self.digester.digest(row.image.view(), &mut row.scratch)))
    }

    pub async fn scan_source(&self, spans: &[Span], ts: Ts, each: EachRecord<'_>) -> Result<()> {
        let snapshot = self.context.source.client.at(ts);
        let mut page_rows = PAGE_ROWS_FIRST;
        for span in spans {
            let mut rest = Some(span.clone());
            while let Some(span) = rest {
                let page = snapshot.scan(&span, page_rows as u32, false).await;
                let page = page.map_err(|error| error.context("source"))?;
                let mut bytes = 0;
                for (key, value) in &page.pairs {
                    each(key, value)?;
                    bytes += key.len() + value.len();
                }
                if let Some(fitting) = (PAGE_BYTES * page.pairs.len()).checked_div(bytes) {
                    page_rows = fitting.clamp(1, PAGE_ROWS_MAX.min(4 * page_rows));
                }
                self.context.count_read(page.pairs.len(), bytes).await;
                rest = page.rest;
            }
        }
        Ok(())
    }

    /// The values of those record keys that exist at `ts`.
    pub async fn get_source(&self, mut keys: Vec<Bytes>, ts: Ts) -> Result<BTreeMap<Bytes, Bytes>> {
        keys.sort_unstable();
        keys.dedup();
        let values = self.context.source.client.at(ts).get(&keys).await;
        let values = values.map_err(|error| error.context("source"))?;
        let bytes = values.values().map(Bytes::len).sum();
        self.context.count_read(values.len(), bytes).await;
        Ok(values)
    }

    /// A query keeps the feed's DDL on its table waiting, and all other tables behind that. So a long one
    /// gives way to any DDL, even to one that leaves the rows as they are.
    pub async fn read_target(&self, choice: RowChoice<'_>, each: EachRow<'_>) -> Result<()> {
        let is_long = matches!(choice, RowChoice::Range(_));
        tokio::select! {
            outcome = self.query_target(choice, each) => outcome,
            failure = self.fail_at_ddl(), if is_long => failure,
        }
    }

    /// The failure is retryable if the table still reads as it did.
    async fn fail_at_ddl(&self) -> Result<()> {
        let context = &self.context;
        let mut first = None;
        loop {
            let now = context.source.client.pd().now().await?;
            let definition = context.definition(&self.reader, now).await?;
            let definition =
                definition.filter(|it| self.reader.reads_as(it)).ok_or_else(redefined)?;
            if *first.get_or_insert_with(|| definition.clone()) != definition {
                return Err(Error::unavailable("a DDL had to get past the comparison"));
            }
            sleep(DDL_POLL_INTERVAL).await;
        }
    }

    async fn query_target(&self, choice: RowChoice<'_>, each: EachRow<'_>) -> Result<()> {
        let (sender, mut batches) = mpsc::channel::<Vec<Image>>(1);
        let take = async {
            let mut scratch = Image::default();
            while let Some(rows) = batches.recv().await {
                let mut bytes = 0;
                for row in &rows {
                    let digest = self.digester.digest(row.view(), &mut scratch);
                    bytes += digest.row_bytes;
                    each(row.view(), digest)?;
                }
                self.context.count_read(rows.len(), bytes).await;
            }
            Ok::<_, Error>(())
        };
        try_join!(self.target.read(choice, sender), take)?;
        Ok(())
    }
}

pub(super) fn redefined() -> Error {
    Error::invalid("a DDL changed it during the comparison; try again")
}
