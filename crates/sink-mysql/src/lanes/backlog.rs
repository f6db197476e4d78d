//! What a held table has yet to be given, in order. Its rows wait on disk.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_core::{BatchBuilder, Result, Ts};
use spanfeed_order::{Spill, Spool};
use spanfeed_schema::{Ddl, PhysicalTable, Row};
use spanfeed_tidb::keys;

use crate::ddl::{DdlJournal, DdlPlace};
use crate::row_writer::RowWriter;
use crate::transaction::Writing;

const BATCH_BYTES: usize = 128 << 10;
/// All tables wait while so few rows are written, or a busy table would never catch up.
const FEW_ROWS_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Backlog(VecDeque<Job>);

pub(super) enum Job {
    Ddl(Box<Ddl>, DdlPlace),
    Rows(Box<SpooledRows>),
}

pub(super) struct SpooledRows {
    spool: Spool,
    /// By physical id.
    tables: HashMap<i64, Arc<PhysicalTable>>,
    count: usize,
    last_ts: Ts,
}

impl Backlog {
    pub fn push_ddl(&mut self, ddl: &Ddl, at: DdlPlace) {
        self.0.push_back(Job::Ddl(Box::new(ddl.clone()), at));
    }

    pub fn push_row(&mut self, row: &Row, spill: &Spill) -> Result<()> {
        let table = row.table();
        // A job commits, so it must end between two transactions. There a schema changes for all partitions.
        let fits = |rows: &SpooledRows| {
            let known = rows.tables.get(&table.id).or_else(|| rows.tables.values().next());
            known.is_none_or(|it| Arc::ptr_eq(it, table) || it.schema == table.schema)
        };
        if !matches!(self.0.back(), Some(Job::Rows(rows)) if fits(rows)) {
            self.0.push_back(Job::Rows(Box::new(SpooledRows {
                spool: Spool::new(spill.clone()),
                tables: HashMap::default(),
                count: 0,
                last_ts: Ts::ZERO,
            })));
        }
        let Some(Job::Rows(rows)) = self.0.back_mut() else { unreachable!("one has been added") };
        rows.tables.insert(table.id, table.clone());
        rows.count += 1;
        rows.last_ts = row.ts();
        Ok(rows.spool.push(&row.view().pack())?)
    }

    /// Whether a row at `ts` would go on with a transaction that it has begun.
    pub fn continues(&self, ts: Ts) -> bool {
        matches!(self.0.back(), Some(Job::Rows(rows)) if rows.last_ts == ts)
    }

    pub fn has_only_few_rows(&self) -> bool {
        self.len() == 1 && matches!(&self.0[0], Job::Rows(rows) if rows.count <= FEW_ROWS_MAX)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn pop(&mut self) -> Option<Job> {
        self.0.pop_front()
    }
}

impl Job {
    pub async fn run(self, writing: Writing, journal: DdlJournal) -> Result<()> {
        match self {
            Self::Ddl(ddl, at) => journal.run(&writing, &ddl, at).await,
            Self::Rows(rows) => rows.write(writing).await,
        }
    }
}

impl SpooledRows {
    async fn write(mut self, writing: Writing) -> Result<()> {
        let budget = writing.context.budget.clone();
        let mut writer = RowWriter::new(writing);
        let mut batch = BatchBuilder::default();
        let mut has_more = true;
        while has_more {
            while has_more && batch.cost() < BATCH_BYTES {
                has_more = self.spool.pop(|packed| batch.push(packed))?;
            }
            for packed in batch.finish(&budget) {
                let id = keys::table_id(packed.key()).expect("a feed's rows have record keys");
                writer.push(Row::unpack(self.tables[&id].clone(), packed)).await?;
            }
        }
        writer.commit().await
    }
}
