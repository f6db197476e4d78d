//! `--delivery ordered`.

use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{Feed, Process, Put, Workload, until};

use crate::common::*;

#[tokio::test]
async fn to_tikv_through_a_split_a_merge_and_kill_9() {
    let (source, target) = pair().await;
    let mut feed = started(feed(&source, &target).args(&["--delivery", "ordered"])).await;
    let workload = Workload::start(source.client(), 1);
    workload.advance(30).await;
    source.split(key(100)).await;
    feed.wait_for_metric("changes_sent_total", 10.0).await;
    feed.kill();
    workload.advance(30).await;
    feed.start().await;
    source.merge(key(0), key(100)).await;
    workload.advance(30).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn to_the_blackhole_with_a_copy() {
    let source = cluster().await;
    source.client().put_all(pairs(1, 300, 20)).await;
    let feed = started(Feed::new(BINARY, &source, "blackhole://").args(&[
        "--delivery",
        "ordered",
        "--copy",
    ]))
    .await;
    feed.catch_up(&source).await;
    assert_eq!(feed.metric("changes_sent_total").await, 300.0);
}

#[tokio::test]
async fn hazard_watch_sorts_across_regions_and_keeps_ties_in_arrival_order() {
    let source = cluster().await;
    source.split(key(100)).await;
    let watch = Process::spawn(&mut command(
        "watch",
        &source,
        &["--delivery", "ordered", "--output", "json"],
    ));
    watch.wait_for_output("resolved").await;
    let workload = Workload::start(source.client(), 2);
    workload.advance(40).await;
    source.split(key(50)).await;
    workload.advance(40).await;
    source.client().put_all(["z", "a", "m"].map(|value| Put::new("tie", value))).await;
    let acknowledged = workload.stop().await;
    // Each store has its own cache of timestamps, so the last write need not have the highest.
    let end = source.now().await;
    until("a mark past every write", || async {
        let printed = watch.stdout();
        let lines = json_lines(printed.rsplit_once('\n').unwrap().0);
        lines.iter().any(|line| line["op"] == "resolved" && ts_in(&line["ts"]) >= end)
    })
    .await;
    watch.signal(spanfeed_testkit::Signal::TERM);

    let lines = json_lines(&watch.exit().await.assert_code(0).stdout);
    assert_ordered(&lines);
    let ties: Vec<_> =
        lines.iter().filter(|line| line["key"] == "tie").map(|line| &line["value"]).collect();
    assert_eq!(ties, ["z", "a", "m"]);
    for key in acknowledged.0.keys() {
        let last = lines.iter().rfind(|line| line["key"] == str::from_utf8(key).unwrap());
        assert_eq!(last.map(|line| &line["op"]), Some(&"put".into()), "{}", key.escape_ascii());
    }
}

#[tokio::test]
async fn watch_sorts_a_backlog_on_disk_and_names_the_space_when_that_is_too_small() {
    let source = cluster().await;
    // Later keys first, so that the order of a scan is not the order of the timestamps.
    source.client().put_all(pairs(1, 200, 40_000).collect::<Vec<_>>().into_iter().rev()).await;
    let end = source.now().await.to_string();
    let watch = async |disk: &str| {
        let args =
            ["--delivery", "ordered", "--output", "json", "--memory", "4MiB", "--disk", disk];
        run(command("watch", &source, &args).args(["--start-ts", "-10m", "--target-ts", &end]))
            .await
    };
    let (roomy, cramped) = tokio::join!(watch("64MiB"), watch("1MiB"));
    let lines = json_lines(&roomy.assert_code(0).stdout);
    assert_ordered(&lines);
    assert_eq!(lines.iter().filter(|line| line["op"] == "put").count(), 200);
    cramped.assert_refused(&["--disk", "needs about 11."]);
}
