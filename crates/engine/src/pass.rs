//! One subscription to a span, from the checkpoint: moves changes on, and asks for barriers.

use std::future::pending;
use std::time::Duration;

use spanfeed_core::{Change, Error, Mode, Progress, Result, Span, Ts};
use spanfeed_order::{SortCommand, SortError, SortStage};
use spanfeed_sink::{Barrier, Delivery, Input, Outbox, Receipt};
use spanfeed_source::{Event, Source, Transactions};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, sleep_until, timeout};

use crate::backlog::Backlog;
use crate::context::PipelineContext;
use crate::delivered::Delivered;
use crate::diagnostics::USUAL_LAG;
use crate::lag_cause::LagCause;
use crate::pass_planner::PassEnd;
use crate::raw_scans::RawScans;
use crate::stage_task::{StageEnd, StageTask};
use crate::status::Load;
use crate::tables::{NextBarrier, Schema, TablePass};

/// Stores resolve their regions in several messages, which one barrier can serve.
const BARRIER_GAP: Duration = Duration::from_millis(20);
/// The progress of a copy takes a walk over every region.
const COPY_BARRIER_GAP: Duration = Duration::from_millis(500);
/// So does finding where to cut the span.
const SURVEY_GAP: Duration = Duration::from_secs(3);
/// And finding the region that is furthest behind.
const DIAGNOSIS_GAP: Duration = Duration::from_secs(1);
/// How long the end of a pass waits for the sink.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Pass<'a> {
    context: &'a mut PipelineContext,
    span: Span,
    /// The pass ends once the checkpoint is here.
    goal: Ts,
    /// No barrier goes further.
    last_ts: Ts,
    source: Source,
    delivered: Delivered,
    /// In ordered delivery.
    sorter: Option<Sorter>,
    raw_scans: RawScans,
    /// In table mode.
    tables: Option<TablePass>,
    backlog: Backlog,
    /// The ts of the last barrier.
    barrier_ts: Ts,
    barrier_due: Instant,
    survey_due: Instant,
    diagnosis_due: Instant,
    /// The changes received by the last survey.
    surveyed: u64,
}

pub(crate) struct PassOutcome {
    pub end: PassEnd,
    /// The sink has confirmed everything that it was given.
    pub is_flushed: bool,
    /// The sink may have only a part of a transaction.
    pub is_mid_transaction: bool,
}

struct Sorter {
    commands: UnboundedSender<SortCommand>,
    task: StageTask<SortError>,
}

impl<'a> Pass<'a> {
    /// A pass of tables reads the schema at its checkpoint, unless a copy has just done so. Safe to
    /// cancel.
    pub async fn start(
        context: &'a mut PipelineContext,
        span: Span,
        goal: Ts,
        copied: Option<Schema>,
    ) -> Result<Self> {
        let schema = match copied {
            Some(schema) => Some(schema),
            None => Schema::load(context).await?,
        };
        let from = context.barriers.durable.clip(&span).expect("a pass lies within its feed");
        let mode = context.client.keyspace().mode();
        let mut last_ts = context.config.target_ts;
        if mode == Mode::Txn {
            // Nothing must be on its way when the goal is reached, or it could be half a transaction.
            last_ts = goal;
            context.barriers.forget();
        }
        context.passes.send_modify(|passes| passes.start_ts = from.min());
        context.sink.send(Input::Begin(span.clone()));

        let config = source_config(context, goal);
        let mut source = Source::new(context.client.clone(), context.clock.clone(), &from, config);
        if let Some(wanted) = &context.config.wanted {
            source.want(wanted.iter().filter_map(|it| it.intersect(&span)), from.min());
            source.want([], Ts::MAX);
        }
        let (tables, sorted) = match schema {
            Some(schema) => {
                let (tables, decode_stage) =
                    TablePass::start(context, schema, span.clone(), from.min(), &mut source);
                (Some(tables), decode_stage)
            }
            None => (None, context.sink.clone()),
        };
        let sorter = match context.config.delivery {
            Delivery::Eager => None,
            Delivery::Ordered => Some(Sorter::spawn(context, sorted)),
        };
        Ok(Self {
            context,
            span,
            goal,
            last_ts,
            source,
            delivered: Delivered::new(mode, &from),
            sorter,
            raw_scans: RawScans::default(),
            tables,
            backlog: Backlog::EMPTY,
            barrier_ts: from.min(),
            barrier_due: Instant::now(),
            survey_due: Instant::now(),
            diagnosis_due: Instant::now(),
            surveyed: 0,
        })
    }

    /// Runs until the span's checkpoint reaches the goal, or `interrupt` completes.
    pub async fn run(mut self, interrupt: impl Future<Output = ()>) -> Result<PassOutcome> {
        let end = tokio::select! {
            end = self.pump() => end,
            () = interrupt => Ok(PassEnd::Interrupted),
        };
        if matches!(end, Ok(PassEnd::Interrupted)) && self.sorter.is_none() {
            self.send_barrier();
        }
        let is_mid_transaction = self.stop_stages().await;
        // A sink that has refused a barrier drops its transaction, so another cannot commit it.
        let can_flush = !is_mid_transaction || matches!(end, Ok(PassEnd::Refused));
        let Self { context, source, tables, .. } = self;
        let flush = async { can_flush && timeout(FLUSH_TIMEOUT, flush(context)).await == Ok(true) };
        let close_tables = async {
            if let Some(tables) = tables {
                tables.close().await;
            }
        };
        let ((), (), is_flushed) = tokio::join!(source.close(), close_tables, flush);
        Ok(PassOutcome { end: end?, is_flushed, is_mid_transaction })
    }

    async fn pump(&mut self) -> Result<PassEnd> {
        let mut has_reached = self.has_reached();
        let mut shown = Ts::ZERO;
        while !has_reached {
            self.diagnose_source();
            self.plan_copies();
            let NextBarrier { through, is_pause } = self.next_barrier();
            let is_copying = through == Ts::ZERO;
            let is_stalled = self.context.barriers.is_full();
            if is_stalled && through > shown {
                // The status must tell a stalled sink from a stalled source.
                self.show_resolved(through);
                shown = through;
            }
            let wants_barrier =
                (through > self.barrier_ts || is_copying || is_pause) && !is_stalled;
            if wants_barrier && self.barrier_due <= Instant::now() {
                self.send_barrier();
                continue;
            }
            let barrier_due = self.barrier_due;
            let durable_ts = self.context.durable_ts();
            tokio::select! {
                stepped = self.source.step() => {
                    stepped?;
                    self.take_events().await?;
                }
                _ = self.context.barriers.next() => {
                    if self.context.barriers.is_refused {
                        return Ok(PassEnd::Refused);
                    }
                    has_reached = self.has_reached();
                }
                () = async { sleep_until(barrier_due).await }, if wants_barrier => {}
                update = or_pending(self.tables.as_mut().map(|tables| tables.next(durable_ts))) => {
                    if let (Some(update), Some(tables)) = (update?, &mut self.tables) {
                        tables.apply(update, &mut self.source);
                    }
                }
                error = or_pending(self.sorter.as_mut().map(|sorter| sorter.task.failure())) => {
                    return self.end_after(error).await;
                }
            }
        }
        Ok(PassEnd::Reached)
    }

    /// Tables go on only from a checkpoint that covers all that the sink was given. From an earlier
    /// one, rows would come again after a DDL that they preceded.
    async fn end_after(&mut self, error: SortError) -> Result<PassEnd> {
        let (Some(tables), SortError::Full { .. }) = (&mut self.tables, &error) else {
            return Ok(PassEnd::SorterFailed(error));
        };
        self.source.unsubscribe();
        while !self.context.barriers.is_empty() {
            tokio::select! {
                _ = self.context.barriers.next() => {}
                failure = tables.decode_failure() => return Err(failure),
            }
            if self.context.barriers.is_refused {
                return Ok(PassEnd::Refused);
            }
        }
        Ok(PassEnd::Overflowed(self.backlog))
    }

    /// Returns whether the sink may have only a part of a transaction.
    async fn stop_stages(&mut self) -> bool {
        self.context.passes.send_modify(|passes| passes.ended += 1);
        // What the sorter still holds is above the checkpoint, and will be read again.
        let Some(sorter) = &mut self.sorter else { return false };
        let is_mid_transaction = sorter.task.stop().await;
        match &mut self.tables {
            Some(tables) => tables.stop_decoding().await,
            None => is_mid_transaction,
        }
    }

    fn plan_copies(&mut self) {
        let Some(tables) = &mut self.tables else { return };
        let resolved = self.source.resolved().min(self.last_ts);
        let is_final = resolved == self.last_ts && self.last_ts < self.context.config.target_ts;
        tables.plan_copies(self.context, resolved, is_final);
    }

    fn next_barrier(&self) -> NextBarrier {
        let resolved = self.source.resolved().min(self.last_ts);
        match &self.tables {
            Some(tables) => tables.schedule.next_barrier(
                resolved.min(tables.horizon(self.context.stored_plan_ts).max(self.barrier_ts)),
                self.context.config.target_ts,
                self.context.others_ts(),
            ),
            None => NextBarrier { through: resolved, is_pause: false },
        }
    }

    fn has_reached(&self) -> bool {
        let durable = self.context.barriers.durable.clip(&self.span);
        durable.is_some_and(|durable| durable.min() >= self.goal)
    }

    async fn take_events(&mut self) -> Result<()> {
        let mut batches = 0;
        while let Some(event) = self.source.next_event() {
            match event {
                Event::Changes(mut changes) => {
                    batches += 1;
                    self.delivered.drop_from(&mut changes, |change| change);
                    if self.tables.is_some() {
                        changes.iter().for_each(|change| self.backlog.add(change.ts()));
                    }
                    self.send(changes);
                }
                Event::Scanned { from, newest } => {
                    self.context.checkpointer.note_scan();
                    if self.sorter.is_some() {
                        self.raw_scans.add(from, newest);
                    }
                }
                Event::SpilledPrewrites(mut command) => {
                    if let SortCommand::SpilledCommits(commits) = &mut command {
                        self.delivered.drop_from(commits, |(commit, _)| commit);
                        commits.iter().for_each(|(commit, _)| self.backlog.add(commit.ts()));
                    }
                    if let Some(sorter) = &self.sorter {
                        sorter.send(command);
                    }
                }
                Event::Locked(lock) => self.context.status.set_lock(lock),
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
        let target_ts = self.context.config.target_ts;
        if target_ts < Ts::MAX {
            if self.barrier_ts >= target_ts {
                return;
            }
            let newest = changes.iter().map(Change::ts).filter(|&ts| ts > target_ts).max();
            self.context.overshoot = self.context.overshoot.max(newest);
        }
        match &self.sorter {
            Some(sorter) => sorter.send(SortCommand::Changes(changes)),
            None => {
                self.context.status.sorter.released.inc_by(changes.len() as u64);
                self.context.sink.send(Input::Changes(changes));
            }
        }
    }

    fn rewind(&mut self, span: Span, to: Ts) -> Result<()> {
        tracing::warn!(%span, %to, "a store sent a change below its own resolved ts; scanning again");
        self.context.barriers.rewind(span.clone(), to);
        self.delivered.rewind(span.clone(), to);
        if self.sorter.is_some() && to < self.barrier_ts {
            return Err(Error::invalid(format!(
                "the source sent a change in {span} at ts {}, after everything up to {} had gone out in \
                 order; check its clocks. A restart delivers the change late, except to an exactly-once \
                 sink or a redo log, which needs a new feed with --copy",
                Ts(to.0 + 1).described(),
                self.barrier_ts.described(),
            )));
        }
        self.barrier_ts = self.barrier_ts.min(to);
        Ok(())
    }

    /// Sends a barrier for all that the source has resolved.
    fn send_barrier(&mut self) {
        let target_ts = self.context.config.target_ts;
        let NextBarrier { through, is_pause } = self.next_barrier();
        if self.context.config.cluster.is_some() {
            self.survey();
        }
        let mut proves = Progress::new(self.span.clone(), through);
        if through == Ts::ZERO {
            self.barrier_due = Instant::now() + COPY_BARRIER_GAP;
            let (progress, share) = self.source.copy_progress();
            self.context.status.set_copied(share);
            if self.sorter.is_some() {
                return;
            }
            proves = progress.map(|ts| ts.min(target_ts));
        } else {
            self.barrier_due = Instant::now() + BARRIER_GAP;
            self.context.status.set_copied(1.0);
        }
        let resolved = self.show_resolved(through).min(through).min(self.context.others_ts());
        let (mut barrier, receipt) = self.new_barrier(through, resolved);
        barrier.pause = is_pause;
        if let Some(tables) = &mut self.tables {
            barrier.copy_periods = tables.copy_periods(self.barrier_ts, through);
            if is_pause {
                tables.schedule.mark_paused();
            }
        }
        match &self.sorter {
            None => self.context.sink.send(Input::Barrier(barrier)),
            Some(sorter) => {
                // At the target, the newer rows of scans go out too.
                let release_ts = if through == target_ts { Ts::MAX } else { through };
                barrier.scans = self.raw_scans.release(release_ts);
                proves = Progress::new(self.span.clone(), self.raw_scans.checkpoint(through));
                sorter.send(SortCommand::Release(release_ts, barrier));
            }
        }
        self.context.status.memory_samples.observe(self.context.memory.used() as f64);
        self.context.barriers.push(receipt, proves, is_pause);
        self.barrier_ts = through;
    }

    fn new_barrier(&self, through: Ts, resolved: Ts) -> (Barrier, Receipt) {
        let Some(tables) = &self.tables else { return Barrier::new(through, resolved) };
        if !tables.schedule.is_leader() {
            // Only the leader announces the feed's resolved ts.
            return Barrier::new(through, Ts::ZERO);
        }
        // A span with a full disk logs no more until the leader's checkpoint has reached its own. So
        // behind a redo log, that must get as far as the log's cut, wherever the barriers fall.
        let start_ts = self.context.passes.borrow().start_ts;
        Barrier::splittable(start_ts, through, resolved)
    }

    /// Shows how far the source is, and returns the same for the whole of the feed's range.
    fn show_resolved(&self, through: Ts) -> Ts {
        let mut whole = self.context.barriers.durable.clone();
        whole.forward(&self.span, through);
        self.context.status.set_resolved(whole.min());
        whole.min()
    }

    /// Finds where to cut the span. A burst must not be cut by where the load lay before it, so
    /// this also runs whenever more changes have come than it has regions to walk.
    fn survey(&mut self) {
        let Load { changes, regions, .. } = self.context.status.load();
        let is_due = self.survey_due <= Instant::now();
        if is_due || changes - self.surveyed > regions {
            let can_cut =
                |key: &[u8]| self.tables.as_ref().is_none_or(|tables| tables.schedule.can_cut(key));
            self.context.status.set_middle(self.source.middle(can_cut));
            self.surveyed = changes;
        }
        if is_due {
            self.survey_due = Instant::now() + SURVEY_GAP;
            self.source.age_load();
        }
    }

    /// Notes what the resolved ts waits for, if the feed is behind.
    fn diagnose_source(&mut self) {
        if self.context.config.cluster.is_none() || Instant::now() < self.diagnosis_due {
            return;
        }
        self.diagnosis_due = Instant::now() + DIAGNOSIS_GAP;
        let is_behind = self.context.clock.now().since(self.context.durable_ts()) > USUAL_LAG;
        let cause = is_behind.then(|| LagCause::of(self.source.laggard()));
        self.context.status.diagnose(|diagnostics| diagnostics.source = cause);
    }
}

impl Sorter {
    fn spawn(context: &PipelineContext, output: Outbox) -> Self {
        let stage = SortStage {
            mode: context.client.keyspace().mode(),
            spill: context.config.spill.clone(),
            sorting: context.memory.order.clone(),
            released: context.memory.released.clone(),
            sink: output,
            // A backlog of tables is cut by time, however large it is.
            measure: context.capabilities.whole_span && context.config.tables.is_none(),
            metrics: context.status.sorter.clone(),
        };
        let (commands, queue) = mpsc::unbounded_channel();
        let task = StageTask::spawn(|stop| async move {
            let mut is_mid_transaction = false;
            let sorting = stage.run_tracking(queue, &mut is_mid_transaction);
            let error = stop.run_until_cancelled(sorting).await.and_then(Result::err);
            StageEnd { error, is_mid_transaction }
        });
        Self { commands, task }
    }

    fn send(&self, command: SortCommand) {
        // If the stage has ended, `pump` hears why.
        let _ = self.commands.send(command);
    }
}

fn source_config(context: &PipelineContext, goal: Ts) -> spanfeed_source::Config {
    let PipelineContext { config, memory, capabilities, .. } = context;
    let has_tables = config.tables.is_some();
    let transactions = (context.client.keyspace().mode() == Mode::Txn).then(|| Transactions {
        prewrites: memory.prewrites.clone(),
        spill: config.spill.clone(),
        // Whatever the sink needs, a deleted row cannot be decoded without its old value.
        old_values: has_tables || !capabilities.ignores_old_values,
        two_way: capabilities.two_way
            || config.tables.as_ref().is_some_and(|tables| tables.selection.is_bidirectional),
    });
    spanfeed_source::Config {
        transactions,
        start_ts: context.start_ts,
        // What lies above the goal must not take room on disk.
        target_ts: if has_tables { goal } else { config.target_ts },
        filter: config.filter.clone(),
        changes: memory.changes.clone(),
        window: (config.delivery == Delivery::Eager).then(|| memory.order.clone()),
        sharing: context.sharing.clone(),
        sparse: has_tables || config.wanted.is_some(),
        metrics: context.status.source.clone(),
    }
}

/// Ends the delivery. Returns whether the sink has confirmed everything that it was given.
async fn flush(context: &mut PipelineContext) -> bool {
    let mut receipt = context.sink.last_barrier();
    while !context.barriers.is_empty() {
        context.barriers.next().await;
    }
    receipt.confirmed().await
}

/// For a stage that only some passes have.
async fn or_pending<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
