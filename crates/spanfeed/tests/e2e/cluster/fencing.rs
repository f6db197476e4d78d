//! A node that has lost its lease writes nothing, and a move that is cut short loses nothing.

use spanfeed_testkit::kafka::{Loss, Proxy};
use spanfeed_testkit::sim::{DEFAULT, Refusal};

use super::*;
use crate::common::{listing, wait_for_listing};

/// The values of a topic's changes, in order.
async fn values(broker: &Broker, topic: &str) -> Vec<String> {
    let changes = crate::kafka::changes(&broker.read(topic).await, "raw");
    changes.into_iter().map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
}

#[tokio::test]
async fn hazard_a_frozen_node_wakes_with_an_unsent_value_after_its_successor_wrote_a_newer_one() {
    let broker = Broker::shared().await;
    let (proxy, topic) = (Proxy::start(broker).await, broker.topic("frozen"));
    let mut nodes = simulated_nodes(1, quick(1), "").await;
    let target = Cluster::simulated(sim::Config { history: true, ..quick(1) }).await;
    let uri = format!("kafka://{}/{topic}?protocol=raw&partition-num=1", proxy.addr);
    nodes.create(TIKV, &target.uri(), &[]).await;
    nodes.create(KAFKA, &uri, &["--delivery", "eager"]).await;
    nodes.source.sim().put(DEFAULT, "k", "0");
    wait_for_listing(target.client(), "k=0").await;
    until("the first record", || async { values(broker, &topic).await == ["0"] }).await;

    target.sim().refuse_writes(Some(Refusal::ServerIsBusy));
    proxy.lose(Loss::Requests);
    let asked = target.sim().stats().write_requests;
    let unsent = nodes.source.sim().put(DEFAULT, "k", "1");
    until("a refused write", || async { target.sim().stats().write_requests > asked }).await;
    let passed = |detail: &serde_json::Value| detail["resolved_ts"].as_u64().unwrap() > unsent;
    nodes.wait_for_detail(KAFKA, "receive it", passed).await;
    let id = nodes[0].id().await;
    nodes[0].freeze();
    nodes.source.sim().put(DEFAULT, "k", "2");
    nodes.start(1).await;
    for feed in [TIKV, KAFKA] {
        assert!(nodes.checkpoint(feed).await < unsent);
    }
    target.sim().refuse_writes(None);
    proxy.lose(Loss::Nothing);
    // After this, no second pass of the successor's would cover a late write up.
    nodes.catch_up(TIKV).await;
    nodes.catch_up(KAFKA).await;

    nodes[0].thaw();
    nodes.wait_for_members().await;
    assert_ne!(nodes[0].id().await, id);
    linger(&nodes.source).await;
    assert_eq!(listing(target.client()).await, "k=2");
    assert!(!target.sim().history(DEFAULT, "k").contains(&Some("1".into())));
    let values = values(broker, &topic).await;
    assert!(values.ends_with(&["2".into()]) && !values.contains(&"1".into()), "{values:?}");
}

#[tokio::test]
async fn hazard_a_node_that_is_cut_off_from_etcd_stops_writing_by_its_own_clock() {
    let rig = Rig::simulated(simulated_nodes(1, quick(1), "").await, &[TIKV]).await;
    let (node, source, etcd) = (&rig.nodes[0], &rig.nodes.source, rig.nodes.etcd.process());
    rig.create(&[]).await;
    source.sim().put(DEFAULT, "k", "1");
    wait_for_listing(rig.target.client(), "k=1").await;
    etcd.signal(spanfeed_testkit::Signal::STOP);
    let_pass(source, spanfeed_testkit::LEASE).await;
    source.sim().put(DEFAULT, "k", "2");
    linger(source).await;
    assert_eq!(listing(rig.target.client()).await, "k=1");
    assert_eq!(node.get("/status").await.json()["is_owner"], false);
    etcd.signal(spanfeed_testkit::Signal::CONT);
    wait_for_listing(rig.target.client(), "k=2").await;
}

/// The steps of a move that can be held open from outside. The cluster crate's simulation has the rest.
#[derive(Clone, Copy, Debug)]
enum Moment {
    /// The order is stored, and the giver has not heard of it.
    Ordered,
    /// The giver waits for its sink.
    Stopping,
    /// The taker has the span, and has not heard of it.
    Assigned,
}

#[tokio::test]
async fn hazard_a_node_dies_at_each_step_of_a_move_alone_or_with_the_owner() {
    let mut rig = Rig::simulated(simulated_nodes(3, quick(1), LONG_LEASE).await, &[TIKV]).await;
    rig.create(&[]).await;
    let workload = Workload::start(rig.nodes.source.client(), 5);
    for (moment, with_owner) in [
        (Moment::Ordered, false),
        (Moment::Ordered, true),
        (Moment::Stopping, false),
        (Moment::Stopping, true),
        (Moment::Assigned, true),
    ] {
        let Rig { nodes, target, .. } = &mut rig;
        let owner = nodes.owner().await;
        let (giver, taker) = ((owner + 1) % 3, (owner + 2) % 3);
        let (span, taker_id) = (place(nodes, TIKV, giver).await, nodes[taker].id().await);
        target.sim().refuse_writes(Some(Refusal::ServerIsBusy));
        let unsent = nodes.source.sim().put(DEFAULT, "marker", "1");
        nodes.source.sim().delete(DEFAULT, "marker");
        let victim = if matches!(moment, Moment::Assigned) { taker } else { giver };
        if !matches!(moment, Moment::Stopping) {
            nodes[victim].freeze();
        }
        nodes.move_span(TIKV, span.id, &taker_id).await;
        if matches!(moment, Moment::Assigned) {
            let path = format!("processors/{TIKV}/{taker_id}");
            until("the taker's turn", || async { nodes.api(&path).await["keyspans"].is_object() })
                .await;
        }
        let dead = if with_owner { vec![victim, owner] } else { vec![victim] };
        dead.iter().for_each(|&node| nodes[node].kill());
        for &node in &dead {
            nodes.revoke_lease(node).await;
        }
        let successor = |spans: &[Placed]| matches!(spans, [new] if new.id > span.id);
        nodes.wait_for_spans(TIKV, &format!("outlast {moment:?}"), successor).await;
        assert!(nodes.checkpoint(TIKV).await < unsent, "{moment:?}");
        target.sim().refuse_writes(None);
        for &node in &dead {
            nodes[node].start().await;
        }
        nodes.wait_for_members().await;
    }
    rig.finish(workload).await;
}
