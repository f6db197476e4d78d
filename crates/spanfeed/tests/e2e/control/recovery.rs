//! `wait`, `resync`, `statistics` and the rate limit.

use serde_json::json;
use spanfeed_testkit::{Process, Signal, assert_equal, until, workload};

use super::*;

#[tokio::test]
async fn w20_wait_lasts_until_a_live_rate_limit_is_lifted_and_statistics_count_the_changes() {
    let (nodes, target) = tokio::join!(nodes(1), cluster());
    nodes.create("slow", &target.uri(), &[]).await;
    accepted(&nodes, "wait -c slow").await;
    let spans = nodes.detail("slow").await["task_status"].clone();
    let statistics = Process::spawn(&mut nodes.cli_command(&[
        "changefeed",
        "statistics",
        "-c",
        "slow",
        "-I",
        "1",
    ]));
    statistics.wait_for_output("\"count\": 0").await;

    send(&nodes, "PUT", "/slow", json!({"rate_limit": 1})).await.assert_status(202);
    // The node has the new limit by the time that it has reported again.
    nodes.catch_up("slow").await;
    nodes.source.client().put_all(workload::pairs(1, 2000, 10)).await;
    let waiting = Process::spawn(&mut nodes.cli_command(&["changefeed", "wait", "-c", "slow"]));
    until("a few changes", || async { target.client().scan().await.len() >= 3 }).await;
    refused(&nodes, "wait -c slow --timeout 1s", "has not reached").await;
    assert!(target.client().scan().await.len() < 1000);
    waiting.assert_running();
    accepted(&nodes, "wait -c slow --ts -1h --timeout 0s").await;

    accepted(&nodes, "update -c slow --rate-limit none --no-confirm").await;
    waiting.exit().await.assert_code(0);
    assert_equal(nodes.source.client(), target.client()).await;
    assert_eq!(nodes.detail("slow").await["task_status"], spans, "the span was restarted");

    let count = query(&nodes, "slow").await["count"].as_u64().unwrap();
    assert!(count >= 2000, "{count}");
    statistics.wait_for_output(&format!("\"count\": {count},\n  \"sink_gap\": \"")).await;
    assert!(
        statistics.stdout().lines().any(|line| line.contains("\"ops\"") && !line.ends_with(" 0,"))
    );
    statistics.signal(Signal::INT);
    statistics.exit().await.assert_code(1);
    refused(&nodes, "statistics -c nothing", "ErrChangeFeedNotExists").await;
    refused(&nodes, "wait -c nothing", "ErrChangeFeedNotExists").await;
}

#[tokio::test]
async fn resync_repairs_a_range_and_rescues_a_feed_that_gc_overtook() {
    let (nodes, target) = tokio::join!(nodes(1), cluster());
    let (source, replica) = (nodes.source.client(), target.client());
    nodes.source.split("m").await;
    nodes.create("feed", &target.uri(), &["--format=raw", "--end-key=x"]).await;
    put_each(source, "a=1 m=1 n=1").await;
    accepted(&nodes, "wait -c feed").await;
    put_each(replica, "a=wrong b=extra m=wrong mm=extra z=foreign").await;
    replica.delete("n").await;

    refused(&nodes, "resync -c feed --format raw --start-key y", "range").await;
    refused(&nodes, "resync -c nothing", "ErrChangeFeedNotExists").await;
    send(&nodes, "POST", "/feed/resync", json!({"format": "raw", "start_key": "m"}))
        .await
        .assert_status(202);
    accepted(&nodes, "wait -c feed").await;
    assert_eq!(listing(replica).await, "a=wrong b=extra m=1 n=1 z=foreign");

    accepted(&nodes, "pause -c feed").await;
    refused(&nodes, "wait -c feed", "it is stopped").await;
    source.delete("m").await;
    let collected = nodes.source.pd().force_gc_safepoint(nodes.source.now().await).await;
    let failed = nodes.wait_for_state("feed", "failed").await;
    assert!(
        failed["error"]["message"].as_str().unwrap().contains(&collected.to_string()),
        "{failed}"
    );
    refused(&nodes, "wait -c feed", "GC safepoint").await;
    // A collector keeps minutes behind the present. This one must at least be behind a copy's start.
    let_pass(&nodes.source, std::time::Duration::from_secs(10)).await;
    accepted(&nodes, "resync -c feed").await;
    accepted(&nodes, "wait -c feed").await;
    assert_eq!(listing(replica).await, "a=1 n=1 z=foreign");
    let detail = nodes.detail("feed").await;
    assert_eq!(
        json!([detail["state"], detail["error"], detail["copying"]]),
        json!(["normal", null, false])
    );
}
