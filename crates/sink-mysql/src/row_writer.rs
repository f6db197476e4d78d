//! Gathers rows into windows, and writes each on several connections.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::try_join_all;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Ddl, PhysicalTable, Row};
use tokio::time::Instant;

use crate::atomic::AtomicWriter;
use crate::consistency::Atomicity;
use crate::errors::back_off;
use crate::keyless::Positions;
use crate::mapping::TableMapping;
use crate::statements::arrange;
use crate::transaction::{Writing, begin_and_write};
use crate::window::{Window, Write};

pub(crate) struct RowWriter {
    writing: Writing,
    has_position_tables: bool,
    /// By physical id. The target is asked about a table at its first row.
    tables: HashMap<i64, (Arc<PhysicalTable>, Arc<TableMapping>)>,
    window: Window,
    /// That of the last row.
    ts: Ts,
    /// `None` if the source's transactions may be split.
    atomic: Option<AtomicWriter>,
}

impl RowWriter {
    pub fn new(writing: Writing) -> Self {
        let atomic = (writing.atomicity != Atomicity::None)
            .then(|| AtomicWriter::new(writing.atomicity, writing.pool.server.workers));
        Self {
            writing,
            has_position_tables: false,
            tables: HashMap::default(),
            window: Window::default(),
            ts: Ts::ZERO,
            atomic,
        }
    }

    /// Returns whether all rows before this one have been committed meanwhile.
    pub async fn push(&mut self, row: Row) -> Result<bool> {
        let mapping = self.mapping(row.table()).await?;
        let mut has_committed = self.must_commit_before(&row);
        if has_committed {
            self.commit().await?;
        }
        self.ts = row.ts();
        self.window.push(mapping, row);
        if self.window.bytes + self.window.write_bytes >= self.writing.context.budget.limit() {
            let commits = !self.keeps_ts_whole();
            self.write(commits).await?;
            has_committed |= commits;
        }
        Ok(has_committed)
    }

    /// Under [`RowWriter::keeps_ts_whole`], only after the last row of a ts.
    pub async fn commit(&mut self) -> Result<()> {
        self.write(true).await
    }

    pub fn has_rows(&self) -> bool {
        !self.window.rows.is_empty()
    }

    /// Only under [`RowWriter::keeps_ts_whole`]. It frees the rows' memory.
    pub async fn write_uncommitted(&mut self) -> Result<()> {
        self.write(false).await
    }

    /// Forgets the rows that are not committed, and rolls back those that are written.
    pub fn abandon(&mut self) {
        *self = Self::new(self.writing.clone());
    }

    /// Whether the rows of the last one's ts must be committed together. A feed's first copy has one
    /// ts, and is no transaction.
    pub fn keeps_ts_whole(&self) -> bool {
        self.atomic.is_some() && self.ts != self.writing.context.copy_ts
    }

    /// A DDL can change the target's keys, and leave the source's schema as it was.
    pub fn forget_table_of(&mut self, ddl: &Ddl) {
        self.tables
            .retain(|_, (table, _)| table.schema.db != ddl.db || table.schema.name != ddl.table);
    }

    pub fn forget(&mut self, id: i64) {
        self.tables.remove(&id);
    }

    fn must_commit_before(&self, next: &Row) -> bool {
        let server = &self.writing.pool.server;
        let is_full = self.window.rows.len() >= server.workers * server.rows_per_worker;
        if next.ts() == self.ts {
            // An update of a unique value comes as a delete and an insert. The target's own columns
            // outlast that only if both are in one window.
            return is_full && !self.window.keeps_own_values && !self.keeps_ts_whole();
        }
        match &self.atomic {
            Some(atomic) => is_full || atomic.is_open() || !self.keeps_ts_whole(),
            None => is_full,
        }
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
        let mut failures = 0;
        let mapping = loop {
            match Box::pin(self.read_mapping(table)).await {
                Ok(mapping) => break Arc::new(mapping),
                Err(error) => back_off(error, &mut failures).await?,
            }
        };
        self.tables.insert(table.id, (table.clone(), mapping.clone()));
        Ok(mapping)
    }

    /// It also creates the tables of positions, if the table's rows need one.
    async fn read_mapping(&mut self, table: &PhysicalTable) -> Result<TableMapping> {
        let pool = &self.writing.pool;
        let mut connection = pool.take().await?;
        let mapping = TableMapping::read(&pool.server, &mut connection, &table.schema).await?;
        if (mapping.identity.is_empty() || self.atomic.is_some()) && !self.has_position_tables {
            Positions::create_tables(&pool.server, &mut connection).await?;
            self.has_position_tables = true;
        }
        pool.give_back(connection);
        Ok(mapping)
    }

    async fn write(&mut self, commits: bool) -> Result<()> {
        let is_whole = self.keeps_ts_whole();
        let window = std::mem::take(&mut self.window);
        let writing = &self.writing;
        let began = Instant::now();
        let _lease = writing.context.budget.lease(window.write_bytes);
        let count = window.rows.len();
        let bytes = window.bytes;
        match &mut self.atomic {
            Some(atomic) if is_whole => atomic.write(writing, window, commits).await?,
            _ => {
                let batches = window.partition(writing.pool.server.workers)?;
                let transactions = batches.into_iter().map(|it| write_batch(writing, arrange(it)));
                try_join_all(Vec::from_iter(transactions)).await?;
            }
        }
        writing.context.metrics.sent().add(count, bytes, began.elapsed());
        Ok(())
    }
}

async fn write_batch(writing: &Writing, mut writes: Vec<Write<'_>>) -> Result<()> {
    let Writing { pool, positions, context, .. } = writing;
    let mut failures = 0;
    loop {
        let attempt = async {
            let mut connection = pool.take().await?;
            let has_grown =
                begin_and_write(&pool.server, &mut connection, positions, &mut writes).await?;
            writing.commit(connection, has_grown).await
        };
        let Err(error) = attempt.await else { return Ok(()) };
        context.metrics.sent().count_error();
        back_off(error, &mut failures).await?;
    }
}
