//! Puts rows and DDL that come from Kafka, or from TiCDC's redo log, in order for a sink.

use std::collections::BTreeMap;

use foldhash::HashMap;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Error, Mode, Result, Ts};
use spanfeed_order::{Job, SorterMetrics, Spill, Stage};
use spanfeed_sink::{Barrier, Input, Outbox, Receipt};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::{keys, stream};
use spanfeed_schema::{Ddl, TableSchema};

const BATCH_BYTES: usize = 128 << 10;
/// The sorter orders the changes of one ts by their start ts, so these stand in for it.
const DELETES: Ts = Ts(1);
const UPDATES: Ts = Ts(2);
const INSERTS: Ts = Ts(3);
const DDLS: Ts = Ts(4);

pub struct RowSorter {
    jobs: UnboundedSender<Job>,
    sink: Outbox,
    budget: Budget,
    batch: BatchBuilder,
    /// Each shape has an id of its own for good, so its heading need not wait for its rows.
    ids: HashMap<TableSchema, i64>,
    rows: i64,
    /// Those not released yet, for finding repeats.
    ddls: BTreeMap<Ts, Vec<Ddl>>,
}

impl RowSorter {
    /// The work sorts, and must run for as long as the gatherer is used.
    pub fn new(
        sink: Outbox,
        memory_bytes: usize,
        spill: Spill,
    ) -> (Self, impl Future<Output = Result<()>>) {
        let stage = Stage {
            mode: Mode::Txn,
            parted: Default::default(),
            spill,
            sorting: Budget::new(memory_bytes / 2),
            released: Budget::new(memory_bytes / 4),
            sink: sink.clone(),
            measure: false,
            metrics: SorterMetrics::new(&Metrics::new("gatherer")),
        };
        sink.send(Input::Begin(keys::all()));
        let ((jobs, queue), budget) = (mpsc::unbounded_channel(), Budget::new(memory_bytes / 4));
        let (batch, ids, ddls) = Default::default();
        let work = async { stage.run(queue).await.map_err(Error::from) };
        (Self { jobs, sink, budget, batch, ids, rows: 0, ddls }, work)
    }

    /// Wait for room in it before adding more.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn add_row(&mut self, table: &TableSchema, ts: Ts, old: &[u8], new: &[u8]) {
        let id = self.ids.get(table).copied().unwrap_or_else(|| self.announce(table));
        self.rows += 1;
        let key = keys::record(id, self.rows);
        let mut push = |old, new, order| self.batch.push(stream::row(&key, old, new, ts, order));
        match (old, new) {
            ([], _) => push(old, new, INSERTS),
            (_, []) => push(old, new, DELETES),
            _ if stream::changes_key(table, old, new) => {
                push(old, &[], DELETES);
                push(&[], new, INSERTS);
            }
            _ => push(old, new, UPDATES),
        }
        if self.batch.cost() >= BATCH_BYTES {
            self.flush();
        }
    }

    /// Those of one ts must come in their order, and may come again.
    pub fn add_ddl(&mut self, ts: Ts, ddl: Ddl) {
        let earlier = self.ddls.entry(ts).or_default();
        if !earlier.contains(&ddl) {
            let (key, value) = (Ddl::key(earlier.len() as u32), ddl.encode());
            self.batch.push(ChangeRef { start_ts: DDLS, ..ChangeRef::put(&key, &value, ts) });
            earlier.push(ddl);
        }
    }

    /// Gives the sink all up to `through`. Nothing at or below it may be added later.
    pub fn release(&mut self, through: Ts) -> Receipt {
        self.flush();
        self.ddls.retain(|ts, _| *ts > through);
        let (barrier, receipt) = Barrier::new(through, through);
        // If the work has ended, it tells why.
        let _ = self.jobs.send(Job::Release(through, barrier));
        receipt
    }

    fn announce(&mut self, table: &TableSchema) -> i64 {
        let (id, mut heading) = (self.ids.len() as i64 + 1, BatchBuilder::default());
        heading.push(ChangeRef::put(&keys::table(id), &table.encode(), Ts::ZERO));
        self.sink.send(Input::Changes(heading.finish(&self.budget)));
        self.ids.insert(table.clone(), id);
        id
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            let _ = self.jobs.send(Job::Changes(self.batch.finish(&self.budget)));
        }
    }
}
