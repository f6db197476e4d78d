//! Rows and DDL, through the log's files and back.

use spanfeed_schema::{
    Column, ColumnType, Ddl, DdlEvent, Image, ImageRef, PhysicalTable, Row, RowRef, TableAdded,
    TableEvent, TableEventBuilder, TableSchema, Value,
};
use spanfeed_tidb::keys;

use super::*;

pub(super) fn show(event: &TableEvent) -> Vec<String> {
    let show_row = |row: &Row| {
        let values = Vec::from_iter(row.view().new.values());
        format!("{}{values:?}@{}", row.table().id, row.ts())
    };
    match event {
        TableEvent::Rows(rows) => rows.iter().map(show_row).collect(),
        TableEvent::Ddl(event) => vec![format!("{}@{}", event.ddl.query, event.ts)],
        TableEvent::Added(tables) => tables.iter().map(|it| format!("+{}", it.table)).collect(),
        TableEvent::Dropped(ids) => ids.iter().map(|id| format!("-{id}")).collect(),
    }
}

fn insert(events: &mut TableEventBuilder, id: i64, kind: ColumnType, value: Value<'_>, ts: u64) {
    let columns = vec![Column { kind, ..Column::default() }];
    let schema = TableSchema { columns, ..TableSchema::default() };
    let key = keys::record(id, 1);
    let image = Image::from_iter([value]);
    let row =
        RowRef { key: &key, old: ImageRef::NONE, new: image.view(), ts: Ts(ts), start_ts: Ts(1) };
    events.push_row(&Arc::new(PhysicalTable { id, schema }), row);
}

#[tokio::test]
async fn the_sink_gets_typed_rows_and_ddl_and_hears_of_added_and_dropped_tables_in_order() {
    let feed = Feed { mode: Mode::Table, ..Feed::new(true) };
    let writer = feed.writer(1, Span::all(), 1);
    let mut events = TableEventBuilder::default();
    events.push_added(vec![TableAdded { db: "shop".into(), table: "item".into(), schema: None }]);
    insert(&mut events, 5, ColumnType::Int, Value::Int(-7), 10);
    events.push_dropped(5);
    let truncate = Ddl { query: "TRUNCATE".into(), ..Ddl::default() };
    events.push_ddl(DdlEvent::new(truncate, Ts(11), Ts(1), 0));
    insert(&mut events, 6, ColumnType::Double, Value::Double(0.5), 12);
    // The id comes back, with another schema.
    insert(&mut events, 5, ColumnType::Bit, Value::UInt(3), 13);
    for event in events.finish(&Budget::default()) {
        writer.outbox.send(Input::Table(event));
    }

    assert!(writer.send("", 20, &[]).confirmed().await);
    assert_eq!(
        feed.seen.lock().join(" "),
        "+item 5[Int(-7)]@10 -5 TRUNCATE@11 6[Double(0.5)]@12 5[UInt(3)]@13"
    );
}
