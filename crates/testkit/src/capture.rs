//! A server that is driven through TiKV-CDC's commands and routes alone, so that it may be either program.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Pd, Process, Signal, eventually, free_addr, http, metrics};

/// The only node of its cluster.
pub struct Capture {
    pub process: Process,
    program: PathBuf,
    addr: String,
    source: Pd,
    pd_flag: String,
    dir: TempDir,
}

impl Capture {
    /// Returns once it is the owner.
    pub async fn start(program: &Path, source: &Pd) -> Self {
        let dir = TempDir::new().unwrap();
        let addr = free_addr().to_string();
        let program = std::path::absolute(program).unwrap();
        let source = source.clone();
        let pd_flag = format!("--pd=http://{}", source.leader().await);
        let mut command = Command::new(&program);
        command.args(["server", &pd_flag, "--addr", &addr, "--data-dir"]).arg(dir.path());
        let process = Process::spawn(command.current_dir(dir.path()));
        let capture = Self { process, program, addr, source, pd_flag, dir };
        capture.wait_for("status", |status| status["is_owner"] == true).await;
        capture
    }

    /// `cli changefeed VERB -c FEED EXTRA`, which must succeed.
    pub async fn changefeed(&self, verb: &str, feed: &str, extra: &[&str]) {
        let mut command = Command::new(&self.program);
        command.args(["cli", "changefeed", verb, "-c", feed, &self.pd_flag]).args(extra);
        Process::spawn(command.current_dir(self.dir.path())).exit().await.assert_code(0);
    }

    /// Left to choose its start, TiKV-CDC misses the writes of the next seconds.
    pub async fn create(&self, feed: &str, sink_uri: &str, start_ts: u64, extra: &[&str]) {
        let given = ["--sink-uri", sink_uri, "--start-ts", &start_ts.to_string()];
        self.changefeed("create", feed, &[&given, extra].concat()).await;
    }

    /// Waits until the checkpoint covers every write that the source has acknowledged.
    pub async fn catch_up(&self, feed: &str) {
        self.wait_for_checkpoint(feed, self.source.now().await).await;
    }

    pub async fn wait_for_checkpoint(&self, feed: &str, ts: u64) {
        let reached = |detail: &Value| detail["checkpoint_tso"].as_u64() >= Some(ts);
        self.wait_for(&format!("changefeeds/{feed}"), reached).await;
    }

    /// Waits until what `GET /api/v1/PATH` gives `holds`.
    pub async fn wait_for(&self, path: &str, holds: impl Fn(&Value) -> bool) {
        let url = format!("http://{}/api/v1/{path}", self.addr);
        eventually(&url, || async {
            self.process.assert_running();
            let answer = async { http().get(&url).send().await?.json::<Value>().await }.await;
            if answer.as_ref().is_ok_and(&holds) { Ok(()) } else { Err(answer) }
        })
        .await;
    }

    /// The sum of a series over its labels.
    pub async fn metric(&self, series: &str) -> f64 {
        let url = format!("http://{}/metrics", self.addr);
        let text = eventually(&url, || async { http().get(&url).send().await?.text().await }).await;
        metrics::sum(&text, series, metrics::LABELLED).unwrap_or_default()
    }

    /// Removes the feed and stops, so that the next server on this source starts afresh.
    pub async fn leave(self, feed: &str) {
        self.changefeed("remove", feed, &[]).await;
        self.wait_for("changefeeds?state=all", |all| all.as_array().is_none_or(Vec::is_empty))
            .await;
        self.process.signal(Signal::TERM);
        self.process.exit().await;
    }
}
