//! The sink: from a feed's inputs to windows of rows, and DDL between them.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::{BoxFuture, try_join_all};
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, ErrorKind, KEPT_BUFFER_BYTES_MAX, Result, Ts};
use spanfeed_schema::{DdlEvent, PhysicalTable, Row, RowOp, TableEvent};
use spanfeed_sink::{Barrier, Capabilities, Context, Inbox, Input, Sink};
use tokio::time::Instant;

use crate::ddl::Ledger;
use crate::pool::Pool;
use crate::server::back_off;
use crate::shape::Shape;
use crate::statements::{arrange, statements};
use crate::window::{Window, Write};
use crate::{Server, computed, large_values, own_columns};

/// A row is held as values, as SQL that may be hex, and in the connection's buffer.
const COPIES: usize = 5;

struct MysqlSink {
    pool: Pool,
    context: Context,
    ledger: Ledger,
    /// Rows up to here are in the target, and may no longer fit its tables.
    floor: Option<Ts>,
    /// By physical id. The target is asked about a table at its first row.
    tables: HashMap<i64, (Arc<PhysicalTable>, Arc<Shape>)>,
    window: Window,
    /// They wait for the window.
    barriers: Vec<Barrier>,
}

impl Server {
    pub async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        let floor = self.last_ddl(&context.feed_id).await?;
        floor.inspect(|ts| {
            tracing::info!("the target has this feed's changes up to its DDL at ts {ts}")
        });
        Ok(Box::new(MysqlSink {
            pool: Pool::new(self.clone()),
            context: context.clone(),
            ledger: Ledger::new(context.feed_id.clone()),
            floor,
            tables: HashMap::default(),
            window: Window::default(),
            barriers: Vec::new(),
        }))
    }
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
        let shape = self.shape(row.table()).await?;
        if self.is_window_full(&row) {
            self.flush().await?;
        }
        self.window.bytes += row.size();
        self.window.keeps_own_values |= !shape.own.is_empty() && row.view().op() != RowOp::Insert;
        self.window.rows.push((shape, row));
        if COPIES * self.window.bytes >= self.context.budget.limit() {
            self.flush().await?;
        }
        Ok(())
    }

    async fn run_ddl(&mut self, event: &DdlEvent) -> Result<()> {
        self.flush().await?;
        let ddl = &event.ddl;
        let began = Instant::now();
        self.ledger.run(&self.pool, ddl, (event.ts, event.index)).await?;
        self.context.metrics.sent().add(1, ddl.query.len(), began.elapsed());
        // A DDL can change the target's keys, and leave the source's schema as it was.
        self.tables
            .retain(|_, (table, _)| table.schema.db != ddl.db || table.schema.name != ddl.table);
        Ok(())
    }

    /// An update of a unique value comes as a delete and an insert. The target's own columns outlast
    /// that only if both are in one window.
    fn is_window_full(&self, next: &Row) -> bool {
        let (window, server) = (&self.window, &self.pool.server);
        let is_within_transaction =
            window.rows.last().is_some_and(|(_, last)| last.ts() == next.ts());
        window.rows.len() >= server.workers * server.rows_per_worker
            && !(window.keeps_own_values && is_within_transaction)
    }

    async fn shape(&mut self, table: &Arc<PhysicalTable>) -> Result<Arc<Shape>> {
        if let Some((present, shape)) = self.tables.get_mut(&table.id) {
            if Arc::ptr_eq(present, table) {
                return Ok(shape.clone());
            }
            if present == table {
                *present = table.clone();
                return Ok(shape.clone());
            }
        }
        let shape = Arc::new(Box::pin(read_shape(&self.pool, table)).await?);
        self.tables.insert(table.id, (table.clone(), shape.clone()));
        Ok(shape)
    }

    async fn flush(&mut self) -> Result<()> {
        let (window, began) = (std::mem::take(&mut self.window), Instant::now());
        let _lease = self.context.budget.lease((COPIES - 1) * window.bytes);
        let shares = window.shares(self.pool.server.workers)?;
        let (pool, context) = (&self.pool, &self.context);
        let writes: Vec<_> =
            shares.into_iter().map(|writes| write(pool, context, arrange(writes))).collect();
        try_join_all(writes).await?;
        context.metrics.sent().add(window.rows.len(), window.bytes, began.elapsed());
        self.barriers.drain(..).for_each(Barrier::confirm);
        Ok(())
    }
}

async fn read_shape(pool: &Pool, table: &PhysicalTable) -> Result<Shape> {
    let mut failures = 0;
    loop {
        let attempt = async {
            let mut connection = pool.take().await?;
            let shape = Shape::read(&pool.server, &mut connection, &table.schema).await?;
            pool.give_back(connection);
            Ok(shape)
        };
        match attempt.await {
            Ok(shape) => return Ok(shape),
            Err(error) => back_off(error, &mut failures).await?,
        }
    }
}

async fn write(pool: &Pool, context: &Context, mut writes: Vec<Write<'_>>) -> Result<()> {
    let (server, mut failures) = (&pool.server, 0);
    loop {
        let attempt = async {
            let mut connection = pool.take().await?;
            server.within(server.call_timeout, connection.query_drop("BEGIN")).await?;
            server
                .within(server.call_timeout, own_columns::read(&mut connection, &mut writes))
                .await?;
            large_values::send(server, &mut connection, &mut writes).await?;
            let mut has_grown = writes.iter().any(|write| !write.sent_ahead.is_empty());
            for statement in statements(&writes) {
                has_grown |= statement.len() > KEPT_BUFFER_BYTES_MAX;
                let what = statement.split(" (").next().unwrap_or_default();
                server
                    .within(server.call_timeout, connection.query_drop(&statement))
                    .await
                    .map_err(|error| with_advice(error.context(what)))?;
            }
            computed::check(server, &mut connection, &writes).await?;
            // A statement can wait long for a lock. Only this last step makes it count.
            if context.writer.as_ref().is_some_and(|writer| !writer.fence.is_open()) {
                return Err(Error::invalid("the node's lease has run out"));
            }
            server.within(server.call_timeout, connection.query_drop("COMMIT")).await?;
            // A connection keeps a buffer as large as its longest statement, and its session keeps
            // its variables.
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

fn with_advice(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable => error,
        _ => Error::invalid(format!(
            "{error}. The source holds that row, so let the target's table take it too, such as by \
             a wider charset or one check fewer, and start again"
        )),
    }
}
