//! Puts rows and DDL that come from messages, or from TiCDC's redo log, in order for a sink.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crc_fast::CrcAlgorithm;
use foldhash::HashMap;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{BatchBuilder, Budget, Change, Error, Mode, Result, Ts};
use spanfeed_order::{SortCommand, SortStage, SorterMetrics, Spill};
use spanfeed_schema::{
    Ddl, DdlEvent, ImageRef, PhysicalTable, Row, RowId, RowOp, RowRef, TableEvent, TableSchema,
};
use spanfeed_sink::{self as sink, Barrier, Inbox, Input, Outbox, Receipt};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::keys;

const BATCH_BYTES: usize = 128 << 10;

pub struct RowSorter {
    jobs: UnboundedSender<SortCommand>,
    budget: Budget,
    batch: BatchBuilder,
    /// The number under which the rows of each partition and schema are sorted.
    numbers: HashMap<Option<i64>, HashMap<TableSchema, i64>>,
    row_count: i64,
    unsorted: Arc<Mutex<Unsorted>>,
}

/// What does not go through the sorter, and meets the rows again behind it.
#[derive(Default)]
struct Unsorted {
    /// By [`RowSorter::numbers`].
    tables: HashMap<i64, Arc<PhysicalTable>>,
    /// Those that the sink has not been given yet.
    ddls: BTreeMap<Ts, Vec<Ddl>>,
}

/// Gives the sink the sorted rows, and each DDL after the rows of its ts.
struct Output {
    sink: Outbox,
    budget: Budget,
    unsorted: Arc<Mutex<Unsorted>>,
}

impl RowSorter {
    /// The work sorts, and must run for as long as the sorter is used.
    pub fn new(
        sink: Outbox,
        memory_bytes: usize,
        spill: Spill,
    ) -> (Self, impl Future<Output = Result<()>>) {
        let (sorted, from_stage) = sink::channel(None);
        let released = Budget::new(memory_bytes / 4);
        let stage = SortStage {
            mode: Mode::Txn,
            spill,
            sorting: Budget::new(memory_bytes / 2),
            released: released.clone(),
            sink: sorted,
            measure: false,
            metrics: SorterMetrics::new(&Metrics::new("row-sorter")),
        };
        sink.send(Input::Begin(keys::all()));
        let unsorted = Arc::<Mutex<Unsorted>>::default();
        let output = Output { sink, budget: released, unsorted: unsorted.clone() };
        let (jobs, queue) = mpsc::unbounded_channel();
        let work = async {
            let (sorted, ()) = tokio::join!(stage.run(queue), output.run(from_stage));
            sorted.map_err(Error::from)
        };
        let sorter = Self {
            jobs,
            budget: Budget::new(memory_bytes / 4),
            batch: BatchBuilder::default(),
            numbers: HashMap::default(),
            row_count: 0,
            unsorted,
        };
        (sorter, work)
    }

    /// Wait for room in it before adding more.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// A change that comes twice with an `id` goes out once.
    pub fn add_row(
        &mut self,
        table: &TableSchema,
        id: Option<RowId>,
        ts: Ts,
        old: ImageRef<'_>,
        new: ImageRef<'_>,
    ) {
        let number = self.number_of(table, id.map(|id| id.partition));
        self.row_count += 1;
        let key = match id {
            Some(id) => keys::record(number, id.row),
            // It is no record key, so no sink takes the count for a row's id.
            None => [&keys::table(number)[..], &self.row_count.to_be_bytes()].concat(),
        };
        let row = RowRef { key: &key, old, new, ts, start_ts: Ts::ZERO };
        if row.op() == RowOp::Update && table.changes_key(old, new) {
            let [delete, insert] = row.split();
            self.push(delete);
            self.push(insert);
        } else {
            self.push(row);
        }
        if self.batch.cost() >= BATCH_BYTES {
            self.flush();
        }
    }

    /// Those of one ts must come in their order, and may come again.
    pub fn add_ddl(&mut self, ts: Ts, ddl: Ddl) {
        let mut unsorted = lock(&self.unsorted);
        let earlier = unsorted.ddls.entry(ts).or_default();
        if !earlier.contains(&ddl) {
            earlier.push(ddl);
        }
    }

    /// Gives the sink all up to `through`. Nothing at or below it may be added later.
    pub fn release(&mut self, through: Ts) -> Receipt {
        self.flush();
        let (barrier, receipt) = Barrier::new(through, through);
        // If the work has ended, it tells why.
        let _ = self.jobs.send(SortCommand::Release(through, barrier));
        receipt
    }

    fn number_of(&mut self, schema: &TableSchema, partition: Option<i64>) -> i64 {
        let numbers = self.numbers.entry(partition).or_default();
        if let Some(&number) = numbers.get(schema) {
            return number;
        }
        let tables = &mut lock(&self.unsorted).tables;
        let number = tables.len() as i64 + 1;
        let id = partition.map_or(number, |partition| lasting_id(schema, partition));
        tables.insert(number, Arc::new(PhysicalTable { id, schema: schema.clone() }));
        numbers.insert(schema.clone(), number);
        number
    }

    /// The sorter orders the changes of one ts by their start ts. With deletes first and inserts last,
    /// no unique value is there twice.
    fn push(&mut self, row: RowRef<'_>) {
        let start_ts = match row.op() {
            RowOp::Delete => Ts(1),
            RowOp::Update => Ts(2),
            RowOp::Insert => Ts(3),
        };
        self.batch.push(RowRef { start_ts, ..row }.pack());
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            let _ = self.jobs.send(SortCommand::Changes(self.batch.finish(&self.budget)));
        }
    }
}

impl Output {
    async fn run(self, mut sorted: Inbox) {
        while let Some(input) = sorted.recv().await {
            let unsorted = &mut *lock(&self.unsorted);
            match input {
                Input::Changes(changes) => self.send_rows(changes, unsorted),
                Input::Barrier(barrier) => {
                    self.send_ddls(barrier.through, unsorted);
                    self.sink.send(Input::Barrier(barrier));
                }
                other => self.sink.send(other),
            }
        }
    }

    fn send_rows(&self, changes: Vec<Change>, unsorted: &mut Unsorted) {
        let mut changes = changes.into_iter().peekable();
        while let Some(first) = changes.peek() {
            self.send_ddls(first.ts().previous(), unsorted);
            let next_ddl_ts = unsorted.ddls.keys().next().copied().unwrap_or(Ts::MAX);
            let mut rows = Vec::new();
            while let Some(change) = changes.next_if(|change| change.ts() <= next_ddl_ts) {
                let number = keys::table_id(change.key()).expect("add_row has made the key");
                rows.push(Row::unpack(unsorted.tables[&number].clone(), change));
            }
            self.sink.send(Input::Table(TableEvent::Rows(rows)));
        }
    }

    fn send_ddls(&self, through: Ts, unsorted: &mut Unsorted) {
        while let Some(first) = unsorted.ddls.first_entry()
            && *first.key() <= through
        {
            let (ts, ddls) = first.remove_entry();
            for (index, ddl) in (0..).zip(ddls) {
                let mut event = Box::new(DdlEvent::new(ddl, ts, Ts::ZERO, index));
                event.count_against(&self.budget);
                self.sink.send(Input::Table(TableEvent::Ddl(event)));
            }
        }
    }
}

/// A sink keeps its position in the table under this, so it is a stored format.
fn lasting_id(schema: &TableSchema, partition: i64) -> i64 {
    if partition != 0 {
        return partition;
    }
    let name = schema.to_string();
    (crc_fast::checksum(CrcAlgorithm::Crc64Xz, name.as_bytes()) >> 1) as i64
}

fn lock(unsorted: &Mutex<Unsorted>) -> MutexGuard<'_, Unsorted> {
    unsorted.lock().expect("no panic under this lock")
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::{Column, Flags, Image, RowValues, Value};

    use super::*;

    #[test]
    fn the_lasting_id_of_a_table_is_frozen() {
        let table = TableSchema { db: "d".into(), name: "t".into(), ..TableSchema::default() };
        assert_eq!(lasting_id(&table, 7), 7);
        assert_eq!(lasting_id(&table, 0), 9_115_839_827_480_308_290);
    }

    #[tokio::test]
    async fn rows_go_by_ts_with_deletes_first_and_each_ddl_once_after_the_rows_of_its_ts() {
        let key = Column { flags: Flags(Flags::HANDLE), ..Column::default() };
        let table = TableSchema { columns: vec![key], ..TableSchema::default() };
        let [one, two, three] = [1, 2, 3].map(|id| Image::from_iter([Value::Int(id)]));
        let ddl = |query: &str| Ddl { query: query.into(), ..Ddl::default() };
        let (outbox, mut inbox) = sink::channel(None);
        let (mut sorter, work) = RowSorter::new(outbox, 16 << 20, Spill::default());
        tokio::spawn(work);

        sorter.add_row(&table, None, Ts(30), ImageRef::NONE, one.view());
        sorter.add_ddl(Ts(50), ddl("later"));
        sorter.add_ddl(Ts(40), ddl("last"));
        sorter.add_ddl(Ts(20), ddl("first"));
        sorter.add_ddl(Ts(20), ddl("first"));
        sorter.add_row(&table, None, Ts(20), ImageRef::NONE, three.view());
        sorter.add_row(&table, None, Ts(20), one.view(), two.view());
        let _receipt = sorter.release(Ts(40));

        let mut seen = Vec::new();
        loop {
            match inbox.recv().await.unwrap() {
                Input::Table(TableEvent::Rows(rows)) => {
                    for row in rows.iter().map(|row| RowValues::of(row.view())) {
                        seen.push(format!("{:?} {:?} @{}", row.op(), row.image()[0], row.ts));
                    }
                }
                Input::Table(TableEvent::Ddl(event)) => seen.push(event.ddl.query),
                Input::Barrier(_) => break,
                _ => {}
            }
        }
        assert_eq!(
            seen.join(", "),
            "Delete Int(1) @20, Insert Int(3) @20, Insert Int(2) @20, first, Insert Int(1) @30, last"
        );
    }
}
