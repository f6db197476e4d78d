//! A running feed's way through the rows of one table, a range at a time.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use spanfeed_core::{Error, Result, Span};
use spanfeed_engine::{Findings, RoundPosition};
use spanfeed_sink::RowRange;

use super::comparison::{Range, TableComparison};
use super::range::{RangeEnd, compare_range};
use super::report::{Finding, RowCounts, RowDifference};
use crate::background::Check;

/// Few at first, since nothing is known of the rows' size.
const RANGE_ROWS_FIRST: usize = 256;
const RANGE_ROWS_MAX: usize = 12_288;
const RANGE_BYTES: u64 = 8 << 20;
/// A subscription to the source's changes runs in tasks of its own.
const SUBSCRIPTION_COST: Duration = Duration::from_millis(20);

const TOO_LARGE: &str = "it is too large to be read at once, and its key cuts it into no ranges";
const FILTERED: &str = "rows differ, as they may after ignore-sql, ignore-txn-start-ts or a DDL that the feed went without";

pub(super) struct Sweep<'a> {
    check: &'a Check,
    table: &'a TableComparison,
    reported: &'a ReportedRows,
    ignores_transactions: bool,
    table_id: i64,
    stage: Stage,
    range_rows: usize,
    /// The table has been counted as one that may differ although no difference is known.
    is_in_doubt: bool,
}

enum Stage {
    /// The next range begins at this integer. With `keys`, it is known to be too large, and only those
    /// are left of it.
    Ranges {
        start: Option<i128>,
        keys: Option<Span>,
    },
    /// What is left of a range that is too large. The source's rows are looked up in the target.
    Lookups {
        rows: RowRange,
        spans: VecDeque<Span>,
    },
    Done,
}

/// Collects what [`compare_range`] reports.
#[derive(Default)]
pub(super) struct ReportedRows(Mutex<Reported>);

#[derive(Default)]
struct Reported {
    first: String,
    first_without_key: String,
    has_more_than_extra: bool,
}

/// One comparison of a range.
struct RangeOutcome {
    counts: RowCounts,
    reported: Reported,
}

impl<'a> Sweep<'a> {
    pub fn new(
        check: &'a Check,
        table: &'a TableComparison,
        reported: &'a ReportedRows,
        ignores_transactions: bool,
        start: RoundPosition,
    ) -> Self {
        let row = start.row.and_then(|text| text.parse().ok());
        Self {
            check,
            table,
            reported,
            ignores_transactions,
            table_id: start.table,
            stage: Stage::Ranges { start: row, keys: start.keys },
            range_rows: RANGE_ROWS_FIRST,
            is_in_doubt: false,
        }
    }

    /// What one more part has shown. `None` at the table's end.
    pub async fn next(&mut self) -> Result<Option<Findings>> {
        match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Ranges { start, keys } => self.next_range(start, keys).await.map(Some),
            Stage::Lookups { rows, spans } => self.next_lookups(rows, spans).await.map(Some),
            Stage::Done => Ok(None),
        }
    }

    /// All before it has been compared.
    pub fn position(&self) -> RoundPosition {
        let (start, keys) = match &self.stage {
            Stage::Ranges { start, keys } => (*start, keys.as_ref()),
            Stage::Lookups { rows, spans } => (rows.start, spans.front()),
            Stage::Done => (None, None),
        };
        RoundPosition {
            table: self.table_id,
            row: start.map(|start| start.to_string()),
            keys: keys.and_then(|keys| RoundPosition::keys_from(&keys.start)),
        }
    }

    async fn next_range(&mut self, start: Option<i128>, keys: Option<Span>) -> Result<Findings> {
        let table = self.table;
        let range_rows = self.range_rows;
        let range =
            self.check.step(|| self.check.read(table.range_from(start, range_rows))).await?;
        if keys.is_none()
            && let Some(findings) = self.compare(&range).await?
        {
            self.stage = after(range.rows);
            return Ok(findings);
        }
        if !table.digester.has_key() {
            return Err(Error::invalid(format!("{TOO_LARGE}; run verify")));
        }

        let left = keys.unwrap_or_default();
        let spans = range.spans.iter().filter_map(|span| span.intersect(&left)).collect();
        self.stage = Stage::Lookups { rows: range.rows, spans };
        Ok(self.doubt(&format!("extra rows were not looked for, since {TOO_LARGE}; run verify")))
    }

    async fn next_lookups(
        &mut self,
        rows: RowRange,
        mut spans: VecDeque<Span>,
    ) -> Result<Findings> {
        let Some(mut span) = spans.pop_front() else {
            self.stage = after(rows);
            return Ok(Findings::default());
        };
        let source = &self.check.source.client;
        let range_rows = self.range_rows as u32;
        let page =
            self.check.step(|| self.check.read(source.scan(&span, range_rows, true))).await?;
        if let Some(rest) = page.rest {
            span.end = Some(rest.start.clone());
            spans.push_front(rest);
        }
        drop(page.pairs);
        let findings = self
            .compare(&Range { rows, spans: vec![span], is_by_key: true, is_read_only: false })
            .await?;
        self.stage = Stage::Lookups { rows, spans };
        findings
            .ok_or_else(|| Error::invalid("its rows are too large to be compared here; run verify"))
    }

    /// `None` for a range that is too large.
    async fn compare(&mut self, range: &Range) -> Result<Option<Findings>> {
        let trial = Range { is_read_only: true, ..range.clone() };
        let Some(mut attempt) = self.check.step(|| self.attempt(&trial)).await? else {
            return Ok(None);
        };

        // The target may have been in the middle of a transaction that the feed applies in parts. A second
        // comparison waits for the feed to pass a later snapshot.
        if attempt.counts.different > 0 {
            let Some(second) = self.check.step(|| self.attempt(range)).await? else {
                return Ok(None);
            };

            attempt = second;
        }
        let RangeOutcome { counts, reported } = attempt;
        if let Some(fitting) = (RANGE_BYTES * counts.compared).checked_div(counts.source_bytes) {
            self.range_rows = (fitting as usize).clamp(1, RANGE_ROWS_MAX.min(8 * self.range_rows));
        }

        let mut findings = Findings {
            compared: counts.compared,
            repaired: counts.repaired,
            ..Findings::default()
        };
        let differences = counts.different - counts.repaired;
        if differences == 0 {
            return Ok(Some(findings));
        }
        let may_be_kept = self.table.filtered.may_keep_rows && !reported.has_more_than_extra;
        if self.ignores_transactions || may_be_kept {
            findings.add(&self.doubt(FILTERED));
        } else {
            // Without a key a row is named by its values, which no status shows.
            let has_key = self.table.digester.has_key();
            let first = if has_key { &reported.first } else { &reported.first_without_key };
            findings.add(&Findings::different(differences, first));
        }
        Ok(Some(findings))
    }

    /// Counts the table as unchecked, once.
    fn doubt(&mut self, why: &str) -> Findings {
        if std::mem::replace(&mut self.is_in_doubt, true) {
            return Findings::default();
        }
        Findings::unchecked(&format!("{}: {why}", self.table.reader.schema()))
    }

    async fn attempt(&self, range: &Range) -> Result<Option<RangeOutcome>> {
        *self.table.counts() = RowCounts::default();
        *self.reported.lock() = Reported::default();
        let end = compare_range(self.table, range).await;
        let progress = &self.table.context.tables.progress;
        let subscriptions = progress.subscriptions.swap(0, Ordering::Relaxed);
        self.check.turns.charge(SUBSCRIPTION_COST * subscriptions);
        let counts = *self.table.counts();
        self.check.turns.charge_servers(counts.read_time);
        if end? == RangeEnd::TooLarge {
            return Ok(None);
        }
        Ok(Some(RangeOutcome { counts, reported: std::mem::take(&mut *self.reported.lock()) }))
    }
}

fn after(rows: RowRange) -> Stage {
    match rows.end {
        Some(end) => Stage::Ranges { start: Some(end), keys: None },
        None => Stage::Done,
    }
}

impl ReportedRows {
    pub fn add(&self, finding: &Finding) {
        let Finding::Row { table, difference, .. } = finding else { return };
        let mut reported = self.lock();
        reported.has_more_than_extra |= *difference != RowDifference::Extra;
        if reported.first.is_empty() {
            reported.first = finding.to_string();
            reported.first_without_key = format!("{difference} {table}");
        }
    }

    fn lock(&self) -> MutexGuard<'_, Reported> {
        self.0.lock().expect("no panic under this lock")
    }
}
