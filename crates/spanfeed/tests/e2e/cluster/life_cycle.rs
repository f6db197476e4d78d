//! Pausing, updating, finishing, limiting and resetting feeds that carry changes.

use std::time::Instant;

use serde_json::{Value, json};
use spanfeed_testkit::sim::{DEFAULT, Refusal};
use spanfeed_testkit::workload::pairs;

use super::*;
use crate::common::{boundary, listing, put_each, wait_for_listing};

#[tokio::test]
async fn what_is_written_and_deleted_during_each_pause_arrives_after_it() {
    let rig = Rig::start(nodes(2, LONG_LEASE).await, &[TIKV, KAFKA, EXACT]).await;
    rig.create(&[]).await;
    let workload = Workload::start(rig.nodes.source.client(), 8);
    for _ in 0..3 {
        join_all(rig.feeds.iter().map(|feed| pause(&rig.nodes, feed))).await;
        let before = Contents::read(rig.target.client()).await;
        workload.advance(60).await;
        assert_eq!(before.differences(&Contents::read(rig.target.client()).await), [""; 0]);
        rig.each("resume", &[]).await;
        rig.wait_for_cover().await;
        workload.advance(60).await;
    }
    rig.finish(workload).await;
}

#[tokio::test]
async fn a_feed_that_is_resumed_while_it_is_still_stopping_loses_nothing() {
    let rig = Rig::simulated(simulated_nodes(2, quick(1), LONG_LEASE).await, &[TIKV]).await;
    let (nodes, source) = (&rig.nodes, rig.nodes.source.client());
    rig.create(&[]).await;
    put_each(source, "a=1 b=1").await;
    wait_for_listing(rig.target.client(), "a=1 b=1").await;
    let old = only_span(nodes, TIKV).await;
    // A span that is told to stop waits some seconds for its sink.
    rig.target.sim().refuse_writes(Some(Refusal::ServerIsBusy));
    source.put("c", "1").await;
    nodes.changefeed("pause", TIKV, &[]).await;
    source.delete("a").await;
    nodes.changefeed("resume", TIKV, &[]).await;
    let alone = |spans: &[Placed]| matches!(spans, [new] if new.id > old.id);
    nodes.wait_for_spans(TIKV, "start again", alone).await;
    rig.target.sim().refuse_writes(None);
    rig.catch_up().await;
    assert_eq!(listing(rig.target.client()).await, "b=1 c=1");
}

#[tokio::test]
async fn filtered_feeds_finish_at_their_target_ts_and_leave_no_span_and_no_hold() {
    let rig = Rig::start(nodes(2, LONG_LEASE).await, &[TIKV, KAFKA]).await;
    let (nodes, source) = (&rig.nodes, &rig.nodes.source);
    let start_ts = boundary(source).await.to_string();
    source.client().put_all(pairs(1, 500, 20)).await;
    let target_ts = source.now().await;
    let file = nodes[0].dir().join("feed.toml");
    let filter = "[filter]\nkey-prefix = 'key00000'\nkey-pattern = '[13][0-9]{2}$'";
    std::fs::write(&file, filter).unwrap();
    let (end, file) = (target_ts.to_string(), file.to_str().unwrap());
    for feed in rig.feeds {
        let flags = ["--start-ts", &start_ts, "--target-ts", &end, "--config", file];
        nodes.create(feed, &rig.uri(feed), &flags).await;
    }
    for feed in rig.feeds {
        let detail = nodes.wait_for_state(feed, "finished").await;
        assert_eq!(detail["checkpoint_tso"], target_ts);
    }
    assert_eq!(nodes.api("processors").await, json!([]));
    let mut expected = Contents::read(source.client()).await;
    expected.0.retain(|key, _| b"13".contains(&key[8]));
    assert_eq!(expected.0.len(), 200);
    rig.assert_sinks_hold(&expected).await;
    until("the hold to end", || async { gc::holds(source).await.is_empty() }).await;
}

#[tokio::test]
async fn feeds_run_under_each_sort_engine_before_and_after_a_reset() {
    let mut rig = Rig::start(nodes(1, LONG_LEASE).await, &[TIKV, KAFKA]).await;
    let mut ids = Vec::new();
    for (seed, engine) in [(1, "unified"), (2, "memory")] {
        rig.topic_stem = rig.broker.topic(engine);
        rig.create(&["--sort-engine", engine, "--delivery", "ordered"]).await;
        let (nodes, source) = (&rig.nodes, &rig.nodes.source);
        source.client().put_all(pairs(seed, 100, 20)).await;
        rig.catch_up().await;
        rig.assert_sinks_hold(&Contents::read(source.client()).await).await;
        ids.push(only_span(nodes, TIKV).await.id.max(only_span(nodes, KAFKA).await.id));

        let id = nodes[0].id().await;
        nodes.cli(&["unsafe", "reset", "--no-confirm"]).await;
        until("a new id", || async { nodes[0].id().await != id }).await;
        nodes.wait_for_members().await;
        assert_eq!(nodes.api("changefeeds?state=all").await, json!([]));
        until("the hold to end", || async { gc::holds(source).await.is_empty() }).await;
    }
    assert!(ids[0] + 1 < ids[1], "a span id was used again: {ids:?}");
}

#[tokio::test]
async fn hazard_updating_only_the_sink_of_a_paused_feed_keeps_every_other_setting() {
    let rig = Rig::simulated(simulated_nodes(1, quick(1), LONG_LEASE).await, &[TIKV]).await;
    let (nodes, source) = (&rig.nodes, rig.nodes.source.client());
    let file = nodes[0].dir().join("feed.toml");
    let filter = "[filter]\nkey-pattern = '1$'\nvalue-pattern = '^y'\non-mismatch = 'delete'";
    std::fs::write(&file, format!("check-gc-safe-point = false\n{filter}")).unwrap();
    let target_ts = (nodes.source.now().await + spanfeed_testkit::ts_of_ms(3_600_000)).to_string();
    let flags = format!(
        "--format raw --start-key b --end-key d --delivery ordered --rate-limit 500 \
         --sort-engine memory --opts concurrency=2 --target-ts {target_ts} --config {}",
        file.display()
    );
    rig.create(&Vec::from_iter(flags.split_whitespace())).await;
    source.put("b1", "y").await;
    rig.catch_up().await;
    pause(nodes, TIKV).await;
    let settings = async || {
        let query: Value =
            serde_json::from_str(&nodes.changefeed("query", TIKV, &[]).await).unwrap();
        let mut both = json!([query["info"], nodes.detail(TIKV).await]);
        let uris = [both[0]["sink-uri"].take(), both[1]["sink_uri"].take()];
        (uris, both)
    };
    let (_, before) = settings().await;

    let other = Cluster::simulated(quick(1)).await;
    other.client().put("c01", "old").await;
    nodes
        .changefeed(
            "update",
            TIKV,
            &["--sink-uri", &other.uri(), "--target-has-data", "--no-confirm"],
        )
        .await;
    assert_eq!(settings().await, ([json!(other.uri()), json!(other.uri())], before));
    put_each(source, "a1=y b2=y c01=n c1=y d1=y").await;
    nodes.changefeed("resume", TIKV, &[]).await;
    rig.catch_up().await;
    assert_eq!(listing(other.client()).await, "c1=y");
    assert_eq!(listing(rig.target.client()).await, "b1=y");
}

#[tokio::test]
async fn hazard_a_paused_feed_stays_paused_through_new_owners_and_restarts_of_every_node() {
    let mut rig = Rig::simulated(simulated_nodes(2, quick(1), "").await, &[TIKV]).await;
    rig.create(&[]).await;
    let checkpoint = pause(&rig.nodes, TIKV).await;
    rig.nodes.source.client().put("k", "1").await;
    rig.nodes.post("owner/resign", "").await;
    rig.nodes[0].kill();
    rig.nodes[1].stop().await;
    rig.nodes.start(2).await;
    linger(&rig.nodes.source).await;
    let detail = rig.nodes.detail(TIKV).await;
    assert_eq!(
        (&detail["state"], &detail["checkpoint_tso"]),
        (&json!("stopped"), &json!(checkpoint))
    );
    assert_eq!(listing(rig.target.client()).await, "");
    rig.each("resume", &[]).await;
    wait_for_listing(rig.target.client(), "k=1").await;
}

#[tokio::test]
async fn the_rate_limit_is_shared_by_a_feeds_spans_and_changes_while_they_run() {
    const RATE: f64 = 20.0;
    let nodes = simulated_nodes(2, quick(2), &format!("{LONG_LEASE}\n{SPREAD}")).await;
    let rig = Rig::simulated(nodes, &[TIKV]).await;
    let (nodes, source) = (&rig.nodes, &rig.nodes.source);
    rig.create(&[]).await;
    rig.wait_for_spread().await;
    let spans = nodes.spans(TIKV).await;
    nodes.changefeed("update", TIKV, &["--rate-limit", &RATE.to_string(), "--no-confirm"]).await;
    linger(source).await;

    // At this rate they would take longer than any wait here.
    let keys = (0..4000).map(|index| (format!("{}/{index}", key(index % KEYS)), "1"));
    let (began, written) = (Instant::now(), || rig.target.sim().stats().write_keys as f64);
    source.sim().batch_put(DEFAULT, keys);
    until("some writes", || async { written() >= 5.0 * RATE }).await;
    let (written, elapsed) = (written(), began.elapsed().as_secs_f64());
    assert!(written <= RATE * (elapsed + 1.0), "{written} writes in {elapsed} s");

    nodes.changefeed("update", TIKV, &["--rate-limit", "none", "--no-confirm"]).await;
    rig.catch_up().await;
    assert_eq!(rig.target.sim().dump(DEFAULT).len(), 4000);
    assert_eq!(nodes.spans(TIKV).await, spans);
}
