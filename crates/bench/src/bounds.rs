//! Peak memory under a small `--memory`, with input that is extreme in one way.

use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::sim::tidb::{self, Datum, Write, id_of};
use spanfeed_testkit::{Cluster, DEADLINE, Feed, Nodes, Options, Process};
use tempfile::{NamedTempFile, TempDir};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use crate::report::{Figure, MIB};
use crate::table::source;
use crate::throughput::within_budget;
use crate::usage::{peak_mib, usage_to_exit};

const BUDGET_MIB: usize = 16;
const ENCODING_SINK: &str = "blackhole://?protocol=canal-json";
const RULES: usize = 10_000;
const LARGE_ROWS: i64 = 20;
const LARGE_ROW_BYTES: usize = 5_000_000;
const TRUNCATED_TABLES: usize = 100;
const TRUNCATIONS: usize = 100_000;
/// A feed pauses for each ts whose DDL it sends, so 100,000 of those would take most of an hour.
const SINGLES_SENT: usize = 2_000;
const TRUNCATE_TABLE: u8 = 11;

/// In each, `#` stands for a rule's number. Each matches the table `shop_#.orders_#`.
pub const RULE_SHAPES: [(&str, &str); 3] = [
    ("plain", "shop_#.orders_#"),
    ("wildcard", "sho?_#.*_#"),
    ("regex", r"/^shop_#$/./^\w+_\d{1,4}$/"),
];

/// The setting that holds the rules.
#[derive(Clone, Copy)]
pub enum Setting {
    Filter,
    EventFilters,
    Dispatchers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Kafka,
    Mysql,
    /// A redo log in a local folder, in front of `blackhole://`.
    Redo,
    /// A redo log alone, which is then applied to `blackhole://`. The figure is that of `redo apply`.
    Archive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// All tables are truncated at one ts.
    Grouped,
    /// Each truncation has a ts of its own. The last ones are of `t0`, and only they are sent.
    Single,
}

enum Target {
    Kafka(&'static Broker, String),
    Mysql(Box<Mariadb>),
    Redo(TempDir),
    Archive(TempDir),
}

/// A table feed that runs, and its file.
struct Running {
    feed: Feed,
    _file: NamedTempFile,
}

pub async fn rules(binary: PathBuf, setting: Setting, shape: &str) -> Vec<Figure> {
    let rules = (0..RULES).map(|number| format!("'{}'", shape.replace('#', &number.to_string())));
    let each = |table: &str, rest: &str| -> String {
        rules.clone().map(|rule| format!("[[{table}]]\nmatcher = [{rule}]\n{rest}\n")).collect()
    };
    let toml = match setting {
        Setting::Filter => format!("filter.rules = [{}]", Vec::from_iter(rules.clone()).join(",")),
        Setting::EventFilters => each("filter.event-filters", "ignore-event = ['delete']"),
        Setting::Dispatchers => each("sink.dispatchers", "partition = 'ts'"),
    };
    let source = source(Vec::new()).await;
    let db = tidb::database("shop_7");
    let table = tidb::table("orders_7", "id bigint");
    let start_ts = commit(&source, [tidb::put_database(&db), tidb::put_table(&db, &table)]);
    commit(&source, [tidb::put_row(id_of(&table), 1, &[])]);
    let running = Running::start(binary, &source, ENCODING_SINK, start_ts, &toml).await;
    running.catch_up(&source).await;
    assert_eq!(running.feed.metric("changes_sent_total").await, 1.0);
    running.figures()
}

/// A backlog of inserts, and then a live update of each row, which carries both of its versions.
pub async fn large_rows(binary: PathBuf, destination: Destination) -> Vec<Figure> {
    let source = source(Vec::new()).await;
    let target = Target::start(destination).await;
    let db = tidb::database("bench");
    let mut table = tidb::table("t", "id bigint, v longtext");
    let mut column_type = "LONGTEXT";
    // Bytes go to MySQL as hex, which is twice as long as text.
    if destination == Destination::Mysql {
        column_type = "LONGBLOB";
        table["cols"][1]["type"]["Charset"] = "binary".into();
        table["cols"][1]["type"]["Collate"] = "binary".into();
    }
    target.create_tables(&["t".into()], &format!("v {column_type}"));
    let start_ts = commit(&source, [tidb::put_database(&db), tidb::put_table(&db, &table)]);
    let mut random = fastrand::Rng::with_seed(1);
    let text = Vec::from_iter((0..LARGE_ROW_BYTES).map(|_| random.alphanumeric() as u8));
    let write_all = |version: u8| {
        for id in 0..LARGE_ROWS {
            let mut value = text.clone();
            value[0] = version;
            let (key, row) = tidb::put_row(id_of(&table), id, &[(2, Datum::Bytes(value))]);
            source.sim().begin(DEFAULT).put(key, row.unwrap()).commit();
        }
    };
    block_in_place(|| write_all(b'a'));
    let running = Running::start(binary, &source, &target.uri(), start_ts, &target.toml()).await;
    running.catch_up(&source).await;
    block_in_place(|| write_all(b'b'));
    running.catch_up(&source).await;
    if let Target::Mysql(server) = &target {
        let whole = format!("LENGTH(v) = {LARGE_ROW_BYTES} AND LEFT(v, 1) = 'b'");
        let count = server.sql(&format!("SELECT COUNT(*) FROM bench.t WHERE {whole}"));
        assert_eq!(count.trim(), LARGE_ROWS.to_string());
    }
    target.assert_received(&running.feed, 2 * LARGE_ROWS as usize, 0).await;
    running.figures()
}

/// Each table gets one row after each truncation, so that the sink learns of every new table id.
pub async fn truncations(
    binary: PathBuf,
    destination: Destination,
    grouping: Grouping,
) -> Vec<Figure> {
    let source = source(Vec::new()).await;
    let target = Target::start(destination).await;
    let db = tidb::database("bench");
    let names = Vec::from_iter((0..TRUNCATED_TABLES).map(|number| format!("t{number}")));
    let columns = "id bigint, k int, c varchar, pad varchar";
    let mut tables = Vec::from_iter(names.iter().map(|name| tidb::table(name, columns)));
    target.create_tables(&names, "k INT, c VARCHAR(255), pad VARCHAR(255)");
    let definitions = tables.iter().map(|table| tidb::put_table(&db, table));
    let start_ts = commit(&source, definitions.chain([tidb::put_database(&db)]));
    let rounds = grouping.rounds();
    for (round, truncated) in rounds.iter().enumerate() {
        let mut writes = Vec::new();
        for at in truncated.clone() {
            let table = &mut tables[at];
            let old_id = id_of(table);
            let (old_key, _) = tidb::put_table(&db, table);
            table["id"] = tidb::new_id().into();
            let mut job = tidb::job(TRUNCATE_TABLE, &db, table, &format!("TRUNCATE t{at}"));
            job["table_id"] = old_id.into();
            writes.extend([(old_key, None), tidb::put_table(&db, table), tidb::put_job(&job)]);
        }
        commit(&source, writes);
        let cells = [(2, Datum::Int(round as i64))];
        commit(&source, truncated.clone().map(|at| tidb::put_row(id_of(&tables[at]), 1, &cells)));
    }
    // MySQL would take an hour over all of the statements.
    let mut toml = target.toml();
    let mut ddls = TRUNCATIONS;
    if destination == Destination::Mysql || grouping == Grouping::Single {
        ddls = rounds.iter().filter(|truncated| truncated.contains(&0)).count();
        toml += "[[filter.event-filters]]\nmatcher = ['*.*', '!bench.t0']\n";
        toml += "ignore-event = ['truncate table']\n";
    }
    let running = Running::start(binary.clone(), &source, &target.uri(), start_ts, &toml).await;
    running.catch_up(&source).await;
    if let Target::Mysql(server) = &target {
        assert_eq!(server.sql("SELECT k FROM bench.t0").trim(), (rounds.len() - 1).to_string());
    }
    target.assert_received(&running.feed, TRUNCATIONS, ddls).await;
    let Target::Archive(folder) = &target else { return running.figures() };
    drop(running);
    let mut apply = Command::new(binary);
    apply.args(["redo", "apply", "--until=latest", "--sink-uri", ENCODING_SINK]);
    apply.arg(format!("--storage=file://{}", folder.path().display()));
    apply.args([format!("--start-ts={start_ts}"), format!("--memory={BUDGET_MIB}MiB")]);
    let (_, peak_mib) = usage_to_exit(&Process::spawn(&mut apply)).await;
    vec![within_budget(peak_mib, BUDGET_MIB)]
}

/// Each of the bodies that cost a node most, `at_once` times together.
pub async fn refused_requests(binary: PathBuf, at_once: usize) -> Vec<Figure> {
    let memory = format!("--memory={BUDGET_MIB}MiB");
    let mut nodes = Nodes::new(binary, Options::default()).await.args(&[&memory]);
    nodes.start(1).await;
    let mut busy = 0;
    let mut cut_off = 0;
    for body in costly_bodies() {
        assert!(body.len() <= MIB, "a larger body would be refused unread");
        let mut answers = JoinSet::new();
        for _ in 0..at_once {
            let request = nodes[0].build("POST", "/api/v1/changefeeds").timeout(DEADLINE);
            answers.spawn(request.body(body.clone()).send());
        }
        for answer in answers.join_all().await {
            match answer.map(|answer| answer.status().as_u16()) {
                Ok(400) => {}
                Ok(429) => busy += 1,
                Ok(504) | Err(_) => cut_off += 1,
                Ok(status) => panic!("a request was answered with {status}"),
            }
        }
    }
    vec![
        within_budget(peak_mib(nodes[0].process()), BUDGET_MIB),
        Figure::new("told to try again", busy.into(), 0),
        Figure::new("requests cut off", cut_off.into(), 0).at_most(0.0),
    ]
}

/// One with too many objects, and two that are read whole and are too large to store.
fn costly_bodies() -> [String; 3] {
    let request = |mode: &str, config: String| {
        let rest = format!(r#""mode":"{mode}","config":{config}"#);
        format!(r#"{{"changefeed_id":"a","sink_uri":"blackhole://",{rest}}}"#)
    };
    let objects = |count: usize, name_bytes: usize| {
        let object = format!(r#"{{"{}":1}}"#, "a".repeat(name_bytes));
        request("raw", format!(r#"{{"scheduler":[{}]}}"#, vec![object; count].join(",")))
    };
    let rule = |number| format!(r#""shop_{number}.{}_{number}""#, "t".repeat(64));
    let rules = Vec::from_iter((0..RULES).map(rule)).join(",");
    let rules = request("table", format!(r#"{{"filter":{{"rules":[{rules}]}}}}"#));
    [objects(131_000, 1), objects(8100, 120), rules]
}

fn commit(source: &Cluster, writes: impl IntoIterator<Item = Write>) -> u64 {
    source.sim().begin(DEFAULT).commit_in_one_phase(writes)
}

impl Grouping {
    /// For each ts, the numbers of the tables that are truncated at it.
    fn rounds(self) -> Vec<Range<usize>> {
        if self == Self::Grouped {
            return vec![0..TRUNCATED_TABLES; TRUNCATIONS / TRUNCATED_TABLES];
        }
        let ignored = (1..TRUNCATED_TABLES).cycle().take(TRUNCATIONS - SINGLES_SENT);
        ignored.chain([0; SINGLES_SENT]).map(|at| at..at + 1).collect()
    }
}

impl Running {
    async fn start(
        binary: PathBuf,
        source: &Cluster,
        uri: &str,
        start_ts: u64,
        toml: &str,
    ) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, toml).unwrap();
        let mut feed = Feed::new(binary, source, uri).args(&[
            "--mode=table",
            &format!("--memory={BUDGET_MIB}MiB"),
            &format!("--start-ts={start_ts}"),
            &format!("--config={}", file.path().display()),
        ]);
        feed.start().await;
        Self { feed, _file: file }
    }

    /// It may take longer than the deadline of tests.
    async fn catch_up(&self, source: &Cluster) {
        let now = source.now().await;
        while self.feed.checkpoint().await < now {
            sleep(Duration::from_millis(250)).await;
        }
    }

    fn figures(&self) -> Vec<Figure> {
        vec![within_budget(peak_mib(self.feed.process()), BUDGET_MIB)]
    }
}

impl Target {
    async fn start(destination: Destination) -> Self {
        match destination {
            Destination::Kafka => {
                let broker = Broker::shared().await;
                let topic = broker.topic("bounds");
                broker.create_topic(&topic, 1, &[("max.message.bytes", "16777216")]).await;
                Self::Kafka(broker, topic)
            }
            Destination::Mysql => Self::Mysql(Mariadb::start().await.into()),
            Destination::Redo => Self::Redo(TempDir::new().unwrap()),
            Destination::Archive => Self::Archive(TempDir::new().unwrap()),
        }
    }

    /// `columns` are those after the key.
    fn create_tables(&self, names: &[String], columns: &str) {
        let Self::Mysql(server) = self else { return };
        let mut sql = String::from("CREATE DATABASE bench COLLATE utf8mb4_bin;");
        for name in names {
            sql += &format!("CREATE TABLE bench.{name} (id BIGINT PRIMARY KEY, {columns});");
        }
        server.sql(&sql);
    }

    fn uri(&self) -> String {
        match self {
            Self::Kafka(broker, topic) => {
                broker.uri(topic, "protocol=canal-json&max-message-bytes=16777216")
            }
            Self::Mysql(server) => server.uri(),
            Self::Redo(_) => ENCODING_SINK.into(),
            Self::Archive(folder) => format!("redo://file://{}", folder.path().display()),
        }
    }

    fn toml(&self) -> String {
        let Self::Redo(folder) = self else { return String::new() };
        format!(
            "[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'\n",
            folder.path().display()
        )
    }

    /// A metric counts DDL along with rows, except that of a sink which only encodes rows.
    async fn assert_received(&self, feed: &Feed, rows: usize, ddls: usize) {
        let count = async |metric| feed.metric(metric).await as usize;
        let received = match self {
            Self::Kafka(broker, topic) => {
                let values = broker.read(topic).await.into_iter().filter_map(|record| record.value);
                let is_row = |value: &Vec<u8>| {
                    str::from_utf8(value).is_ok_and(|json| json.contains(r#""isDdl":false"#))
                };
                values.filter(is_row).count()
            }
            Self::Mysql(_) => count("changes_sent_total").await.saturating_sub(ddls),
            Self::Redo(_) => count("changes_sent_total").await,
            // The log's records of schemas count as well, so this is an upper bound.
            Self::Archive(_) => count("redo_changes_total").await.saturating_sub(ddls),
        };
        assert!(received >= rows, "only {received} of {rows} rows were sent");
    }
}
