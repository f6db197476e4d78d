//! A pipeline of tables on a simulated source, into sinks that ask for what no real one does yet.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{self, BoxFuture, FutureExt};
use serde_json::Value;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Budget, Filter, Mode, Result, Ts};
use spanfeed_engine::{
    Checkpoints, Ending, Memory, Output, Pipeline, PipelineConfig, RedoLog, Spill, State, Status,
    TableConfig,
};
use spanfeed_schema::TableEvent;
use spanfeed_sim::tidb::{self, Write};
use spanfeed_sim::{ApiVersion, Cluster, Config, DEFAULT};
use spanfeed_sink::{Capabilities, Delivery, Inbox, Input, Sink};
use spanfeed_tidb::{Selection, keys};
use spanfeed_tikv::{Client, Network, Pd};
use tokio_util::sync::CancellationToken;

/// What the source does after its start ts. A row is shown with its number of columns.
const HISTORY: [&str; 4] = ["Insert/2", "ddl", "Update/3", "Delete/3"];
const TIMEOUT: Duration = Duration::from_secs(120);

struct Source {
    cluster: Cluster,
    db: Value,
    table: Value,
    start: State,
    ddl_ts: Ts,
    end_ts: Ts,
}

/// Writes down what it has confirmed.
#[derive(Clone, Default)]
struct Recorder {
    capabilities: Capabilities,
    /// It refuses the first barrier that goes this far.
    refuses_at: Option<Ts>,
    confirmed: Arc<Mutex<Vec<String>>>,
}

/// Stands for a redo log: writes down all that it passes on.
struct Relay {
    sink: Box<dyn Sink>,
    seen: Arc<Mutex<Vec<String>>>,
}

struct Unsaved;

#[tokio::test]
async fn a_sink_that_ignores_old_values_still_gets_deletes() {
    let source = Source::start().await;
    let capabilities = Capabilities { ignores_old_values: true, ..Capabilities::default() };
    let sink = Recorder { capabilities, ..Recorder::default() };
    source.run(Output::Sink(Box::new(sink.clone())), &[]).await;
    assert_eq!(sink.confirmed(), HISTORY);
}

#[tokio::test]
async fn the_pass_after_a_refusal_has_the_schema_of_its_own_checkpoint() {
    let source = Source::start().await;
    // In the pause before the DDL, and after the DDL.
    for ts in [source.ddl_ts.previous(), source.ddl_ts] {
        let sink = Recorder { refuses_at: Some(ts), ..Recorder::default() };
        source.run(Output::Sink(Box::new(sink.clone())), &[]).await;
        assert_eq!(sink.confirmed(), HISTORY);
    }
}

#[tokio::test]
async fn a_copy_sends_no_row_until_the_sink_has_confirmed_its_tables() {
    let mut source = Source::start().await;
    source.start = State::copying(Mode::Table, keys::all(), source.ddl_ts, source.end_ts);
    let sink = Recorder { refuses_at: Some(Ts::ZERO), ..Recorder::default() };
    source.run(Output::Sink(Box::new(sink.clone())), &[]).await;
    assert_eq!(sink.confirmed(), ["ddl", "ddl", "Insert/3", "Update/3", "Delete/3"]);
}

#[tokio::test]
async fn late_writes_are_waited_out_and_no_row_is_sent_again() {
    let source = Source::start().await;
    let late_writes = Some(Duration::from_secs(1));
    let capabilities = Capabilities { late_writes, ..Capabilities::default() };
    let sink = Recorder { capabilities, ..Recorder::default() };
    source.run(Output::Sink(Box::new(sink.clone())), &[]).await;
    assert_eq!(sink.confirmed(), HISTORY);
}

#[tokio::test]
async fn a_skipped_ddl_reaches_the_log_and_not_the_sink() {
    let source = Source::start().await;
    let sink = Recorder::default();
    let logged = Arc::<Mutex<Vec<String>>>::default();
    let seen = logged.clone();
    let log = RedoLog {
        flush_interval: Duration::ZERO,
        count_writes: Box::new(|| 0),
        open: Box::new(|sink| Box::new(Relay { sink: sink.unwrap(), seen })),
    };
    source
        .run(Output::Logged { log, sink: Some(Box::new(sink.clone())) }, &[source.ddl_ts.0])
        .await;
    assert_eq!(*logged.lock().unwrap(), HISTORY);
    assert_eq!(sink.confirmed(), ["Insert/2", "Update/3", "Delete/3"]);
}

#[tokio::test]
async fn each_table_id_that_goes_is_reported_before_its_ddl() {
    let mut source = Source::start().await;
    let ids = [tidb::id_of(&source.table), tidb::new_id()];
    source.table["id"] = ids[1].into();
    let mut truncation = tidb::job(11, &source.db, &source.table, "TRUNCATE TABLE t");
    truncation["table_id"] = ids[0].into();
    for job in [truncation, tidb::job(4, &source.db, &source.table, "DROP TABLE t")] {
        source.end_ts =
            Ts(source.cluster.begin(DEFAULT).commit_in_one_phase([tidb::put_job(&job)]));
    }
    let sink = Recorder::default();
    source.run(Output::Sink(Box::new(sink.clone())), &[]).await;
    let [first, second] = ids.map(|id| format!("dropped [{id}]"));
    assert_eq!(sink.confirmed()[HISTORY.len()..], [&first, "ddl", &second, "ddl"]);
}

impl Source {
    async fn start() -> Self {
        let config = Config {
            api_version: ApiVersion::V1,
            transactional: true,
            resolved_interval: Duration::from_millis(50),
            ..Config::default()
        };
        let cluster = Cluster::start(config).await.unwrap();
        let commit = |writes: Vec<Write>| Ts(cluster.begin(DEFAULT).commit_in_one_phase(writes));
        let db = tidb::database("d");
        let mut table = tidb::table("t", "id int, a int");
        let id = tidb::id_of(&table);
        commit(tidb::ddl(1, &db, &Value::Null, "CREATE DATABASE d"));
        let start_ts =
            commit(tidb::ddl(3, &db, &table, "CREATE TABLE t (id INT PRIMARY KEY, a INT)"));
        commit(vec![tidb::put_row(id, 1, &[(2, 10.into())])]);
        tidb::add_column(&mut table, "b int");
        let ddl_ts = commit(tidb::ddl(5, &db, &table, "ALTER TABLE t ADD COLUMN b INT"));
        commit(vec![tidb::put_row(id, 1, &[(2, 10.into()), (3, 20.into())])]);
        let end_ts = commit(vec![(tidb::record_key(id, 1), None)]);
        Self { cluster, db, table, start: State::starting(keys::all(), start_ts), ddl_ts, end_ts }
    }

    /// Runs a pipeline to the end of the history, as the successor of one that crashed.
    async fn run(&self, output: Output, skipped_ddl_ts: &[u64]) {
        let addresses = [self.cluster.pd_addrs()[0].to_string()];
        let pd = Pd::connect(&addresses, Network::shared(None)).await.unwrap();
        let clock = pd.clock().await.unwrap();
        let client = Client::open(pd, Mode::Table, None).await.unwrap();
        let directory = tempfile::tempdir().unwrap();
        let spill = Spill { directory: directory.path().into(), disk: Budget::new(1 << 20) };
        let selection = Selection::new(&Default::default()).unwrap().into();
        let config = PipelineConfig {
            target_ts: self.end_ts,
            tables: Some(TableConfig { selection, skipped_ddl_ts: skipped_ddl_ts.into() }),
            ..PipelineConfig::new(Filter::of_keys(keys::is_record), Delivery::Ordered, spill)
        };
        let memory = Memory::new(16 << 20, Mode::Table, Delivery::Ordered);
        let pipeline = Pipeline {
            config,
            state: State { clean: false, ..self.start.clone() },
            status: Status::new(&Metrics::new("test"), clock.clone(), memory.clone()),
            client,
            clock,
            memory,
            output,
            checkpoints: Box::new(Unsaved),
            hold: None,
        };
        let ending = tokio::time::timeout(TIMEOUT, pipeline.run(CancellationToken::new())).await;
        assert_eq!(ending.unwrap().unwrap(), Ending::Finished { overshoot: None });
    }
}

impl Recorder {
    fn confirmed(&self) -> Vec<String> {
        self.confirmed.lock().unwrap().clone()
    }
}

impl Sink for Recorder {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let mut unconfirmed = Vec::new();
            let mut has_refused = false;
            while let Some(input) = inbox.recv().await {
                match input {
                    Input::Begin(_) => {
                        unconfirmed.clear();
                        has_refused = false;
                    }
                    Input::Barrier(barrier) => {
                        has_refused |=
                            self.refuses_at.take_if(|ts| barrier.through >= *ts).is_some();
                        if has_refused {
                            barrier.refuse();
                        } else {
                            self.confirmed.lock().unwrap().append(&mut unconfirmed);
                            barrier.confirm();
                        }
                    }
                    input => unconfirmed.extend(describe(&input)),
                }
            }
            Ok(())
        })
    }
}

impl Sink for Relay {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        let Self { sink, seen } = *self;
        let (outbox, inner) = spanfeed_sink::channel(None);
        let relay = async move {
            while let Some(input) = inbox.recv().await {
                seen.lock().unwrap().extend(describe(&input));
                outbox.send(input);
            }
        };
        future::join(sink.run(inner), relay).map(|(outcome, ())| outcome).boxed()
    }
}

impl Checkpoints for Unsaved {
    fn save(&mut self, _: &State) -> BoxFuture<'_, Result<()>> {
        future::ok(()).boxed()
    }
}

fn describe(input: &Input) -> Vec<String> {
    match input {
        Input::Table(TableEvent::Rows(rows)) => rows
            .iter()
            .map(|row| format!("{:?}/{}", row.view().op(), row.table().schema.columns.len()))
            .collect(),
        Input::Table(TableEvent::Ddl(_)) => vec!["ddl".into()],
        Input::Table(TableEvent::Dropped(ids)) => vec![format!("dropped {ids:?}")],
        Input::Changes(_) => vec!["undecoded".into()],
        _ => Vec::new(),
    }
}
