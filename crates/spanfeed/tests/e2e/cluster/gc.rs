//! The cluster's hold on garbage collection, its TTL, and the way back for a feed that it has failed.

use serde_json::{Value, json};

use super::*;
use crate::common::{is_hold, listing, put_each, wait_for_listing};

pub async fn holds(source: &Cluster) -> Vec<u64> {
    source.gc_holds().await.into_iter().filter(|(id, _)| is_hold(id)).map(|(_, ts)| ts).collect()
}

/// Waits until there is one hold, and `right` is true of it.
async fn wait_for_hold(source: &Cluster, what: &str, right: impl Fn(u64) -> bool) {
    eventually(&format!("the hold to {what}"), || async {
        let holds = holds(source).await;
        if matches!(holds[..], [hold] if right(hold)) { Ok(()) } else { Err(holds) }
    })
    .await;
}

/// Collects garbage as a proper collector does, until no hold keeps it from `goal`.
async fn collect_to(source: &Cluster, goal: u64) {
    until("the hold to give way", || async { source.pd().collect_garbage(goal).await >= goal })
        .await;
}

#[track_caller]
fn assert_overtaken(detail: &Value, codes: &[&str], checkpoint: u64) {
    let (code, message) = (&detail["error"]["code"], detail["error"]["message"].as_str().unwrap());
    assert!(codes.iter().any(|it| *code == format!("CDC:{it}")), "{detail}");
    assert!(message.contains(&checkpoint.to_string()) && message.contains("resync"), "{message}");
    assert_eq!(detail["checkpoint_tso"], checkpoint);
}

#[tokio::test]
async fn hazard_the_hold_follows_the_slowest_feed_and_ends_with_the_last_one() {
    let nodes = nodes(2, LONG_LEASE).await;
    let source = &nodes.source;
    assert_eq!(holds(source).await, [0; 0]);
    nodes.create("a", "blackhole://", &[]).await;
    nodes.create("b", "blackhole://", &[]).await;
    let then = source.now().await;
    wait_for_hold(source, "follow", |hold| hold >= then).await;

    let checkpoint = pause(&nodes, "a").await;
    nodes.post("owner/resign", "").await;
    nodes.catch_up("b").await;
    wait_for_hold(source, "stand still", |hold| hold == checkpoint).await;
    assert_eq!(source.pd().collect_garbage(source.now().await).await, checkpoint);

    nodes.changefeed("resume", "a", &[]).await;
    let then = source.now().await;
    wait_for_hold(source, "move again", |hold| hold >= then).await;
    let checkpoint = pause(&nodes, "b").await;
    nodes.changefeed("remove", "a", &[]).await;
    wait_for_hold(source, "stay for the other", |hold| hold == checkpoint).await;
    nodes.changefeed("remove", "b", &[]).await;
    until("the hold to end", || async { holds(source).await.is_empty() }).await;
}

#[tokio::test]
async fn hazard_a_feed_left_alone_for_longer_than_the_ttl_fails_and_holds_nothing_more() {
    let nodes = nodes(1, &format!("{LONG_LEASE}\ngc-ttl = 25")).await;
    let source = &nodes.source;
    let refusing = Cluster::simulated(quick(1)).await;
    nodes.create("broken", &refusing.uri_with("keyspace=absent"), &["--no-check"]).await;
    for feed in ["left", "running"] {
        nodes.create(feed, "blackhole://", &[]).await;
    }
    nodes.catch_up("left").await;
    let checkpoint = pause(&nodes, "left").await;
    let stuck_at =
        nodes.wait_for_state("broken", "error").await["checkpoint_tso"].as_u64().unwrap();
    collect_to(source, checkpoint + 1).await;
    for (feed, checkpoint) in [("left", checkpoint), ("broken", stuck_at)] {
        let detail = nodes.wait_for_state(feed, "failed").await;
        assert_overtaken(&detail, &["ErrGCTTLExceeded"], checkpoint);
    }

    nodes.catch_up("running").await;
    nodes.changefeed("remove", "running", &[]).await;
    until("the hold to end", || async { holds(source).await.is_empty() }).await;
    for feed in ["left", "broken"] {
        nodes.changefeed("remove", feed, &[]).await;
    }
    assert_eq!(nodes.cli(&["changefeed", "list"]).await.trim(), "[]");
}

#[tokio::test]
async fn hazard_after_all_nodes_were_down_past_the_ttl_feeds_fail_until_a_resync_rescues_them() {
    let nodes = nodes(1, &format!("{LONG_LEASE}\ngc-ttl = 20")).await;
    let mut rig = Rig::start(nodes, &[TIKV, KAFKA]).await;
    // A resync is refused to a feed with resolved messages.
    let unannounced = rig.broker.uri(&rig.topic(KAFKA), "protocol=open-protocol");
    rig.nodes.create(KAFKA, &unannounced, &[]).await;
    rig.nodes.create(TIKV, &rig.uri(TIKV), &[]).await;
    put_each(rig.nodes.source.client(), "changed=1 deleted=1 kept=1").await;
    rig.catch_up().await;
    rig.nodes[0].stop().await;
    let source = &rig.nodes.source;
    source.client().delete("deleted").await;
    put_each(source.client(), "changed=2 new=2").await;
    let collected = source.now().await;
    collect_to(source, collected).await;

    rig.nodes.start(1).await;
    let nodes = &rig.nodes;
    for feed in rig.feeds {
        let checkpoint = nodes.checkpoint(feed).await;
        for _ in 0..2 {
            let detail = nodes.wait_for_state(feed, "failed").await;
            assert_overtaken(&detail, &["ErrGCTTLExceeded", "ErrSnapshotLostByGC"], checkpoint);
            assert!(detail["error"]["message"].as_str().unwrap().contains(&collected.to_string()));
            nodes.changefeed("resume", feed, &["--no-confirm"]).await;
        }
        nodes.wait_for_state(feed, "failed").await;
    }
    assert_eq!(listing(rig.target.client()).await, "changed=1 deleted=1 kept=1");

    rig.each("resync", &["--no-confirm"]).await;
    rig.each("wait", &[]).await;
    assert_eq!(listing(rig.target.client()).await, "changed=2 kept=1 new=2");
    assert_eq!(nodes.detail(TIKV).await["error"], json!(null));
    // A topic cannot be asked which keys it has, so it gets the copy and no delete.
    let changes = crate::kafka::changes(&rig.broker.read(&rig.topic(KAFKA)).await, "open-protocol");
    for key in ["changed", "new"] {
        let last = changes.iter().rfind(|change| change.key == key.as_bytes()).unwrap();
        assert_eq!(last.value.as_deref(), Some(&b"2"[..]));
    }
}

#[tokio::test]
async fn a_resync_repairs_its_range_across_spans_under_load_and_leaves_the_rest() {
    let nodes = nodes(2, &format!("{LONG_LEASE}\n{SPREAD}")).await;
    // A resync scans whole regions again, so the rest must lie in others.
    for bound in ["b", "c", "y"] {
        nodes.source.split(bound).await;
    }
    let rig = Rig::start(nodes, &[TIKV]).await;
    let (source, target) = (rig.nodes.source.client(), rig.target.client());
    rig.create(&[]).await;
    put_each(source, "a=1 b=1 c=1 d=1 z=1").await;
    wait_for_listing(target, "a=1 b=1 c=1 d=1 z=1").await;
    rig.wait_for_spread().await;
    // Until then, a span that starts would send these keys again in any case.
    linger(&rig.nodes.source).await;
    rig.catch_up().await;
    put_each(target, "a=wrong a2=extra b=wrong b2=extra c2=extra z=wrong").await;
    target.delete("d").await;

    let workload = Workload::start(source, 9);
    let range = ["--format", "raw", "--start-key", "b", "--end-key", "y", "--no-confirm"];
    rig.each("resync", &range).await;
    rig.catch_up().await;
    workload.stop().await;
    rig.catch_up().await;
    let differences = Contents::read(source).await.differences(&Contents::read(target).await);
    assert_eq!(differences, ["differs a", "extra a2", "differs z"]);
}
