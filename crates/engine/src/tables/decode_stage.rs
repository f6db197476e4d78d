//! Turns sorted changes of record keys into rows, and puts each DDL after the rows of its ts.
//! So too the rows that a step of a table's copy reads.

use std::collections::VecDeque;
use std::sync::Arc;

use spanfeed_core::{Budget, ChangeRef, Error, KEPT_BUFFER_BYTES_MAX, Result, Ts};
use spanfeed_order::Spool;
use spanfeed_schema::{DdlEvent, RowOp, RowRef, TableEventBuilder};
use spanfeed_sink::{Inbox, Input, Outbox};
use spanfeed_tidb::{CatalogTable, DecodedRow, Renames, RowDecoder, Selection};
use tokio::sync::mpsc::UnboundedReceiver;

use super::copy_ranges::RangeReader;
use super::queued_schema_change::QueuedSchemaChange;
use crate::checkpointer::CheckpointerHandle;
use crate::context::PipelineContext;
use crate::copy_plan::{CopyStep, Uncopied, table_of};
use crate::stage_task::{StageEnd, StageTask};
use crate::table_stats::TableStats;

const BATCH_BYTES: usize = 128 << 10;
const LOGGED_CHARS_MAX: usize = 200;

pub(super) struct DecodeStage {
    row_decoder: RowDecoder,
    renames: Renames,
    /// A schema change is sent before the sorter is told to release anything above its ts.
    incoming: UnboundedReceiver<QueuedSchemaChange>,
    schema_changes: VecDeque<QueuedSchemaChange>,
    /// The commit ts and the start ts of the present transaction.
    transaction: (Ts, Ts),
    /// Its updates and its inserts. They follow its deletes, so that no unique value is there twice.
    deferred: [Spool; 2],
    batch: TableEventBuilder,
    budget: Budget,
    sink: Outbox,
    stats: TableStats,
    /// Changes of these keys are left out, since a later step reads their rows.
    uncopied: Uncopied,
    range_reader: RangeReader,
    checkpointer: CheckpointerHandle,
    /// Rows have gone out since the last barrier.
    is_mid_transaction: bool,
}

impl DecodeStage {
    pub fn new(
        context: &PipelineContext,
        selection: Arc<Selection>,
        incoming: UnboundedReceiver<QueuedSchemaChange>,
        uncopied: Uncopied,
    ) -> Self {
        Self {
            renames: selection.renames.clone(),
            row_decoder: RowDecoder::new(selection),
            incoming,
            schema_changes: VecDeque::new(),
            transaction: Default::default(),
            deferred: [(); 2].map(|()| Spool::new(context.config.spill.clone())),
            batch: TableEventBuilder::default(),
            budget: context.memory.rows.clone(),
            sink: context.sink.clone(),
            stats: context.status.tables.clone(),
            uncopied,
            range_reader: RangeReader::new(context.client.clone(), context.memory.changes.clone()),
            checkpointer: context.checkpointer.clone(),
            is_mid_transaction: false,
        }
    }

    pub fn spawn(mut self, inbox: Inbox) -> StageTask<Error> {
        StageTask::spawn(|stop| async move {
            let error = stop.run_until_cancelled(self.run(inbox)).await.and_then(Result::err);
            StageEnd { error, is_mid_transaction: self.is_mid_transaction }
        })
    }

    async fn run(&mut self, mut inbox: Inbox) -> Result<()> {
        while let Some(input) = inbox.recv().await {
            while let Ok(change) = self.incoming.try_recv() {
                self.schema_changes.push_back(change);
            }
            match input {
                Input::Begin(_) | Input::Table(_) => {}
                Input::Changes(changes) => {
                    for change in &changes {
                        if self.transaction != (change.ts(), change.start_ts()) {
                            self.finish(change.ts().previous()).await?;
                            self.transaction = (change.ts(), change.start_ts());
                        }
                        self.take(change.view())?;
                        self.row_decoder.shrink();
                        if self.batch.cost() >= BATCH_BYTES {
                            self.send().await;
                        }
                    }
                }
                Input::Barrier(barrier) => {
                    self.finish(barrier.through).await?;
                    self.send().await;
                    self.sink.send(Input::Barrier(barrier));
                    self.is_mid_transaction = false;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, change: ChangeRef<'_>) -> Result<()> {
        if !self.uncopied.is_empty() && self.uncopied.contains(change.key) {
            return Ok(());
        }
        let Some(DecodedRow { table, row, splits }) = self.row_decoder.decode(change)? else {
            return Ok(());
        };
        let [updates, inserts] = &mut self.deferred;
        match row.op() {
            RowOp::Delete => self.batch.push_row(table, row),
            RowOp::Update if splits => {
                let [delete, insert] = row.split();
                self.batch.push_row(table, delete);
                inserts.push(&insert.pack())?;
            }
            RowOp::Update => updates.push(&row.pack())?,
            RowOp::Insert => inserts.push(&row.pack())?,
        }
        Ok(())
    }

    /// Ends the present transaction, and applies the schema changes up to `through`.
    async fn finish(&mut self, through: Ts) -> Result<()> {
        for kind in 0..self.deferred.len() {
            while self.take_deferred(kind)? {
                if self.batch.cost() >= BATCH_BYTES {
                    self.send().await;
                }
            }
        }
        while let Some(mut change) = self.schema_changes.pop_front_if(|it| it.ts <= through) {
            if let Some(step) = change.copy_step.take() {
                Box::pin(self.take_step(step)).await?;
            }
            self.apply(change);
        }
        Ok(())
    }

    async fn take_step(&mut self, step: CopyStep) -> Result<()> {
        let ts = step.ts;
        let mut waiting = step.read.clone();
        while !waiting.is_empty() {
            for (key, value) in self.range_reader.read(&mut waiting, ts).await? {
                let copied = ChangeRef { start_ts: ts, ..ChangeRef::put(&key, &value, ts) };
                if let Some(decoded) = self.row_decoder.decode(copied)? {
                    self.batch.push_row(decoded.table, decoded.row);
                }
                self.row_decoder.shrink();
                if self.batch.cost() >= BATCH_BYTES {
                    self.send().await;
                }
            }
            self.checkpointer.note_scan();
        }
        self.uncopied.apply(&step);
        self.mark_copy_ends(&step)
    }

    fn mark_copy_ends(&mut self, step: &CopyStep) -> Result<()> {
        let mut ended: Vec<&Arc<CatalogTable>> = Vec::new();
        for id in step.read.iter().map(table_of) {
            if let Some(table) = self.row_decoder.definition(id)
                && !ended.iter().any(|other| Arc::ptr_eq(other, table))
                && !table.physical_ids().into_iter().any(|id| self.uncopied.has_table(id))
            {
                ended.push(table);
            }
        }
        for (index, table) in (0..).zip(ended) {
            tracing::info!(ts = %step.ts, "the last rows of the copy of {table} are on their way");
            for ddl in self.renames.rename_ddl(table.copy_end_ddl()?) {
                self.batch.push_ddl(DdlEvent::new(ddl, step.ts, step.ts, index));
            }
        }
        Ok(())
    }

    fn apply(&mut self, change: QueuedSchemaChange) {
        self.row_decoder.redefine(&change.tables);
        self.stats.set_table_count(self.row_decoder.table_count());
        for (id, _) in &change.tables {
            if !self.row_decoder.has_table(*id) {
                self.batch.push_dropped(*id);
            }
        }
        if !change.added.is_empty() {
            self.batch.push_added(change.added);
        }
        for event in change.ddls {
            if !event.ddl.is_quiet {
                let query = event.ddl.query.escape_debug().take(LOGGED_CHARS_MAX);
                let query = String::from_iter(query);
                tracing::info!(ts = %change.ts, "on its way to the sink, DDL: {query}");
            }
            self.batch.push_ddl(event);
        }
    }

    /// Moves the oldest of the updates, or of the inserts, to the batch. False if there is none.
    #[inline]
    fn take_deferred(&mut self, kind: usize) -> Result<bool> {
        let has_taken = self.deferred[kind].pop(|packed| {
            let row = RowRef::unpack(packed);
            let table = self.row_decoder.table_of(row);
            self.batch.push_row(table.expect("no table changes within a transaction"), row);
        })?;
        Ok(has_taken)
    }

    async fn send(&mut self) {
        if !self.batch.is_empty() {
            self.budget.room().await;
            self.is_mid_transaction = true;
            let is_large = self.batch.cost() > KEPT_BUFFER_BYTES_MAX;
            for event in self.batch.finish(&self.budget) {
                self.stats.count(&event);
                self.sink.send(Input::Table(event));
            }
            // A large row overdraws the budget. Decoding the next meanwhile would double that.
            if is_large {
                self.budget.room().await;
            }
        }
    }
}
