//! One subscription to a span, from the checkpoint: moves changes on, and asks for barriers.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::OptionFuture;
use spanfeed_core::task::next_joined;
use spanfeed_core::{Change, Error, Mode, Progress, Result, Span, Ts};
use spanfeed_order::{Job, SortError, Stage};
use spanfeed_sink::{Barrier, Delivery, Input};
use spanfeed_source::{Event, Source, Transactions};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::delivered::Delivered;
use crate::feed::Running;
use crate::lag_cause::USUAL_LAG;
use crate::tables::{Backlog, Course};
use crate::{LagCause, Load};

/// Stores resolve their regions in several messages, which one barrier can serve.
const MARK_GAP: Duration = Duration::from_millis(20);
/// The progress of a copy takes a walk over every region.
const COPY_MARK_GAP: Duration = Duration::from_millis(500);
/// So does finding where to cut the span.
const SURVEY_GAP: Duration = Duration::from_secs(3);
/// And finding the region that is furthest behind.
const LOOK_GAP: Duration = Duration::from_secs(1);
/// How long the end of a pass waits for the sink.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Pass<'a> {
    feed: &'a mut Running,
    span: Span,
    mode: Mode,
    /// The pass ends once the checkpoint is here.
    goal: Ts,
    /// No barrier goes further.
    last_ts: Ts,
    source: Source,
    delivered: Delivered,
    /// The way into the sorter, in ordered delivery.
    jobs: Option<UnboundedSender<Job>>,
    stage: JoinSet<Result<(), SortError>>,
    /// The ts of the last barrier.
    marked: Ts,
    next_mark: Instant,
    next_survey: Instant,
    next_look: Instant,
    /// The changes received by the last survey.
    surveyed: u64,
    /// In ordered delivery, the start and the newest row of each scan whose rows are not all out.
    scans: Vec<(Ts, Ts)>,
    /// How many of `scans` a barrier has told the sink of.
    scans_told: usize,
    /// In table mode.
    course: Option<Course>,
    backlog: Backlog,
}

pub(crate) enum End {
    /// The checkpoint has reached what the pass was to reach.
    Reached,
    /// A signal, or the end of the wait for late writes.
    Interrupted,
    /// The sink has refused a barrier, and wants the changes since the checkpoint again.
    Refused,
    /// The changes of tables have filled the disk. The sink has confirmed all that it was given.
    Overflowed(Backlog),
    Sorter(SortError),
}

impl<'a> Pass<'a> {
    /// In table mode, `catalog` is the schema at the checkpoint.
    pub fn new(
        feed: &'a mut Running,
        span: Span,
        goal: Ts,
        catalog: Option<spanfeed_tidb::Catalog>,
    ) -> Self {
        let (spec, memory) = (&feed.spec, &feed.memory);
        let from = feed.marks.durable.clip(&span).expect("a pass lies within its feed");
        let mode = feed.client.keyspace().mode();
        let transactions = (mode == Mode::Txn).then(|| Transactions {
            prewrites: memory.prewrites.clone(),
            spill: spec.spill.clone(),
            // Without its old value, a deleted row cannot be decoded.
            old_values: catalog.is_some() || !feed.needs.ignores_old_values,
            two_way: feed.needs.two_way,
        });
        let config = spanfeed_source::Config {
            transactions,
            start_ts: feed.start_ts,
            // What lies above the goal must not take room on disk.
            target_ts: if catalog.is_some() { goal } else { spec.target_ts },
            filter: spec.filter.clone(),
            changes: memory.changes.clone(),
            window: (spec.delivery == Delivery::Eager).then(|| memory.order.clone()),
            sharing: feed.sharing.clone(),
            sparse: catalog.is_some(),
            metrics: feed.status.source.clone(),
        };
        feed.sink.send(Input::Begin(span.clone()));
        let mut source = Source::new(feed.client.clone(), feed.clock.clone(), &from, config);
        let start = |(tables, catalog)| {
            Course::start(feed, tables, catalog, span.clone(), from.min(), &mut source)
        };
        let (course, weaver) = spec.tables.as_ref().zip(catalog).map(start).unzip();
        let mut stage = JoinSet::new();
        let jobs = (spec.delivery == Delivery::Ordered).then(|| {
            let (jobs, queue) = mpsc::unbounded_channel();
            let measure = feed.needs.whole_span && weaver.is_none();
            let sorter = Stage {
                mode,
                parted: if weaver.is_some() { Default::default() } else { feed.parted.clone() },
                spill: spec.spill.clone(),
                sorting: memory.order.clone(),
                released: memory.released.clone(),
                sink: weaver.unwrap_or_else(|| feed.sink.clone()),
                measure,
                metrics: feed.status.sorter.clone(),
            };
            stage.spawn(sorter.run(queue));
            jobs
        });
        Self {
            goal,
            last_ts: spec.target_ts,
            feed,
            span,
            mode,
            source,
            delivered: Delivered::new(mode, &from),
            jobs,
            stage,
            marked: from.min(),
            next_mark: Instant::now(),
            next_survey: Instant::now(),
            next_look: Instant::now(),
            surveyed: 0,
            scans: Vec::new(),
            scans_told: 0,
            course,
            backlog: Backlog::EMPTY,
        }
    }

    /// Runs until the span's checkpoint reaches the goal, or `interrupt` completes. Returns too
    /// whether the sink has confirmed everything that it was given.
    pub async fn run(mut self, interrupt: impl Future<Output = ()>) -> Result<(End, bool)> {
        if self.mode == Mode::Txn {
            // Nothing must be on its way when the goal is reached, or it could be half a transaction.
            self.last_ts = self.goal;
            self.feed.marks.forget();
        }
        let end = tokio::select! {
            end = self.pump() => end,
            () = interrupt => Ok(End::Interrupted),
        };
        if matches!(end, Ok(End::Interrupted)) && self.jobs.is_none() {
            self.mark();
        }
        let Self { feed, source, mut stage, course, .. } = self;
        if let Some(tables) = &feed.spec.tables
            && !matches!(end, Ok(End::Reached | End::Overflowed(_)))
        {
            tables.ended.cancel();
        }
        // What the sorter still holds is above the checkpoint, and will be read again.
        stage.shutdown().await;
        let closing = OptionFuture::from(OptionFuture::from(course.map(Course::stop)).await);
        let flush = async {
            if feed.parted.load(Ordering::SeqCst) {
                return false;
            }
            let mut receipt = feed.sink.last_barrier();
            while !feed.marks.is_empty() {
                feed.marks.next().await;
            }
            receipt.confirmed().await
        };
        let ((), _, flushed) =
            tokio::join!(source.close(), closing, tokio::time::timeout(FLUSH_TIMEOUT, flush));
        Ok((end?, flushed == Ok(true)))
    }

    async fn pump(&mut self) -> Result<End> {
        let (mut reached, mut shown) = (self.has_reached(), Ts::ZERO);
        while !reached {
            self.look_at_source();
            let (resolved, is_pause) = self.next_barrier();
            let copying = resolved == Ts::ZERO;
            let stalled = self.feed.marks.is_full();
            if stalled && resolved > shown {
                // The status must tell a stalled sink from a stalled source.
                self.show_resolved(resolved);
                shown = resolved;
            }
            let wanted = (resolved > self.marked || copying || is_pause) && !stalled;
            if wanted && self.next_mark <= Instant::now() {
                self.mark();
                continue;
            }
            let (next_mark, durable) = (self.next_mark, self.feed.marks.durable.min());
            tokio::select! {
                stepped = self.source.step() => {
                    stepped?;
                    self.take_events().await?;
                }
                _ = self.feed.marks.next() => {
                    if self.feed.marks.refused {
                        return Ok(End::Refused);
                    }
                    reached = self.has_reached();
                }
                () = async { sleep_until(next_mark).await }, if wanted => {}
                Some(update) = OptionFuture::from(self.course.as_mut().map(|it| it.next(durable))) => {
                    self.course.as_mut().expect("it has answered").take(update?, &mut self.source);
                }
                Some(ended) = next_joined(&mut self.stage) => {
                    return self.end_after(ended.expect_err("the stage runs while we hold its queue")).await;
                }
            }
        }
        Ok(End::Reached)
    }

    /// Tables go on only from a checkpoint that covers all that the sink was given. From an earlier
    /// one, rows would come again after a DDL that they preceded.
    async fn end_after(&mut self, error: SortError) -> Result<End> {
        let (Some(course), SortError::Full { .. }) = (&mut self.course, &error) else {
            return Ok(End::Sorter(error));
        };
        self.source.unsubscribe();
        while !self.feed.marks.is_empty() {
            tokio::select! {
                _ = self.feed.marks.next() => {}
                failure = course.weaver_failure() => return Err(failure),
            }
        }
        Ok(End::Overflowed(self.backlog))
    }

    /// The ts that a barrier would have now, and whether it would be a pause for DDL.
    fn next_barrier(&self) -> (Ts, bool) {
        let resolved = self.source.resolved().min(self.last_ts);
        let target_ts = self.feed.spec.target_ts;
        self.course.as_ref().map_or((resolved, false), |course| course.limit(resolved, target_ts))
    }

    fn has_reached(&self) -> bool {
        self.feed.marks.durable.clip(&self.span).is_some_and(|progress| progress.min() >= self.goal)
    }

    async fn take_events(&mut self) -> Result<()> {
        let mut batches = 0;
        while let Some(event) = self.source.next_event() {
            match event {
                Event::Changes(mut changes) => {
                    batches += 1;
                    self.delivered.drop_from(&mut changes, |change| change);
                    if self.course.is_some() {
                        changes.iter().for_each(|change| self.backlog.add(change.ts()));
                    }
                    self.send(changes);
                }
                Event::Scanned { from, newest } => {
                    self.feed.scanned.store(true, Ordering::SeqCst);
                    self.scans
                        .extend((self.jobs.is_some() && newest > from).then_some((from, newest)));
                }
                Event::Shelf(mut job) => {
                    if let Job::Unshelve(commits) = &mut job {
                        self.delivered.drop_from(commits, |(commit, _)| commit);
                        commits.iter().for_each(|(commit, _)| self.backlog.add(commit.ts()));
                    }
                    drop(self.jobs.as_ref().map(|jobs| jobs.send(job)));
                }
                Event::Locked(lock) => self.feed.status.set_lock(lock),
                Event::Rewound { span, to } => self.rewind(span, to)?,
            }
        }
        if batches > 1 {
            // A stream with a backlog is always ready, and the sink may be waiting for this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn send(&mut self, changes: Vec<Change>) {
        let target_ts = self.feed.spec.target_ts;
        if target_ts < Ts::MAX {
            if self.marked >= target_ts {
                return;
            }
            for ts in changes.iter().map(Change::ts).filter(|&ts| ts > target_ts) {
                self.feed.overshoot = Some(self.feed.overshoot.map_or(ts, |newest| newest.max(ts)));
            }
        }
        match &self.jobs {
            // If the stage has ended, `pump` hears why.
            Some(jobs) => drop(jobs.send(Job::Changes(changes))),
            None => {
                self.feed.status.sorter.released.inc_by(changes.len() as u64);
                self.feed.sink.send(Input::Changes(changes));
            }
        }
    }

    fn rewind(&mut self, span: Span, to: Ts) -> Result<()> {
        tracing::warn!(%span, %to, "a store sent a change below its own resolved ts; scanning again");
        self.feed.marks.rewind(span.clone(), to);
        self.delivered.rewind(span.clone(), to);
        if self.jobs.is_some() && to < self.marked {
            return Err(Error::invalid(format!(
                "the source sent a change in {span} at ts {}, after everything up to {} had gone out in \
                 order; check its clocks. A restart delivers the change late, except to an exactly-once \
                 sink or a redo log, which needs a new feed with --copy",
                Ts(to.0 + 1).described(),
                self.marked.described(),
            )));
        }
        self.marked = self.marked.min(to);
        Ok(())
    }

    /// Finds where to cut the span. A burst must not be cut by where the load lay before it, so
    /// this also runs whenever more changes have come than it has regions to walk.
    fn survey(&mut self) {
        let Load { changes, regions, .. } = self.feed.status.load();
        let due = self.next_survey <= Instant::now();
        if due || changes - self.surveyed > regions {
            let can_cut =
                |key: &[u8]| self.course.as_ref().is_none_or(|course| course.can_cut(key));
            self.feed.status.set_middle(self.source.middle(can_cut));
            self.surveyed = changes;
        }
        if due {
            self.next_survey = Instant::now() + SURVEY_GAP;
            self.source.age_load();
        }
    }

    /// Notes what the resolved ts waits for, if the feed is behind.
    fn look_at_source(&mut self) {
        if self.feed.spec.peers.is_none() || Instant::now() < self.next_look {
            return;
        }
        self.next_look = Instant::now() + LOOK_GAP;
        let is_behind = self.feed.clock.now().since(self.feed.marks.durable.min()) > USUAL_LAG;
        let source = is_behind.then(|| LagCause::of(self.source.laggard()));
        self.feed.status.note(|clues| clues.source = source);
    }

    /// Shows how far the source is, and returns the same for the whole of the feed's range.
    fn show_resolved(&self, through: Ts) -> Ts {
        let mut whole = self.feed.marks.durable.clone();
        whole.forward(&self.span, through);
        self.feed.status.set_resolved(whole.min());
        whole.min()
    }

    /// Sends a barrier for all that the source has resolved.
    fn mark(&mut self) {
        let target_ts = self.feed.spec.target_ts;
        let (through, is_pause) = self.next_barrier();
        let peers = self.feed.spec.peers.as_ref();
        let others_ts = peers.map_or(Ts::MAX, |peers| Ts(peers.others_ts.load(Ordering::SeqCst)));
        if peers.is_some() {
            self.survey();
        }
        let mut proves = Progress::new(self.span.clone(), through);
        self.next_mark =
            Instant::now() + if through == Ts::ZERO { COPY_MARK_GAP } else { MARK_GAP };
        if through == Ts::ZERO {
            let (progress, share) = self.source.copy_progress();
            self.feed.status.set_copied(share);
            if self.jobs.is_some() {
                return;
            }
            proves = progress.map(|ts| ts.min(target_ts));
        } else {
            self.feed.status.set_copied(1.0);
        }
        let resolved = self.show_resolved(through).min(through).min(others_ts);
        let announces = self.course.as_ref().is_none_or(Course::leads);
        let (mut barrier, receipt) =
            Barrier::new(through, if announces { resolved } else { Ts::ZERO });
        barrier.pause = is_pause;
        self.course.iter_mut().filter(|_| is_pause).for_each(Course::paused);
        match &self.jobs {
            None => self.feed.sink.send(Input::Barrier(barrier)),
            Some(jobs) => {
                // A scan's row stands for older versions of its key too, so the checkpoint stays at
                // the scan's start until that row is out. At the target, all of them go out.
                let release = if through == target_ts { Ts::MAX } else { through };
                barrier.scans = self.scans[self.scans_told..].to_vec();
                self.scans.retain(|(_, newest)| *newest > release);
                self.scans_told = self.scans.len();
                let held = self.scans.iter().map(|(from, _)| *from).fold(through, Ts::min);
                proves = Progress::new(self.span.clone(), held);
                drop(jobs.send(Job::Release(release, barrier)));
            }
        }
        self.feed.status.memory_samples.observe(self.feed.memory.used() as f64);
        self.feed.marks.push(receipt, proves);
        self.marked = through;
    }
}
