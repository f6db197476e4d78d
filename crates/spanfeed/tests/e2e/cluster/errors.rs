//! Spans that fail: what is shown, what is retried, and what goes on regardless.

use std::time::Instant;

use serde_json::{Value, json};
use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::workload::pairs;
use spanfeed_testkit::{Api, silent_addr};

use super::*;
use crate::common::{listing, wait_for_listing, wait_for_value};

/// Waits for the state `error`, and asserts that its message holds `words`.
async fn wait_for_error(nodes: &Nodes, feed: &str, words: &str) -> Value {
    let detail = nodes.wait_for_state(feed, "error").await;
    assert_eq!(detail["error"]["code"], "CDC:ErrProcessorUnknown");
    assert!(detail["error"]["message"].as_str().unwrap().contains(words), "{detail}");
    detail
}

async fn wait_for_recovery(nodes: &Nodes, feed: &str) {
    let well = |detail: &Value| detail["state"] == "normal" && detail["error"].is_null();
    nodes.wait_for_detail(feed, "recover", well).await;
    nodes.catch_up(feed).await;
}

#[tokio::test]
async fn a_refused_change_stops_only_its_own_span_which_recovers_by_itself() {
    let nodes = simulated_nodes(2, quick(2), &format!("{LONG_LEASE}\n{SPREAD}")).await;
    // It takes no TTL, and the topic no large record.
    let target = Cluster::simulated(sim::Config { api_version: Api::V1, ..quick(1) }).await;
    let rig = Rig::around(nodes, target, &[TIKV, KAFKA]).await;
    let (nodes, source) = (&rig.nodes, rig.nodes.source.client());
    rig.broker.create_topic(&rig.topic(KAFKA), 3, &[("max.message.bytes", "10000")]).await;
    rig.create(&[]).await;
    rig.wait_for_spread().await;
    rig.catch_up().await;
    let (healthy, poisoned) = (key(0), key(KEYS - 1));
    let before = join_all(rig.feeds.iter().map(|feed| nodes.spans(feed))).await;

    let refused = nodes.source.sim().put_with_ttl(DEFAULT, &poisoned, vec![b'x'; 20_000], 3600);
    for feed in rig.feeds {
        let detail = wait_for_error(nodes, feed, &poisoned).await;
        assert!(detail["checkpoint_tso"].as_u64().unwrap() < refused);
        assert!(detail["error_history"].as_array().unwrap().len() >= 3);
    }
    source.put(&healthy, "flows").await;
    wait_for_value(rig.target.client(), &healthy, "flows").await;
    until("the healthy span's record", || async {
        let records = rig.broker.read(&rig.topic(KAFKA)).await;
        !crate::kafka::changes(&records, "open-protocol").is_empty()
    })
    .await;

    // A scan returns only the newest version, so the next try no longer meets the refused one.
    source.put(&poisoned, "repaired").await;
    for (feed, before) in rig.feeds.iter().zip(before) {
        wait_for_recovery(nodes, feed).await;
        let restarted = format!("feed=\"{feed}\" id={}}}: span failed", before[0].id);
        assert!((0..2).all(|node| !nodes[node].log().contains(&restarted)));
    }
    rig.assert_sinks_hold(&Contents::read(source).await).await;
}

#[tokio::test]
async fn sinks_that_cannot_open_or_never_answer_hold_up_no_other_feed_of_the_node() {
    let rig = Rig::simulated(simulated_nodes(1, quick(1), LONG_LEASE).await, &[TIKV]).await;
    let (nodes, topic, (_listener, silent)) = (&rig.nodes, rig.topic("absent"), silent_addr());
    let absent = rig.broker.uri(&topic, "protocol=raw&auto-create-topic=false");
    nodes.create("absent", &absent, &["--no-check"]).await;
    nodes.create("silent-tikv", &format!("tikv://{silent}"), &["--no-check"]).await;
    nodes
        .create("silent-kafka", &format!("kafka://{silent}/t?protocol=raw"), &["--no-check"])
        .await;
    rig.create(&[]).await;
    let span = only_span(nodes, TIKV).await;
    wait_for_error(nodes, "absent", &topic).await;
    nodes.source.client().put("k", "1").await;
    wait_for_listing(rig.target.client(), "k=1").await;

    rig.broker.create_topic(&topic, 1, &[]).await;
    // Resuming ends the back-off.
    nodes.changefeed("resume", "absent", &[]).await;
    wait_for_recovery(nodes, "absent").await;
    let expected = Contents::read(nodes.source.client()).await;
    validate(&rig.broker.read(&topic).await, "raw", &expected, Promise::AtLeastOnce);
    for feed in ["absent", "silent-tikv", "silent-kafka"] {
        nodes.changefeed("remove", feed, &[]).await;
    }
    until("their records to go", || async {
        nodes.etcd.read("/spanfeed/").await.keys().filter(|key| key.contains("/feed/")).count() == 1
    })
    .await;
    assert_eq!(only_span(nodes, TIKV).await, span);
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_backlog_that_cannot_spill_is_an_error_and_then_drains_within_the_nodes_memory() {
    const MEMORY: u64 = 8 << 20;
    let config = format!("{LONG_LEASE}\nmemory = {MEMORY}");
    let mut rig = Rig::simulated(simulated_nodes(1, quick(1), &config).await, &[TIKV, KAFKA]).await;
    rig.create(&["--delivery", "ordered"]).await;
    join_all(rig.feeds.iter().map(|feed| pause(&rig.nodes, feed))).await;
    for (index, put) in pairs(1, 400, 100_000).enumerate() {
        rig.nodes.source.sim().put(DEFAULT, put.key, put.value);
        if index % 16 == 0 {
            // The simulator shares this thread, and must go on answering.
            tokio::task::yield_now().await;
        }
    }
    let spill = rig.nodes[0].dir().join("data/tmp");
    std::fs::remove_dir_all(&spill).unwrap();
    std::fs::write(&spill, "a file, where a directory should be").unwrap();
    rig.each("resume", &[]).await;
    for feed in rig.feeds {
        wait_for_error(&rig.nodes, feed, "spill").await;
    }
    assert_eq!(listing(rig.target.client()).await, "");

    rig.nodes[0].stop().await;
    std::fs::remove_file(spill).unwrap();
    rig.target.sim().slow_writes(Duration::from_millis(5), Some(8 << 20));
    rig.nodes[0].start().await;
    rig.nodes.wait_for_members().await;
    let idle = rig.nodes[0].process().peak_memory();
    rig.each("resume", &[]).await;
    rig.catch_up().await;
    // The two feeds have carried 80 MB.
    let grown = rig.nodes[0].process().peak_memory() - idle;
    assert!(grown < MEMORY + (48 << 20), "the node grew by {grown} bytes");
    rig.assert_sinks_hold(&Contents::read(rig.nodes.source.client()).await).await;
}

#[tokio::test]
async fn hazard_fifty_feeds_that_are_refused_back_off_and_write_little_to_etcd() {
    const FEEDS: usize = 50;
    let nodes = simulated_nodes(1, quick(1), LONG_LEASE).await;
    let target = Cluster::simulated(quick(1)).await;
    let ids = Vec::from_iter((0..FEEDS).map(|index| format!("refused-{index}")));
    for id in &ids {
        let uri = target.uri_with("keyspace=absent");
        let body = json!({"changefeed_id": id, "sink_uri": uri, "no_check": true});
        nodes.post("changefeeds", &body.to_string()).await;
    }
    let tried = |detail: &Value| detail["error_history"].as_array().is_some_and(|it| it.len() >= 6);
    for id in &ids {
        let detail = nodes.wait_for_detail(id, "fail six times", tried).await;
        let at = |index: usize| detail["error_history"][index].as_u64().unwrap();
        assert!(detail["state"] == "error" && at(5) - at(4) >= 4000, "{detail}");
    }
    for (key, stored) in nodes.etcd.read("/spanfeed/").await {
        let tries = if key.contains("/feed/") { 8 } else { continue };
        // One write gives the span out, and one takes its error in.
        assert!(stored.version <= 2 + 2 * tries && stored.value.len() < 1500, "{key}: {stored:?}");
    }
}

#[tokio::test]
async fn idle_feeds_cost_etcd_one_small_write_a_second_however_many_they_are() {
    let nodes = simulated_nodes(1, quick(1), LONG_LEASE).await;
    let ids = Vec::from_iter((0..20).map(|index| format!("idle-{index}")));
    for id in &ids {
        let body = json!({"changefeed_id": id, "sink_uri": "blackhole://"});
        nodes.post("changefeeds", &body.to_string()).await;
    }
    join_all(ids.iter().map(|id| nodes.catch_up(id))).await;
    let (began, before) = (Instant::now(), nodes.etcd.revision().await);
    join_all(ids.iter().map(|id| nodes.catch_up(id))).await;
    let (writes, elapsed) = (nodes.etcd.revision().await - before, began.elapsed().as_secs());
    assert!((1..=elapsed + 2).contains(&writes), "{writes} writes in {elapsed} s");
    let keys = nodes.etcd.read("/").await;
    assert!(keys.iter().all(|(key, it)| key.starts_with("/spanfeed/") && it.value.len() < 4096));
}
