//! The path `folded`: an archive whose retention is so short that its changes soon are in its base.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use spanfeed_testkit::{Feed, Process};
use tempfile::TempDir;

use crate::judge::{Snapshot, Target};
use crate::locks::Lock;

pub struct FoldedArchive {
    /// The archive as it was at each comparison, and what the source held then.
    pub copies: Vec<(PathBuf, Snapshot)>,
    dir: TempDir,
}

impl FoldedArchive {
    pub fn new() -> Self {
        Self { copies: Vec::new(), dir: TempDir::with_prefix("folded-").unwrap() }
    }

    pub fn sink_uri(&self) -> String {
        format!("redo://file://{}", self.storage().display())
    }

    /// Those of the feed until the next comparison.
    pub fn settings(&self) -> String {
        let retention = if self.folds() { "200ms" } else { "" };
        format!("[consistent]\nflush-interval = 50\nretention = '{retention}'")
    }

    /// Whether the feed, which has caught up, has folded all that it is going to.
    pub fn is_settled(&self) -> bool {
        let is_log = |file: PathBuf| file.extension().is_some_and(|it| it == "log");
        let has_log_files = |feed: PathBuf| entries(&feed.join("files")).any(is_log);
        !self.folds() || !entries(&self.storage()).any(has_log_files)
    }

    /// Kills the feed.
    pub async fn keep_copy(&mut self, feed: &Feed, expected: &Snapshot) {
        feed.kill();
        let copy = self.dir.path().join(self.copies.len().to_string());
        let mut command = Command::new("cp");
        command.arg("-R").arg(self.storage()).arg(&copy);
        Process::spawn(&mut command).exit().await.assert_code(0);
        self.copies.push((copy, expected.clone()));
    }

    /// Every other copy has changes after its base.
    fn folds(&self) -> bool {
        self.copies.len().is_multiple_of(2)
    }

    fn storage(&self) -> PathBuf {
        self.dir.path().join("archive")
    }
}

/// `testdata/redo-table-base-v1` is this path's last archive of the `source.sql` beside it, from a real TiDB.
#[tokio::test(flavor = "multi_thread")]
async fn the_frozen_archive_with_a_base_still_restores() {
    let _lock = Lock::database("frozen_base").await;
    let mut session = Target::Mysql.session().await;
    session.query("DROP DATABASE IF EXISTS frozen_base").await;
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/redo-table-base-v1");
    let bookmark = TempDir::new().unwrap();
    let mut apply = restore(&sample.canonicalize().unwrap(), Target::Mysql, &bookmark).await;
    Process::spawn(&mut apply).exit().await.assert_code(0);

    for (table, expected) in
        [("item", "1 copied 1.5 8, 3 third 3 7"), ("visit", "12, 21"), ("past", "11, 13")]
    {
        let rows = session.query(&format!("SELECT * FROM frozen_base.{table} ORDER BY id")).await;
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.join(" "))).join(", "), expected);
    }
}

/// The command that restores all of the archive in `storage`.
pub async fn restore(storage: &Path, target: Target, bookmark: &TempDir) -> Command {
    let mut apply = Command::new(env!("CARGO_BIN_EXE_spanfeed"));
    apply.args(["redo", "apply", "--until=latest"]);
    apply.arg(format!("--storage=file://{}", storage.display()));
    apply.args(["--sink-uri", &target.endpoint().await.uri()]);
    apply.arg("--data-dir").arg(bookmark.path());
    apply
}

/// None if `folder` is no folder.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
}
