//! `redo apply` under interruption, and the runbook.

use std::time::Duration;

use spanfeed_testkit::{Nodes, Options, Process, Terminal};

use super::*;
use crate::runbook::Runbook;

#[tokio::test]
async fn apply_shows_progress_and_resumes_after_kill_9() {
    const KEYS: u64 = 4000;
    let (source, target) = tokio::join!(Cluster::simulated(quick()), Cluster::simulated(quick()));
    let log = Log::local("max-log-size = 1");
    let feed = started(log.archive(&source)).await;
    for put in workload::pairs(1, KEYS as usize, 2000) {
        source.sim().put(spanfeed_testkit::sim::DEFAULT, put.key, put.value);
    }
    feed.catch_up(&source).await;
    feed.stop().await;

    target.sim().slow_writes(Duration::ZERO, Some(1 << 20));
    let (terminal, stream) = Terminal::open();
    let mut apply =
        log.command(&["apply", "--until=latest", "--memory=4MiB", "--sink-uri", &uri(&target)]);
    let apply = Process::spawn_with(apply.env("TERM", "xterm"), None, Some(stream));
    terminal
        .wait_for_line("progress", |line| line.contains("applying [=") && line.contains('%'))
        .await;
    until("most of it", || async { target.sim().stats().write_keys > KEYS * 6 / 10 }).await;
    apply.kill();
    target.sim().slow_writes(Duration::ZERO, None);
    let (applied, _) = log.apply(&target, &["--until=latest"]).await;
    assert!((1..KEYS).contains(&applied), "{applied}");
    Contents::read_values(source.client())
        .await
        .assert_same(&Contents::read_values(target.client()).await);
}

#[tokio::test]
async fn the_runbook_repairs_a_standby_and_restores_an_empty_cluster() {
    let (mut nodes, standby, empty) =
        tokio::join!(Nodes::new(BINARY, Options::default()), cluster(), cluster());
    nodes.start(1).await;
    let log = Log::local("");
    let clusters = [("A", &nodes.source), ("B", &standby), ("C", &empty)];
    let mut runbook =
        Runbook::open("recovery.md", clusters.map(|(name, it)| (name, it.addrs())).into());
    runbook.variables.push(("LOG", log.storage.clone()));
    put_each(nodes.source.client(), "a=1 b=1").await;
    runbook.follow("Set up").await;
    runbook.variables.push(("WHEN", boundary(&nodes.source).await.to_string()));

    // The standby is away when the last writes come, so that only the log has them.
    let store = standby.leader_of("").await;
    standby.kill_store(store).await;
    nodes.source.client().delete("a").await;
    put_each(nodes.source.client(), "b=2 c=2").await;
    let written = nodes.source.now().await;
    let logged = |detail: &Value| detail["resolved_ts"].as_u64() >= Some(written);
    nodes.wait_for_detail("a-to-b", "log the writes", logged).await;
    let resync = nodes.try_cli(&["changefeed", "resync", "-c", "a-to-b"]).await;
    assert!(resync.assert_code(1).stderr.contains("redo log"), "{resync:?}");
    nodes[0].kill();
    drop(nodes);
    standby.restart_store(store).await;
    assert_eq!(listing(standby.client()).await, "a=1 b=1");

    runbook.follow("The source is lost").await;
    assert_eq!(listing(standby.client()).await, "b=2 c=2");
    runbook.follow("Go back to an earlier moment").await;
    assert_eq!(listing(empty.client()).await, "a=1 b=1");
    assert!(runbook.unused.is_empty(), "{:?}", runbook.unused);
}
