//! The table stages of one pass. It takes schema changes from the DDL puller, and hands each to the
//! DDL schedule, the copy of tables, the source and the decode stage.

use std::sync::Arc;

use futures::future::OptionFuture;
use spanfeed_core::task::next_joined;
use spanfeed_core::{Budget, Error, Result, Span, Ts};
use spanfeed_schema::TableAdded;
use spanfeed_sink::{self as sink, CopyPeriod, Holds, Outbox};
use spanfeed_source::Source;
use spanfeed_tidb::{SchemaChange, Selection, keys};
use tokio::sync::mpsc::{self, Receiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::copy_driver::CopyDriver;
use super::ddl_puller::{DdlPuller, DdlUpdate};
use super::ddl_schedule::DdlSchedule;
use super::decode_stage::DecodeStage;
use super::queued_schema_change::QueuedSchemaChange;
use super::schema::Schema;
use crate::context::PipelineContext;
use crate::copy_plan::CopyStep;
use crate::progress::PeerProgress;
use crate::stage_task::StageTask;
use crate::status::Status;

/// For the schema changes that the decode stage has yet to take, beyond the span's own budget. Later
/// jobs wait with the puller. One change can overdraw it, since the jobs of one ts stay together.
const QUEUED_BYTES: usize = 2 << 20;

pub(crate) struct TablePass {
    pub schedule: DdlSchedule,
    updates: Receiver<DdlUpdate>,
    puller: JoinSet<Result<()>>,
    stop_puller: CancellationToken,
    to_decode: UnboundedSender<QueuedSchemaChange>,
    /// A queued change lets the source resolve up to its ts, and the decode stage takes it with the
    /// barrier that follows. So room here never waits for a later change.
    queued: Budget,
    decode_stage: StageTask<Error>,
    /// The ts just before a job that cannot be followed, and why it cannot.
    failure: Option<(Ts, Error)>,
    announces_tables: bool,
    /// The next tables to be announced go with their schemas.
    announces_schemas: bool,
    needs_whole_tables: bool,
    /// `None` unless the span is its feed's only one.
    copies: Option<CopyDriver>,
    selection: Arc<Selection>,
    peers: watch::Receiver<PeerProgress>,
    holds: watch::Receiver<Holds>,
    status: Status,
}

impl TablePass {
    /// `schema` is the one at `from`. Also returns where the sorter is to send its changes.
    pub fn start(
        context: &PipelineContext,
        schema: Schema,
        span: Span,
        from: Ts,
        source: &mut Source,
    ) -> (Self, Outbox) {
        let Schema { selection, catalog } = schema;
        let copies = (span == keys::all()).then(|| CopyDriver::new(context, from));
        let schedule = DdlSchedule::new(span);
        let initial = catalog.initial_change(from);

        let (to_decode, schema_changes) = mpsc::unbounded_channel();
        let (outbox, inbox) = sink::channel(None);
        let uncopied = context.copy_plan.uncopied_at(from);
        let decode_stage =
            DecodeStage::new(context, selection.clone(), schema_changes, uncopied).spawn(inbox);

        let (sender, updates) = mpsc::channel(1);
        let stop_puller = CancellationToken::new();
        let mut puller = JoinSet::new();
        puller.spawn(
            DdlPuller::new(context, catalog, from, schedule.is_leader(), sender)
                .run(stop_puller.clone()),
        );

        let mut tables = Self {
            announces_tables: schedule.is_leader() && context.capabilities.wants_added_tables,
            announces_schemas: context.capabilities.wants_first_schemas,
            needs_whole_tables: context.capabilities.needs_whole_tables,
            schedule,
            updates,
            puller,
            stop_puller,
            to_decode,
            queued: Budget::new(QUEUED_BYTES),
            decode_stage,
            failure: None,
            copies,
            selection,
            peers: context.peers.clone(),
            holds: context.status.holds.subscribe(),
            status: context.status.clone(),
        };
        // No barrier falls at `from`, so the initial tables must not fill the queue. Nor are they an
        // extra cost: the catalog holds the same definitions.
        tables.dispatch(initial, None, &Budget::default(), source);
        let has_request = context.copy_requests.iter().any(|request| request.ts > from);
        if tables.copies.is_none() && (has_request || context.copy_plan.has_work_after(from)) {
            tables.wait_for_merge(from);
        }
        (tables, outbox)
    }

    /// Waits for whatever may move the next barrier: an update from the puller, or with `None` the
    /// other spans, the sink's holds or a copy's next ranges. Safe to cancel.
    pub async fn next(&mut self, durable_ts: Ts) -> Result<Option<DdlUpdate>> {
        if let Some((before_job, error)) = &self.failure
            && durable_ts >= *before_job
        {
            return Err(error.clone());
        }
        let update = async {
            self.queued.room().await;
            self.updates.recv().await
        };
        tokio::select! {
            Some(update) = update, if self.failure.is_none() => Ok(Some(update)),
            Some(found) = OptionFuture::from(self.copies.as_mut().map(CopyDriver::find_ranges)) => {
                found.map(|()| None)
            }
            Ok(()) = self.peers.changed() => Ok(None),
            Ok(()) = self.holds.changed() => Ok(None),
            error = self.decode_stage.failure() => Err(error),
            Some(ended) = next_joined(&mut self.puller) => {
                ended.and(Err(Error::unavailable("the feed's tables are followed no more")))
            }
        }
    }

    /// Safe to cancel.
    pub async fn decode_failure(&mut self) -> Error {
        self.decode_stage.failure().await
    }

    pub fn apply(&mut self, update: DdlUpdate, source: &mut Source) {
        let queued = self.queued.clone();
        let followed = update.and_then(|mut change| match self.follow_copies(&mut change) {
            Ok(step) => Ok((change, step)),
            Err(error) => Err((change.ts, error)),
        });
        match followed {
            Ok((change, step)) => self.dispatch(change, step, &queued, source),
            Err((ts, error)) => {
                self.failure = Some((ts.previous(), error));
                self.queue_planned_steps(ts.previous());
                self.dispatch(SchemaChange::empty(ts.previous()), None, &queued, source);
            }
        }
    }

    /// Takes the copy of tables a step further if it can, and has its plan stored. The source is at
    /// `resolved`, and `is_final` says that the pass ends there, before the feed's target ts.
    pub fn plan_copies(&mut self, context: &mut PipelineContext, resolved: Ts, is_final: bool) {
        let Some(copies) = &mut self.copies else { return };
        let durable_ts = context.durable_ts();
        let is_final = is_final || self.failure.as_ref().is_some_and(|(ts, _)| resolved >= *ts);
        let holds = self.holds.borrow();
        let others_ts = if holds.tables.is_empty() { Ts::ZERO } else { holds.others_ts };
        drop(holds);
        if let Some(step) = copies.advance(resolved, is_final, durable_ts.max(others_ts)) {
            let _ = self.to_decode.send(QueuedSchemaChange::of_step(step, &self.queued));
        }
        if let Some(plan) = copies.schedule.take_changed_plan(durable_ts) {
            context.copy_plan = plan.clone();
            context.checkpointer.note_planned(plan);
        }
        // A plan that has ended is stored as none.
        context.stored_plan_ts = context.stored_plan_ts.max(self.peers.borrow().planned_ts);
    }

    /// How far barriers may go, if the plan for copying tables is stored as far as `stored_ts`.
    pub fn horizon(&self, stored_ts: Ts) -> Ts {
        self.copies.as_ref().map_or(Ts::MAX, |copies| copies.schedule.horizon(stored_ts))
    }

    /// For a barrier at `through` that follows one at `after`.
    pub fn copy_periods(&self, after: Ts, through: Ts) -> Vec<CopyPeriod> {
        self.copies.as_ref().map(|it| it.schedule.periods(after, through)).unwrap_or_default()
    }

    /// Afterwards the sink gets no more rows. Returns whether it may have half of a transaction.
    pub async fn stop_decoding(&mut self) -> bool {
        self.decode_stage.stop().await
    }

    /// Waits for the puller to close its streams.
    pub async fn close(mut self) {
        self.stop_puller.cancel();
        self.puller.join_next().await;
    }

    /// Returns the step of a copy that goes with `change`, and may add DDL to that.
    fn follow_copies(&mut self, change: &mut SchemaChange) -> Result<Option<CopyStep>> {
        self.queue_planned_steps(change.ts.previous());
        let Some(CopyDriver { schedule, .. }) = &mut self.copies else {
            if !change.copied.is_empty() {
                self.wait_for_merge(change.ts.previous());
            }
            return Ok(None);
        };
        change.restart_copies(|id| schedule.uncopied().has_table(id), &self.selection.zone)?;
        schedule.follow(change)
    }

    fn queue_planned_steps(&mut self, through: Ts) {
        while let Some(step) = self.copies.as_mut().and_then(|it| it.schedule.next_planned(through))
        {
            let _ = self.to_decode.send(QueuedSchemaChange::of_step(step, &self.queued));
        }
    }

    fn wait_for_merge(&mut self, stop_ts: Ts) {
        tracing::info!("a table is to be copied; waiting for the feed's spans to be made one");
        self.schedule.stop_at(stop_ts);
        self.status.set_needs_whole_feed();
    }

    fn dispatch(
        &mut self,
        mut change: SchemaChange,
        copy_step: Option<CopyStep>,
        budget: &Budget,
        source: &mut Source,
    ) {
        for (start_ts, ddl) in std::mem::take(&mut change.ddls) {
            let renamed = self.selection.renames.rename_ddl(ddl);
            change.ddls.extend(renamed.into_iter().map(|ddl| (start_ts, ddl)));
        }
        if !change.ddls.is_empty() {
            self.schedule.add_ddl(change.ts);
        }
        let with_schemas = std::mem::take(&mut self.announces_schemas);
        let added = if self.announces_tables {
            added_tables(&change, &self.selection, with_schemas)
        } else {
            Vec::new()
        };
        change.tables.retain(|(id, _)| self.schedule.covers(*id));
        if !self.schedule.is_leader() {
            change.ddls.clear();
        }
        if let Some((_, ddl)) = change.ddls.first() {
            self.status.diagnose(|diagnostics| diagnostics.expect_ddl(change.ts, &ddl.query));
        }
        self.check_bounds(&change);
        update_subscriptions(source, &change);
        if !change.is_empty() || !added.is_empty() || copy_step.is_some() {
            let mut queued = QueuedSchemaChange::new(change, added, budget);
            queued.copy_step = copy_step;
            // If the decode stage has ended, `next` tells why.
            let _ = self.to_decode.send(queued);
        }
    }

    fn check_bounds(&mut self, change: &SchemaChange) {
        for (id, table) in &change.tables {
            let is_divisible =
                table.as_ref().is_none_or(|table| !self.needs_whole_tables && table.is_divisible());
            self.schedule.set_divisible(*id, is_divisible);
        }
        if let Some(torn) = self.schedule.check_bounds(change.ts) {
            tracing::info!("a table that must stay in one span is shared; waiting for a merge");
            self.status.set_torn(torn);
        }
    }
}

fn update_subscriptions(source: &mut Source, change: &SchemaChange) {
    // A table that the change only redefines is wanted again just below.
    for (id, _) in change.tables.iter().filter(|(_, table)| table.is_none()) {
        source.unwant(keys::records(*id), change.ts);
    }
    let defined = change.tables.iter().filter(|(_, table)| table.is_some());
    source.want(defined.map(|(id, _)| keys::records(*id)), change.ts);
}

fn added_tables(
    change: &SchemaChange,
    selection: &Selection,
    with_schemas: bool,
) -> Vec<TableAdded> {
    let mut tables = Vec::from_iter(change.tables.iter().flat_map(|(_, table)| table));
    // The partitions of a table follow one another.
    tables.dedup_by(|first, second| first.names() == second.names());
    let mut added = Vec::new();
    for table in tables {
        let (db, name) = table.names();
        // A definition that cannot be described stops the feed at the table's first row.
        let mut schema = if with_schemas { table.describe().ok().map(Box::new) } else { None };
        if let Some(schema) = &mut schema {
            selection.renames.rename_schema(schema);
        }
        added.push(TableAdded { db: db.into(), table: name.into(), schema });
    }
    added
}
