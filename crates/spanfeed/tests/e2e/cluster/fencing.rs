//! A node that has lost its lease writes nothing, and a move that is cut short loses nothing.

use spanfeed_testkit::sim::{DEFAULT, Refusal};

use super::*;
use crate::common::{listing, wait_for_listing};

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
