//! PD and TiKV go silent, on either side, while the nodes stay up.

use spanfeed_testkit::ts_of_ms;

use super::*;

#[tokio::test]
async fn hazard_the_pd_leader_goes_silent_during_a_metadata_write_and_a_watch() {
    let source = Options { pd_members: 3, ..Options::default() };
    let mut nodes = Nodes::new(BINARY, source).await.config("capture-session-ttl = 10");
    // The first node is sure to use the leader. The other picks a member itself.
    let (leader, members) = (nodes.source.pd().leader().await, nodes.source.addrs());
    let mut members = Vec::from_iter(members.split(','));
    members.sort_by_key(|member| *member != leader);
    let first = nodes.add();
    first.command.args(["--etcd", &members.join(",")]);
    first.spawn();
    nodes.start(1).await;
    let rig = Rig::start(nodes, &[TIKV, KAFKA]).await;
    let (nodes, source) = (&rig.nodes, &rig.nodes.source);
    rig.create(&[]).await;
    let workload = Workload::start(source.client(), 10);
    for feed in ["first", "second"] {
        source.freeze_pd_leader().await;
        // Its span starts only if the write is stored, and the watches of two nodes show it.
        let body = serde_json::json!({"changefeed_id": feed, "sink_uri": "blackhole://"});
        eventually("a feed to be created", || async {
            let answer =
                nodes.any().request("POST", "/api/v1/changefeeds", &body.to_string()).await;
            let created = answer.status == 202 || answer.body.contains("AlreadyExists");
            if created { Ok(()) } else { Err(answer) }
        })
        .await;
        nodes.catch_up(feed).await;
        rig.catch_up().await;
        nodes[0].process().wait_for_output("reading the metadata again").await;
        source.restore_pd();
        nodes.wait_for_members().await;
    }
    rig.finish(workload).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn frozen_stores_on_both_sides_and_a_frozen_target_pd_hold_the_checkpoint_and_lose_nothing() {
    let rig = Rig::start(nodes(2, LONG_LEASE).await, &[TIKV, KAFKA]).await;
    let (nodes, source, target) = (&rig.nodes, &rig.nodes.source, &rig.target);
    rig.create(&[]).await;
    let workload = Workload::start(source.client(), 11);
    let (store, target_store) = (source.leader_of("").await, target.leader_of("").await);
    workload.advance(40).await;
    source.freeze_store(store).await;
    let_pass(source, Duration::from_secs(10)).await;
    source.thaw_store(store).await;
    workload.advance(40).await;

    target.freeze_store(target_store).await;
    target.freeze_pd_leader().await;
    workload.advance(40).await;
    let unsent = source.now().await;
    nodes.wait_for_checkpoint(KAFKA, unsent + ts_of_ms(5000)).await;
    assert!(nodes.checkpoint(TIKV).await < unsent);
    target.restore_pd();
    target.thaw_store(target_store).await;
    workload.advance(40).await;
    rig.finish(workload).await;
    assert_eq!(nodes.detail(TIKV).await["state"], "normal");
}

#[tokio::test]
async fn broken_streams_and_a_chaotic_source_restart_no_span() {
    let source = sim::Config { stores: 3, pd_members: 3, seed: 12, ..quick(6) };
    let config = format!("{LONG_LEASE}\n[scheduler]\nsplit-regions = 1000");
    let rig = Rig::simulated(simulated_nodes(1, source, &config).await, &[TIKV, KAFKA]).await;
    let (nodes, source) = (&rig.nodes, rig.nodes.source.sim());
    rig.create(&[]).await;
    let spans = async || join_all(rig.feeds.iter().map(|feed| only_span(nodes, feed))).await;
    let (before, workload) = (spans().await, Workload::start(nodes.source.client(), 12));
    for store in source.store_ids() {
        source.end_streams(store, sim::StreamEnd::Error);
        workload.advance(40).await;
    }
    source.set_chaos(true);
    workload.advance(300).await;
    source.set_chaos(false);
    rig.finish(workload).await;
    assert_eq!(spans().await, before);
}
