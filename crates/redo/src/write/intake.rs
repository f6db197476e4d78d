//! From a feed's inputs to blocks, files and flushes.

use std::sync::Arc;

use spanfeed_core::{Budget, Change, ChangeRef, KEPT_BUFFER_BYTES_MAX, Span, Ts};
use spanfeed_schema::{PhysicalTable, Row, TableEvent, stored_image};
use spanfeed_sink::{Barrier, CopyPeriod, Inbox, Input};
use spanfeed_tidb::keys;
use tokio::sync::mpsc::{Sender, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::committer::{Flush, Settle};
use super::delivery_queue::DeliveryQueue;
use super::file_schemas::FileSchemas;
use super::files::FileCommand;
use super::log_file::Draft;
use super::pool::{PAGE_BYTES, Page};
use super::shared::Shared;
use crate::format::block::{self, BLOCK_BYTES};
use crate::format::record::Record;
use crate::format::{FileEntry, FileKind, Gaps, Manifest};
use crate::task::spawn;

/// Of the log's budget, the open file takes a sixth, and those on their way a third and one more.
const FILES_PER_BUDGET: usize = 6;
const UPLOADS_PER_BUDGET: usize = 3;

pub(super) struct Intake<'a> {
    shared: &'a Shared,
    file_commands: Sender<FileCommand>,
    queues: UnboundedSender<Arc<DeliveryQueue>>,
    /// The present delivery, and the manifest when it began.
    queue: Arc<DeliveryQueue>,
    before: Arc<Manifest>,
    /// No change above this can be a repeat.
    repeats_end: Ts,
    records: u64,
    span: Span,
    block: Page,
    file: Option<Draft>,
    file_bytes_max: usize,
    schemas: FileSchemas,
    uncounted: Uncounted,
    uploading: Budget,
    /// What the barriers since the last flush prove.
    proved: Vec<(Span, Ts)>,
    scans: Gaps,
    copy_periods: Vec<CopyPeriod>,
    /// Changes have come since the last barrier, so a flush would store more than it can claim.
    is_mid_release: bool,
    /// When the last flush began, and how far it went.
    flushed: (Instant, Ts),
    settles_asked: u64,
}

#[derive(PartialEq, Eq)]
enum Appended {
    Nothing,
    Ordinary,
    /// A record that is larger than a file should be.
    Large,
}

/// What the metrics have yet to be told of the present batch.
#[derive(Default)]
struct Uncounted {
    records: u64,
    bytes: u64,
}

impl<'a> Intake<'a> {
    pub fn new(
        shared: &'a Shared,
        file_commands: Sender<FileCommand>,
        queues: UnboundedSender<Arc<DeliveryQueue>>,
    ) -> Self {
        Self {
            shared,
            file_commands,
            queues,
            queue: Arc::default(),
            before: shared.manifest_writer.manifest(),
            repeats_end: Ts::ZERO,
            records: 0,
            span: shared.manifest_writer.span.clone(),
            block: shared.pool.take(),
            file: None,
            file_bytes_max: file_bytes_max(shared),
            schemas: FileSchemas::default(),
            uncounted: Uncounted::default(),
            uploading: Budget::default(),
            proved: Vec::new(),
            scans: Gaps::default(),
            copy_periods: Vec::new(),
            is_mid_release: false,
            flushed: (Instant::now(), Ts::ZERO),
            settles_asked: 0,
        }
    }

    /// Runs until the inbox closes.
    pub async fn run(mut self, inbox: &mut Inbox) {
        let mut settled = self.shared.settled.subscribe();
        self.begin_delivery();
        loop {
            let is_idle = *settled.borrow_and_update() == self.settles_asked;
            let due = if is_idle { self.flush_due() } else { None };
            if due.is_some_and(|due| due <= Instant::now()) {
                self.flush().await;
                continue;
            }
            tokio::select! {
                input = inbox.recv() => match input {
                    None => return,
                    Some(Input::Begin(span)) => {
                        self.span = span.clone();
                        self.queue.mark(self.records, Input::Begin(span));
                    }
                    Some(Input::Changes(changes)) => self.append_changes(changes).await,
                    Some(Input::Table(event)) => self.append_table_event(event).await,
                    Some(Input::Barrier(barrier)) if barrier.last => self.end_delivery(barrier).await,
                    Some(Input::Barrier(barrier)) => self.note(barrier),
                },
                _ = settled.changed(), if !is_idle => {}
                () = async { sleep_until(due.expect("guarded")).await }, if due.is_some() => {}
            }
        }
    }

    fn begin_delivery(&mut self) {
        self.queue = Arc::default();
        self.before = self.shared.manifest_writer.manifest();
        self.records = 0;
        self.repeats_end =
            self.before.logged.ranges().iter().map(|(_, ts)| *ts).max().unwrap_or_default();
        let _ = self.queues.send(self.queue.clone());
    }

    async fn end_delivery(&mut self, last: Barrier) {
        if std::mem::take(&mut self.is_mid_release) {
            (self.proved, self.scans) = Default::default();
            self.settle(Settle::Discard).await;
        } else if !self.proved.is_empty() {
            self.flush().await;
        }
        let asked = self.settles_asked;
        let _ = self.shared.settled.subscribe().wait_for(|&settled| settled == asked).await;
        self.queue.end(last);
        self.begin_delivery();
    }

    async fn append_changes(&mut self, changes: Vec<Change>) {
        let _timer = self.shared.metrics.appends.start_timer();
        for change in &changes {
            if self.append(change.view(), None).await == Appended::Large {
                self.end_large_file().await;
            }
        }
        self.end_batch();
    }

    async fn append_table_event(&mut self, event: TableEvent) {
        let _timer = self.shared.metrics.appends.start_timer();
        match event {
            TableEvent::Rows(rows) => self.append_rows(&rows).await,
            TableEvent::Ddl(event) => {
                let key = event.key();
                let json = event.ddl.encode();
                let put = ChangeRef::put(&key, &json, event.ts);
                let change = ChangeRef { start_ts: event.start_ts, ..put };
                if self.append(change, None).await == Appended::Large {
                    self.end_large_file().await;
                }
            }
            // The sink hears of these after the records so far. Files need not say so.
            added @ TableEvent::Added(_) => self.queue.mark(self.records, Input::Table(added)),
            TableEvent::Dropped(ids) => {
                for &id in &ids {
                    self.schemas.drop_table(id);
                }

                self.queue.mark(self.records, Input::Table(TableEvent::Dropped(ids)));
            }
        }
        self.end_batch();
    }

    async fn append_rows(&mut self, rows: &[Row]) {
        let mut images = Vec::new();
        for row in rows {
            let view = row.view();
            images.clear();
            stored_image::write(view.old, &mut images);
            let old_bytes = images.len();
            stored_image::write(view.new, &mut images);
            let (old_value, value) = images.split_at(old_bytes);
            let change = ChangeRef { old_value, value, ..view.pack() };
            if self.append(change, Some(row.table())).await == Appended::Large {
                images = Vec::new();
                self.end_large_file().await;
            }
        }
    }

    /// `table` is that of a row.
    #[inline]
    async fn append(
        &mut self,
        change: ChangeRef<'_>,
        table: Option<&Arc<PhysicalTable>>,
    ) -> Appended {
        let Some(record) = self.admit(change) else { return Appended::Nothing };
        let size = record.size();
        let is_full =
            |file: &Draft| file.bytes + size > self.file_bytes_max || change.ts < file.entry.max_ts;
        if self.file.as_ref().is_some_and(is_full) || self.schemas.has_too_many_dropped() {
            Box::pin(self.end_file()).await;
        } else if self.block.bytes.len() + size > BLOCK_BYTES {
            Box::pin(self.end_block()).await;
        }
        if let Some(table) = table
            && let Some(schema) = self.schemas.describe(table)
        {
            let key = keys::table(table.id);
            let put = ChangeRef::put(&key, &schema, change.ts);
            let change = ChangeRef { start_ts: change.start_ts, ..put };
            self.write(Record { change, repeat: false });
        }
        self.write(record).bytes += size;
        self.uncounted.bytes += size as u64;
        if size > KEPT_BUFFER_BYTES_MAX.max(self.file_bytes_max) {
            Appended::Large
        } else {
            Appended::Ordinary
        }
    }

    /// Until its batch is dropped the feed decodes no more, so the next large row does not meet the
    /// copies that packing this one takes.
    async fn end_large_file(&mut self) {
        self.end_file().await;
        self.room_to_upload().await;
    }

    /// Returns the file that has got it.
    #[inline]
    fn write(&mut self, record: Record<'_>) -> &mut Draft {
        let manifest_writer = &self.shared.manifest_writer;
        let ts = record.change.ts;
        let file = self.file.get_or_insert_with(|| Draft {
            entry: FileEntry::draft(
                FileKind::Log,
                ts,
                manifest_writer.number,
                manifest_writer.next_file_number(),
            ),
            records: 0,
            bytes: 0,
        });
        record.append_to(&mut self.block.bytes);
        file.entry.max_ts = ts;
        file.entry.changes += u64::from(!record.repeat);
        file.records += 1;
        self.records += 1;
        self.uncounted.records += 1;
        file
    }

    fn end_batch(&mut self) {
        self.is_mid_release = true;
        let Uncounted { records, bytes } = std::mem::take(&mut self.uncounted);
        self.shared.metrics.changes.inc_by(records);
        self.shared.metrics.written_bytes.inc_by(bytes);
        self.file_bytes_max = file_bytes_max(self.shared);
    }

    /// After a restart the source sends changes again. The log keeps each once, and the sink gets
    /// those that it may lack. It must get no older ones: they could undo what the log has let go.
    #[inline]
    fn admit<'c>(&self, change: ChangeRef<'c>) -> Option<Record<'c>> {
        let is_in = |ts: Option<Ts>| ts.is_some_and(|ts| change.ts <= ts);
        let repeat = change.ts <= self.repeats_end && is_in(self.before.logged.at(change.key));
        let has_sink = self.shared.plan.feed.has_sink;
        let is_done = repeat && (!has_sink || is_in(self.before.applied.at(change.key)));
        (!is_done).then_some(Record { change, repeat })
    }

    fn note(&mut self, mut barrier: Barrier) {
        self.scans.add(std::mem::take(&mut barrier.scans));
        self.copy_periods.extend(&barrier.copy_periods);
        self.proved.pop_if(|(span, _)| *span == self.span);
        self.proved.push((self.span.clone(), barrier.through));
        self.is_mid_release = false;
        self.queue.mark(self.records, Input::Barrier(barrier));
    }

    fn flush_due(&self) -> Option<Instant> {
        if self.is_mid_release {
            return None;
        }
        let &(_, through) = self.proved.last()?;
        let plan = &self.shared.plan;
        let interval = self.shared.settings.flush_interval;
        let (began, flushed) = self.flushed;
        let is_page = !plan.feed.mode.is_raw() && through <= plan.feed.copy_ts;
        Some(if is_page || through >= plan.target_ts {
            began
        } else if through.since(flushed) >= interval.mul_f64(0.9) {
            // A resolved ts moves in steps. Waiting for the timer could leave us a step further behind.
            began + interval / 2
        } else {
            began + interval
        })
    }

    async fn flush(&mut self) {
        let proved = std::mem::take(&mut self.proved);
        let scans = std::mem::take(&mut self.scans);
        self.flushed = (Instant::now(), proved.last().map_or(Ts::ZERO, |(_, through)| *through));
        let copy_periods = std::mem::take(&mut self.copy_periods);
        let queue = self.queue.clone();
        let flush = Flush { proved, scans, copy_periods, queue, began: self.flushed.0 };
        self.settle(Settle::Flush(flush)).await;
    }

    async fn settle(&mut self, settle: Settle) {
        self.end_file().await;
        self.settles_asked += 1;
        self.send(FileCommand::Settle(settle)).await;
    }

    async fn end_file(&mut self) {
        self.end_block().await;
        if let Some(draft) = self.file.take() {
            self.schemas = FileSchemas::default();
            self.room_to_upload().await;
            let lease = self.uploading.lease(draft.bytes);
            self.send(FileCommand::EndFile(draft, lease)).await;
        }
    }

    async fn room_to_upload(&self) {
        self.uploading.below((self.shared.pool.budget.limit() / UPLOADS_PER_BUDGET).max(1)).await;
    }

    async fn end_block(&mut self) {
        if self.block.bytes.is_empty() {
            return;
        }
        let pool = &self.shared.pool;
        let lz4 = self.shared.settings.lz4;
        let mut records = std::mem::replace(&mut self.block, pool.take());
        let mut packed = pool.take();
        records.count();
        let pack = spawn(async move {
            block::pack(records.as_ref(), lz4, &mut packed.bytes);
            packed.count();
            packed
        });
        self.send(FileCommand::Block(pack)).await;
    }

    async fn send(&self, command: FileCommand) {
        // The other stages end only together with this one.
        let _ = self.file_commands.send(command).await;
    }
}

/// It follows the budget, which changes as spans come and go.
fn file_bytes_max(shared: &Shared) -> usize {
    let share = shared.pool.budget.limit() / FILES_PER_BUDGET;
    share.clamp(PAGE_BYTES, shared.settings.file_bytes_max)
}
