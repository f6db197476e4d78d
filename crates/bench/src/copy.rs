//! A table's copy and its comparison, beside `mysqldump` piped into `mysql`. The source is a real TiDB.

use std::io::pipe;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use spanfeed_testkit::kafka::{Broker, Record};
use spanfeed_testkit::mysql::{Flavor, MysqlFlavor};
use spanfeed_testkit::sql::{Endpoint, LiveSource, has_live_tidb, live_source, mysql_target};
use spanfeed_testkit::{Feed, Process};
use tempfile::NamedTempFile;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::contest::Contest;
use crate::report::{Figure, Line};
use crate::table::CANAL;
use crate::throughput::{ALLOWANCE_MIB, DEFAULT_BUDGET_MIB, within_budget};
use crate::usage::{peak_mib, usage_to_exit};

/// A copy may take longer than the deadline of tests.
pub const COPY_DEADLINE: Duration = Duration::from_secs(1800);
/// The default could hold the whole table, and so would not show that memory is bounded.
const SMALL_BUDGET_MIB: usize = 16;
const REGIONS: u32 = 8;
const ROWS_PER_STATEMENT: u32 = 10_000;
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Job {
    CopyToMysql,
    CopyToKafka,
    /// Of the table that `mysqldump` has just made.
    Verify,
}

/// The table `t`, alone in its database, with rows of 200 bytes.
struct Table {
    source: LiveSource,
    target: Endpoint,
    database: String,
    rows: u32,
    /// A feed's file that chooses it.
    file: NamedTempFile,
}

struct Cost {
    seconds: f64,
    peak_mib: f64,
}

/// A line for a tenth of `rows`, and one for all.
pub async fn row(contest: &Contest, job: Job, rows: u32) -> Vec<Line> {
    if !has_live_tidb() {
        eprintln!("skipped a row beside mysqldump: it needs tidb-server in SPANFEED_TEST_BIN");
        return Vec::new();
    }
    let mut lines = Vec::new();
    for (label, rows, target) in [("a tenth", rows / 10, None), ("whole", rows, Some(1.0))] {
        let table = Table::load(rows).await;
        let mut dumps = Vec::new();
        let mut seconds = Vec::new();
        let mut peak = 0.0;
        for _ in 0..contest.runs {
            dumps.push(table.dump().await);
            let cost = table.run(&contest.ours, job, DEFAULT_BUDGET_MIB).await;
            seconds.push(cost.seconds);
            peak = cost.peak_mib.max(peak);
        }
        let small = table.run(&contest.ours, job, SMALL_BUDGET_MIB).await;
        table.drop_from_target().await;

        let ours = Figure::median("seconds", seconds, 1);
        let theirs = Figure::median("those of mysqldump", dumps, 1);
        let ratio = Figure::new("times as fast", theirs.value / ours.value, 2).at_least(target);
        let figures = vec![
            Figure::new("rows", rows.into(), 0),
            ours,
            theirs,
            ratio,
            within_budget(peak, DEFAULT_BUDGET_MIB),
            Figure::new("with `--memory 16MiB`", small.peak_mib, 0)
                .at_most((SMALL_BUDGET_MIB + ALLOWANCE_MIB) as f64),
        ];
        lines.push(Line { label, figures });
    }
    lines
}

/// Waits until the target has all that a feed's `--copy` sends. Only then is there a checkpoint.
pub async fn wait_for_copy(feed: &Feed) {
    let began = Instant::now();
    while feed.try_checkpoint().await.is_none_or(|ts| ts == 0) {
        feed.process().assert_running();
        assert!(began.elapsed() < COPY_DEADLINE, "the copy has not ended");
        sleep(POLL).await;
    }
}

impl Table {
    /// Keeps a whole table that the source has already, since loading takes longer than copying.
    async fn load(rows: u32) -> Self {
        let source = live_source().await;
        let database = format!("spanfeed_bench_{rows}");
        let mut session = source.tidb.session().await;
        let highest = session.try_text(&format!("SELECT MAX(id) FROM {database}.t")).await;
        if !highest.is_ok_and(|highest| highest[0][0] == (rows - 1).to_string()) {
            for sql in loading_statements(&database, rows) {
                session.query(&sql).await;
            }
        }
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("filter.rules = ['{database}.t']")).unwrap();
        Self { source, target: mysql_target().await, database, rows, file }
    }

    /// The seconds that `mysqldump` piped into `mysql` takes.
    async fn dump(&self) -> f64 {
        self.drop_from_target().await;
        self.invalidate_cache().await;
        let mut load = MysqlFlavor::client();
        let mut dump = Command::new(PathBuf::from(load.get_program()).with_file_name("mysqldump"));
        load.args(client_flags(self.target));
        dump.arg("--no-defaults").args(client_flags(self.source.tidb));
        // TiDB lacks what these would use. One query of one table is a snapshot without them.
        dump.args(["--skip-lock-tables", "--no-tablespaces", "--skip-column-statistics"]);
        dump.args(["--set-gtid-purged=OFF", "--databases", &self.database]);

        let (reader, writer) = pipe().unwrap();
        let began = Instant::now();
        let dump = Process::spawn_with(&mut dump, Some(writer.into()), None);
        let loaded = block_in_place(|| load.stdin(reader).output().unwrap());
        let seconds = began.elapsed().as_secs_f64();
        assert!(loaded.status.success(), "mysql: {}", String::from_utf8_lossy(&loaded.stderr));
        dump.exit().await.assert_code(0);
        self.assert_in_target().await;
        seconds
    }

    async fn run(&self, binary: &Path, job: Job, budget_mib: usize) -> Cost {
        let flags = vec![
            "--mode=table".into(),
            format!("--pd={}", self.source.pd),
            format!("--memory={budget_mib}MiB"),
            format!("--config={}", self.file.path().display()),
        ];
        match job {
            Job::CopyToMysql => self.copy_to_mysql(binary, flags).await,
            Job::CopyToKafka => self.copy_to_kafka(binary, flags).await,
            Job::Verify => self.verify(binary, flags).await,
        }
    }

    async fn copy_to_mysql(&self, binary: &Path, flags: Vec<String>) -> Cost {
        self.drop_from_target().await;
        let cost = copy(binary, flags, &self.target.uri()).await;
        self.assert_in_target().await;
        cost
    }

    async fn copy_to_kafka(&self, binary: &Path, flags: Vec<String>) -> Cost {
        let broker = Broker::shared().await;
        let topic = broker.topic("copy");
        broker.create_topic(&topic, 3, &[]).await;
        let cost = copy(binary, flags, &broker.uri(&topic, CANAL)).await;
        let records = broker.read(&topic).await;
        assert_eq!(records.iter().filter(|record| is_row(record)).count(), self.rows as usize);
        broker.delete_topic(&topic).await;
        cost
    }

    async fn verify(&self, binary: &Path, flags: Vec<String>) -> Cost {
        let mut command = Command::new(binary);
        command.args(["verify", "--sink-uri", &self.target.uri()]).args(flags);
        let began = Instant::now();
        let process = Process::spawn(&mut command);
        let (_, peak_mib) = usage_to_exit(&process).await;
        let seconds = began.elapsed().as_secs_f64();
        let verdict = process.stderr();
        assert!(verdict.contains(&format!("equal: {} rows", self.rows)), "{verdict}");
        Cost { seconds, peak_mib }
    }

    /// TiDB would answer a second dump from its coprocessor cache, without reading TiKV. A write to
    /// a region ends that. The second statement undoes the first.
    async fn invalidate_cache(&self) {
        let ids = Vec::from_iter(region_starts(self.rows).map(|id| id.to_string())).join(",");
        let flip = format!("UPDATE {}.t SET k = k ^ 1 WHERE id IN ({ids})", self.database);
        let mut session = self.source.tidb.session().await;
        session.query(&flip).await;
        session.query(&flip).await;
    }

    async fn drop_from_target(&self) {
        let sql = format!("DROP DATABASE IF EXISTS {}", self.database);
        self.target.session().await.query(&sql).await;
    }

    async fn assert_in_target(&self) {
        let is_right = format!("(id, k, c, pad) = ({})", values_of("id"));
        let sql = format!("SELECT COUNT(*), SUM({is_right}) FROM {}.t", self.database);
        let counts = self.target.session().await.query(&sql).await;
        assert_eq!(counts[0], [self.rows.to_string(), self.rows.to_string()]);
    }
}

/// From the start of the process, as for `mysqldump`.
async fn copy(binary: &Path, flags: Vec<String>, sink_uri: &str) -> Cost {
    // The source may outlast the benchmark, and the feed's hold should not.
    let mut feed = Feed::with_source(binary, flags, sink_uri).args(&["--copy", "--gc-ttl=600"]);
    let began = Instant::now();
    feed.spawn(&[]);
    wait_for_copy(&feed).await;
    let cost = Cost { seconds: began.elapsed().as_secs_f64(), peak_mib: peak_mib(feed.process()) };
    // A clean stop could send rows that the time leaves out.
    feed.kill();
    cost
}

/// Ids ascend from one statement to the next, so the highest tells whether all have run.
pub fn loading_statements(database: &str, rows: u32) -> Vec<String> {
    let splits = Vec::from_iter(region_starts(rows).skip(1).map(|id| format!("({id})"))).join(",");
    let mut statements = vec![
        format!("DROP DATABASE IF EXISTS {database}"),
        format!("CREATE DATABASE {database}"),
        format!("USE {database}"),
        "CREATE TABLE t (id BIGINT PRIMARY KEY, k INT, c VARCHAR(255), pad VARCHAR(255))".into(),
        // One store has nowhere to scatter regions to.
        "SET tidb_wait_split_region_finish = OFF".into(),
        format!("SPLIT TABLE t BY {splits}"),
        format!("INSERT INTO t VALUES ({})", values_of("0")),
    ];
    let mut loaded = 1;
    while loaded < rows {
        let count = loaded.min(rows - loaded).min(ROWS_PER_STATEMENT);
        let values = values_of(&format!("id + {loaded}"));
        statements.push(format!("INSERT INTO t SELECT {values} FROM t WHERE id < {count}"));
        loaded += count;
    }
    statements
}

/// The SQL for a row's columns. They follow from its id, so the target can be checked by itself.
fn values_of(id: &str) -> String {
    format!("{id}, CRC32({id}) >> 1, LEFT(SHA2({id}, 512), 120), LEFT(SHA2({id}, 384), 68)")
}

fn region_starts(rows: u32) -> impl Iterator<Item = u32> {
    (0..REGIONS).map(move |region| rows / REGIONS * region)
}

fn client_flags(server: Endpoint) -> [String; 3] {
    let Endpoint { addr } = server;
    ["--user=root".into(), format!("--host={}", addr.ip()), format!("--port={}", addr.port())]
}

/// Neither a DDL nor a mark.
fn is_row(record: &Record) -> bool {
    let json = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
    json.contains(r#""isDdl":false"#) && json.contains(r#""pad":"#)
}
