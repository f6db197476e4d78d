//! The redo log, and `spanfeed redo`.

mod amazon;
mod archive;
mod crashes;
mod damage;
mod drill;
mod invariants;
mod recovery;
mod refusals;
mod secrets;
mod storage;
mod table_retention;
mod ticdc;
mod vanished;

use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::{Cluster, Contents, Exit, Feed, Workload, eventually, until, workload};
use tempfile::TempDir;

use crate::common::*;
use crate::kafka::quick;

/// Where a test's logs go, and the feed's file that says so.
struct Log {
    storage: String,
    dir: TempDir,
}

impl Log {
    /// `settings` are further keys of `[consistent]`.
    fn local(settings: &str) -> Self {
        Self::at("", settings)
    }

    /// An empty `storage` means a local folder. It flushes often, unless `settings` say otherwise.
    fn at(storage: &str, settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let local = format!("file://{}/log", dir.path().display());
        let storage = if storage.is_empty() { local } else { storage.to_owned() };
        let often = if settings.contains("flush-interval") { "" } else { "flush-interval = 200" };
        let file =
            format!("[consistent]\nlevel = 'eventual'\nstorage = '{storage}'\n{often}\n{settings}");
        std::fs::write(dir.path().join("feed.toml"), file).unwrap();
        Self { storage, dir }
    }

    fn flag(&self) -> String {
        format!("--config={}/feed.toml", self.dir.path().display())
    }

    fn feed(&self, source: &Cluster, sink_uri: &str) -> Feed {
        Feed::new(BINARY, source, sink_uri).args(&[&self.flag()])
    }

    /// A feed that copies into the log, and has no other sink.
    fn archive(&self, source: &Cluster) -> Feed {
        self.feed(source, "redo://").args(&["--copy"])
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("redo").args(args).args(["--storage", &self.storage]);
        command.env("XDG_STATE_HOME", self.dir.path());
        command
    }

    async fn redo(&self, args: &[&str]) -> Exit {
        run(&mut self.command(args)).await
    }

    async fn meta(&self) -> Value {
        self.redo(&["meta", "-o", "json"]).await.assert_code(0).stdout.parse().unwrap()
    }

    /// Returns how many changes it applied, and the ts that it reports.
    async fn apply(&self, target: &Cluster, args: &[&str]) -> (u64, u64) {
        let exit = self.redo(&[&["apply", "--sink-uri", &uri(target)], args].concat()).await;
        let mut numbers =
            exit.assert_code(0).stdout.split(' ').filter_map(|word| word.parse().ok());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// Asserts that the log is sound, and makes an empty cluster hold `expected`.
    async fn assert_restores(&self, expected: &Contents) {
        assert!(self.redo(&["verify"]).await.assert_code(0).stdout.starts_with("sound"));
        let target = Cluster::simulated(quick()).await;
        self.apply(&target, &["--until", "latest"]).await;
        expected.assert_same(&Contents::read(target.client()).await);
    }
}

/// A successor waits out this limit.
fn uri(target: &Cluster) -> String {
    target.uri_with("write-timeout=2s")
}
