//! The sink: from a feed's inputs to windows of rows, and DDL between them.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::{BoxFuture, try_join_all};
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{DdlEvent, PhysicalTable, Row, TableEvent};
use spanfeed_sink::{Barrier, Capabilities, Context, Inbox, Input, Sink};
use tokio::time::Instant;

use crate::ddl::DdlJournal;
use crate::errors::back_off;
use crate::keyless::Positions;
use crate::mapping::TableMapping;
use crate::pool::Pool;
use crate::server::Server;
use crate::statements::arrange;
use crate::transaction::begin_and_write;
use crate::window::{Window, Write};

pub(crate) struct MysqlSink {
    pool: Pool,
    context: Context,
    journal: DdlJournal,
    positions: Positions,
    has_position_tables: bool,
    /// Rows up to here are in the target, and may no longer fit its tables.
    floor: Option<Ts>,
    /// By physical id. The target is asked about a table at its first row.
    tables: HashMap<i64, (Arc<PhysicalTable>, Arc<TableMapping>)>,
    window: Window,
    /// They wait for the window.
    barriers: Vec<Barrier>,
}

impl Sink for MysqlSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            // A window is only as large as the backlog.
            while let Some(first) = inbox.recv().await {
                let mut next = Some(first);
                while let Some(input) = next {
                    match input {
                        Input::Begin(_) => {}
                        Input::Barrier(barrier) => self.barriers.push(barrier),
                        Input::Table(event) => self.take(event).await?,
                        Input::Changes(_) => {
                            unreachable!("only a feed of tables is given this sink")
                        }
                    }
                    next = inbox.try_recv();
                }
                self.flush().await?;
            }
            Ok(())
        })
    }
}

impl MysqlSink {
    pub async fn open(server: &Server, context: &Context) -> Result<Self> {
        let journal = DdlJournal::new(&context.feed_id);
        let floor = journal.last_ddl(server).await?;
        if let Some(ts) = floor {
            tracing::info!("the target has this feed's changes up to its DDL at ts {ts}");
        }
        Ok(Self {
            pool: Pool::new(server.clone()),
            context: context.clone(),
            journal,
            positions: Positions::of_sink(context),
            has_position_tables: false,
            floor,
            tables: HashMap::default(),
            window: Window::default(),
            barriers: Vec::new(),
        })
    }

    async fn take(&mut self, event: TableEvent) -> Result<()> {
        match event {
            TableEvent::Rows(rows) => {
                for row in rows {
                    self.take_row(row).await?;
                }
            }
            TableEvent::Ddl(event) => self.run_ddl(&event).await?,
            TableEvent::Added(_) => {}
            TableEvent::Dropped(ids) => {
                for id in ids {
                    self.tables.remove(&id);
                }
            }
        }
        Ok(())
    }

    async fn take_row(&mut self, row: Row) -> Result<()> {
        if Some(row.ts()) <= self.floor {
            return Ok(());
        }
        let mapping = self.mapping(row.table()).await?;
        if self.is_window_full(&row) {
            self.flush().await?;
        }
        self.window.push(mapping, row);
        if self.window.bytes + self.window.write_bytes >= self.context.budget.limit() {
            self.flush().await?;
        }
        Ok(())
    }

    async fn run_ddl(&mut self, event: &DdlEvent) -> Result<()> {
        self.flush().await?;
        let ddl = &event.ddl;
        let began = Instant::now();
        self.journal.run(&self.pool, ddl, (event.ts, event.index)).await?;
        self.context.metrics.sent().add(1, ddl.query.len(), began.elapsed());
        // A DDL can change the target's keys, and leave the source's schema as it was.
        self.tables
            .retain(|_, (table, _)| table.schema.db != ddl.db || table.schema.name != ddl.table);
        Ok(())
    }

    /// An update of a unique value comes as a delete and an insert. The target's own columns outlast
    /// that only if both are in one window.
    fn is_window_full(&self, next: &Row) -> bool {
        let window = &self.window;
        let server = &self.pool.server;
        let is_within_transaction =
            window.rows.last().is_some_and(|(_, last)| last.ts() == next.ts());
        window.rows.len() >= server.workers * server.rows_per_worker
            && !(window.keeps_own_values && is_within_transaction)
    }

    async fn mapping(&mut self, table: &Arc<PhysicalTable>) -> Result<Arc<TableMapping>> {
        if let Some((present, mapping)) = self.tables.get_mut(&table.id) {
            if Arc::ptr_eq(present, table) {
                return Ok(mapping.clone());
            }
            if present == table {
                *present = table.clone();
                return Ok(mapping.clone());
            }
        }
        let mapping =
            Arc::new(Box::pin(read_mapping(&self.pool, table, self.has_position_tables)).await?);
        self.has_position_tables |= mapping.identity.is_empty();
        self.tables.insert(table.id, (table.clone(), mapping.clone()));
        Ok(mapping)
    }

    async fn flush(&mut self) -> Result<()> {
        let window = std::mem::take(&mut self.window);
        let began = Instant::now();
        let _lease = self.context.budget.lease(window.write_bytes);
        let batches = window.partition(self.pool.server.workers)?;
        let transactions: Vec<_> = batches
            .into_iter()
            .map(|batch| write(&self.pool, &self.context, &self.positions, arrange(batch)))
            .collect();
        try_join_all(transactions).await?;
        self.context.metrics.sent().add(window.rows.len(), window.bytes, began.elapsed());
        self.barriers.drain(..).for_each(Barrier::confirm);
        Ok(())
    }
}

/// For a table without a key, it also creates the tables of positions.
async fn read_mapping(
    pool: &Pool,
    table: &PhysicalTable,
    has_position_tables: bool,
) -> Result<TableMapping> {
    let mut failures = 0;
    loop {
        let attempt = async {
            let mut connection = pool.take().await?;
            let mapping = TableMapping::read(&pool.server, &mut connection, &table.schema).await?;
            if mapping.identity.is_empty() && !has_position_tables {
                Positions::create_tables(&pool.server, &mut connection).await?;
            }
            pool.give_back(connection);
            Ok(mapping)
        };
        match attempt.await {
            Ok(mapping) => return Ok(mapping),
            Err(error) => back_off(error, &mut failures).await?,
        }
    }
}

async fn write(
    pool: &Pool,
    context: &Context,
    positions: &Positions,
    mut writes: Vec<Write<'_>>,
) -> Result<()> {
    let server = &pool.server;
    let mut failures = 0;
    loop {
        let attempt = async {
            let mut connection = pool.take().await?;
            let has_grown =
                begin_and_write(server, &mut connection, positions, &mut writes).await?;
            // A statement can wait long for a lock. Only this last step makes it count.
            if context.writer.as_ref().is_some_and(|writer| !writer.fence.is_open()) {
                return Err(Error::invalid("the node's lease has run out"));
            }
            server.within(server.call_timeout, connection.query_drop("COMMIT")).await?;
            if !has_grown {
                pool.give_back(connection);
            }
            Ok(())
        };
        let Err(error) = attempt.await else { return Ok(()) };
        context.metrics.sent().count_error();
        back_off(error, &mut failures).await?;
    }
}
