//! The sink: gives a feed's rows to the row writer, its DDL to the lanes, and answers its barriers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::definition::Occasion;
use spanfeed_schema::{DdlEvent, Row, TableEvent};
use spanfeed_sink::{Barrier, Capabilities, Context, Inbox, Input, Sink};
use tokio::time::sleep;

use crate::atomic::forget_other_positions;
use crate::consistency::Consistency;
use crate::keyless::Positions;
use crate::lanes::Lanes;
use crate::pool::Pool;
use crate::row_writer::RowWriter;
use crate::server::Server;
use crate::sync_points::SyncPoints;
use crate::transaction::Writing;

/// So long the rows of half a transaction are kept. The rest may be waiting for their memory.
const ROWS_PATIENCE: Duration = Duration::from_millis(2);

pub(crate) struct MysqlSink {
    pool: Arc<Pool>,
    writer: RowWriter,
    lanes: Lanes,
    sync_points: Option<SyncPoints>,
    /// They wait for the writer's rows, and for the tables that are held.
    barriers: Vec<Barrier>,
    /// More rows of the last one's ts may follow.
    is_mid_transaction: bool,
}

impl Sink for MysqlSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            if self.lanes.ask_for_merge_if_behind() {
                while inbox.recv().await.is_some() {}
                return Ok(());
            }
            loop {
                tokio::select! {
                    input = inbox.recv() => match input {
                        Some(input) => self.take_backlog(input, &mut inbox).await?,
                        None => return Ok(()),
                    },
                    done = self.lanes.next_done(), if !self.is_mid_transaction => {
                        self.lanes.go_on(done?).await?;
                    }
                    () = sleep(ROWS_PATIENCE), if self.must_stay_open() && self.writer.has_rows() => {
                        self.writer.write_uncommitted().await?;
                    }
                }
                if !self.must_stay_open() {
                    self.commit().await?;
                }
            }
        })
    }
}

impl MysqlSink {
    pub async fn open(
        server: &Server,
        consistency: Consistency,
        context: &Context,
    ) -> Result<Self> {
        let pool = Arc::new(Pool::new(server.clone()));
        let writing = Writing {
            pool: pool.clone(),
            context: context.clone(),
            positions: Positions::of_sink(context),
            atomicity: consistency.atomicity,
        };
        forget_other_positions(&writing).await?;
        let sync_points = consistency.sync_points.zip(context.clock.as_ref());
        Ok(Self {
            pool,
            lanes: Lanes::open(writing.clone()).await?,
            writer: RowWriter::new(writing),
            sync_points: sync_points.map(|(settings, clock)| {
                SyncPoints::new(settings, &context.feed_name, clock.now())
            }),
            barriers: Vec::new(),
            is_mid_transaction: false,
        })
    }

    /// Whether a commit now could split a transaction that must stay whole.
    fn must_stay_open(&self) -> bool {
        self.is_mid_transaction && self.writer.keeps_ts_whole()
    }

    /// A window is only as large as the backlog.
    async fn take_backlog(&mut self, first: Input, inbox: &mut Inbox) -> Result<()> {
        let mut next = Some(first);
        while let Some(input) = next {
            match input {
                Input::Begin(_) | Input::Table(TableEvent::Added(_)) => {}
                Input::Barrier(barrier) => self.take_barrier(barrier).await?,
                Input::Table(TableEvent::Rows(rows)) => {
                    for row in rows {
                        self.take_row(row).await?;
                    }
                }
                Input::Table(TableEvent::Ddl(event)) => self.take_ddl(&event).await?,
                Input::Table(TableEvent::Dropped(ids)) => {
                    ids.into_iter().for_each(|id| self.writer.forget(id));
                }
                Input::Changes(_) => unreachable!("only a feed of tables is given this sink"),
            }
            next = inbox.try_recv();
        }
        Ok(())
    }

    async fn take_row(&mut self, row: Row) -> Result<()> {
        self.pass(row.ts().previous()).await?;
        self.is_mid_transaction = true;
        if let Some(row) = self.lanes.route(row).await?
            && self.writer.push(row).await?
        {
            self.answer_barriers().await?;
        }
        Ok(())
    }

    async fn take_ddl(&mut self, event: &DdlEvent) -> Result<()> {
        if event.ddl.occasion() == Some(Occasion::CopyEnd) {
            return Ok(());
        }
        self.pass(event.ts.previous()).await?;
        if let Some(sync_points) = &mut self.sync_points
            && event.ddl.begins_copy()
        {
            sync_points.note_copy();
        }
        self.is_mid_transaction = false;
        self.commit().await?;
        self.writer.forget_table_of(&event.ddl);
        self.lanes.run(event).await
    }

    async fn take_barrier(&mut self, barrier: Barrier) -> Result<()> {
        self.pass(barrier.through).await?;
        if let Some(sync_points) = &mut self.sync_points {
            sync_points.note_barrier(&barrier);
        }
        if barrier.last && self.must_stay_open() {
            // The delivery has been broken off, perhaps inside a transaction.
            self.writer.abandon();
        }
        self.is_mid_transaction = false;
        self.barriers.push(barrier);
        // The inbox of a busy feed is never empty.
        while let Some(done) = self.lanes.try_next_done()? {
            self.lanes.go_on(done).await?;
        }
        if self.writer.keeps_ts_whole() || self.lanes.is_holding() {
            self.commit().await?;
        }
        Ok(())
    }

    /// Every change up to `ts` has been taken, and no later one.
    #[inline]
    async fn pass(&mut self, ts: Ts) -> Result<()> {
        if let Some(sync_points) = &mut self.sync_points
            && let Some(point) = sync_points.pass(ts)
            && !self.lanes.is_holding()
        {
            self.writer.commit().await?;
            Box::pin(sync_points.record(&self.pool, point)).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.writer.commit().await?;
        self.answer_barriers().await
    }

    /// The writer must have committed all rows before them.
    async fn answer_barriers(&mut self) -> Result<()> {
        let Some(through) = self.barriers.iter().map(|barrier| barrier.through).max() else {
            return Ok(());
        };
        self.lanes.note_written(through).await?;
        if self.lanes.is_holding() {
            let newest = self.barriers.len() - 1;
            self.barriers.drain(..newest).for_each(Barrier::waive);
        } else {
            self.barriers.drain(..).for_each(Barrier::confirm);
        }
        Ok(())
    }
}
