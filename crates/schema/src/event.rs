//! What a feed of tables delivers: batches of rows, and the DDL between them.

use std::sync::Arc;

use spanfeed_core::{BatchBuilder, Budget, Lease, Ts};

use crate::ddl::Ddl;
use crate::row::{PhysicalTable, Row, RowRef};
use crate::table::TableSchema;

/// No table has a key that begins so. Progress counts DDL under these keys.
pub const DDL_KEY_PREFIX: &[u8] = b"t\0";

#[derive(Debug)]
pub enum TableEvent {
    /// Of any tables, in the order of their delivery.
    Rows(Vec<Row>),
    /// It follows all rows of its ts.
    Ddl(Box<DdlEvent>),
    /// These tables are in the feed from here on, perhaps without rows. One may come again. Only a
    /// sink that asks gets this, and only from the span that sends DDL.
    Added(Vec<TableAdded>),
    /// These physical tables have no more rows, as after `TRUNCATE` or `DROP`, so all that was
    /// prepared for them can go. An id may be one that had no row, and may come back.
    Dropped(Vec<i64>),
}

#[derive(Debug)]
pub struct TableAdded {
    pub db: String,
    pub table: String,
    /// Only for a sink that asks for it.
    pub schema: Option<Box<TableSchema>>,
}

#[derive(Debug)]
pub struct DdlEvent {
    pub ddl: Ddl,
    /// The commit ts.
    pub ts: Ts,
    pub start_ts: Ts,
    /// Its place among those of its ts.
    pub index: u32,
    memory_bytes: usize,
    _lease: Option<Lease>,
}

/// Collects events in order, and copies the rows among them into one buffer.
#[derive(Default)]
pub struct TableEventBuilder {
    rows: BatchBuilder,
    pushed: Vec<Pushed>,
    /// What the events that are no rows will count.
    other_bytes: usize,
}

enum Pushed {
    Row(Arc<PhysicalTable>),
    Ddl(Box<DdlEvent>),
    Added(Vec<TableAdded>),
    Dropped(i64),
}

impl TableEvent {
    /// How many rows or statements it has.
    pub fn count(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.len(),
            Self::Ddl(_) => 1,
            Self::Added(_) | Self::Dropped(_) => 0,
        }
    }

    /// The size of its rows, or of its statement.
    pub fn size(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.iter().map(Row::size).sum(),
            Self::Ddl(event) => event.ddl.query.len(),
            Self::Added(_) | Self::Dropped(_) => 0,
        }
    }
}

impl DdlEvent {
    pub fn new(ddl: Ddl, ts: Ts, start_ts: Ts, index: u32) -> Self {
        let memory_bytes = size_of::<Self>() + ddl.memory_bytes();
        Self { ddl, ts, start_ts, index, memory_bytes, _lease: None }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Counts it until it is dropped.
    pub fn count_against(&mut self, budget: &Budget) {
        self._lease = Some(budget.lease(self.memory_bytes));
    }

    /// Where it stands in a feed's progress.
    pub fn key(&self) -> Vec<u8> {
        [DDL_KEY_PREFIX, &self.index.to_be_bytes()].concat()
    }
}

impl TableEventBuilder {
    #[inline]
    pub fn push_row(&mut self, table: &Arc<PhysicalTable>, row: RowRef<'_>) {
        // A schema that nobody downstream has yet may be kept alive by this batch alone.
        if Arc::strong_count(table) == 1 {
            self.rows.charge(table.schema.memory_bytes());
        }
        self.rows.push(row.pack());
        self.pushed.push(Pushed::Row(table.clone()));
    }

    pub fn push_ddl(&mut self, event: DdlEvent) {
        self.other_bytes += event.memory_bytes;
        self.pushed.push(Pushed::Ddl(Box::new(event)));
    }

    pub fn push_added(&mut self, tables: Vec<TableAdded>) {
        let schemas = tables.iter().flat_map(|table| &table.schema);
        self.other_bytes += size_of_val(&tables[..]);
        self.other_bytes += schemas.map(|schema| schema.memory_bytes()).sum::<usize>();
        self.pushed.push(Pushed::Added(tables));
    }

    pub fn push_dropped(&mut self, id: i64) {
        self.other_bytes += size_of::<Pushed>();
        self.pushed.push(Pushed::Dropped(id));
    }

    pub fn is_empty(&self) -> bool {
        self.pushed.is_empty()
    }

    /// About what the events will count against a budget.
    #[inline]
    pub fn cost(&self) -> usize {
        self.rows.cost() + self.other_bytes
    }

    /// The events in the order pushed. The builder is left empty.
    pub fn finish(&mut self, budget: &Budget) -> Vec<TableEvent> {
        self.other_bytes = 0;
        let mut packed_rows = self.rows.finish(budget).into_iter();
        let mut events = Vec::new();
        for pushed in self.pushed.drain(..) {
            match (pushed, events.last_mut()) {
                (Pushed::Row(table), last) => {
                    let packed = packed_rows.next().expect("each row was pushed to both");
                    let row = Row::unpack(table, packed);
                    match last {
                        Some(TableEvent::Rows(rows)) => rows.push(row),
                        _ => events.push(TableEvent::Rows(vec![row])),
                    }
                }
                (Pushed::Ddl(mut event), _) => {
                    event.count_against(budget);
                    events.push(TableEvent::Ddl(event));
                }
                (Pushed::Added(tables), _) => events.push(TableEvent::Added(tables)),
                (Pushed::Dropped(id), Some(TableEvent::Dropped(ids))) => ids.push(id),
                (Pushed::Dropped(id), _) => events.push(TableEvent::Dropped(vec![id])),
            }
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::Column;
    use crate::image::{Image, ImageRef};
    use crate::value::Value;

    fn table(id: i64, columns: usize) -> Arc<PhysicalTable> {
        let columns = vec![Column::default(); columns];
        Arc::new(PhysicalTable { id, schema: TableSchema { columns, ..TableSchema::default() } })
    }

    fn insert(builder: &mut TableEventBuilder, table: &Arc<PhysicalTable>, number: i64) {
        let image = Image::from_iter([Value::Int(number)]);
        let row = RowRef {
            key: b"k",
            old: ImageRef::NONE,
            new: image.view(),
            ts: Ts(2),
            start_ts: Ts(1),
        };
        builder.push_row(table, row);
    }

    fn show(event: &TableEvent) -> String {
        let show_row =
            |row: &Row| format!("{}:{:?}", row.table().id, Vec::from_iter(row.view().new.values()));
        match event {
            TableEvent::Rows(rows) => Vec::from_iter(rows.iter().map(show_row)).join(" "),
            TableEvent::Ddl(event) => format!("ddl {}", event.index),
            TableEvent::Added(tables) => format!("added {tables:?}"),
            TableEvent::Dropped(ids) => format!("dropped {ids:?}"),
        }
    }

    #[test]
    fn events_keep_their_order_and_are_counted_until_they_are_dropped() {
        let budget = Budget::new(1 << 20);
        let mut builder = TableEventBuilder::default();
        insert(&mut builder, &table(1, 1), 10);
        insert(&mut builder, &table(2, 1), 20);
        builder.push_dropped(1);
        builder.push_dropped(2);
        builder.push_ddl(DdlEvent::new(Ddl::default(), Ts(2), Ts(1), 0));
        insert(&mut builder, &table(3, 1), 30);

        let mut events = builder.finish(&budget);
        assert_eq!(
            Vec::from_iter(events.iter().map(show)),
            ["1:[Int(10)] 2:[Int(20)]", "dropped [1, 2]", "ddl 0", "3:[Int(30)]"]
        );
        assert!(builder.is_empty() && builder.cost() == 0);
        events.retain(|event| matches!(event, TableEvent::Ddl(_)));
        assert!(budget.used() > 0);
        events.clear();
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_schema_counts_with_its_first_row_only() {
        let wide = table(1, 1000);
        let mut builder = TableEventBuilder::default();
        insert(&mut builder, &wide, 1);
        let first = builder.cost();
        assert!(first > 1000 * size_of::<Column>());
        insert(&mut builder, &wide, 2);
        assert!(builder.cost() < first + 1000);
    }
}
