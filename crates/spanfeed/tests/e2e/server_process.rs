//! A node's signals, log files and data directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use spanfeed_testkit::{Etcd, Nodes, Options, Signal, eventually, until};
use tempfile::TempDir;

use crate::common::BINARY;
use crate::server_settings::Alone;

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The name of a backup of `cdc.log` made this many days ago.
fn backup(days: i64) -> String {
    let then = jiff::Zoned::now().datetime() - jiff::Span::new().days(days);
    format!("cdc-{}.log", then.strftime("%Y-%m-%dT%H-%M-%S%.3f"))
}

#[tokio::test]
async fn each_of_four_signals_hands_over_and_exits_0() {
    // No wait here outlasts this lease, so only a hand-over lets the feed go on.
    let mut nodes =
        Nodes::new(BINARY, Options::default()).await.config("capture-session-ttl = 600");
    nodes.start(1).await;
    nodes.create("a", "blackhole://", &[]).await;
    for (index, signal) in
        [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].into_iter().enumerate()
    {
        let runs_it = async |nodes: &Nodes, index: usize| {
            nodes[index].metric("spanfeed_regions", &["feed=\"a\""]).await > Some(0.0)
        };
        until("the feed to run", || runs_it(&nodes, index)).await;
        nodes.add().start().await;
        nodes[index].process().signal(signal);
        nodes[index].process().exit().await.assert_code(0);
        assert!(entries(&nodes[index].dir().join("data/tmp")).is_empty());
        let heir = &nodes[index + 1];
        until("an heir", || async { heir.get("/status").await.json()["is_owner"] == true }).await;
        until("the feed to run again", || runs_it(&nodes, index + 1)).await;
    }
}

#[tokio::test]
async fn metadata_goes_to_the_etcd_that_is_named() {
    let other = Etcd::start().await;
    let mut nodes = Nodes::new(BINARY, Options::default()).await.args(&["--etcd", &other.url()]);
    nodes.start(1).await;
    assert!(other.read("/spanfeed/").await.keys().any(|key| key.ends_with("/owner")));
    assert!(nodes.etcd.read("/spanfeed/").await.is_empty());
}

#[tokio::test]
async fn nodes_share_the_default_data_directory_and_sweep_only_what_the_dead_left() {
    let (temp, mut nodes) = (TempDir::new().unwrap(), Nodes::new(BINARY, Options::default()).await);
    let shared = temp.path().join("cdc_data/tmp");
    let mut start = async || {
        let node = nodes.add();
        node.command.arg("--data-dir=").env("TMPDIR", temp.path());
        node.start().await;
        let own = entries(&shared).into_iter().find(|dir| entries(dir).is_empty()).unwrap();
        assert_eq!(fs::metadata(&own).unwrap().permissions().mode() & 0o777, 0o700);
        fs::write(own.join("00000000.run"), "spilled").unwrap();
        own
    };
    let (dead, living) = (start().await, start().await);
    let peers = shared.join("sorter");
    fs::create_dir(&peers).unwrap();
    assert!(dead.join("00000000.run").exists());

    nodes[0].kill();
    let last = nodes.add();
    last.command.arg("--data-dir=").env("TMPDIR", temp.path());
    last.start().await;
    assert!(last.log().contains("data-dir is not set"));
    assert!(!dead.exists() && living.join("00000000.run").exists() && peers.exists());
}

#[tokio::test]
async fn the_log_level_changes_while_the_node_runs() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await.args(&["--log-level", "error"]);
    nodes.start(1).await;
    let run_feed = async |id| {
        nodes.create(id, "blackhole://", &[]).await;
        let label = format!("feed=\"{id}\"");
        until(id, || async { nodes.metric("spanfeed_regions", &[&label]).await > 0.0 }).await;
        nodes[0].process().stdout().matches("feed started").count()
    };
    assert_eq!(run_feed("quiet").await, 0);
    nodes[0].request("POST", "/api/v1/log", r#"{"log_level":"info"}"#).await.assert_status(200);
    nodes[0].request("POST", "/api/v1/log", r#"{"log_level":"loud"}"#).await.assert_status(400);
    assert_eq!(run_feed("told").await, 1);
    nodes[0].request("POST", "/admin/log", r#""warn""#).await.assert_status(200);
    assert_eq!(run_feed("quiet-again").await, 1);
    assert_eq!(nodes[0].process().stderr(), "");
}

#[tokio::test]
async fn a_log_file_rotates_by_size_and_its_backups_go_by_age_and_number() {
    let nearly_full = "x".repeat((1 << 20) - 10);
    let [stale, older, newer] = [9, 2, 1].map(backup);
    for (limits, kept) in [
        ("", &[&older, &newer][..]),
        ("max-days = 30", &[&stale, &older, &newer]),
        ("max-backups = 2", &[&newer]),
    ] {
        let dir = TempDir::new().unwrap();
        let logs = dir.path().join("logs");
        fs::create_dir(&logs).unwrap();
        for name in ["cdc.log", "cdc-other.log", &stale, &older, &newer] {
            fs::write(logs.join(name), &nearly_full).unwrap();
        }
        let toml = format!("log-file = 'logs/cdc.log'\n[log.file]\nmax-size = 1\n{limits}");
        let server = Alone::start_in(dir, &toml, &["--addr", "127.0.0.1:0"]);
        let log = eventually("the log", || async {
            let log = fs::read_to_string(logs.join("cdc.log")).unwrap_or_default();
            if log.contains("listening on") { Ok(log) } else { Err(log.len()) }
        })
        .await;
        assert!(!log.contains("xxx") && server.process.stdout().is_empty());

        let all = entries(&logs);
        let [backups @ .., rotated, other, _current] = &all[..] else { panic!("{all:?}") };
        assert_eq!(
            backups,
            kept.iter().map(|name| logs.join(name)).collect::<Vec<_>>(),
            "{limits}"
        );
        assert!(fs::read_to_string(rotated).unwrap() == nearly_full);
        assert!(other.ends_with("cdc-other.log"));
    }
}

#[tokio::test]
async fn a_log_file_that_is_moved_away_is_begun_again() {
    let mut nodes =
        Nodes::new(BINARY, Options::default()).await.args(&["--log-file", "new/cdc.log"]);
    nodes.start(1).await;
    let log = nodes[0].dir().join("new/cdc.log");
    fs::rename(&log, log.with_extension("1")).unwrap();
    nodes[0].stop().await;
    assert!(fs::read_to_string(log).unwrap().contains("node stopped"));
}

#[tokio::test]
async fn a_log_that_cannot_be_written_is_told_of_once_and_stops_nothing() {
    let nodes = Nodes::new(BINARY, Options::default()).await.args(&["--log-file", "/dev/full"]);
    let mut nodes = nodes.config("log.error-output = 'errors.txt'");
    nodes.start(1).await;
    let errors = fs::read_to_string(nodes[0].dir().join("errors.txt")).unwrap();
    assert_eq!(errors.matches("cannot keep the log file /dev/full").count(), 1, "{errors}");
}
