//! Follows TiDB's DDL jobs, and keeps a catalog up to date with them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{ChangeRef, Error, Filter, Mode, Progress, Result, Span, Ts};
use spanfeed_order::{Job, SorterMetrics, Stage};
use spanfeed_sink::{self as sink, Barrier, Delivery, Inbox, Input};
use spanfeed_source::{Config, Event, Source, SourceMetrics, Transactions};
use spanfeed_tidb::{Catalog, SchemaChange, keys};
use spanfeed_tikv::Client;
use tokio::sync::mpsc::{self, Sender, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::schema::{check_job_table_switch, load_tables, read, scan_page};
use crate::feed::Running;
use crate::{Memory, Status};

/// Beyond the span's own budget. Jobs are few, and a backlog of them waits on disk.
const MEMORY_BYTES: usize = 4 << 20;

/// In ts order. A step that holds nothing says only that no job up to its ts is still to come.
pub(super) type Update = Result<SchemaChange, (Ts, Error)>;

struct Reader {
    client: Client,
    catalog: Catalog,
    step: SchemaChange,
    updates: Sender<Update>,
    /// Its span sends the DDL.
    leads: bool,
}

/// Runs until `stop`. It fails only for the source's sake; a job that cannot be followed is an update.
pub(super) fn follow(
    feed: &Running,
    catalog: Catalog,
    from: Ts,
    leads: bool,
    updates: Sender<Update>,
    stop: CancellationToken,
) -> impl Future<Output = Result<()>> + use<> {
    let (memory, metrics) =
        (Memory::new(MEMORY_BYTES, Mode::Txn, Delivery::Ordered), Metrics::new("jobs"));
    let (spill, (outbox, inbox), (jobs, queue)) =
        (feed.spec.spill.clone(), sink::channel(None), mpsc::unbounded_channel());
    let config = Config {
        start_ts: from,
        target_ts: feed.spec.target_ts,
        filter: Filter::of_keys(|key| keys::is_record(key) || key == keys::job_table_switch()),
        changes: memory.changes,
        window: None,
        sharing: feed.sharing.without_turns(),
        transactions: Some(Transactions {
            prewrites: memory.prewrites,
            spill: spill.clone(),
            old_values: true,
            two_way: false,
        }),
        sparse: catalog.has_job_queue,
        metrics: SourceMetrics::new(&metrics),
    };
    let stage = Stage {
        mode: Mode::Txn,
        parted: Arc::default(),
        spill,
        sorting: memory.order,
        released: memory.released,
        sink: outbox,
        measure: false,
        metrics: SorterMetrics::new(&metrics),
    };
    let switch = Span::with_prefix(&keys::job_table_switch());
    let mut span = keys::jobs();
    if catalog.has_job_queue {
        span.start = switch.start.clone();
    }
    let mut source =
        Source::new(feed.client.clone(), feed.clock.clone(), &Progress::new(span, from), config);
    if catalog.has_job_queue {
        source.want([switch, keys::jobs()], from);
        source.want([], Ts::MAX);
    }
    let reader = Reader {
        client: feed.client.clone(),
        catalog,
        step: SchemaChange::default(),
        updates,
        leads,
    };
    let (scanned, status) = (feed.scanned.clone(), feed.status.clone());
    async move {
        let outcome = tokio::select! {
            outcome = subscribe(&mut source, &jobs, &scanned, &status) => outcome,
            outcome = stage.run(queue) => outcome.map_err(Error::from),
            () = reader.run(inbox) => Ok(()),
            () = stop.cancelled() => Ok(()),
        };
        source.close().await;
        outcome.map_err(|error| error.context("following DDL"))
    }
}

async fn subscribe(
    source: &mut Source,
    jobs: &UnboundedSender<Job>,
    scanned: &AtomicBool,
    status: &Status,
) -> Result<()> {
    let mut marked = source.resolved();
    loop {
        source.step().await?;
        while let Some(event) = source.next_event() {
            match event {
                Event::Changes(changes) => drop(jobs.send(Job::Changes(changes))),
                Event::Shelf(job) => drop(jobs.send(job)),
                Event::Scanned { .. } => scanned.store(true, Ordering::SeqCst),
                Event::Locked(lock) => {
                    lock.into_iter().for_each(|lock| status.set_lock(Some(lock)))
                }
                Event::Rewound { .. } => {
                    return Err(Error::unavailable(
                        "the source sent a job below its own resolved ts; check its clocks",
                    ));
                }
            }
        }
        if source.resolved() > marked {
            marked = source.resolved();
            let _ = jobs.send(Job::Release(marked, Barrier::new(marked, marked).0));
        }
    }
}

impl Reader {
    async fn run(mut self, mut inbox: Inbox) {
        while let Some(input) = inbox.recv().await {
            match input {
                Input::Begin(_) | Input::Table(_) => {}
                Input::Barrier(barrier) => {
                    self.move_to(barrier.through).await;
                    self.send().await;
                }
                Input::Changes(changes) => {
                    for change in &changes {
                        if let Err(error) = self.take(change.view()).await {
                            let _ = self.updates.send(Err((change.ts(), error))).await;
                            return std::future::pending().await;
                        }
                    }
                }
            }
        }
    }

    async fn take(&mut self, change: ChangeRef<'_>) -> Result<()> {
        self.move_to(change.ts).await;
        if !keys::is_record(change.key) {
            return check_job_table_switch(change.value);
        }
        let Some(job) = spanfeed_tidb::Job::advanced_by(change)? else { return Ok(()) };
        let (snapshot, revived) = (self.client.at(change.ts), job.revives());
        let stored = match self.catalog.key_to_read(&job) {
            Some(key) => read(&snapshot, key).await?,
            None => None,
        };
        let rewrite = self.catalog.apply(job, stored.as_deref(), &mut self.step)?;
        let last = self.step.ddls.last_mut().and_then(|(_, ddl)| ddl.change.as_mut());
        if let (Some(mut rewrite), Some(change), true) = (rewrite, last, self.leads) {
            for span in rewrite.spans() {
                let mut rest = Some(span);
                while let Some(span) = rest.filter(|_| rewrite.wants_more()) {
                    rest =
                        scan_page(&snapshot, &span, |key, value| rewrite.take(key, value)).await?;
                }
            }
            rewrite.finish(change);
        }
        if let Some(db) = revived {
            tracing::warn!(db, "a dropped database is back; only its later rows are replicated");
            load_tables(&snapshot, db, &mut self.catalog, &mut self.step).await?;
        }
        Ok(())
    }

    async fn move_to(&mut self, ts: Ts) {
        if ts > self.step.ts && !(self.step.ddls.is_empty() && self.step.tables.is_empty()) {
            self.send().await;
        }
        self.step.ts = ts;
    }

    async fn send(&mut self) {
        let _ = self.updates.send(Ok(std::mem::take(&mut self.step))).await;
    }
}
