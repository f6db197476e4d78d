//! Transactional feeds in a cluster.

use serde_json::{Value, json};
use spanfeed_testkit::Nodes;
use spanfeed_testkit::txn::{Bank, delete};

use super::*;

async fn nodes(count: usize) -> (Nodes, Cluster) {
    let (nodes, target) =
        tokio::join!(Nodes::new(BINARY, on(Api::V2)), Cluster::start(on(Api::V2)));
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    nodes.start(count).await;
    (nodes, target)
}

/// The ids of the nodes that run a span of a feed, once for each span.
fn placement(detail: &Value) -> Vec<&Value> {
    let tasks = detail["task_status"].as_array().unwrap().iter();
    let spans = |task: &Value| task["keyspan_ids"].as_array().unwrap().len();
    tasks.flat_map(|task| std::iter::repeat_n(&task["capture_id"], spans(task))).collect()
}

#[tokio::test]
async fn an_atomic_feed_stays_one_span_through_failover_and_a_loose_one_spreads() {
    let ((mut nodes, whole), loose) = tokio::join!(nodes(2), Cluster::start(on(Api::V2)));
    nodes.source.split(workload::key(20)).await;
    nodes.create("whole", &whole.uri(), &TXN).await;
    let uri = loose.uri_with("transaction-atomicity=none");
    let body = json!({"changefeed_id": "loose", "sink_uri": uri, "mode": "txn"});
    nodes.post("changefeeds", &body.to_string()).await;
    let (bank, mut seen) = (Bank::open(nodes.source.txn(), 4).await, Vec::new());

    nodes.wait_for_detail("loose", "spread", |detail| placement(detail).len() == 2).await;
    let detail = nodes.wait_for_detail("whole", "run", |it| !placement(it).is_empty()).await;
    let [node] = placement(&detail)[..] else { panic!("{detail}") };
    assert_eq!([&detail["mode"], &detail["delivery"]], ["txn", "ordered"]);
    let index = usize::from(*node != nodes[0].id().await);
    nodes[index].kill();

    let (killed_at, seeing) = (nodes.source.now().await, std::cell::RefCell::new(&mut seen));
    eventually("the other node to take over", || async {
        let snapshot = whole.txn().scan().await;
        seeing.borrow_mut().push(snapshot);
        (nodes.checkpoint("whole").await > killed_at).then_some(()).ok_or("not yet")
    })
    .await;
    let history = bank.stop().await;
    assert_source_states(&history, &seen);
    for (feed, target) in [("whole", &whole), ("loose", &loose)] {
        nodes.catch_up(feed).await;
        assert_eq!(target.txn().scan().await, nodes.source.txn().scan().await);
    }
}

#[tokio::test]
async fn a_feed_copies_names_the_lock_that_holds_it_and_is_resynced_as_a_whole() {
    let (nodes, target) = nodes(1).await;
    let source = nodes.source.txn();
    source.commit(&[put("a", "1"), put("b", "1")]).await;
    let create = ["changefeed", "create", "-c", "f", "--mode=txn", "--sink-uri", "blackhole://"];
    let eager = nodes.try_cli(&[&create[..], &["--delivery=eager"]].concat()).await;
    assert!(eager.assert_code(1).stderr.contains("needs --mode raw"), "{eager:?}");
    nodes.create("f", &target.uri(), &["--mode", "txn", "--copy"]).await;
    nodes.catch_up("f").await;
    assert_eq!(listed(target.txn()).await, "a=1 b=1");

    let (mut live, changes) = (source.begin("c", HOUR).await, [put("c", "1")]);
    live.prewrite(&changes).await;
    let lock =
        &nodes.wait_for_detail("f", "name a lock", |it| it["lock"].is_object()).await["lock"];
    assert_eq!((lock["key"].as_str(), ts_in(&lock["start_ts"])), (Some("c"), live.start_ts));
    assert!(lock["age_seconds"].as_f64().unwrap() > 0.0);
    assert!(nodes.changefeed("query", "f", &[]).await.contains("age_seconds"));
    live.commit(&changes).await.unwrap();
    nodes.catch_up("f").await;

    target.txn().commit(&[put("a", "wrong"), delete("b"), put("extra", "1")]).await;
    let part = nodes.try_cli(&["changefeed", "resync", "-c", "f", "--start-key", "62"]).await;
    assert!(part.assert_code(1).stderr.contains("as a whole"), "{part:?}");
    nodes.changefeed("resync", "f", &[]).await;
    nodes.changefeed("wait", "f", &[]).await;
    assert_eq!(listed(target.txn()).await, "a=1 b=1 c=1");
}
