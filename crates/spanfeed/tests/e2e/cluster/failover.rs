//! Nodes that die, freeze, lose their leases and are replaced, under load.

use super::*;

/// Lets writes go by, and waits until the awake nodes have all the work.
async fn recover(rig: &Rig, workload: &Workload) {
    rig.nodes.wait_for_members().await;
    rig.wait_for_cover().await;
    workload.advance(40).await;
}

/// The owner, or another node that runs a part of the exactly-once feed.
async fn victim(rig: &Rig, owner: bool) -> usize {
    if owner {
        return rig.nodes.owner().await;
    }
    // Evening out the load may put two of a feed's spans on one node.
    let is_cut = |spans: &[Placed]| tile(spans) && spans.len() >= 3 && nodes_of(spans).len() > 1;
    let cuts = rig.feeds.iter().map(|feed| rig.nodes.wait_for_spans(feed, "be cut", is_cut));
    let places = Vec::from_iter(join_all(cuts).await.iter().map(|spans| nodes_of(spans)));
    let exact = &places[rig.feeds.iter().position(|&feed| feed == EXACT).unwrap()];
    let owner = rig.nodes.owner().await;
    let feeds_on = |node: &&usize| places.iter().filter(|nodes| nodes.contains(node)).count();
    *exact.iter().filter(|&&node| node != owner).max_by_key(feeds_on).unwrap()
}

async fn three_nodes_under_load(seed: u64) -> (Rig, Workload) {
    let nodes = nodes(3, SPREAD).await;
    cut(&nodes.source, 6).await;
    let rig = Rig::start(nodes, &[TIKV, KAFKA, EXACT]).await;
    rig.create(&[]).await;
    let workload = Workload::start(rig.nodes.source.client(), seed);
    (rig, workload)
}

#[tokio::test]
async fn kill_9_of_a_worker_and_of_the_owner_loses_nothing_and_repeats_nothing_exactly_once() {
    let (mut rig, workload) = three_nodes_under_load(1).await;
    for owner in [false, true] {
        let node = victim(&rig, owner).await;
        rig.nodes[node].kill();
        recover(&rig, &workload).await;
        rig.nodes[node].start().await;
    }
    rig.finish(workload).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn sigstop_of_a_worker_and_of_the_owner_loses_nothing_and_both_join_again() {
    let (mut rig, workload) = three_nodes_under_load(2).await;
    for owner in [false, true] {
        let node = victim(&rig, owner).await;
        let id = rig.nodes[node].id().await;
        rig.nodes[node].freeze();
        recover(&rig, &workload).await;
        rig.nodes[node].thaw();
        recover(&rig, &workload).await;
        assert_ne!(rig.nodes[node].id().await, id);
    }
    rig.finish(workload).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_lone_node_is_restarted_killed_robbed_of_its_lease_and_replaced() {
    let mut rig = Rig::start(nodes(1, "").await, &[TIKV, KAFKA, EXACT]).await;
    rig.create(&[]).await;
    let workload = Workload::start(rig.nodes.source.client(), 3);
    for _ in 0..2 {
        rig.nodes[0].stop().await;
        rig.nodes[0].start().await;
        recover(&rig, &workload).await;
    }
    // The second lease ends while the spans are still starting.
    for _ in 0..2 {
        let id = rig.nodes.revoke_lease(0).await;
        until("a new id", || async { rig.nodes[0].id().await != id }).await;
        rig.wait_for_cover().await;
    }
    recover(&rig, &workload).await;
    // It comes back at the address of a node whose lease has yet to end.
    rig.nodes[0].kill();
    rig.nodes[0].start().await;
    recover(&rig, &workload).await;
    rig.nodes[0].kill();
    rig.nodes.start(1).await;
    rig.finish(workload).await;

    let id = rig.nodes[1].id().await;
    eventually("the keys of the dead to go", || async {
        let keys = rig.nodes.etcd.read("/spanfeed/").await.into_keys();
        let of_a_node = |key: &String| key.contains("/node/") || key.contains("/report/");
        let stale = Vec::from_iter(keys.filter(|key| of_a_node(key) && !key.ends_with(&id)));
        if stale.is_empty() { Ok(()) } else { Err(stale) }
    })
    .await;
}

#[tokio::test]
async fn a_rolling_upgrade_waits_for_no_lease_and_other_releases_stop_nothing() {
    let nodes = nodes(2, &format!("{LONG_LEASE}\n{SPREAD}")).await;
    cut(&nodes.source, 4).await;
    let mut rig = Rig::start(nodes, &[TIKV, KAFKA, EXACT]).await;
    rig.create(&[]).await;
    let workload = Workload::start(rig.nodes.source.client(), 4);
    rig.wait_for_spread().await;

    // A node of a later release, which is on its way out and so is given no span.
    let keys = rig.nodes.etcd.read("/spanfeed/").await;
    let prefix = keys.keys().find_map(|key| key.strip_suffix("meta")).unwrap();
    let node = r#"{"version":1,"address":"127.0.0.1:1","release":"v99.0.0","zone":"a"}"#;
    let report = r#"{"version":1,"leaving":true,"spans":{}}"#;
    let records = [("node/later", node), ("report/later", report)];
    let records = records.map(|(key, value)| (format!("{prefix}{key}"), value));
    rig.nodes.etcd.put_all(&records).await;

    let owner = rig.nodes.owner().await;
    for node in [owner, 1 - owner] {
        rig.nodes[node].stop().await;
        assert_eq!(rig.nodes.owner().await, 1 - node);
        rig.wait_for_cover().await;
        workload.advance(40).await;
        rig.nodes[node].start().await;
    }
    rig.nodes.post("owner/resign", "").await;
    until("another owner", || async { rig.nodes.owner().await != owner }).await;
    rig.finish(workload).await;
    assert_eq!(rig.nodes.api("captures").await.as_array().unwrap().len(), 3);
}
