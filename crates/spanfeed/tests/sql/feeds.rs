//! The `spanfeed` processes of one run, on each of its routes to a target.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spanfeed_testkit::sql::Session;
use spanfeed_testkit::{DEADLINE, Exit, Feed, Process};
use tempfile::TempDir;

use crate::consumed::Topic;
use crate::fault::{Fault, FaultKind, Outcome};
use crate::folded::{self, FoldedArchive};
use crate::judge::{Snapshot, Target, differences, drop_databases};
use crate::locks::Lock;
use crate::script::{OUTSIDE, Script, TableName};

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
/// No session and no server is in this zone, and no result may depend on it.
/// Yet it has the date that the judge's sessions have.
pub const ZONE: &str = "--tz=+00:01";
const POLL: Duration = Duration::from_millis(100);
/// A resumed feed has dozens of short runs.
const EXIT_POLL: Duration = Duration::from_millis(20);
const LOG_LINES_SHOWN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    /// A feed runs beside the source's clients.
    Direct,
    /// A feed writes `canal-json` beside them, and `consume` applies the topic afterwards.
    Canal,
    /// The same in `open-protocol`.
    Open,
    /// The same through a folder of CSV files.
    Csv,
    /// The same in Parquet.
    Parquet,
    /// A feed writes an archive beside them, and `redo apply` restores it afterwards.
    Redo,
    /// Afterwards, a feed stops in each held state of each DDL and starts again from there.
    Resumed,
    /// As `Redo`, but the archive begins with a copy, and folds its changes into its base.
    Folded,
}

pub type Route = (Path, Target);

#[derive(Clone)]
pub struct Plan {
    pub databases: BTreeSet<String>,
    /// Those of them that no feed carries, and that alone show what a target must hold.
    pub models: BTreeSet<String>,
    pub settings: String,
    pub is_copy: bool,
    /// No other run may use the source meanwhile.
    pub sets_globals: bool,
    pub target_setup: Vec<String>,
    pub routes: Vec<Route>,
}

/// What happens to the feeds between two writes of the source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Start,
    /// A held DDL is about to take its next step.
    StateEnds,
    Kill,
    CatchUp,
    Compare(Snapshot),
    AddRule(TableName),
    Resync(TableName),
}

pub struct Feeds {
    pub plan: Plan,
    pd: String,
    start_ts: u64,
    /// Those of the first feeds of `running`.
    topics: Vec<(Path, Topic)>,
    /// Each with its target, or `None` if it writes the archive or a topic.
    running: Vec<(Option<Target>, Feed)>,
    /// Where the later routes stop, and what the source held there if that is known.
    stops: Vec<(u64, Option<Snapshot>)>,
    /// Its feed is the last of `running`.
    folded: Option<FoldedArchive>,
    /// Tables named like [`OUTSIDE`] that the feeds carry all the same.
    added: Vec<TableName>,
    dir: TempDir,
    _locks: Vec<Lock>,
}

impl Plan {
    pub fn of(script: &Script, mut routes: Vec<Route>) -> Self {
        // A copy is always of the present.
        let has_copy = script.is_copy || script.asks_for_copies();
        routes.retain(|(path, _)| !(has_copy && *path == Path::Resumed));
        Self {
            databases: script.databases(),
            models: script.models.clone(),
            settings: script.settings.clone(),
            is_copy: script.is_copy,
            sets_globals: script.sets_globals(),
            target_setup: script.target_setup(),
            routes,
        }
    }

    fn targets(&self, path: Path) -> Vec<Target> {
        self.routes.iter().filter(|route| route.0 == path).map(|route| route.1).collect()
    }
}

impl Feeds {
    /// Waits until no other run, in any process, uses the plan's databases.
    pub async fn new(plan: Plan, pd: String) -> Self {
        let mut locks = Vec::new();
        for database in &plan.databases {
            locks.push(Lock::database(database).await);
        }
        let dir = TempDir::new().unwrap();
        let folded = (!plan.targets(Path::Folded).is_empty()).then(FoldedArchive::new);
        Self {
            plan,
            pd,
            start_ts: 0,
            topics: Vec::new(),
            running: Vec::new(),
            stops: Vec::new(),
            folded,
            added: Vec::new(),
            dir,
            _locks: locks,
        }
    }

    /// `ts` lies above every write so far.
    pub async fn handle(&mut self, ts: u64, event: Event) -> Outcome {
        match event {
            Event::Start => self.start(ts).await?,
            Event::StateEnds if self.start_ts > 0 => self.stops.push((ts, None)),
            Event::StateEnds => {}
            Event::Kill => self.restart(&[])?,
            Event::AddRule(table) => self.add_rule(table).await?,
            Event::Resync(table) => {
                self.restart(&["--resync-table", &table.quoted()])?;
                self.wait_for_start().await?;
            }
            Event::CatchUp => self.catch_up(ts).await?,
            Event::Compare(mut expected) => {
                expected.leave_out_tables(OUTSIDE, &self.added);
                self.catch_up(ts).await?;
                for target in self.plan.targets(Path::Direct) {
                    self.compare((Path::Direct, target), &expected).await?;
                    self.verify_equal(target, &expected).await?;
                }
                self.keep_folded_archive(&expected).await?;
                self.stops.push((self.end_of_copies(ts).await, Some(expected)));
            }
        }
        Ok(())
    }

    /// Ends the running feeds, and takes the other routes.
    pub async fn finish(&mut self) -> Outcome {
        // A feed that is told to stop sends its last watermark.
        for (_, feed) in &self.running[..self.topics.len()] {
            feed.stop().await;
        }
        self.running.clear();
        for (path, topic) in &self.topics {
            for target in self.plan.targets(*path) {
                self.consume(topic, (*path, target)).await?;
            }
        }
        for target in self.plan.targets(Path::Redo) {
            self.restore(target).await?;
        }
        for target in self.plan.targets(Path::Resumed) {
            self.stop_and_resume(target).await?;
        }
        for target in self.plan.targets(Path::Folded) {
            self.restore_folded_archives(target).await?;
        }
        Ok(())
    }

    /// Runs `spanfeed verify` on the plan's databases.
    pub async fn verify(&self, target: Target, args: &[&str]) -> Exit {
        let file = self.dir.path().join("verify.toml");
        std::fs::write(&file, self.filter()).unwrap();
        let mut verify = Command::new(BINARY);
        verify.args(["verify", "--mode=table", ZONE, "--pd", &self.pd]).args(args);
        verify.args(["--sink-uri", &target.endpoint().await.uri()]).arg("--config").arg(file);
        Process::spawn(&mut verify).exit().await
    }

    pub async fn clean_up(mut self) {
        self.running.clear();
        for target in [Target::Mysql, Target::Tidb] {
            if self.plan.routes.iter().any(|route| route.1 == target) {
                drop_databases(&mut target.session().await, &self.plan.databases).await;
            }
        }
    }

    async fn start(&mut self, ts: u64) -> Outcome {
        self.start_ts = ts;
        for (path, query) in [
            (Path::Canal, "protocol=canal-json&enable-tidb-extension=true"),
            (Path::Open, "protocol=open-protocol"),
            (
                Path::Csv,
                "protocol=csv&include-commit-ts=true&output-old-value=true&output-handle-key=true",
            ),
            (Path::Parquet, "protocol=parquet&dates-as-text=true&latin1-as-binary=true"),
        ] {
            if !self.plan.targets(path).is_empty() {
                let topic = match path {
                    Path::Csv | Path::Parquet => Topic::in_folder(query),
                    _ => Topic::new(query).await,
                };
                self.running.push((None, self.feed(&topic.uri, "")));
                self.topics.push((path, topic));
            }
        }
        for target in self.plan.targets(Path::Direct) {
            self.prepare(target).await;
            let feed = self.feed(&target.endpoint().await.uri(), "");
            self.running.push((Some(target), feed));
        }
        if !self.plan.targets(Path::Redo).is_empty() {
            let uri = format!("redo://{}", self.archive());
            self.running.push((None, self.feed(&uri, "[consistent]\nflush-interval = 100")));
        }
        if let Some(folded) = &self.folded {
            let feed = self.feed_from("--copy", &folded.sink_uri(), &folded.settings());
            self.running.push((None, feed));
        }
        for (_, feed) in &mut self.running {
            feed.spawn(&[]);
        }
        self.wait_for_start().await
    }

    /// Kills the feeds, and starts them again with `args`.
    fn restart(&mut self, args: &[&str]) -> Outcome {
        for (target, feed) in &mut self.running {
            check_running(feed.process(), &name(*target))?;
            feed.kill();
            feed.spawn(args);
        }
        Ok(())
    }

    async fn add_rule(&mut self, table: TableName) -> Outcome {
        let earlier = self.filter();
        self.added.push(table);
        for (_, feed) in &self.running {
            let file = file_of(feed, &self.dir);
            let settings = std::fs::read_to_string(&file).unwrap();
            std::fs::write(file, settings.replace(&earlier, &self.filter())).unwrap();
        }
        self.restart(&[])?;
        self.wait_for_start().await
    }

    /// An archive has the source's rows of `ts` only once it has ended the copies that it began before.
    /// A checkpoint passes `ts` no sooner, and the source is idle meanwhile.
    async fn end_of_copies(&self, ts: u64) -> u64 {
        let others = &self.running[self.topics.len()..];
        match others.iter().find(|(target, _)| target.is_none()) {
            Some((_, archive)) => archive.checkpoint().await,
            None => ts,
        }
    }

    async fn wait_for_start(&self) -> Outcome {
        for (target, feed) in &self.running {
            let has_started = async || feed.process().stderr().contains("feed started");
            wait(feed.process(), &name(*target), has_started).await?;
        }
        Ok(())
    }

    async fn catch_up(&self, ts: u64) -> Outcome {
        for (target, feed) in &self.running {
            let has_caught_up = async || feed.try_checkpoint().await >= Some(ts);
            wait(feed.process(), &name(*target), has_caught_up).await?;
        }
        Ok(())
    }

    async fn consume(&self, topic: &Topic, route: Route) -> Outcome {
        self.prepare(route.1).await;
        let (mut command, group) = topic.consume(&route.1.endpoint().await.uri());
        let process = Process::spawn(command.arg(ZONE));
        let end = topic.end().await;
        let is_done = async || topic.committed(&group).await == end;
        wait(&process, &format!("consume on {route:?}"), is_done).await?;
        let expected = self.stops.last().and_then(|(_, expected)| expected.as_ref());
        self.compare(route, expected.expect("a run ends with a comparison")).await
    }

    async fn restore(&self, target: Target) -> Outcome {
        self.prepare(target).await;
        let bookmark = TempDir::new().unwrap();
        for (ts, expected) in &self.stops {
            let Some(expected) = expected else { continue };
            let mut apply = Command::new(BINARY);
            apply.args(["redo", "apply", ZONE, "--storage", &self.archive()]);
            apply.args(["--sink-uri", &target.endpoint().await.uri()]);
            apply.arg(format!("--until={ts}")).arg("--data-dir").arg(bookmark.path());
            if !self.plan.is_copy {
                apply.arg(format!("--start-ts={}", self.start_ts));
            }
            wait_for_success(&Process::spawn(&mut apply), &format!("redo apply into {target:?}"))
                .await?;
            self.compare((Path::Redo, target), expected).await?;
        }
        Ok(())
    }

    async fn keep_folded_archive(&mut self, expected: &Snapshot) -> Outcome {
        let filter = self.filter();
        let Some(folded) = &mut self.folded else { return Ok(()) };
        let (_, feed) = self.running.last_mut().expect("the feeds have started");
        wait(feed.process(), "the fold of the archive", async || folded.is_settled()).await?;
        folded.keep_copy(feed, expected).await;
        std::fs::write(file_of(feed, &self.dir), filter + &folded.settings()).unwrap();
        feed.spawn(&[]);
        Ok(())
    }

    async fn restore_folded_archives(&self, target: Target) -> Outcome {
        for (copy, expected) in self.folded.iter().flat_map(|folded| &folded.copies) {
            drop_databases(&mut target.session().await, &self.plan.databases).await;
            let bookmark = TempDir::new().unwrap();
            let mut apply = folded::restore(copy, target, &bookmark).await;
            let name = format!("redo apply of a base into {target:?}");
            wait_for_success(&Process::spawn(&mut apply), &name).await?;
            self.compare((Path::Folded, target), expected).await?;
        }
        Ok(())
    }

    async fn stop_and_resume(&self, target: Target) -> Outcome {
        self.prepare(target).await;
        let mut feed = self.feed(&target.endpoint().await.uri(), "");
        for (number, (ts, expected)) in (1..).zip(&self.stops) {
            let process = feed.spawn(&[&format!("--target-ts={ts}")]);
            wait_for_success(process, &format!("run {number} of the resumed feed into {target:?}"))
                .await?;
            if let Some(expected) = expected {
                self.compare((Path::Resumed, target), expected).await?;
            }
        }
        Ok(())
    }

    async fn prepare(&self, target: Target) {
        let mut session = target.session().await;
        drop_databases(&mut session, &self.plan.databases).await;
        forget_positions(&mut session, &self.plan.databases).await;
        // A new database gets the collation that it gets in TiDB.
        session.query("SET collation_server = utf8mb4_bin").await;
        for sql in &self.plan.target_setup {
            session.query(sql).await;
        }
    }

    async fn compare(&self, route: Route, expected: &Snapshot) -> Outcome {
        let found = differences(expected, route.1, &self.plan.databases).await;
        if found.is_empty() {
            return Ok(());
        }
        Err(Fault::new(FaultKind::Differs, format!("{route:?}\n{}", found.join("\n"))))
    }

    /// The judge has found the target equal, so `verify` must too.
    async fn verify_equal(&self, target: Target, expected: &Snapshot) -> Outcome {
        if !expected.has_stored_table() {
            return Ok(());
        }
        let exit = self.verify(target, &["--settle=0s"]).await;
        if exit.code == Some(0) {
            return Ok(());
        }
        Err(Fault::new(
            FaultKind::FalseAlarm,
            format!("{target:?}\n{:.3000}{}", exit.stdout, exit.stderr),
        ))
    }

    fn filter(&self) -> String {
        let carried = self.plan.databases.difference(&self.plan.models);
        let mut rules = Vec::from_iter(carried.map(|name| format!("{name}.*")));
        rules.push(format!("!*.{OUTSIDE}*"));
        rules.extend(self.added.iter().map(TableName::to_string));
        format!("[filter]\nrules = {rules:?}\n{}", self.plan.settings)
    }

    fn feed(&self, sink_uri: &str, more_settings: &str) -> Feed {
        let start = if self.plan.is_copy {
            "--copy".into()
        } else {
            format!("--start-ts={}", self.start_ts)
        };
        self.feed_from(&start, sink_uri, more_settings)
    }

    /// `start` is the flag that says where it begins.
    fn feed_from(&self, start: &str, sink_uri: &str, more_settings: &str) -> Feed {
        let feed = Feed::with_source(BINARY, vec!["--pd".into(), self.pd.clone()], sink_uri);
        let file = file_of(&feed, &self.dir);
        std::fs::write(&file, self.filter() + more_settings).unwrap();
        // A killed feed's hold must not outlast the tests on a server that does.
        feed.args(&[
            "--mode=table",
            ZONE,
            "--gc-ttl=600",
            start,
            "--config",
            file.to_str().unwrap(),
        ])
    }

    fn archive(&self) -> String {
        format!("file://{}/archive", self.dir.path().display())
    }
}

fn file_of(feed: &Feed, dir: &TempDir) -> PathBuf {
    dir.path().join(feed.data_dir().file_name().unwrap())
}

/// Those of an earlier route say that it has applied the same changes.
async fn forget_positions(session: &mut Session, databases: &BTreeSet<String>) {
    let listed =
        session.try_text("SELECT name, table_id, feed FROM tidb_cdc.spanfeed_position").await;
    for row in listed.unwrap_or_default() {
        if databases.iter().any(|name| row[0].to_lowercase().starts_with(&format!("`{name}`."))) {
            let condition = format!("table_id = {} AND feed = '{}'", row[1], row[2]);
            session
                .query(&format!("DELETE FROM tidb_cdc.spanfeed_position WHERE {condition}"))
                .await;
        }
    }
}

fn name(target: Option<Target>) -> String {
    target.map_or("the feed into the archive or a topic".into(), |target| {
        format!("the feed into {target:?}")
    })
}

/// Waits for a state of a process that must keep running.
async fn wait(process: &Process, name: &str, is_reached: impl AsyncFn() -> bool) -> Outcome {
    let start = Instant::now();
    while !is_reached().await {
        check_running(process, name)?;
        if start.elapsed() > DEADLINE {
            return Err(fault(FaultKind::Stalled, process, name));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

async fn wait_for_success(process: &Process, name: &str) -> Outcome {
    let start = Instant::now();
    loop {
        match process.status() {
            Some(status) if status.success() => return Ok(()),
            Some(_) => return Err(fault(FaultKind::Stopped, process, name)),
            None if start.elapsed() > DEADLINE => {
                return Err(fault(FaultKind::Stalled, process, name));
            }
            None => tokio::time::sleep(EXIT_POLL).await,
        }
    }
}

fn check_running(process: &Process, name: &str) -> Outcome {
    match process.status() {
        Some(_) => Err(fault(FaultKind::Stopped, process, name)),
        None => Ok(()),
    }
}

fn fault(kind: FaultKind, process: &Process, name: &str) -> Fault {
    let log = process.stderr();
    let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
    let lines = log.lines().skip(skipped).map(|line| format!("\n{line:.1500}"));
    Fault::new(kind, format!("{name}{}", String::from_iter(lines)))
}
