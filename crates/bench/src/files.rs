//! Tables into a local folder: each format's speed, many busy tables, and CSV beside TiCDC.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::sim::tidb::{self, Datum, id_of};
use spanfeed_testkit::sql::{LiveSource, has_live_tidb, live_source};
use spanfeed_testkit::{Feed, Process, ticdc};
use tempfile::{NamedTempFile, TempDir};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::contest::{self, Contest, Measure, Scores};
use crate::copy::loading_statements;
use crate::report::{Figure, Line};
use crate::table::{self, COLUMNS};
use crate::throughput::{DEFAULT_BUDGET_MIB, thousands, within_budget};
use crate::usage::{cpu_seconds, peak_mib, usage_to_exit};

const ROWS_PER_TRANSACTION: usize = 100;
const DATABASE: &str = "spanfeed_bench_files";
/// TiCDC's shortest.
const FLUSH: &str = "flush-interval=2s";

/// What a feed has taken to write a backlog.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
    files: usize,
}

/// Inserts on a live TiDB, and the ts on either side of them.
struct Backlog {
    source: LiveSource,
    rows: u32,
    start_ts: u64,
    end_ts: u64,
}

/// A backlog of inserts of 200 bytes into one table.
pub async fn speed(binary: PathBuf, protocol: &str, rows: usize) -> Vec<Figure> {
    let cost = write_simulated(binary, protocol, 1, rows).await;
    vec![
        Figure::new("rows a CPU-second", thousands(rows as f64 / cost.cpu_seconds), 0)
            .at_least(300_000.0),
        within_budget(cost.peak_mib, DEFAULT_BUDGET_MIB),
    ]
}

/// The same, with the rows dealt out in turn, so that every table is busy all the time.
pub async fn many_tables(
    binary: PathBuf,
    protocol: &str,
    tables: usize,
    rows: usize,
) -> Vec<Figure> {
    let cost = write_simulated(binary, protocol, tables, rows).await;
    vec![
        Figure::new("tables", tables as f64, 0),
        Figure::new("rows", rows as f64, 0),
        Figure::new("files", cost.files as f64, 0),
        Figure::new("seconds", cost.seconds, 0),
        within_budget(cost.peak_mib, DEFAULT_BUDGET_MIB),
    ]
}

/// Both programs take turns on one backlog. TiCDC's start is not counted, and ours is.
pub async fn beside_ticdc(contest: &Contest, rows: u32) -> Vec<Line> {
    if !has_live_tidb() {
        eprintln!("skipped a row beside TiCDC: it needs tidb-server and cdc in SPANFEED_TEST_BIN");
        return Vec::new();
    }
    let backlog = Backlog::load(rows).await;
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for run in 0..contest.runs {
        ours.push(backlog.run_ours(&contest.ours).await);
        theirs.push(backlog.run_ticdc(&format!("bench{run}")).await);
    }
    let measures =
        [Measure::more("rows a CPU-second", 0, 10.0), Measure::less("peak MiB", 0, None)];
    contest::compare(&measures, &ours, &theirs)
}

async fn write_simulated(binary: PathBuf, protocol: &str, tables: usize, rows: usize) -> Cost {
    let db = tidb::database("bench");
    let tables =
        Vec::from_iter((0..tables).map(|number| tidb::table(&format!("t{number}"), COLUMNS)));
    let source = table::source(table::region_bounds(id_of(&tables[0]))).await;
    let commit = |writes: Vec<tidb::Write>| source.sim().begin(DEFAULT).commit_in_one_phase(writes);
    let definitions = tables.iter().map(|table| tidb::put_table(&db, table));
    let start_ts = commit(definitions.chain([tidb::put_database(&db)]).collect());
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |number: usize| {
        let [c, pad] = [120, 68]
            .map(|length| Datum::Bytes((0..length).map(|_| random.alphanumeric() as u8).collect()));
        let cells = [(2, Datum::Int(random.i32(..).into())), (3, c), (4, pad)];
        tidb::put_row(id_of(&tables[number % tables.len()]), number as i64, &cells)
    };
    block_in_place(|| {
        for first in (0..rows).step_by(ROWS_PER_TRANSACTION) {
            commit((first..rows.min(first + ROWS_PER_TRANSACTION)).map(&mut row).collect());
        }
    });
    let end_ts = source.now().await;

    let folder = TempDir::new().unwrap();
    let uri = format!("file://{}?protocol={protocol}", folder.path().display());
    let mut feed =
        Feed::new(binary, &source, &uri).args(&["--mode=table", &format!("--start-ts={start_ts}")]);
    let began = Instant::now();
    feed.start().await;
    while feed.checkpoint().await < end_ts {
        sleep(Duration::from_millis(250)).await;
    }
    let files = data_files(folder.path());
    let cost = Cost {
        seconds: began.elapsed().as_secs_f64(),
        cpu_seconds: cpu_seconds(feed.process()),
        peak_mib: peak_mib(feed.process()),
        files: files.len(),
    };
    assert_eq!(feed.metric("changes_sent_total").await, rows as f64);
    if protocol == "parquet" {
        // Random letters and digits cannot shrink below three quarters.
        let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
        assert!(bytes > rows as u64 * 135, "the files have only {bytes} bytes");
    } else {
        assert_eq!(count_lines(folder.path()), rows);
    }
    cost
}

impl Backlog {
    async fn load(rows: u32) -> Self {
        let source = live_source().await;
        let mut session = source.tidb.session().await;
        session.query("SET GLOBAL tidb_gc_life_time = '2h'").await;
        let statements = loading_statements(DATABASE, rows);
        let first_insert = statements.iter().position(|sql| sql.starts_with("INSERT")).unwrap();
        let mut start_ts = 0;
        for (at, sql) in statements.iter().enumerate() {
            if at == first_insert {
                start_ts = session.now().await;
            }
            session.query(sql).await;
        }
        Self { source, rows, start_ts, end_ts: session.now().await }
    }

    async fn run_ours(&self, binary: &Path) -> Scores {
        let [folder, data_dir] = [(); 2].map(|()| TempDir::new().unwrap());
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, feed_file()).unwrap();
        let mut command = Command::new(binary);
        command.args(["run", "--mode=table", "--sink-uri", &sink_uri(&folder)]);
        command.arg(format!("--pd={}", self.source.pd));
        command.args([
            format!("--start-ts={}", self.start_ts),
            format!("--target-ts={}", self.end_ts),
        ]);
        command.arg("--config").arg(file.path()).arg("--data-dir").arg(data_dir.path());
        let (cpu, peak) = usage_to_exit(&Process::spawn(&mut command)).await;
        self.scores(&folder, cpu, peak)
    }

    async fn run_ticdc(&self, cluster_id: &str) -> Scores {
        let folder = TempDir::new().unwrap();
        let server = ticdc::Server::start(self.source.pd, cluster_id).await;
        let cpu_before = cpu_seconds(&server.process);
        let start = format!("--start-ts={}", self.start_ts);
        server.create("files", &sink_uri(&folder), &feed_file(), &[&start]).await;
        server.wait_for_checkpoint("files", self.end_ts).await;
        let cpu = cpu_seconds(&server.process) - cpu_before;
        let peak = peak_mib(&server.process);
        server.cli(&["changefeed", "remove", "-c", "files"]).await;
        self.scores(&folder, cpu, peak)
    }

    fn scores(&self, folder: &TempDir, cpu_seconds: f64, peak_mib: f64) -> Scores {
        assert_eq!(count_lines(folder.path()), self.rows as usize);
        vec![f64::from(self.rows) / cpu_seconds, peak_mib]
    }
}

fn sink_uri(folder: &TempDir) -> String {
    format!("file://{}?protocol=csv&{FLUSH}", folder.path().display())
}

fn feed_file() -> String {
    format!("[filter]\nrules = ['{DATABASE}.t']")
}

fn count_lines(folder: &Path) -> usize {
    data_files(folder)
        .iter()
        .map(|file| std::fs::read_to_string(file).unwrap().lines().count())
        .sum()
}

fn data_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            files.extend(data_files(&entry.path()));
        } else if entry.file_name().to_string_lossy().starts_with("CDC0") {
            files.push(entry.path());
        }
    }
    files
}
