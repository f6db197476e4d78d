//! `spanfeed run` as a child process.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Cluster, Exit, Process, Signal, eventually, free_addr, http, metrics};

/// One feed with its data directory, through any number of runs.
pub struct Feed {
    binary: PathBuf,
    args: Vec<String>,
    dir: TempDir,
    addr: SocketAddr,
    /// Earlier runs are kept for their output.
    runs: Vec<Process>,
}

impl Feed {
    pub fn new(binary: impl AsRef<Path>, source: &Cluster, sink_uri: &str) -> Self {
        Self::with_source(binary, source.flags(), sink_uri)
    }

    /// A feed from whatever `flags` name.
    pub fn with_source(binary: impl AsRef<Path>, mut flags: Vec<String>, sink_uri: &str) -> Self {
        flags.extend(["--sink-uri".into(), sink_uri.into()]);
        let binary = binary.as_ref().to_owned();
        let dir = TempDir::new().unwrap();
        Self { binary, args: flags, dir, addr: free_addr(), runs: Vec::new() }
    }

    /// Adds arguments to every run.
    #[must_use]
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    pub fn data_dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("run").args(&self.args).arg("--data-dir").arg(self.data_dir());
        command.args(["--addr", &self.addr.to_string()]);
        command
    }

    /// Begins a run with `extra` arguments, and does not wait for it.
    pub fn spawn(&mut self, extra: &[&str]) -> &Process {
        self.runs.push(Process::spawn(self.command().args(extra)));
        self.process()
    }

    /// Begins a run, and waits until its checkpoint and its GC hold exist.
    pub async fn start(&mut self) {
        self.start_with(&[]).await;
    }

    pub async fn start_with(&mut self, extra: &[&str]) {
        self.spawn(extra).wait_for_output("feed started").await;
    }

    /// A whole run that is expected to end by itself.
    pub async fn run(&mut self, extra: &[&str]) -> Exit {
        self.spawn(extra).exit().await
    }

    /// The latest run.
    pub fn process(&self) -> &Process {
        self.runs.last().expect("the feed was never started")
    }

    /// Sends SIGTERM, and asserts a clean end.
    pub async fn stop(&self) -> Exit {
        self.process().signal(Signal::TERM);
        let exit = self.process().exit().await;
        exit.assert_code(0);
        exit
    }

    /// `kill -9` of a run that must have lasted until now.
    pub fn kill(&self) {
        self.process().assert_running();
        self.process().kill();
    }

    /// The status and the body of one of the routes on `--addr`.
    pub async fn get(&self, path: &str) -> (u16, String) {
        eventually(path, || async {
            self.process().assert_running();
            let answer = http().get(format!("http://{}{path}", self.addr)).send().await?;
            Ok::<_, reqwest::Error>((answer.status().as_u16(), answer.text().await?))
        })
        .await
    }

    pub async fn health(&self) -> Value {
        serde_json::from_str(&self.get("/health").await.1).unwrap()
    }

    /// The sum of the series `spanfeed_<name>` over its labels.
    pub async fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").await.1;
        metrics::sum(&text, &format!("spanfeed_{name}"), metrics::LABELLED)
            .unwrap_or_else(|| panic!("no series {name} in:\n{text}"))
    }

    /// Waits until a series has reached `least`.
    pub async fn wait_for_metric(&self, name: &str, least: f64) {
        eventually(&format!("{name} to reach {least}"), || async {
            let value = self.metric(name).await;
            if value >= least { Ok(()) } else { Err(value) }
        })
        .await;
    }

    pub async fn checkpoint(&self) -> u64 {
        checkpoint_in(&self.health().await)
    }

    /// `None` while the feed does not answer.
    pub async fn try_checkpoint(&self) -> Option<u64> {
        let answer = http().get(format!("http://{}/health", self.addr)).send().await.ok()?;
        answer.json::<Value>().await.ok()?["checkpoint"].as_str()?.parse().ok()
    }

    pub async fn wait_for_checkpoint(&self, ts: u64) {
        eventually(&format!("the checkpoint to reach {ts}"), || async {
            let health = self.health().await;
            if checkpoint_in(&health) >= ts { Ok(()) } else { Err(health.to_string()) }
        })
        .await;
    }

    /// Waits until the checkpoint covers every write that `source` has acknowledged.
    pub async fn catch_up(&self, source: &Cluster) {
        self.wait_for_checkpoint(source.now().await).await;
    }

    pub fn checkpoint_file(&self) -> PathBuf {
        self.data_dir().join("checkpoint.json")
    }

    /// The lowest checkpoint of any range in the file.
    pub fn saved_checkpoint(&self) -> u64 {
        let saved = self.saved();
        let ranges = saved["feed"]["ranges"].as_array().unwrap();
        ranges.iter().map(|range| range[1].as_str().unwrap().parse().unwrap()).min().unwrap()
    }

    /// The contents of the checkpoint file.
    pub fn saved(&self) -> Value {
        serde_json::from_slice(&fs::read(self.checkpoint_file()).unwrap()).unwrap()
    }
}

fn checkpoint_in(health: &Value) -> u64 {
    health["checkpoint"].as_str().unwrap().parse().unwrap()
}
