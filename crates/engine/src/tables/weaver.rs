//! Turns sorted changes of record keys into rows, and puts each DDL after the rows of its ts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use spanfeed_core::{Budget, ChangeRef, KEPT_BUFFER_BYTES_MAX, Result, Ts};
use spanfeed_order::Spool;
use spanfeed_schema::{RowOp, RowRef, TableEventBuilder};
use spanfeed_sink::{Inbox, Input, Outbox};
use spanfeed_tidb::{DecodedRow, RowDecoder};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Tables;
use super::queued::QueuedSchemaChange;
use crate::feed::Running;

const BATCH_BYTES: usize = 128 << 10;
const LOGGED_CHARS_MAX: usize = 200;

pub(super) struct Weaver {
    row_decoder: RowDecoder,
    /// A step is sent before the sorter is told to release anything above its ts.
    coming: UnboundedReceiver<QueuedSchemaChange>,
    steps: VecDeque<QueuedSchemaChange>,
    /// The commit ts and the start ts of the present transaction.
    transaction: (Ts, Ts),
    /// Its updates and its inserts. They follow its deletes, so that no unique value is there twice.
    later: [Spool; 2],
    batch: TableEventBuilder,
    budget: Budget,
    sink: Outbox,
    parted: Arc<AtomicBool>,
}

impl Weaver {
    pub fn new(
        feed: &Running,
        tables: &Tables,
        coming: UnboundedReceiver<QueuedSchemaChange>,
    ) -> Self {
        Self {
            row_decoder: RowDecoder::new(tables.selection.clone()),
            coming,
            steps: VecDeque::new(),
            transaction: Default::default(),
            later: [(); 2].map(|()| Spool::new(feed.spec.spill.clone())),
            batch: TableEventBuilder::default(),
            budget: feed.memory.rows.clone(),
            sink: feed.sink.clone(),
            parted: feed.parted.clone(),
        }
    }

    pub async fn run(mut self, mut inbox: Inbox) -> Result<()> {
        while let Some(input) = inbox.recv().await {
            self.steps.extend(std::iter::from_fn(|| self.coming.try_recv().ok()));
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
                    self.parted.store(false, Ordering::SeqCst);
                }
            }
        }
        std::future::pending().await
    }

    #[inline]
    fn take(&mut self, change: ChangeRef<'_>) -> Result<()> {
        let Some(DecodedRow { table, row, splits }) = self.row_decoder.decode(change)? else {
            return Ok(());
        };
        let [updates, inserts] = &mut self.later;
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

    /// Ends the present transaction, and takes the steps up to `through`.
    async fn finish(&mut self, through: Ts) -> Result<()> {
        for kind in 0..self.later.len() {
            while self.take_later(kind)? {
                if self.batch.cost() >= BATCH_BYTES {
                    self.send().await;
                }
            }
        }
        while let Some(step) = self.steps.pop_front_if(|step| step.ts <= through) {
            self.row_decoder.redefine(&step.tables);
            for (id, _) in &step.tables {
                if !self.row_decoder.has_table(*id) {
                    self.batch.push_dropped(*id);
                }
            }
            if !step.added.is_empty() {
                self.batch.push_added(step.added);
            }
            for event in step.ddls {
                if !event.ddl.is_quiet {
                    let query = event.ddl.query.escape_debug().take(LOGGED_CHARS_MAX);
                    let query = String::from_iter(query);
                    tracing::info!(ts = %step.ts, "on its way to the sink, DDL: {query}");
                }
                self.batch.push_ddl(event);
            }
        }
        Ok(())
    }

    /// Moves the oldest of the updates, or of the inserts, to the batch. False if there is none.
    #[inline]
    fn take_later(&mut self, kind: usize) -> Result<bool> {
        let has_taken = self.later[kind].pop(|packed| {
            let row = RowRef::unpack(packed);
            let table = self.row_decoder.table_of(row);
            self.batch.push_row(table.expect("no table changes within a transaction"), row);
        })?;
        Ok(has_taken)
    }

    async fn send(&mut self) {
        if !self.batch.is_empty() {
            self.budget.room().await;
            self.parted.store(true, Ordering::SeqCst);
            let is_large = self.batch.cost() > KEPT_BUFFER_BYTES_MAX;
            for event in self.batch.finish(&self.budget) {
                self.sink.send(Input::Table(event));
            }
            // A large row overdraws the budget. Decoding the next meanwhile would double that.
            if is_large {
                self.budget.room().await;
            }
        }
    }
}
