//! Keeping within etcd's limits and habits.

use spanfeed_testkit::NewerEtcd;
use spanfeed_testkit::sim::{DEFAULT, ResolvedFault};

use super::*;

#[tokio::test]
async fn a_copy_that_has_every_other_region_fits_in_etcd_and_stalls_no_other_feed() {
    // With these keys, a range for each region would take 2.4 MB.
    let keys = Vec::from_iter((0..300).map(|index| format!("{:-<2000}", key(index))));
    let split_keys = keys.iter().map(|key| key.clone().into_bytes()).chain([b"z".into()]).collect();
    let nodes = simulated_nodes(1, sim::Config { split_keys, ..quick(1) }, LONG_LEASE).await;
    let mut rig = Rig::simulated(nodes, &[TIKV]).await;
    let set_fault = |source: &Cluster, fault| {
        for key in keys.iter().skip(1).step_by(2) {
            source.sim().set_resolved_fault(source.sim().region_of(DEFAULT, key).id, fault);
        }
    };
    let (nodes, source) = (&rig.nodes, &rig.nodes.source);
    source.sim().batch_put(DEFAULT, keys.iter().map(|key| (key.clone(), "1")));
    set_fault(source, Some(ResolvedFault::Silent));
    nodes.create(TIKV, &rig.uri(TIKV), &["--copy"]).await;
    nodes.create("other", "blackhole://", &["--format", "raw", "--start-key", "z"]).await;
    until("a report of the ranges that are copied", || async {
        let stored = nodes.etcd.read("/spanfeed/").await;
        let has_ranges = |value: &str| value.contains(&hex::encode(&keys[1]));
        stored.iter().any(|(key, it)| key.contains("/report/") && has_ranges(&it.value))
    })
    .await;
    until("every region to be scanned", || async { rig.target.sim().dump(DEFAULT).len() == 300 })
        .await;
    nodes.catch_up("other").await;
    assert!(nodes.etcd.read("/spanfeed/").await.values().all(|it| it.value.len() < 16 << 10));

    // The successor copies again what the report left out, and must still see its deletes.
    rig.nodes[0].stop().await;
    let source = &rig.nodes.source;
    keys.iter().step_by(3).for_each(|key| _ = source.sim().delete(DEFAULT, key));
    set_fault(source, None);
    rig.nodes[0].start().await;
    rig.catch_up().await;
    let expected = Contents::read_values(rig.nodes.source.client()).await;
    assert_eq!(expected.0.len(), 200);
    expected.assert_same(&Contents::read_values(rig.target.client()).await);
}

#[tokio::test]
async fn a_node_that_joins_a_quiet_cluster_keeps_its_watch() {
    let nodes = Nodes::simulated(BINARY, quick(1)).await.config(LONG_LEASE);
    let etcd = NewerEtcd::before(&nodes.etcd).await;
    let mut nodes = nodes.args(&["--etcd", &etcd.url]);
    nodes.start(1).await;
    until("the owner to settle", || async { etcd.pings() >= 2 }).await;
    nodes.start(1).await;
    let (watches, pings) = (etcd.watches().max(2), etcd.pings());
    until("five pings from each node", || async { etcd.pings() >= pings + 10 }).await;
    assert_eq!(etcd.watches(), watches);
}
