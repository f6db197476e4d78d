//! From a feed's inputs to blocks, files and flushes.

use std::collections::HashMap;
use std::sync::Arc;

use spanfeed_core::{
    BatchBuilder, Budget, Change, ChangeRef, KEPT_BUFFER_BYTES_MAX, Mode, Span, Ts,
};
use spanfeed_sink::{Barrier, Inbox, Input};
use spanfeed_tidb::{keys, stream};
use tokio::sync::mpsc::{Sender, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::committer::{Flush, Settle};
use super::files::{Draft, Step};
use super::lane::Lane;
use super::pool::{PAGE_BYTES, Page};
use crate::described::SPARE_HEADING_BYTES;
use crate::format::block::{self, BLOCK_BYTES};
use crate::format::record::Record;
use crate::format::{Entry, Gaps, Kind, Manifest};
use crate::spawn;

/// Of the log's budget, the open file takes a sixth, and those on their way a third and one more.
const FILES_PER_BUDGET: usize = 6;
const UPLOADS_PER_BUDGET: usize = 3;

pub(super) struct Intake<'a> {
    shared: &'a Shared,
    steps: Sender<Step>,
    lanes: UnboundedSender<Arc<Lane>>,
    /// The present delivery, and the manifest when it began.
    lane: Arc<Lane>,
    before: Arc<Manifest>,
    /// No change above this can be a repeat.
    repeats_end: Ts,
    records: u64,
    span: Span,
    block: Page,
    file: Option<Draft>,
    /// In table mode, each table's heading, and the number of the last file that was given it.
    headings: HashMap<i64, (Vec<u8>, Option<u64>)>,
    /// The size of the open file's headings of ids that are gone. A reader holds them until its end.
    gone_bytes: usize,
    uploading: Budget,
    /// What the barriers since the last flush prove.
    proved: Vec<(Span, Ts)>,
    scans: Gaps,
    /// Changes have come since the last barrier, so a flush would store more than it can claim.
    is_mid_release: bool,
    /// When the last flush began, and how far it went.
    flushed: (Instant, Ts),
    settles_asked: u64,
}

impl<'a> Intake<'a> {
    pub fn new(shared: &'a Shared, steps: Sender<Step>, lanes: UnboundedSender<Arc<Lane>>) -> Self {
        Self {
            shared,
            steps,
            lanes,
            lane: Arc::default(),
            before: shared.pen.manifest(),
            repeats_end: Ts::ZERO,
            records: 0,
            span: shared.pen.span.clone(),
            block: shared.pool.take(),
            file: None,
            headings: HashMap::new(),
            gone_bytes: 0,
            uploading: Budget::default(),
            proved: Vec::new(),
            scans: Gaps::default(),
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
            let due = self.flush_due().filter(|_| is_idle);
            if due.is_some_and(|due| due <= Instant::now()) {
                self.flush().await;
                continue;
            }
            tokio::select! {
                input = inbox.recv() => match input {
                    None => return,
                    Some(Input::Begin(span)) => {
                        self.span = span.clone();
                        self.lane.mark(self.records, Input::Begin(span));
                    }
                    Some(Input::Changes(changes)) => self.append_all(changes).await,
                    Some(Input::Barrier(barrier)) if barrier.last => self.end_delivery(barrier).await,
                    Some(Input::Barrier(barrier)) => self.note(barrier),
                },
                _ = settled.changed(), if !is_idle => {}
                () = async { sleep_until(due.expect("guarded")).await }, if due.is_some() => {}
            }
        }
    }

    fn begin_delivery(&mut self) {
        (self.lane, self.before, self.records) = (Arc::default(), self.shared.pen.manifest(), 0);
        self.repeats_end =
            self.before.logged.ranges().iter().map(|(_, ts)| *ts).max().unwrap_or_default();
        let _ = self.lanes.send(self.lane.clone());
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
        self.lane.end(last);
        self.begin_delivery();
    }

    async fn append_all(&mut self, changes: Vec<Change>) {
        let metrics = &self.shared.metrics;
        let (_timer, records) = (metrics.appends.start_timer(), self.records);
        let file_bytes_max = (self.shared.pool.budget.limit() / FILES_PER_BUDGET)
            .clamp(PAGE_BYTES, self.shared.settings.file_bytes_max);
        let mut bytes = 0;
        let mut gone = Vec::new();
        for change in &changes {
            let entry = (self.shared.plan.feed.mode == Mode::Table)
                .then(|| stream::Entry::of(change.key()));
            if let Some(stream::Entry::Heading(id)) = entry {
                if change.value().is_empty() {
                    self.forget(id);
                    gone.push((id, change.ts()));
                } else {
                    self.headings.insert(id, (change.value().to_vec(), None));
                }
                continue;
            }
            let Some(record) = self.admit(change.view()) else { continue };
            let (size, ts) = (record.size(), change.ts());
            let is_full =
                |file: &Draft| file.bytes + size > file_bytes_max || ts < file.entry.max_ts;
            if self.file.as_ref().is_some_and(is_full) || self.gone_bytes >= SPARE_HEADING_BYTES {
                self.end_file().await;
            } else if self.block.bytes.len() + size > BLOCK_BYTES {
                self.end_block().await;
            }
            let pen = &self.shared.pen;
            let file = self.file.get_or_insert_with(|| Draft {
                entry: Entry::draft(Kind::Log, ts, pen.number, pen.next_file_number()),
                records: 0,
                bytes: 0,
            });
            // Each file describes its own rows, since those before it may be collected.
            if let Some(stream::Entry::Row(id)) = entry
                && let Some((heading, given_to)) = self.headings.get_mut(&id)
                && given_to.replace(file.entry.number) != Some(file.entry.number)
            {
                let key = keys::table(id);
                let change =
                    ChangeRef { start_ts: change.start_ts(), ..ChangeRef::put(&key, heading, ts) };
                Record { change, repeat: false }.append_to(&mut self.block.bytes);
                (file.entry.changes, file.records, self.records) =
                    (file.entry.changes + 1, file.records + 1, self.records + 1);
            }
            record.append_to(&mut self.block.bytes);
            file.entry.max_ts = ts;
            file.entry.changes += u64::from(!record.repeat);
            (file.records, file.bytes) = (file.records + 1, file.bytes + size);
            (self.records, bytes) = (self.records + 1, bytes + size);
            // Until `changes` are dropped the feed decodes no more, so its next large row does not
            // meet the copies that packing this one takes.
            if size > KEPT_BUFFER_BYTES_MAX.max(file_bytes_max) {
                self.end_file().await;
                self.room_to_upload().await;
            }
        }
        self.is_mid_release = true;
        metrics.changes.inc_by(self.records - records);
        metrics.written_bytes.inc_by(bytes as u64);
        self.pass_on_gone(&gone);
    }

    fn forget(&mut self, id: i64) {
        let Some((heading, given_to)) = self.headings.remove(&id) else { return };
        if self.file.as_ref().is_some_and(|file| given_to == Some(file.entry.number)) {
            self.gone_bytes += heading.len();
        }
    }

    /// Tells the sink of table ids that are gone, after the records so far. Files need not say so.
    fn pass_on_gone(&self, gone: &[(i64, Ts)]) {
        let mut batch = BatchBuilder::default();
        for &(id, ts) in gone {
            // It may have come back since.
            if !self.headings.contains_key(&id) {
                stream::push_gone(&mut batch, id, ts);
            }
        }
        if !batch.is_empty() {
            // No budget counts them: they wait for a flush, which a full budget would hold up.
            self.lane.mark(self.records, Input::Changes(batch.finish(&Budget::default())));
        }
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
        self.proved.pop_if(|(span, _)| *span == self.span);
        self.proved.push((self.span.clone(), barrier.through));
        self.is_mid_release = false;
        self.lane.mark(self.records, Input::Barrier(barrier));
    }

    fn flush_due(&self) -> Option<Instant> {
        let &(_, through) = self.proved.last().filter(|_| !self.is_mid_release)?;
        let (plan, interval) = (&self.shared.plan, self.shared.settings.flush_interval);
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
        let (proved, scans) = (std::mem::take(&mut self.proved), std::mem::take(&mut self.scans));
        self.flushed = (Instant::now(), proved.last().map_or(Ts::ZERO, |(_, through)| *through));
        let flush = Flush { proved, scans, lane: self.lane.clone(), began: self.flushed.0 };
        self.settle(Settle::Flush(flush)).await;
    }

    async fn settle(&mut self, settle: Settle) {
        self.end_file().await;
        self.settles_asked += 1;
        self.send(Step::Settle(settle)).await;
    }

    async fn end_file(&mut self) {
        self.end_block().await;
        if let Some(draft) = self.file.take() {
            self.gone_bytes = 0;
            self.room_to_upload().await;
            let lease = self.uploading.lease(draft.bytes);
            self.send(Step::EndFile(draft, lease)).await;
        }
    }

    async fn room_to_upload(&self) {
        self.uploading.below((self.shared.pool.budget.limit() / UPLOADS_PER_BUDGET).max(1)).await;
    }

    async fn end_block(&mut self) {
        if self.block.bytes.is_empty() {
            return;
        }
        let (pool, lz4) = (&self.shared.pool, self.shared.settings.lz4);
        let (mut records, mut packed) =
            (std::mem::replace(&mut self.block, pool.take()), pool.take());
        records.count();
        let pack = spawn(async move {
            block::pack(records.as_ref(), lz4, &mut packed.bytes);
            packed.count();
            packed
        });
        self.send(Step::Block(pack)).await;
    }

    async fn send(&self, step: Step) {
        // The other stages end only together with this one.
        let _ = self.steps.send(step).await;
    }
}
