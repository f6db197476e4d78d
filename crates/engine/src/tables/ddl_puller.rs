//! Follows TiDB's DDL jobs, and keeps a catalog up to date with them.

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{ChangeRef, Error, Filter, Mode, Progress, Result, Span, Ts};
use spanfeed_order::{SortCommand, SortStage, SorterMetrics};
use spanfeed_sink::{self as sink, Barrier, Delivery, Inbox, Input};
use spanfeed_source::{Config, Event, Source, SourceMetrics, Transactions};
use spanfeed_tidb::{Catalog, SchemaChange, keys};
use spanfeed_tikv::Client;
use tokio::sync::mpsc::{self, Sender, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::schema::{check_job_table_switch, load_tables, read, scan_page};
use crate::checkpointer::CheckpointerHandle;
use crate::config::TableConfig;
use crate::context::PipelineContext;
use crate::copy_plan::{CopyRequest, RequestedTables};
use crate::memory::Memory;
use crate::status::Status;

/// Beyond the span's own budget. Jobs are few, and a backlog of them waits on disk.
const MEMORY_BYTES: usize = 4 << 20;

/// In ts order. An empty change says only that no job up to its ts is still to come. An error comes
/// with the ts of the job that cannot be followed.
pub(super) type DdlUpdate = Result<SchemaChange, (Ts, Error)>;

/// A small pipeline of its own: a subscription to the job tables, a sorter and a reader.
pub(super) struct DdlPuller {
    subscription: JobSubscription,
    sorter: SortStage,
    sorted: Inbox,
    reader: JobReader,
}

struct JobSubscription {
    source: Source,
    checkpointer: CheckpointerHandle,
    status: Status,
}

struct JobReader {
    client: Client,
    catalog: Catalog,
    /// What the jobs of the present ts have changed.
    pending: SchemaChange,
    updates: Sender<DdlUpdate>,
    /// Its span sends the DDL.
    is_leader: bool,
    tables: TableConfig,
    /// Those whose ts it has yet to reach.
    requests: Vec<CopyRequest>,
}

impl DdlPuller {
    /// `catalog` is the schema at `from`.
    pub fn new(
        context: &PipelineContext,
        catalog: Catalog,
        from: Ts,
        is_leader: bool,
        updates: Sender<DdlUpdate>,
    ) -> Self {
        let memory = Memory::new(MEMORY_BYTES, Mode::Txn, Delivery::Ordered);
        let metrics = Metrics::new("jobs");
        let config = Config {
            start_ts: from,
            target_ts: context.config.target_ts,
            filter: Filter::of_keys(|key| keys::is_record(key) || key == keys::job_table_switch()),
            changes: memory.changes,
            window: None,
            sharing: context.sharing.without_turns(),
            transactions: Some(Transactions {
                prewrites: memory.prewrites,
                spill: context.config.spill.clone(),
                old_values: true,
                two_way: false,
            }),
            sparse: catalog.has_job_queue,
            metrics: SourceMetrics::new(&metrics),
        };
        let switch = Span::with_prefix(&keys::job_table_switch());
        let mut span = keys::jobs();
        if catalog.has_job_queue {
            span.start = switch.start.clone();
        }
        let progress = Progress::new(span, from);
        let mut source =
            Source::new(context.client.clone(), context.clock.clone(), &progress, config);
        if catalog.has_job_queue {
            source.want([switch, keys::jobs()], from);
            source.want([], Ts::MAX);
        }
        let (outbox, sorted) = sink::channel(None);
        let requests = context.copy_requests.iter().filter(|request| request.ts > from);
        Self {
            subscription: JobSubscription {
                source,
                checkpointer: context.checkpointer.clone(),
                status: context.status.clone(),
            },
            sorter: SortStage {
                mode: Mode::Txn,
                spill: context.config.spill.clone(),
                sorting: memory.order,
                released: memory.released,
                sink: outbox,
                measure: false,
                metrics: SorterMetrics::new(&metrics),
            },
            sorted,
            reader: JobReader {
                client: context.client.clone(),
                catalog,
                pending: SchemaChange::default(),
                updates,
                is_leader,
                tables: context.config.tables.clone().expect("only a feed of tables follows DDL"),
                requests: requests.cloned().collect(),
            },
        }
    }

    /// Runs until `stop`. It fails only for the source's sake; a job that cannot be followed is an update.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self { mut subscription, sorter, sorted, reader } = self;
        let (commands, queue) = mpsc::unbounded_channel();
        let outcome = tokio::select! {
            outcome = subscription.run(&commands) => outcome,
            outcome = sorter.run(queue) => outcome.map_err(Error::from),
            () = reader.run(sorted) => Ok(()),
            () = stop.cancelled() => Ok(()),
        };
        subscription.source.close().await;
        outcome.map_err(|error| error.context("following DDL"))
    }
}

impl JobSubscription {
    async fn run(&mut self, sorter: &UnboundedSender<SortCommand>) -> Result<()> {
        let mut released = self.source.resolved();
        loop {
            self.source.step().await?;
            while let Some(event) = self.source.next_event() {
                match event {
                    Event::Changes(changes) => drop(sorter.send(SortCommand::Changes(changes))),
                    Event::SpilledPrewrites(command) => drop(sorter.send(command)),
                    Event::Scanned { .. } => self.checkpointer.note_scan(),
                    Event::Locked(Some(lock)) => self.status.set_lock(Some(lock)),
                    // The span's own source may still be held by one.
                    Event::Locked(None) => {}
                    Event::Rewound { .. } => {
                        return Err(Error::unavailable(
                            "the source sent a job below its own resolved ts; check its clocks",
                        ));
                    }
                }
            }
            if self.source.resolved() > released {
                released = self.source.resolved();
                let (barrier, _) = Barrier::new(released, released);
                let _ = sorter.send(SortCommand::Release(released, barrier));
            }
        }
    }
}

impl JobReader {
    async fn run(mut self, inbox: Inbox) {
        if let Err(error) = self.follow(inbox).await {
            let _ = self.updates.send(Err((self.pending.ts, error))).await;
            std::future::pending().await
        }
    }

    async fn follow(&mut self, mut inbox: Inbox) -> Result<()> {
        while let Some(input) = inbox.recv().await {
            match input {
                Input::Begin(_) | Input::Table(_) => {}
                Input::Barrier(barrier) => {
                    self.move_to(barrier.through).await?;
                    self.send().await;
                }
                Input::Changes(changes) => {
                    for change in &changes {
                        self.take(change.view()).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn take(&mut self, change: ChangeRef<'_>) -> Result<()> {
        self.move_to(change.ts).await?;
        if !keys::is_record(change.key) {
            return check_job_table_switch(change.value);
        }
        let Some(job) = spanfeed_tidb::DdlJob::advanced_by(change)? else { return Ok(()) };
        let snapshot = self.client.at(change.ts);
        let revived = job.revives();
        let copies_revived = revived.is_some() && self.catalog.copies_tables_of(&job);
        let stored = match self.catalog.key_to_read(&job) {
            Some(key) => read(&snapshot, key).await?,
            None => None,
        };
        let rewrite = self.catalog.apply(job, stored.as_deref(), &mut self.pending)?;
        let last = self.pending.ddls.last_mut().and_then(|(_, ddl)| ddl.change.as_mut());
        if self.is_leader
            && let Some(mut rewrite) = rewrite
            && let Some(change) = last
        {
            for span in rewrite.spans() {
                let mut rest = Some(span);
                while let Some(span) = rest
                    && rewrite.wants_more()
                {
                    rest =
                        scan_page(&snapshot, &span, |key, value| rewrite.take(key, value)).await?;
                }
            }
            rewrite.finish(change);
        }
        if let Some(db) = revived {
            load_tables(&snapshot, db, &mut self.catalog, &mut self.pending).await?;
            if copies_revived {
                self.catalog.join_tables_of(db, &mut self.pending)?;
            }
        }
        Ok(())
    }

    async fn move_to(&mut self, ts: Ts) -> Result<()> {
        while self.requests.first().is_some_and(|request| request.ts <= ts) {
            let request = self.requests.remove(0);
            self.begin_change(request.ts).await;
            self.begin_copy(&request)?;
        }
        self.begin_change(ts).await;
        Ok(())
    }

    async fn begin_change(&mut self, ts: Ts) {
        if ts > self.pending.ts && !self.pending.is_empty() {
            self.send().await;
        }
        self.pending.ts = ts;
    }

    fn begin_copy(&mut self, request: &CopyRequest) -> Result<()> {
        match &request.tables {
            RequestedTables::Named(names) => names
                .iter()
                .try_for_each(|(db, name)| self.catalog.recopy(db, name, &mut self.pending)),
            RequestedTables::AddedTo(_) => {
                let selection = self.tables.selection_at(&self.requests, request.ts)?;
                self.catalog.widen(selection, &mut self.pending)
            }
        }
    }

    async fn send(&mut self) {
        let _ = self.updates.send(Ok(std::mem::take(&mut self.pending))).await;
    }
}
