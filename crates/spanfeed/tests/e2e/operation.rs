//! Signals, the rate limit, the terminal, metrics and health.

use std::time::{Duration, Instant};

use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{Feed, Process, Signal, Terminal, Workload, ms_of_ts, silent_addr, until};

use crate::common::*;

#[tokio::test]
async fn each_signal_stops_it_cleanly() {
    let (source, target) = pair().await;
    let mut feed = started(feed(&source, &target)).await;
    let workload = Workload::start(source.client(), 1);
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        feed.wait_for_metric("changes_sent_total", 10.0).await;
        let checkpoint = feed.checkpoint().await;
        feed.process().signal(signal);
        assert!(feed.process().exit().await.assert_code(0).stderr.contains("feed stopped"));
        assert!(feed.saved_checkpoint() >= checkpoint);
        assert_eq!(feed.saved()["feed"]["clean"], true, "{signal:?}");
        feed.start().await;
    }
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn a_signal_stops_it_while_the_target_is_frozen() {
    let (source, target) = pair().await;
    let mut feed = started(feed(&source, &target)).await;
    let store = target.leader_of("k").await;
    target.freeze_store(store).await;
    put_each(source.client(), "k=1").await;
    feed.wait_for_metric("changes_received_total", 1.0).await;
    feed.stop().await;
    assert_eq!(feed.saved()["feed"]["clean"], false, "a write is still on its way");

    target.thaw_store(store).await;
    feed.start().await;
    feed.catch_up(&source).await;
    assert_eq!(listing(target.client()).await, "k=1");
}

#[tokio::test]
async fn a_signal_stops_it_while_it_is_still_connecting() {
    let (listener, addr) = silent_addr();
    let mut feed = Feed::with_source(BINARY, vec!["--pd".into(), addr.to_string()], "blackhole://");
    feed.spawn(&[]);
    listener.set_nonblocking(true).unwrap();
    let _connection =
        spanfeed_testkit::eventually("a connection", || async { listener.accept() }).await;
    feed.stop().await;
    assert!(!feed.checkpoint_file().exists());
}

/// Only a lower bound on the time, which no slow machine can break.
#[tokio::test]
async fn a_rate_limit_in_changes_or_in_bytes_spreads_a_burst_out() {
    let (source, target) = pair_of(Default::default(), keyspaces(&["changes", "bytes"])).await;
    source.client().put_all(pairs(1, 600, 989)).await;
    let case = async |name: &str, rate: &str| {
        let feed = Feed::new(BINARY, &source, &target.uri_with(&format!("keyspace={name}")));
        let (start, client) = (Instant::now(), target.keyspace(name).await);
        let _feed = started(feed.args(&["--copy", "--rate-limit", rate])).await;
        until("the whole burst", || async {
            let arrived = client.scan().await.len();
            assert!(
                arrived as f64 <= 100.0 * (start.elapsed().as_secs_f64() + 0.2),
                "{arrived} in {:?}",
                start.elapsed()
            );
            arrived == 600
        })
        .await;
    };
    tokio::join!(case("changes", "100"), case("bytes", "100KB"));
}

#[tokio::test]
async fn a_terminal_gets_a_progress_bar_and_then_one_status_line() {
    let source = cluster().await;
    source.client().put_all(pairs(1, 300, 10)).await;
    source.split(key(150)).await;
    let (feed, (terminal, stderr)) = (Feed::new(BINARY, &source, "blackhole://"), Terminal::open());
    let args = ["--copy", "--rate-limit", "100"];
    let process =
        Process::spawn_with(feed.command().args(args).env("TERM", "xterm"), None, Some(stderr));
    terminal
        .wait_for_line("a progress bar", |line| line.contains("copying [") && line.contains('%'))
        .await;

    let workload = Workload::start(source.client(), 1);
    let is_status =
        |line: &str| ["changes/s", "checkpoint 2", "lag "].iter().all(|word| line.contains(word));
    terminal
        .wait_for_line("a rate", |line| is_status(line) && !line.contains("K0 changes/s"))
        .await;
    let lines = terminal.text().matches('\n').count();
    let drawings = || terminal.text().matches("lag ").count();
    let goal = drawings() + 3;
    until("the line to be redrawn", || async { drawings() >= goal }).await;
    assert_eq!(terminal.text().matches('\n').count(), lines, "it must be redrawn in place");

    workload.stop().await;
    process.signal(Signal::INT);
    assert_eq!(process.exit().await.assert_code(0).stdout, "");
}

#[tokio::test]
async fn metrics_and_health_tell_what_happened_and_a_log_has_no_terminal_codes() {
    let (source, target) = pair().await;
    source.split(key(50)).await;
    let feed = started(feed(&source, &target)).await;
    source.client().put_all(pairs(1, 100, 89)).await;
    feed.catch_up(&source).await;

    for (name, expected) in
        [("changes_received_total", 100), ("changes_sent_total", 100), ("bytes_sent_total", 10_000)]
    {
        assert_eq!(feed.metric(name).await, f64::from(expected), "{name}");
    }
    assert_eq!(feed.metric("regions").await, 2.0);
    assert!(feed.metric("scans_total").await >= 2.0);
    for lag in ["checkpoint_lag_seconds", "resolved_lag_seconds"] {
        assert!((3.0..120.0).contains(&feed.metric(lag).await), "{lag}");
    }
    let label = format!("feed={}", feed.saved()["feed"]["id"]);
    let (_, text) = feed.get("/metrics").await;
    assert!(
        text.lines().filter(|line| line.starts_with("spanfeed_")).all(|line| line.contains(&label)),
        "{text}"
    );

    let health = feed.health().await;
    assert_eq!((feed.get("/health").await.0, feed.get("/other").await.0), (200, 404));
    assert!(health["status"] == "ok" && health["copied"].is_null(), "{health}");
    assert!(ts_in(&health["checkpoint"]) <= ts_in(&health["resolved"]), "{health}");
    assert!(
        ms_of_ts(ts_in(&health["resolved"])) + 3000 <= ms_of_ts(source.now().await),
        "the margin is kept: {health}"
    );

    let exit = feed.stop().await;
    assert!(exit.stdout.is_empty() && !exit.stderr.contains(['\x1b', '\r']), "{exit:?}");
}

#[tokio::test]
async fn health_fails_while_the_checkpoint_is_far_behind() {
    let source = cluster().await;
    source.client().put_all(pairs(1, 1000, 10)).await;
    let feed = Feed::new(BINARY, &source, "blackhole://").args(&[
        "--start-ts",
        "-1h",
        "--rate-limit",
        "1",
    ]);
    let feed = started(feed).await;
    let_pass(&source, Duration::from_secs(2)).await;
    assert_eq!(
        (feed.get("/health").await.0, &feed.health().await["status"]),
        (503, &"behind".into())
    );
    assert!(feed.metric("checkpoint_lag_seconds").await >= 3600.0);
}
