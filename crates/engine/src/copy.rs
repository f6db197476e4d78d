//! The copy of transactional keys: a snapshot at one ts, read a page at a time from several regions.
//!
//! Each page is a delivery of its own, so a crash costs only the pages that were on their way.

use std::collections::VecDeque;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use spanfeed_core::{BatchBuilder, ChangeRef, ErrorKind, Progress, Result, Span, Ts};
use spanfeed_sink::Input;
use spanfeed_tikv::{Page, Scanned};
use tokio::time::sleep;

use crate::context::PipelineContext;
use crate::lag_cause::LagCause;
use crate::snapshot_pages::{PAGE_BYTES_MAX, PageSize, READERS, RETRY_PAUSE, read_page};
use crate::tables::{Schema, TableCopy, is_leader};

/// One run over the ranges that are not copied yet.
struct SnapshotCopy<'a> {
    context: &'a mut PipelineContext,
    /// What is left of each region that nobody is reading.
    waiting: VecDeque<Span>,
    tables: Option<TableCopy<'a>>,
    regions: usize,
    page_size: PageSize,
    batch: BatchBuilder,
}

/// Returns once every range has reached the copy's ts, with the schema there if it copied tables.
pub(crate) async fn copy(context: &mut PipelineContext) -> Result<Option<Schema>> {
    if context.durable_ts() >= context.copy_ts {
        return Ok(None);
    }
    let schema = Schema::load(context).await?;
    context.status.diagnose(|diagnostics| diagnostics.source = Some(LagCause::Copy));
    while context.durable_ts() < context.copy_ts {
        match SnapshotCopy::plan(context, schema.as_ref()).await {
            Ok(copy) => copy.run().await?,
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tracing::warn!(%error, "cannot look up the source's regions");
                sleep(RETRY_PAUSE).await;
            }
            Err(error) => return Err(error),
        }
    }
    context.status.diagnose(|diagnostics| diagnostics.source = None);
    context.status.set_lock(None);
    Ok(schema)
}

impl<'a> SnapshotCopy<'a> {
    async fn plan(context: &'a mut PipelineContext, schema: Option<&'a Schema>) -> Result<Self> {
        context.client.pd().wait_until(context.copy_ts).await?;
        let mut waiting = VecDeque::new();
        let mut regions = 0;
        let tables = schema.map(|schema| TableCopy::new(&schema.selection, &schema.catalog));
        for (span, ts) in context.barriers.durable.ranges() {
            let mut rest = Some(span.clone());
            while let Some(span) = rest {
                let (rows, is_read) = TableCopy::part(tables.as_ref(), &span);
                let region = if is_read {
                    context.client.region_span(&span.start).await?.intersect(&rows).unwrap_or(rows)
                } else {
                    rows
                };
                if *ts < context.copy_ts {
                    waiting.extend(span.intersect(&region));
                }
                regions += 1;
                rest = span.after(&region);
            }
        }
        let page_size = PageSize::new(context.memory.changes.clone());
        Ok(Self { context, waiting, tables, regions, page_size, batch: BatchBuilder::default() })
    }

    /// A page that the sink does not confirm is left for the next run.
    async fn run(mut self) -> Result<()> {
        if !self.create_tables().await? {
            sleep(RETRY_PAUSE).await;
            return Ok(());
        }
        let snapshot = self.context.client.at(self.context.copy_ts);
        let budget = self.context.memory.changes.clone();
        let mut reads = FuturesUnordered::new();
        loop {
            let unread = self.waiting.len() + reads.len();
            if unread == 0 && self.context.barriers.is_empty() {
                return Ok(());
            }
            self.context.status.set_copied(1.0 - unread as f64 / self.regions as f64);
            // Pages that are being read take the other half.
            let room = (budget.limit() / 2).clamp(1, 16 * PAGE_BYTES_MAX);
            let wanted = !self.waiting.is_empty()
                && reads.len() < READERS
                && !self.context.barriers.is_full();
            tokio::select! {
                () = budget.below(room), if wanted => {
                    match self.waiting.pop_front().expect("guarded") {
                        span if TableCopy::part(self.tables.as_ref(), &span).1 => reads.push(read_page(&snapshot, span, &self.page_size)),
                        span => self.send(span, Page { pairs: Vec::new(), rest: None })?,
                    }
                }
                Some((span, scanned)) = reads.next() => self.take(span, scanned)?,
                _ = self.context.barriers.next() => {}
            }
        }
    }

    /// Sends the page that creates the tables, if that is still to do, and returns whether the sink
    /// has them. A sink that refused this page would take the next, and get rows without their table.
    async fn create_tables(&mut self) -> Result<bool> {
        if self.tables.is_none() {
            return Ok(true);
        }
        let Some(span) = self.waiting.pop_front_if(|span| is_leader(span)) else { return Ok(true) };
        self.send(span, Page { pairs: Vec::new(), rest: None })?;
        Ok(self.context.barriers.next().await)
    }

    fn take(&mut self, span: Span, scanned: Result<Scanned>) -> Result<()> {
        match scanned {
            Ok(Scanned::Page(page)) => self.send(span, page)?,
            Ok(Scanned::Locked(lock)) => {
                self.context.status.set_lock(Some(lock));
                self.waiting.push_back(span);
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tracing::warn!(%error, "cannot read the source's snapshot; trying again");
                self.waiting.push_back(span);
            }
            Err(error) => return Err(error.context("source")),
        }
        Ok(())
    }

    fn send(&mut self, mut span: Span, Page { pairs, rest }: Page) -> Result<()> {
        let ts = self.context.copy_ts;
        if let Some(rest) = rest {
            span.end = Some(rest.start.clone());
            // Finishing a region before starting another keeps the checkpoint's ranges few.
            self.waiting.push_front(rest);
        }
        self.page_size.learn(&pairs);
        let context = &mut *self.context;
        let budget = &context.memory.changes;
        let copied = pairs
            .iter()
            .map(|(key, value)| ChangeRef { start_ts: ts, ..ChangeRef::put(key, value, ts) });
        let mut inputs = Vec::new();
        let mut count = 0;
        if let Some(tables) = &mut self.tables {
            for event in tables.events(&span, copied, ts, budget)? {
                count += event.count();
                context.status.tables.count(&event);
                inputs.push(Input::Table(event));
            }
        } else {
            for change in copied.filter_map(|change| context.config.filter.apply(change)) {
                self.batch.push(change);
                count += 1;
            }
            if !self.batch.is_empty() {
                inputs.push(Input::Changes(self.batch.finish(budget)));
            }
        }
        context.status.source.received.inc_by(count as u64);
        context.status.sorter.released.inc_by(count as u64);
        context.sink.send(Input::Begin(span.clone()));
        for input in inputs {
            context.sink.send(input);
        }
        context.checkpointer.note_scan();
        context.barriers.push(context.sink.barrier(ts, Ts::ZERO), Progress::new(span, ts), false);
        Ok(())
    }
}
