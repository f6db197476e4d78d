//! The redo log, in a local folder: writing it, applying it, and how far it trails.

use std::path::PathBuf;
use std::process::Command;

use spanfeed_testkit::sim::{self, DEFAULT};
use spanfeed_testkit::{Cluster, Feed, Process};
use tempfile::TempDir;
use tokio::time::{Duration, sleep};

use crate::changes::Changes;
use crate::report::Figure;
use crate::sink::{Sink, simulated};
use crate::throughput::{DEFAULT_BUDGET_MIB, Run, Traffic, within_budget};
use crate::usage::usage_to_exit;

const APPLY_BUDGET_MIB: usize = 128;
const MB_PER_CPU_SECOND: f64 = 300.0;
/// The default.
const FLUSH_INTERVAL_MS: f64 = 2000.0;
const SAMPLES: usize = 1000;
const SAMPLE_PAUSE: Duration = Duration::from_millis(20);

pub async fn speed(binary: PathBuf, traffic: Traffic) -> Vec<Figure> {
    let changes = Changes::new(1_000_000, 1024);
    let dir = TempDir::new().unwrap();
    let storage = format!("file://{}/log", dir.path().display());
    let run =
        Run::begin(binary.clone(), traffic, Sink::Archive(storage.clone()), changes, &[]).await;
    let start_ts = run.feed.saved()["feed"]["start_ts"].as_str().unwrap().to_owned();
    let (_, write_cpu, write_peak) = run.finish().await;

    let apply = |sink_uri: &str| {
        let mut command = Command::new(&binary);
        command.args([
            "redo",
            "apply",
            "--until=latest",
            "--start-ts",
            &start_ts,
            "--storage",
            &storage,
        ]);
        Process::spawn(command.args(["--sink-uri", sink_uri]).env("XDG_STATE_HOME", dir.path()))
    };
    let (apply_cpu, apply_peak) = usage_to_exit(&apply("blackhole://")).await;
    let target = simulated(false).await;
    changes.plant_doomed(&target).await;
    apply(&target.uri()).exit().await.assert_code(0);
    changes.assert_in(target.sim());

    let mb = changes.bytes() as f64 / 1e6;
    vec![
        Figure::new("MB written a CPU-second", mb / write_cpu, 0).at_least(MB_PER_CPU_SECOND),
        within_budget(write_peak, DEFAULT_BUDGET_MIB),
        Figure::new("MB applied a CPU-second", mb / apply_cpu, 0).at_least(MB_PER_CPU_SECOND),
        within_budget(apply_peak, APPLY_BUDGET_MIB),
    ]
}

/// From the resolved ts back to the newest stored consistent point, under 2,000 writes a second.
pub async fn recovery_point(binary: PathBuf) -> Vec<Figure> {
    let source = Cluster::simulated(sim::Config::default()).await;
    let dir = TempDir::new().unwrap();
    let mut feed = Feed::new(binary, &source, &format!("redo://file://{}", dir.path().display()));
    feed.start().await;
    feed.catch_up(&source).await;
    let changes = Changes::new(40 * SAMPLES, 1024);
    let mut behind_ms = Vec::new();
    for sample in 0..SAMPLES {
        for (key, value) in (40 * sample..40 * (sample + 1)).map(|n| changes.nth(n)) {
            source.sim().put(DEFAULT, key, value.unwrap_or_default());
        }
        sleep(SAMPLE_PAUSE).await;
        let text = feed.get("/metrics").await.1;
        let read = |name: &str| -> f64 {
            let line = text.lines().find(|line| line.starts_with(&format!("spanfeed_{name}{{")));
            line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
        };
        let now = read("checkpoint_time_seconds") + read("checkpoint_lag_seconds");
        behind_ms
            .push(1000.0 * (now - read("resolved_lag_seconds") - read("redo_cut_time_seconds")));
    }
    feed.catch_up(&source).await;
    assert_eq!(feed.metric("redo_changes_total").await, changes.count as f64);
    behind_ms.sort_by(f64::total_cmp);
    vec![
        Figure::new("median ms", behind_ms[SAMPLES / 2], 0),
        Figure::new("most ms", behind_ms[SAMPLES - 1], 0).at_most(FLUSH_INTERVAL_MS + 300.0),
    ]
}
