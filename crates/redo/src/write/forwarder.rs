//! Gives the wrapped sink what is stored, as far as the newest stored consistent point.

use std::sync::Arc;

use spanfeed_core::{KEPT_BUFFER_BYTES_MAX, Lease, Result, Span, Ts};
use spanfeed_sink::{Barrier, Input, Outbox, Receipt};
use tokio::sync::mpsc::{self, Sender, UnboundedReceiver};

use super::delivery_queue::{DeliveryQueue, Next};
use super::shared::Shared;
use crate::Manifest;
use crate::input_builder::InputBuilder;
use crate::reader::{self, Reader};

const BATCH_BYTES: usize = 128 << 10;
/// A sink that stands still gets no more barriers than this. The queue can waive the others.
const BARRIERS_OPEN_MAX: usize = 8;

pub(super) struct Forwarder {
    shared: Arc<Shared>,
    /// `None` for `redo://`.
    sink: Option<Outbox>,
    span: Span,
    batch: InputBuilder,
}

/// How far a queue has been followed.
#[derive(Default)]
struct Cursor {
    sent: u64,
    /// It stands at the next record to send.
    file: Option<(Reader, Lease)>,
}

impl Forwarder {
    pub fn new(shared: Arc<Shared>, sink: Option<Outbox>) -> Self {
        let batch = InputBuilder::new(shared.plan.feed.mode);
        Self { span: shared.manifest_writer.span.clone(), shared, sink, batch }
    }

    pub async fn run(mut self, mut queues: UnboundedReceiver<Arc<DeliveryQueue>>) -> Result<()> {
        let (open, mut answers) = mpsc::channel::<(Receipt, Barrier)>(BARRIERS_OPEN_MAX);
        let relay = async {
            while let Some((mut receipt, barrier)) = answers.recv().await {
                if receipt.confirmed().await {
                    barrier.confirm();
                } else if receipt.was_refused() {
                    // The sink now ignores its input, until the feed hears of it and begins again.
                    barrier.refuse();
                } else if receipt.is_waived() {
                    barrier.waive();
                }
            }
            Ok(())
        };
        let follow = async move {
            while let Some(queue) = queues.recv().await {
                self.follow(&queue, &open).await?;
            }
            Ok(())
        };
        tokio::try_join!(follow, relay).map(drop)
    }

    async fn follow(
        &mut self,
        queue: &DeliveryQueue,
        open: &Sender<(Receipt, Barrier)>,
    ) -> Result<()> {
        let mut stored = self.shared.manifest_writer.watch();
        let mut cursor = Cursor::default();
        loop {
            // Read first: once it is true, the queue and the manifest hold all that they will.
            let has_ended = queue.has_ended();
            let manifest = stored.borrow_and_update().clone();
            let has_moved = match queue.next(cursor.sent, self.barrier_gate(&manifest)) {
                Next::Pass(mark) => {
                    self.pass(mark, open).await;
                    true
                }
                Next::Records(count) => {
                    let has_sent = self.send(queue, &mut cursor, count, &manifest).await?;
                    // Without an open file, records under the gate may still be on their way to storage.
                    let is_at_gate = !has_sent && cursor.file.is_some();
                    if is_at_gate {
                        self.pass_part(queue, &manifest, open).await;
                    }
                    has_sent
                }
                Next::Held => {
                    self.pass_part(queue, &manifest, open).await;
                    false
                }
                Next::Wait => false,
            };
            if has_moved {
                continue;
            }
            if has_ended {
                break;
            }
            tokio::select! {
                () = queue.changed.notified() => {}
                _ = stored.changed() => {}
            }
        }
        if let Some(last) = queue.close() {
            self.pass(Input::Barrier(last), open).await;
        }
        Ok(())
    }

    fn barrier_gate(&self, manifest: &Manifest) -> Ts {
        let logged = manifest.logged.clip(&self.span).map_or(Ts::ZERO, |logged| logged.min());
        // An archive takes a backlog a subrange at a time, and there is no cut until the last.
        let is_subrange = self.sink.is_none() && self.span != self.shared.manifest_writer.span;
        if is_subrange { logged } else { logged.min(manifest.gate()) }
    }

    /// Lets the checkpoint reach the gate, once all records up to there have been sent.
    async fn pass_part(
        &mut self,
        queue: &DeliveryQueue,
        manifest: &Manifest,
        open: &Sender<(Receipt, Barrier)>,
    ) {
        if let Some(part) = queue.split_barrier(manifest.gate()) {
            self.pass(Input::Barrier(part), open).await;
        }
    }

    async fn pass(&mut self, mark: Input, open: &Sender<(Receipt, Barrier)>) {
        if let Input::Begin(span) = &mark {
            self.span = span.clone();
        }
        match (mark, &self.sink) {
            (Input::Barrier(barrier), None) => barrier.confirm(),
            (Input::Barrier(barrier), Some(sink)) => {
                let Ok(turn) = open.reserve().await else { return };
                let (mut inner, receipt) = Barrier::new(barrier.through, barrier.resolved);
                inner.last = barrier.last;
                inner.pause = barrier.pause;
                inner.copy_periods.clone_from(&barrier.copy_periods);
                sink.send(Input::Barrier(inner));
                turn.send((receipt, barrier));
            }
            (mark, Some(sink)) => sink.send(mark),
            (_, None) => {}
        }
    }

    /// Sends a batch of up to `count` records. False if none can go yet.
    async fn send(
        &mut self,
        queue: &DeliveryQueue,
        cursor: &mut Cursor,
        count: u64,
        manifest: &Manifest,
    ) -> Result<bool> {
        let Some(sink) = &self.sink else {
            cursor.sent += count;
            return Ok(true);
        };
        let Some((reader, _)) = &mut cursor.file else {
            return self.open_file(queue, cursor, manifest).await;
        };
        let budget = &self.shared.plan.read_back_budget;
        let gate = manifest.gate();
        let end = cursor.sent + count;
        let sent_before = cursor.sent;
        let mut has_more = true;
        while has_more
            && cursor.sent < end
            && reader.ts() <= gate
            && self.batch.cost() < BATCH_BYTES
        {
            self.batch.push(reader.record().change)?;
            cursor.sent += 1;
            has_more = reader.advance().await?;
        }
        if !has_more {
            cursor.file = None;
            self.batch.end_file();
        }
        if self.batch.is_empty() {
            return Ok(cursor.sent > sent_before);
        }
        budget.room().await;
        let is_large = self.batch.cost() > KEPT_BUFFER_BYTES_MAX;
        for input in self.batch.finish(budget) {
            sink.send(input);
        }
        // A large change overdraws the budget. Reading the next meanwhile would take two more copies.
        if is_large {
            budget.room().await;
        }
        // A file in memory never makes us wait, and the sink may be waiting for this thread.
        tokio::task::yield_now().await;
        Ok(true)
    }

    async fn open_file(
        &self,
        queue: &DeliveryQueue,
        cursor: &mut Cursor,
        manifest: &Manifest,
    ) -> Result<bool> {
        let Some(file) = queue.next_file() else { return Ok(false) };
        let Shared { manifest_writer, pool, metrics, .. } = &*self.shared;
        let entry = file.draft.entry;
        if entry.max_ts <= manifest.floor {
            // An earlier delivery has got these to the sink after all, and the file is collected.
            cursor.sent += file.draft.records;
            return Ok(true);
        }
        let (mut reader, lease) = match file.kept {
            Some((content, lease)) => (Reader::over(&manifest_writer.log, entry, content), lease),
            None => {
                metrics.read_back_bytes.inc_by(entry.bytes);
                let chunk_bytes = reader::chunk_bytes(pool.budget.limit() / 12, 2);
                (
                    Reader::open(&manifest_writer.log, entry, chunk_bytes),
                    pool.budget.lease(2 * chunk_bytes),
                )
            }
        };
        cursor.file = reader.advance().await?.then_some((reader, lease));
        Ok(true)
    }
}
