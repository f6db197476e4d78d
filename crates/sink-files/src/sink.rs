//! The sink of one span. It gathers rows, and decides when they are written.

use std::sync::Arc;

use futures::future::BoxFuture;
use spanfeed_core::{Budget, Error, Result, Ts};
use spanfeed_schema::{Row, RowValues, TableEvent};
use spanfeed_sink::{Barrier, Capabilities, Context, Inbox, Input, Sink};
use spanfeed_storage::Storage;
use spanfeed_tidb::keys;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::{Instant, sleep_until};

use crate::batch::Batch;
use crate::owner::Owner;
use crate::settings::Settings;
use crate::writer::{Job, Writer};

pub(crate) struct FilesSink {
    pub settings: Arc<Settings>,
    pub root: Storage,
    pub owner: Owner,
    pub context: Context,
}

struct Intake<'a> {
    settings: &'a Settings,
    budget: Budget,
    batch: Batch<'a>,
    /// When the batch is to be written, if it has rows.
    due: Instant,
    /// The newest that waits for the batch.
    barrier: Option<Barrier>,
    /// A DDL has come since the last barrier.
    has_new_ddl: bool,
    /// Rows of a snapshot have come since the last barrier that had a ts.
    has_copied_rows: bool,
    jobs: Sender<Job>,
}

impl Sink for FilesSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            // Subranges of a backlog would put a table's rows out of the order of their ts.
            whole_span: true,
            needs_whole_tables: true,
            flush_interval: self.settings.flush_interval,
            ..Capabilities::default()
        }
    }

    /// No task that writes is spawned, so all stops when the node's fence closes.
    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let Self { settings, root, owner, context } = &*self;
            // Only now is the feed's id stored, so that a restart will know the folder for its own.
            owner.claim(root, &*context.pins).await?;
            let (jobs, queue) = mpsc::channel(1);
            let intake = Intake {
                settings,
                budget: context.budget.clone(),
                batch: Batch::new(settings, context.budget.clone()),
                due: Instant::now(),
                barrier: None,
                has_new_ddl: false,
                has_copied_rows: false,
                jobs,
            };
            let writing = async {
                let writer = Writer::new(settings, root, context).await?;
                tokio::try_join!(writer.run(queue), intake.run(inbox)).map(drop)
            };
            let is_leader = context.span.contains(&keys::ddl().start);
            let Some(expiry) = settings.expiry.as_ref().filter(|_| is_leader) else {
                return writing.await;
            };
            tokio::select! {
                outcome = writing => outcome,
                never = expiry.run(root, settings, context) => match never {},
            }
        })
    }
}

impl Intake<'_> {
    async fn run(mut self, mut inbox: Inbox) -> Result<()> {
        loop {
            // While the writer is behind, files grow instead of queuing.
            let can_flush = async {
                sleep_until(self.due).await;
                drop(self.jobs.reserve().await);
            };
            let input = tokio::select! {
                biased;
                () = can_flush, if !self.batch.is_empty() => {
                    self.flush().await?;
                    continue;
                }
                input = inbox.recv() => input,
            };
            match input {
                None => return Ok(()),
                Some(input) => self.take(input).await?,
            }
        }
    }

    async fn take(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Begin(_) => self.end_versions().await,
            Input::Table(TableEvent::Rows(rows)) => self.take_rows(&rows).await,
            Input::Table(TableEvent::Ddl(event)) => {
                self.has_new_ddl = true;
                if event.ddl.is_quiet {
                    return Ok(());
                }
                self.end_versions().await?;
                self.send(Job::Ddl(event)).await
            }
            Input::Table(TableEvent::Added(_) | TableEvent::Dropped(_)) => Ok(()),
            Input::Barrier(barrier) => self.take_barrier(barrier).await,
            Input::Changes(_) => Err(Error::invalid("files take only tables")),
        }
    }

    async fn take_rows(&mut self, rows: &[Row]) -> Result<()> {
        let mut values = RowValues::default();
        for row in rows {
            if self.batch.is_empty() {
                self.due = Instant::now() + self.settings.flush_interval;
            }
            values.read(row.view());
            self.has_copied_rows |= values.is_copied;
            if let Some(finished) = self.batch.push(row.table(), &values)? {
                self.send(Job::Files(vec![finished])).await?;
            }
            // One half of the memory is filled while the other is written.
            if self.batch.memory_bytes() >= self.budget.limit() / 2 {
                self.flush().await?;
            }
            if self.budget.is_full() {
                self.budget.room().await;
            }
        }
        Ok(())
    }

    async fn take_barrier(&mut self, barrier: Barrier) -> Result<()> {
        // The last barrier proves no progress, so it cannot answer for an earlier one.
        if barrier.last {
            self.flush().await?;
        }
        // Other spans wait for the checkpoint after a DDL, and a copy's next step for that of its last.
        let ends_snapshot =
            barrier.through != Ts::ZERO && std::mem::take(&mut self.has_copied_rows);
        let is_copying = ends_snapshot || !barrier.copy_periods.is_empty();
        let is_awaited = barrier.last || self.has_new_ddl || is_copying;
        let is_before_ddl = barrier.pause;
        self.has_new_ddl = false;
        if let Some(earlier) = self.barrier.replace(barrier) {
            earlier.waive();
        }
        if is_before_ddl {
            return self.end_versions().await;
        }
        if is_awaited || self.batch.is_empty() {
            return self.flush().await;
        }
        Ok(())
    }

    /// Any table may have a new version from here on. Only the span that sends DDL knows which.
    async fn end_versions(&mut self) -> Result<()> {
        self.flush().await?;
        self.send(Job::ForgetVersions).await
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            let files = self.batch.take_files();
            self.send(Job::Files(files)).await?;
        }
        match self.barrier.take() {
            Some(barrier) => self.send(Job::Barrier(barrier)).await,
            None => Ok(()),
        }
    }

    async fn send(&mut self, job: Job) -> Result<()> {
        self.jobs.send(job).await.map_err(|_| Error::unavailable("the writer of files has stopped"))
    }
}
