//! The sink on a local folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use spanfeed_core::{Budget, Keyspace, Mode, Result, Ts};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, DdlEvent, Image, ImageRef, PhysicalTable, RowRef, TableEvent,
    TableEventBuilder, TableSchema, Value,
};
use spanfeed_sink::{Context, Delivery, Destination, Input, Options, Outbox};
use spanfeed_storage::Storage;
use spanfeed_tidb::keys;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::destination::FilesDestination;
use crate::expiry::Expiry;
use crate::owner::Owner;
use crate::records;
use crate::settings::Settings;

const SHORT_NAMES: &str = "protocol=csv&date-separator=none&file-index-digit=6&terminator=%0A";

struct Running {
    outbox: Outbox,
    task: JoinHandle<Result<()>>,
    context: Context,
}

fn options(folder: &TempDir, query: &str) -> Options {
    let uri = format!("file://{}?{query}", folder.path().display());
    Options::new(uri.parse().unwrap(), Mode::Table)
}

fn table(id: i64, name: &str, kind: ColumnType) -> Arc<PhysicalTable> {
    let columns = vec![Column { name: "c".into(), kind, ..Column::default() }];
    let schema =
        TableSchema { db: "d".into(), name: name.into(), columns, ..TableSchema::default() };
    Arc::new(PhysicalTable { id, schema })
}

/// By path, without what lies in `_spanfeed`.
fn files_in(folder: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_file() {
            files.insert(name, std::fs::read_to_string(entry.path()).unwrap());
        } else if name != "_spanfeed" {
            let inner = files_in(&entry.path()).into_iter();
            files.extend(inner.map(|(path, content)| (format!("{name}/{path}"), content)));
        }
    }
    files
}

fn rows_in(folder: &TempDir) -> Vec<String> {
    let files = files_in(folder.path()).into_iter().filter(|(path, _)| path.ends_with(".csv"));
    files.map(|(path, content)| format!("{path} {}", content.trim_end())).collect()
}

impl Running {
    async fn start(folder: &TempDir, query: &str, budget_bytes: usize) -> Self {
        let context = Context {
            start_ts: Ts(5),
            ..Context::standalone(
                "f",
                keys::all(),
                Keyspace::V1Txn,
                Delivery::Ordered,
                budget_bytes,
            )
        };
        let destination = FilesDestination::new(&options(folder, query)).unwrap();
        let sink = destination.open(&context).await.unwrap();
        let (outbox, inbox) = spanfeed_sink::channel(None);
        Self { outbox, task: tokio::spawn(sink.run(inbox)), context }
    }

    fn insert(&self, table: &Arc<PhysicalTable>, ts: u64, value: Value<'_>) {
        let image = Image::from_iter([value]);
        let row = RowRef {
            key: b"k",
            old: ImageRef::NONE,
            new: image.view(),
            ts: Ts(ts),
            start_ts: Ts(1),
        };
        let mut events = TableEventBuilder::default();
        events.push_row(table, row);
        for event in events.finish(&Budget::default()) {
            self.outbox.send(Input::Table(event));
        }
    }

    fn ddl(&self, table: &PhysicalTable, ts: u64, index: u32, query: &str) {
        let ddl = Ddl {
            action: Action::RENAME_TABLE,
            db: table.schema.db.clone(),
            table: table.schema.name.clone(),
            query: query.into(),
            result: Some(table.schema.clone()),
            ..Ddl::default()
        };
        let event = DdlEvent::new(ddl, Ts(ts), Ts(1), index);
        self.outbox.send(Input::Table(TableEvent::Ddl(event.into())));
    }

    async fn flush(&mut self) {
        if !self.outbox.last_barrier().confirmed().await {
            panic!("{:?}", (&mut self.task).await);
        }
    }
}

#[tokio::test]
async fn no_file_is_replaced_whatever_the_index_says_and_whoever_else_writes() {
    let folder = TempDir::new().unwrap();
    let table = table(1, "t", ColumnType::Int);
    let mut first = Running::start(&folder, SHORT_NAMES, 1 << 20).await;
    let mut second = Running::start(&folder, SHORT_NAMES, 1 << 20).await;
    for (ts, is_first) in [(10, true), (11, false), (12, true)] {
        let sink = if is_first { &mut first } else { &mut second };
        sink.insert(&table, ts, Value::UInt(ts));
        sink.flush().await;
    }
    // The first is what a crash leaves of ours, and the second of TiCDC's.
    for (ts, index) in [(13, "CDC000001.csv\n"), (14, "CDC000005.csv\n")] {
        std::fs::write(folder.path().join("d/t/5/meta/CDC.index"), index).unwrap();
        let mut restarted = Running::start(&folder, SHORT_NAMES, 1 << 20).await;
        restarted.insert(&table, ts, Value::UInt(ts));
        restarted.flush().await;
    }
    let expected =
        (1..=5).map(|number| format!(r#"d/t/5/CDC00000{number}.csv "I","t","d",1{}"#, number - 1));
    assert_eq!(rows_in(&folder), Vec::from_iter(expected));
    assert_eq!(files_in(folder.path())["d/t/5/meta/CDC.index"], "CDC000005.csv\n");
}

#[tokio::test]
async fn a_version_begins_with_each_ddl_and_with_columns_that_no_ddl_has_announced() {
    let folder = TempDir::new().unwrap();
    let narrow = table(1, "t", ColumnType::Int);
    let wide = table(1, "t", ColumnType::BigInt);
    let mut sink = Running::start(&folder, SHORT_NAMES, 1 << 20).await;
    sink.insert(&narrow, 10, Value::Int(1));
    // They come again after a restart.
    for _ in 0..2 {
        sink.ddl(&narrow, 20, 0, "first");
        sink.ddl(&narrow, 20, 3, "second");
    }
    sink.insert(&narrow, 30, Value::Int(2));
    sink.insert(&wide, 40, Value::Int(3));
    sink.flush().await;
    assert_eq!(
        rows_in(&folder),
        [
            r#"d/t/20/CDC000001.csv "I","t","d",2"#,
            r#"d/t/39/CDC000001.csv "I","t","d",3"#,
            r#"d/t/5/CDC000001.csv "I","t","d",1"#,
        ]
    );
    let files = files_in(&folder.path().join("d/t/meta"));
    let queries = files.iter().map(|(name, content)| {
        let file: serde_json::Value = serde_json::from_str(content).unwrap();
        format!("{} {} {}", file["TableVersion"], name.rsplit('.').next().unwrap(), file["Query"])
    });
    assert_eq!(
        Vec::from_iter(queries),
        [r#"20 json "first""#, r#"20 3 "second""#, r#"39 json """#, r#"5 json """#]
    );
}

#[tokio::test]
async fn a_file_ends_at_its_size_and_many_tables_stay_within_the_budget() {
    const BUDGET_BYTES: usize = 4 << 20;
    let text = [b'x'; 100_000];
    let folder = TempDir::new().unwrap();
    let query = format!("{SHORT_NAMES}&file-size=1048576&flush-interval=10m");
    let mut sink = Running::start(&folder, &query, BUDGET_BYTES).await;
    let large = table(0, "large", ColumnType::Text);
    for ts in 10..25 {
        sink.insert(&large, ts, Value::Bytes(&text));
    }
    sink.flush().await;
    let counts = rows_in(&folder).into_iter().map(|file| file.lines().count());
    assert_eq!(Vec::from_iter(counts), [11, 4]);

    for id in 1..=100 {
        sink.insert(&table(id, &format!("t{id}"), ColumnType::Text), 30, Value::Bytes(&text));
    }
    let budget = sink.context.budget.clone();
    let mut peak = 0;
    let watch = async {
        loop {
            peak = budget.used().max(peak);
            tokio::task::yield_now().await;
        }
    };
    tokio::select! { () = sink.flush() => {}, () = watch => {} }
    assert!((BUDGET_BYTES / 2..BUDGET_BYTES + 3 * text.len()).contains(&peak), "{peak}");
    assert_eq!((rows_in(&folder).len(), budget.used()), (102, 0));
}

#[tokio::test]
async fn a_stop_confirms_the_barrier_that_waits_and_announces_it() {
    let folder = TempDir::new().unwrap();
    let mut sink = Running::start(&folder, "protocol=csv&flush-interval=10m", 1 << 20).await;
    sink.insert(&table(1, "t", ColumnType::Int), 10, Value::Int(1));
    let mut receipt = sink.outbox.barrier(Ts(20), Ts(20));
    sink.flush().await;
    assert!(receipt.confirmed().await);
    assert_eq!(files_in(folder.path())["metadata"], r#"{"checkpoint-ts":20}"#);
}

#[tokio::test]
async fn the_records_of_the_first_release_are_read() {
    let folder = TempDir::new().unwrap();
    let own = folder.path().join("_spanfeed");
    std::fs::create_dir(&own).unwrap();
    std::fs::write(own.join("expired"), r#"{"version":1,"last-day":"2024-05-06"}"#).unwrap();
    let root = Storage::open(&options(&folder, "").uri).unwrap();
    assert_eq!(Expiry::last_expired_day(&root).await.unwrap().unwrap(), "2024-05-06");

    for (protocol, format) in [
        (
            "csv",
            r#""delimiter":",","quote":"\"","null":"\\N","terminator":"\r\n","binary-encoding-method":"base64","include-commit-ts":false,"output-old-value":false,"output-handle-key":false"#,
        ),
        ("canal-json", r#""terminator":"\r\n""#),
        ("parquet", r#""dates-as-text":false,"latin1-as-binary":false"#),
    ] {
        let frozen = format!(
            r#"{{"version":1,"feed-id":"f","feed-name":"n","time-zone":"UTC","layout":{{"protocol":"{protocol}",{format},"date-separator":"day","enable-partition-separator":true,"file-index-digit":20,"output-raw-change-event":false}}}}"#
        );
        std::fs::write(own.join("feed"), &frozen).unwrap();
        let owner = Owner::read(&root).await.unwrap().unwrap();
        let settings = Settings::read(&options(&folder, &format!("protocol={protocol}"))).unwrap();
        assert_eq!(owner.layout, settings.layout);
        assert_eq!(records::encode(&owner), frozen);
    }

    std::fs::write(own.join("feed"), r#"{"version":2}"#).unwrap();
    assert!(Owner::read(&root).await.unwrap_err().to_string().contains("needs a newer spanfeed"));
}
