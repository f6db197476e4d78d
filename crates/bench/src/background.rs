//! What a feed into MySQL does beside replicating: checking its target, and copying one table again.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use spanfeed_testkit::sim::tidb::{self, Datum, id_of};
use spanfeed_testkit::sim::{self, DEFAULT};
use spanfeed_testkit::sql::{Endpoint, mysql_target};
use spanfeed_testkit::{Cluster, DEADLINE, Feed, until};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use crate::copy::{COPY_DEADLINE, wait_for_copy};
use crate::lag::{WRITES_PER_SECOND, percentiles_ms};
use crate::report::Figure;
use crate::table::{COLUMNS, ROWS, insert_rows, region_bounds, source_config};
use crate::usage::{cpu_seconds, peak_mib};

const DATABASE: &str = "spanfeed_bench";
const NO_CHECK: &str = "[verify]\nenable = false";
const ENDLESS_CHECK: &str = "[verify]\ndelay = '0s'\ninterval = '0s'";
/// After each start of the feed, for its connections and subscriptions.
const WARM_UP: Duration = Duration::from_secs(3);
/// The check works in bursts with pauses of seconds, and this must hold many of them.
const CHECK_TIME: Duration = Duration::from_secs(60);
const BASELINE_TIME: Duration = Duration::from_secs(20);
const BUSY_ROWS: usize = 1000;
/// Reading all of the busy table again and again would load the target more than the feed does.
const ROWS_PER_PROBE: usize = 50;
const PROBE_PAUSE: Duration = Duration::from_millis(5);
const WRITE_PAUSE: Duration = Duration::from_millis(2);
const STATE_POLL: Duration = Duration::from_millis(250);

/// A feed that has copied the tables `large` and `busy` from a simulated source.
struct Rig {
    feed: Feed,
    source: Cluster,
    target: Endpoint,
    file: NamedTempFile,
    busy_id: i64,
    /// How many writes `busy` has had. Each sets `k` of the next row in turn to its own number.
    writes: Cell<usize>,
}

/// A write that the target has yet to show.
struct Probe {
    number: usize,
    acknowledged: Instant,
}

/// The CPU of an idle feed without the check, and with one that goes from round to round.
pub async fn check(binary: PathBuf) -> Vec<Figure> {
    let mut rig = Rig::start(binary, sim::Config::default().resolved_interval).await;
    rig.restart(NO_CHECK, &[]).await;
    sleep(WARM_UP).await;
    let without = rig.percent_of_core().await;

    rig.restart(ENDLESS_CHECK, &[]).await;
    sleep(WARM_UP).await;
    let before = rig.feed.metric("verify_compared_total").await;
    let with = rig.percent_of_core().await;
    let compared = rig.feed.metric("verify_compared_total").await - before;
    assert!(compared > 0.0, "the check has compared nothing: {}", rig.feed.health().await);
    assert_eq!(rig.feed.metric("verify_differences").await, 0.0);
    assert_eq!(rig.feed.metric("verify_unchecked").await, 0.0);
    vec![
        Figure::new("% of a core without the check", without, 2),
        Figure::new("with it", with, 2),
        Figure::new("for the check", with - without, 2).at_most(2.0),
        Figure::new("rows compared a second", compared / CHECK_TIME.as_secs_f64(), 0),
        Figure::new("peak MiB", peak_mib(rig.feed.process()), 0),
    ]
}

/// The lag of `busy` by itself, and while the same feed copies `large` again.
pub async fn resync(binary: PathBuf, resolved_interval: Duration) -> Vec<Figure> {
    let mut rig = Rig::start(binary, resolved_interval).await;
    rig.restart(NO_CHECK, &[]).await;
    let (alone, ()) = rig.lags_during(sleep(WARM_UP + BASELINE_TIME)).await;

    // Only a copy brings this row back.
    rig.query(&format!("DELETE FROM {DATABASE}.large WHERE id = 0")).await;
    rig.restart(NO_CHECK, &[&format!("--resync-table={DATABASE}.large")]).await;
    let (beside, copy_seconds) = rig.lags_during(rig.time_copy()).await;
    rig.assert_replicated().await;

    let [median_alone, p99_alone] = percentiles_ms(alone, [50, 99]);
    let [median, p99] = percentiles_ms(beside, [50, 99]);
    vec![
        Figure::new("median ms alone", median_alone, 0),
        Figure::new("beside a copy", median, 0),
        Figure::new("times as long", median / median_alone, 2).at_most(1.5),
        Figure::new("P99 ms alone", p99_alone, 0),
        Figure::new("P99 beside a copy", p99, 0),
        Figure::new("rows copied a second", ROWS as f64 / copy_seconds, 0),
    ]
}

impl Rig {
    async fn start(binary: PathBuf, resolved_interval: Duration) -> Self {
        let db = tidb::database(DATABASE);
        let large = tidb::table("large", COLUMNS);
        let busy = tidb::table("busy", "id bigint, k bigint");
        let mut bounds = region_bounds(id_of(&large));
        bounds.push(tidb::record_key(id_of(&busy), 0));
        let config = sim::Config { resolved_interval, ..source_config(bounds) };
        let source = Cluster::simulated(config).await;
        source.sim().begin(DEFAULT).commit_in_one_phase([
            tidb::put_database(&db),
            tidb::put_table(&db, &large),
            tidb::put_table(&db, &busy),
        ]);
        insert_rows(&source, id_of(&large));

        let target = mysql_target().await;
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, NO_CHECK).unwrap();
        let feed = Feed::new(binary, &source, &target.uri()).args(&[
            "--mode=table",
            "--copy",
            &format!("--config={}", file.path().display()),
        ]);
        let busy_id = id_of(&busy);
        let mut rig = Self { feed, source, target, file, busy_id, writes: Cell::new(0) };
        for _ in 0..BUSY_ROWS {
            rig.write();
        }
        rig.query(&format!("DROP DATABASE IF EXISTS {DATABASE}")).await;
        rig.feed.start().await;
        wait_for_copy(&rig.feed).await;
        rig.assert_replicated().await;
        rig
    }

    async fn restart(&mut self, toml: &str, flags: &[&str]) {
        self.feed.stop().await;
        std::fs::write(&self.file, toml).unwrap();
        self.feed.start_with(flags).await;
    }

    async fn percent_of_core(&self) -> f64 {
        let before = cpu_seconds(self.feed.process());
        sleep(CHECK_TIME).await;
        100.0 * (cpu_seconds(self.feed.process()) - before) / CHECK_TIME.as_secs_f64()
    }

    /// The seconds until `large` is replicating again.
    async fn time_copy(&self) -> f64 {
        let is_in_state = async |state: &str| {
            let (_, page) = self.feed.get("/tables?table=large").await;
            page.contains(&format!(r#""state":"{state}""#))
        };
        let began = Instant::now();
        until("the copy to begin", || is_in_state("copying")).await;
        while !is_in_state("replicating").await {
            assert!(began.elapsed() < COPY_DEADLINE, "the copy has not ended");
            sleep(STATE_POLL).await;
        }
        began.elapsed().as_secs_f64()
    }

    /// Keeps `busy` written until `work` ends. Returns the lags of the probed writes after the warm-up.
    async fn lags_during<T>(&self, work: impl Future<Output = T>) -> (Vec<Duration>, T) {
        let waiting = RefCell::new(Vec::new());
        let is_writing = Cell::new(true);
        let load = async {
            let outcome = tokio::select! {
                outcome = work => outcome,
                () = self.write_steadily(&waiting) => unreachable!("it never ends"),
            };
            is_writing.set(false);
            outcome
        };
        let (lags, outcome) = tokio::join!(self.observe(&waiting, &is_writing), load);
        assert!(!lags.is_empty(), "it ended within the warm-up, so no lag was measured");
        (lags, outcome)
    }

    async fn write_steadily(&self, waiting: &RefCell<Vec<Probe>>) {
        let began = Instant::now();
        let first = self.writes.get();
        loop {
            let elapsed = began.elapsed();
            let due = first + (elapsed.as_secs_f64() * WRITES_PER_SECOND as f64) as usize;
            while self.writes.get() < due {
                let number = self.write();
                if elapsed >= WARM_UP && number.is_multiple_of(ROWS_PER_PROBE) {
                    waiting.borrow_mut().push(Probe { number, acknowledged: Instant::now() });
                }
            }
            sleep(WRITE_PAUSE).await;
        }
    }

    /// A write has arrived once its row shows it or a later one.
    async fn observe(
        &self,
        waiting: &RefCell<Vec<Probe>>,
        is_writing: &Cell<bool>,
    ) -> Vec<Duration> {
        let ids = Vec::from_iter((0..BUSY_ROWS).step_by(ROWS_PER_PROBE).map(|id| id.to_string()));
        let sql =
            format!("SELECT k FROM {DATABASE}.busy WHERE id IN ({}) ORDER BY id", ids.join(","));
        let mut session = self.target.session().await;
        let mut lags = Vec::new();
        while is_writing.get() || !waiting.borrow().is_empty() {
            let rows = session.query(&sql).await;
            let seen = Instant::now();
            assert_eq!(rows.len(), ids.len(), "the target lacks rows of the busy table");
            let shown = Vec::from_iter(rows.iter().map(|row| row[0].parse::<usize>().unwrap()));
            waiting.borrow_mut().retain(|&Probe { number, acknowledged }| {
                let lag = seen - acknowledged;
                assert!(lag < DEADLINE, "write {number} never arrived");
                let has_arrived = shown[number % BUSY_ROWS / ROWS_PER_PROBE] >= number;
                if has_arrived {
                    lags.push(lag);
                }
                !has_arrived
            });
            sleep(PROBE_PAUSE).await;
        }
        lags
    }

    /// Returns the write's number.
    fn write(&self) -> usize {
        let number = self.writes.replace(self.writes.get() + 1);
        let cells = [(2, Datum::Int(number as i64))];
        let row = tidb::put_row(self.busy_id, (number % BUSY_ROWS) as i64, &cells);
        self.source.sim().begin(DEFAULT).commit_in_one_phase([row]);
        number
    }

    async fn assert_replicated(&self) {
        self.feed.catch_up(&self.source).await;
        let count = self.query(&format!("SELECT COUNT(*) FROM {DATABASE}.large")).await;
        assert_eq!(count[0][0], ROWS.to_string());
        let latest = self.writes.get() - BUSY_ROWS..self.writes.get();
        let sum = self.query(&format!("SELECT SUM(k) FROM {DATABASE}.busy")).await;
        assert_eq!(sum[0][0], latest.sum::<usize>().to_string());
    }

    async fn query(&self, sql: &str) -> Vec<Vec<String>> {
        self.target.session().await.query(sql).await
    }
}
