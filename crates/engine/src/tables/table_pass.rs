//! The table stages of one pass. It takes schema changes from the DDL puller, and hands each to the
//! DDL schedule, the source and the decode stage.

use spanfeed_core::task::next_joined;
use spanfeed_core::{Budget, Error, Result, Span, Ts};
use spanfeed_schema::TableAdded;
use spanfeed_sink::{self as sink, Outbox};
use spanfeed_source::Source;
use spanfeed_tidb::{SchemaChange, keys};
use tokio::sync::mpsc::{self, Receiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::ddl_puller::{DdlPuller, DdlUpdate};
use super::ddl_schedule::DdlSchedule;
use super::decode_stage::DecodeStage;
use super::queued_schema_change::QueuedSchemaChange;
use super::schema::Schema;
use crate::context::PipelineContext;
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
    peers: watch::Receiver<PeerProgress>,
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
        let schedule = DdlSchedule::new(span);
        let initial = catalog.initial_change(from);

        let (to_decode, schema_changes) = mpsc::unbounded_channel();
        let (outbox, inbox) = sink::channel(None);
        let decode_stage = DecodeStage::new(context, selection, schema_changes).spawn(inbox);

        let (sender, updates) = mpsc::channel(1);
        let stop_puller = CancellationToken::new();
        let mut puller = JoinSet::new();
        puller.spawn(
            DdlPuller::new(context, catalog, from, schedule.is_leader(), sender)
                .run(stop_puller.clone()),
        );

        let mut tables = Self {
            announces_tables: schedule.is_leader() && context.capabilities.wants_added_tables,
            schedule,
            updates,
            puller,
            stop_puller,
            to_decode,
            queued: Budget::new(QUEUED_BYTES),
            decode_stage,
            failure: None,
            peers: context.peers.clone(),
            status: context.status.clone(),
        };
        // No barrier falls at `from`, so the initial tables must not fill the queue. Nor are they an
        // extra cost: the catalog holds the same definitions.
        tables.dispatch(initial, &Budget::default(), source);
        (tables, outbox)
    }

    /// Waits for whatever may move the next barrier: an update from the puller, or with `None` the
    /// other spans. Safe to cancel.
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
            Some(update) = update => Ok(Some(update)),
            Ok(()) = self.peers.changed() => Ok(None),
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
        let change = update.unwrap_or_else(|(ts, error)| {
            self.failure = Some((ts.previous(), error));
            SchemaChange { ts: ts.previous(), ..SchemaChange::default() }
        });
        self.dispatch(change, &self.queued.clone(), source);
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

    fn dispatch(&mut self, mut change: SchemaChange, budget: &Budget, source: &mut Source) {
        if !change.ddls.is_empty() {
            self.schedule.add_ddl(change.ts);
        }
        let added = if self.announces_tables { added_tables(&change) } else { Vec::new() };
        change.tables.retain(|(id, _)| self.schedule.covers(*id));
        if !self.schedule.is_leader() {
            change.ddls.clear();
        }
        if let Some((_, ddl)) = change.ddls.first() {
            self.status.diagnose(|diagnostics| diagnostics.expect_ddl(change.ts, &ddl.query));
        }
        self.check_bounds(&change);
        update_subscriptions(source, &change);
        if !change.tables.is_empty() || !change.ddls.is_empty() || !added.is_empty() {
            // If the decode stage has ended, `next` tells why.
            let _ = self.to_decode.send(QueuedSchemaChange::new(change, added, budget));
        }
    }

    fn check_bounds(&mut self, change: &SchemaChange) {
        for (id, table) in &change.tables {
            let is_divisible = table.as_ref().is_none_or(|table| table.is_divisible());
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

fn added_tables(change: &SchemaChange) -> Vec<TableAdded> {
    let tables = change.tables.iter().flat_map(|(_, table)| table);
    let mut names = Vec::from_iter(tables.map(|table| table.names()));
    // The partitions of a table follow one another.
    names.dedup();
    names.into_iter().map(|(db, table)| TableAdded { db: db.into(), table: table.into() }).collect()
}
