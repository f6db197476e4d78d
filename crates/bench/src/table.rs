//! Tables: rows decoded and encoded, and many tables with nothing to do.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::sim::tidb::{self, Datum, id_of};
use spanfeed_testkit::sim::{self, DEFAULT};
use spanfeed_testkit::{Api, Cluster, Feed};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::report::Figure;
use crate::throughput::thousands;
use crate::usage::{cpu_seconds, peak_mib};

pub const COLUMNS: &str = "id bigint, k int, c varchar, pad varchar";
pub const ROWS: i64 = 1_000_000;
const ROWS_PER_TRANSACTION: i64 = 100;
const REGIONS: i64 = 64;
const TABLES: usize = 100_000;
const IDLE: Duration = Duration::from_secs(30);
pub const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true";

/// A feed of tables that have a region each, as TiDB makes them.
pub struct ManyTables {
    pub feed: Feed,
    source: Cluster,
    /// From the start of the process until every region had been scanned.
    pub seconds: f64,
}

pub async fn source(split_keys: Vec<Vec<u8>>) -> Cluster {
    Cluster::simulated(source_config(split_keys)).await
}

pub fn source_config(split_keys: Vec<Vec<u8>>) -> sim::Config {
    sim::Config { api_version: Api::V1, transactional: true, split_keys, ..Default::default() }
}

/// They spread the rows of [`insert_rows`] evenly.
pub fn region_bounds(table_id: i64) -> Vec<Vec<u8>> {
    (1..REGIONS).map(|part| tidb::record_key(table_id, part * ROWS / REGIONS)).collect()
}

/// Gives a table of [`COLUMNS`] its [`ROWS`] rows of 200 bytes.
pub fn insert_rows(source: &Cluster, table_id: i64) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |id| {
        let [c, pad] = [120, 68]
            .map(|length| Datum::Bytes((0..length).map(|_| random.alphanumeric() as u8).collect()));
        tidb::put_row(table_id, id, &[(2, Datum::Int(random.i32(..).into())), (3, c), (4, pad)])
    };
    for first in (0..ROWS).step_by(ROWS_PER_TRANSACTION as usize) {
        source
            .sim()
            .begin(DEFAULT)
            .commit_in_one_phase((first..first + ROWS_PER_TRANSACTION).map(&mut row));
    }
}

/// A backlog of inserts of 200 bytes. Without Kafka the messages are encoded and dropped.
pub async fn speed(binary: PathBuf, to_kafka: bool) -> Vec<Figure> {
    let db = tidb::database("bench");
    let table = tidb::table("t", COLUMNS);
    let source = source(region_bounds(id_of(&table))).await;
    let start_ts = source
        .sim()
        .begin(DEFAULT)
        .commit_in_one_phase([tidb::put_database(&db), tidb::put_table(&db, &table)]);
    insert_rows(&source, id_of(&table));
    let last_ts = source.now().await;
    let mut uri = format!("blackhole://?{CANAL}");
    let mut topic = None;
    if to_kafka {
        let broker = Broker::shared().await;
        uri = broker.uri(topic.insert(broker.topic("table")), CANAL);
    }
    let mut feed = Feed::new(binary, &source, &uri).args(&[
        "--mode=table",
        "--start-ts",
        &start_ts.to_string(),
    ]);
    feed.start().await;
    while feed.checkpoint().await < last_ts {
        sleep(Duration::from_millis(250)).await;
    }
    assert_eq!(feed.metric("changes_sent_total").await, ROWS as f64);
    let cpu = cpu_seconds(feed.process());
    let peak = peak_mib(feed.process());
    if let Some(topic) = topic {
        let records = Broker::shared().await.read(&topic).await;
        assert_eq!(
            records
                .iter()
                .filter(|it| it.value.as_ref().is_some_and(|value| value.len() > 400))
                .count(),
            ROWS as usize
        );
    }
    vec![
        Figure::new("rows a CPU-second", thousands(ROWS as f64 / cpu), 0)
            .at_least((!to_kafka).then_some(300_000.0)),
        Figure::new("peak MiB", peak, 0),
    ]
}

pub async fn idle(binary: PathBuf) -> Vec<Figure> {
    let ManyTables { feed, source, .. } = ManyTables::start(binary, TABLES).await;
    let before = cpu_seconds(feed.process());
    sleep(IDLE).await;
    let share = (cpu_seconds(feed.process()) - before) / IDLE.as_secs_f64();
    feed.catch_up(&source).await;
    vec![
        Figure::new("tables", TABLES as f64, 0),
        Figure::new("% of a core", 100.0 * share, 1).at_most(10.0),
        Figure::new("peak MiB", peak_mib(feed.process()), 0).at_most(500.0),
    ]
}

impl ManyTables {
    pub async fn start(binary: PathBuf, count: usize) -> Self {
        let db = tidb::database("bench");
        let mut bounds = Vec::new();
        let mut definitions = vec![tidb::put_database(&db)];
        for table in (0..count).map(|number| tidb::table(&format!("t{number}"), COLUMNS)) {
            bounds.push(tidb::record_key(id_of(&table), 0)[..9].to_vec());
            definitions.push(tidb::put_table(&db, &table));
        }
        let source = source(bounds).await;
        block_in_place(|| {
            definitions
                .chunks(1000)
                .for_each(|some| _ = source.sim().begin(DEFAULT).commit_in_one_phase(some.to_vec()))
        });
        let mut feed = Feed::new(binary, &source, "blackhole://").args(&["--mode=table"]);
        let began = Instant::now();
        feed.start().await;
        feed.wait_for_metric("scans_total", count as f64).await;
        let seconds = began.elapsed().as_secs_f64();
        feed.catch_up(&source).await;
        assert!(feed.metric("regions").await >= count as f64);
        Self { feed, source, seconds }
    }
}
