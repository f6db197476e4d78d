//! The sink: from a feed's inputs to windows of rows, and DDL between them.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::{BoxFuture, try_join_all};
use mysql_async::prelude::Queryable;
use spanfeed_core::{Change, Error, ErrorKind, KEPT_BUFFER_BYTES_MAX, Result, Ts};
use spanfeed_schema::{Ddl, TableSchema};
use spanfeed_sink::{Barrier, Capabilities, Context, Inbox, Input, Sink};
use spanfeed_tidb::stream::{Entry, no_heading};
use tokio::time::Instant;

use crate::ddl::Ledger;
use crate::pool::Pool;
use crate::server::back_off;
use crate::shape::Shape;
use crate::statements::{arrange, statements};
use crate::window::{Window, Write};
use crate::{Server, computed, large_values, own_columns};

/// A row is held as a change, as SQL that may be hex, and in the connection's buffer.
const COPIES: usize = 5;

struct MysqlSink {
    pool: Pool,
    context: Context,
    ledger: Ledger,
    /// Rows up to here are in the target, and may no longer fit its tables.
    floor: Option<Ts>,
    /// By physical id. The target is asked about a table at its first row.
    tables: HashMap<i64, (TableSchema, Option<Arc<Shape>>)>,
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
                        Input::Changes(changes) => {
                            for change in changes {
                                self.take(change).await?;
                            }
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
    async fn take(&mut self, change: Change) -> Result<()> {
        match Entry::of(change.key()) {
            Entry::Heading(id) => {
                let Some(table) = TableSchema::from_heading(change.value())? else {
                    self.tables.remove(&id);
                    return Ok(());
                };
                if self.tables.get(&id).is_none_or(|(known, _)| *known != table) {
                    self.tables.insert(id, (table, None));
                }
            }
            Entry::Ddl(place) => {
                self.flush().await?;
                let (ddl, began) = (Ddl::decode(change.value())?, Instant::now());
                self.ledger.run(&self.pool, &ddl, (change.ts(), place)).await?;
                self.context.metrics.sent().add(1, ddl.query.len(), began.elapsed());
                // A DDL can change the target's keys and no heading.
                self.tables
                    .values_mut()
                    .filter(|(table, _)| table.db == ddl.db && table.name == ddl.table)
                    .for_each(|(_, shape)| *shape = None);
            }
            Entry::Row(_) if Some(change.ts()) <= self.floor => {}
            Entry::Row(id) => {
                let shape = self.shape(id).await?;
                if self.is_window_full(&change) {
                    self.flush().await?;
                }
                self.window.bytes += change.size();
                self.window.keeps_own_values |=
                    !shape.own.is_empty() && !change.view().old_value.is_empty();
                self.window.changes.push((shape, change));
                if COPIES * self.window.bytes >= self.context.budget.limit() {
                    self.flush().await?;
                }
            }
        }
        Ok(())
    }

    /// An update of a unique value comes as a delete and an insert. The target's own columns outlast
    /// that only if both are in one window.
    fn is_window_full(&self, next: &Change) -> bool {
        let (window, server) = (&self.window, &self.pool.server);
        let is_within_transaction =
            window.changes.last().is_some_and(|(_, last)| last.ts() == next.ts());
        window.changes.len() >= server.workers * server.rows_per_worker
            && !(window.keeps_own_values && is_within_transaction)
    }

    async fn shape(&mut self, id: i64) -> Result<Arc<Shape>> {
        let (table, shape) = self.tables.get_mut(&id).ok_or_else(|| no_heading(id))?;
        let mut failures = 0;
        loop {
            if let Some(shape) = shape {
                return Ok(shape.clone());
            }
            let read = async {
                let mut connection = self.pool.take().await?;
                *shape = Some(Shape::read(&self.pool.server, &mut connection, table).await?.into());
                self.pool.give_back(connection);
                Ok(())
            };
            if let Err(error) = read.await {
                back_off(error, &mut failures).await?;
            }
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let (window, began) = (std::mem::take(&mut self.window), Instant::now());
        let _lease = self.context.budget.lease((COPIES - 1) * window.bytes);
        let shares = window.shares(self.pool.server.workers)?;
        let (pool, context) = (&self.pool, &self.context);
        let writes: Vec<_> =
            shares.into_iter().map(|writes| write(pool, context, arrange(writes))).collect();
        try_join_all(writes).await?;
        context.metrics.sent().add(window.changes.len(), window.bytes, began.elapsed());
        self.barriers.drain(..).for_each(Barrier::confirm);
        Ok(())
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
