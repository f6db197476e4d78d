//! Topics, DDL, watermarks and large rows.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_codec::Message;
use spanfeed_codec::rows::{self, RowEvent};
use spanfeed_core::{Budget, Mode, Progress, Span, Ts};
use spanfeed_schema::{
    Column, ColumnType, Ddl, DdlEvent, Flags, Image, ImageRef, PhysicalTable, RowRef, TableAdded,
    TableEvent, TableEventBuilder, TableSchema, Value, Zone,
};
use spanfeed_sink::Input;

use super::memory::*;

const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true";
const OPEN: &str = "protocol=open-protocol";
/// Each table goes to the topic of its name, and its rows to a partition by their ts.
const ROUTED: &str =
    r#"{"sink": {"dispatchers": [{"matcher": ["d.*"], "topic": "{table}", "partition": "ts"}]}}"#;

fn start(query: &str, brokers: Brokers) -> Running {
    Running::start(&options(Mode::Table, query, ROUTED), brokers)
}

/// With the columns `id` and `body`.
fn table(id: i64, name: &str) -> Arc<PhysicalTable> {
    let flags = Flags(Flags::PRIMARY | Flags::HANDLE);
    let columns = vec![
        Column { name: "id".into(), kind: ColumnType::Int, flags, ..Column::default() },
        Column { name: "body".into(), kind: ColumnType::Varchar, ..Column::default() },
    ];
    let schema =
        TableSchema { db: "d".into(), name: name.into(), columns, ..TableSchema::default() };
    Arc::new(PhysicalTable { id, schema })
}

/// One batch, with a row of `size` bytes at each of `timestamps`.
fn insert(sink: &Running, table: &Arc<PhysicalTable>, timestamps: &[u64], size: usize) {
    let image = Image::from_iter([Value::Int(1), Value::Bytes(&vec![b'x'; size])]);
    let mut events = TableEventBuilder::default();
    for &ts in timestamps {
        let row = RowRef {
            key: b"t1",
            old: ImageRef::NONE,
            new: image.view(),
            ts: Ts(ts),
            start_ts: Ts(1),
        };
        events.push_row(table, row);
    }
    for event in events.finish(&Budget::new(1)) {
        sink.outbox.send(Input::Table(event));
    }
}

fn alter(sink: &Running, table: &str, ts: u64) {
    let ddl = Ddl { db: "d".into(), table: table.into(), query: "ALTER".into(), ..Ddl::default() };
    let event = DdlEvent::new(ddl, Ts(ts), Ts(1), 0);
    sink.outbox.send(Input::Table(TableEvent::Ddl(event.into())));
}

/// Each record as `topic/partition:` and its events.
async fn shown(sink: &Running) -> Vec<String> {
    idle().await;
    let show_event = |event: &RowEvent| match event {
        RowEvent::Row { ts, .. } => format!("row@{ts}"),
        RowEvent::Ddl(ts, _) => format!("ddl@{ts}"),
        RowEvent::Watermark(ts) => format!("@{ts}"),
        RowEvent::Claim(_) => "claim".into(),
        RowEvent::Waiting(ts) => format!("waiting@{ts}"),
    };
    let show = |Record { topic, partition, key, value }: Record| {
        let message = Message { key: key.as_deref(), value: value.as_deref(), headers: Vec::new() };
        let events = rows::decode(&message, &Zone::default()).unwrap();
        format!("{topic}/{partition}:{}", Vec::from_iter(events.iter().map(show_event)).join(","))
    };
    sink.brokers.records().into_iter().map(show).collect()
}

#[tokio::test(start_paused = true)]
async fn a_ddl_goes_after_all_earlier_rows_are_acknowledged_and_before_any_later_one() {
    for (protocol, ddl) in [(CANAL, "t/0:ddl@4"), (OPEN, "t/0:ddl@4 t/1:ddl@4")] {
        let sink = start(protocol, Brokers::default());
        sink.brokers.stall();
        insert(&sink, &table(1, "t"), &[3], 1);
        alter(&sink, "t", 4);
        insert(&sink, &table(1, "t"), &[5], 1);
        assert_eq!(shown(&sink).await, ["t/1:row@3"]);
        sink.brokers.acknowledge_newest();
        assert_eq!(shown(&sink).await.join(" "), format!("t/1:row@3 {ddl}"));
        sink.brokers.resume();
        assert_eq!(shown(&sink).await.join(" "), format!("t/1:row@3 {ddl} t/1:row@5"));
    }
}

#[tokio::test(start_paused = true)]
async fn watermarks_follow_acknowledged_rows_to_every_topic_about_once_a_second() {
    let sink = start(CANAL, Brokers::default());
    assert!(sink.capabilities.wants_added_tables);
    let idle_table = TableAdded { db: "d".into(), table: "idle".into(), schema: None };
    sink.outbox.send(Input::Table(TableEvent::Added(vec![idle_table])));
    sink.brokers.stall();
    insert(&sink, &table(1, "t"), &[2], 1);
    let _receipt = sink.barrier(3);
    assert_eq!(shown(&sink).await, ["t/0:row@2"]);

    sink.brokers.resume();
    sink.flush(4).await;
    let mut watermarks = shown(&sink).await.split_off(1);
    watermarks.sort();
    assert_eq!(watermarks.join(" "), "idle/0:@3 idle/1:@3 own/0:@3 own/1:@3 t/0:@3 t/1:@3");

    tokio::time::sleep(Duration::from_secs(1)).await;
    sink.flush(5).await;
    assert!(sink.barrier(6).confirmed().await && sink.outbox.last_barrier().confirmed().await);
    let mut own = shown(&sink).await;
    own.retain(|record| record.starts_with("own/0"));
    assert_eq!(own, ["own/0:@3", "own/0:@5", "own/0:@6"]);
}

#[tokio::test(start_paused = true)]
async fn rows_share_a_message_only_in_a_format_that_allows_it() {
    for (protocol, expected) in
        [(OPEN, "t/0:row@2,row@4 t/0:row@6"), (CANAL, "t/0:row@2 t/0:row@4 t/0:row@6")]
    {
        let sink = start(&format!("{protocol}&max-batch-size=2"), Brokers::default());
        insert(&sink, &table(1, "t"), &[2, 4, 6], 1);
        assert_eq!(shown(&sink).await.join(" "), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_renamed_table_moves_to_its_new_topic_and_a_dropped_one_is_forgotten() {
    let sink = start(CANAL, Brokers::default());
    insert(&sink, &table(1, "before"), &[2], 1);
    idle().await;
    let renamed = table(1, "after");
    insert(&sink, &renamed, &[4], 1);
    sink.outbox.send(Input::Table(TableEvent::Dropped(vec![1])));
    assert_eq!(shown(&sink).await, ["before/0:row@2", "after/0:row@4"]);
    assert_eq!(Arc::strong_count(&renamed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_narrow_topic_gets_no_more_at_once_than_it_takes_and_has_its_own_limit() {
    let mut sink = start(CANAL, Brokers::default());
    sink.brokers.stall();
    insert(&sink, &table(1, "narrow"), &[2, 4], 400);
    assert_eq!(shown(&sink).await, ["narrow/0:row@2"]);
    sink.brokers.resume();
    assert_eq!(shown(&sink).await, ["narrow/0:row@2", "narrow/0:row@4"]);

    insert(&sink, &table(2, "wide"), &[6], 1000);
    assert_eq!(shown(&sink).await.len(), 3);
    insert(&sink, &table(1, "narrow"), &[8], 1000);
    let error = sink.error().await;
    assert!(
        error.contains("ts 8, is too large") && error.contains("topic narrow takes 1000"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn rows_and_ddl_that_a_committed_transaction_had_are_not_sent_again() {
    let sink = start(CANAL, Brokers::transactional(Some(Progress::new(Span::all(), Ts(4)))));
    insert(&sink, &table(1, "t"), &[4], 1);
    alter(&sink, "t", 4);
    insert(&sink, &table(1, "t"), &[6], 1);
    alter(&sink, "t", 6);
    assert_eq!(shown(&sink).await, ["t/0:row@6", "t/0:ddl@6"]);
}

fn start_simple(settings: &str) -> Running {
    let file = ROUTED.replace(r#""dispatchers""#, &format!(r#"{settings} "dispatchers""#));
    Running::start(&options(Mode::Table, "protocol=simple", &file), Brokers::default())
}

/// The bootstraps and rows of `simple`, each as `topic/partition:type`.
async fn kinds(sink: &Running) -> String {
    idle().await;
    let show = |Record { topic, partition, value, .. }: Record| {
        let message: serde_json::Value = serde_json::from_slice(&value?).unwrap();
        let kind = message["type"].as_str().filter(|kind| *kind != "WATERMARK")?;
        Some(format!("{topic}/{partition}:{kind}"))
    };
    Vec::from_iter(sink.brokers.records().into_iter().filter_map(show)).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_precedes_the_first_row_of_each_schema_unless_either_setting_is_0() {
    for (settings, bootstrap) in [
        ("", "t/0:BOOTSTRAP t/1:BOOTSTRAP "),
        (r#""send-bootstrap-to-all-partition": false,"#, "t/0:BOOTSTRAP "),
        (r#""send-bootstrap-interval-in-sec": 0,"#, ""),
        (r#""send-bootstrap-in-msg-count": 0,"#, ""),
    ] {
        let sink = start_simple(settings);
        insert(&sink, &table(1, "t"), &[3], 1);
        insert(&sink, &table(1, "t"), &[5], 1);
        let mut altered = table(1, "t").schema.clone();
        altered.columns[1].length = 9;
        insert(&sink, &PhysicalTable { id: 1, schema: altered }.into(), &[7], 1);
        let expected = format!("{bootstrap}t/1:INSERT t/1:INSERT {bootstrap}t/1:INSERT");
        assert_eq!(kinds(&sink).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_comes_again_by_count_and_by_time_until_its_table_is_idle() {
    let sink = start_simple(
        r#""send-bootstrap-in-msg-count": 3, "send-bootstrap-interval-in-sec": 1000,
           "send-bootstrap-to-all-partition": false,"#,
    );
    let count_after = async |seconds: u64| {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        sink.flush(9).await;
        kinds(&sink).await.matches("BOOTSTRAP").count()
    };
    insert(&sink, &table(1, "t"), &[2, 4], 1);
    assert_eq!(count_after(2).await, 1);
    insert(&sink, &table(1, "t"), &[10], 1);
    assert_eq!(count_after(2).await, 2);
    assert_eq!(count_after(900).await, 2);
    assert_eq!(count_after(200).await, 3);
    assert_eq!(count_after(1100).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_table_without_rows_gets_a_bootstrap_at_the_start_if_that_is_asked_for() {
    assert!(!start_simple("").capabilities.wants_first_schemas);
    let sink = start_simple(r#""send-all-bootstrap-at-start": true,"#);
    assert!(sink.capabilities.wants_first_schemas);
    let schema = Some(Box::new(table(1, "idle").schema.clone()));
    let idle_table = TableAdded { db: "d".into(), table: "idle".into(), schema };
    sink.outbox.send(Input::Table(TableEvent::Added(vec![idle_table])));
    assert_eq!(kinds(&sink).await, "idle/0:BOOTSTRAP idle/1:BOOTSTRAP");
}
