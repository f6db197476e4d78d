//! Turns sorted changes of record keys into rows, and puts each DDL after the rows of its ts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use spanfeed_core::{BatchBuilder, Budget, ChangeRef, KEPT_BUFFER_BYTES_MAX, Result, Ts};
use spanfeed_order::Spool;
use spanfeed_schema::Ddl;
use spanfeed_sink::{Inbox, Input, Outbox};
use spanfeed_tidb::{Images, RowDecoder, stream};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Tables;
use super::queued::QueuedSchemaChange;
use crate::feed::Running;

const BATCH_BYTES: usize = 128 << 10;

pub(super) struct Weaver {
    row_decoder: RowDecoder,
    /// A step is sent before the sorter is told to release anything above its ts.
    coming: UnboundedReceiver<QueuedSchemaChange>,
    steps: VecDeque<QueuedSchemaChange>,
    /// The commit ts and the start ts of the present transaction.
    transaction: (Ts, Ts),
    /// Its updates and its inserts. They follow its deletes, so that no unique value is there twice.
    later: [Spool; 2],
    batch: BatchBuilder,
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
            batch: BatchBuilder::default(),
            budget: feed.memory.rows.clone(),
            sink: feed.sink.clone(),
            parted: feed.parted.clone(),
        }
    }

    pub async fn run(mut self, mut inbox: Inbox) -> Result<()> {
        while let Some(input) = inbox.recv().await {
            self.steps.extend(std::iter::from_fn(|| self.coming.try_recv().ok()));
            match input {
                Input::Begin(_) => {}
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
        let Some(Images { old, new, splits }) = self.row_decoder.decode(change, &mut self.batch)?
        else {
            return Ok(());
        };
        let row = |old, new| stream::row(change.key, old, new, change.ts, change.start_ts);
        let [updates, inserts] = &mut self.later;
        if new.is_empty() || splits {
            self.batch.push(row(old, &[]));
        }
        if old.is_empty() || splits {
            inserts.push(&row(&[], new))?;
        } else if !new.is_empty() {
            updates.push(&row(old, new))?;
        }
        Ok(())
    }

    /// Ends the present transaction, and takes the steps up to `through`.
    async fn finish(&mut self, through: Ts) -> Result<()> {
        for kind in 0..self.later.len() {
            while self.later[kind].pop(&mut self.batch)? {
                if self.batch.cost() >= BATCH_BYTES {
                    self.send().await;
                }
            }
        }
        while let Some(step) = self.steps.pop_front_if(|step| step.ts <= through) {
            self.row_decoder.redefine(&step.tables);
            for (id, _) in &step.tables {
                if !self.row_decoder.has_table(*id) {
                    stream::push_gone(&mut self.batch, *id, step.ts);
                }
            }
            for (place, ddl) in (0..).zip(step.ddls) {
                if let Some(query) = ddl.for_log {
                    tracing::info!(ts = %step.ts, "on its way to the sink, DDL: {query}");
                }
                self.batch.push(ChangeRef {
                    start_ts: ddl.start_ts,
                    ..ChangeRef::put(&Ddl::key(place), &ddl.encoded, step.ts)
                });
            }
        }
        Ok(())
    }

    async fn send(&mut self) {
        if !self.batch.is_empty() {
            self.budget.room().await;
            self.parted.store(true, Ordering::SeqCst);
            let is_large = self.batch.cost() > KEPT_BUFFER_BYTES_MAX;
            self.sink.send(Input::Changes(self.batch.finish(&self.budget)));
            // A large row overdraws the budget. Decoding the next meanwhile would double that.
            if is_large {
                self.budget.room().await;
            }
        }
    }
}
