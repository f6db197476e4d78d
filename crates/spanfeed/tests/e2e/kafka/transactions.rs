//! Transactional feeds into Kafka, and out again.

use spanfeed_testkit::txn::{delete, put};
use spanfeed_testkit::{Api, until};

use super::*;
use crate::transactions::{TXN, many, verify};

async fn txn_cluster(api_version: Api) -> Cluster {
    Cluster::simulated(sim::Config { transactional: true, api_version, ..quick() }).await
}

#[tokio::test]
async fn each_format_carries_start_ts_and_old_value_and_consume_applies_it() {
    let (broker, source) = tokio::join!(Broker::shared(), txn_cluster(Api::V1));
    source.txn().commit(&[put("k/a", "old"), put("k/b", "old")]).await;
    let start_ts = source.txn().commit(&[put("k/a", "new"), delete("k/b")]).await.start_ts;
    let flags = ["--mode", "txn", "--prefix", "k"];
    for (protocol, marks) in PROTOCOLS.into_iter().zip([
        [format!(r#""sts":{start_ts}"#), r#""ov":"b2xk""#.into()],
        [format!(r#""start_ts":"{start_ts}""#), r#""old_value":"old""#.into()],
        [format!(r#""start_ts": "{start_ts}""#), r#""old_value": "old""#.into()],
    ]) {
        let topic = broker.topic("txn");
        let uri = broker.uri(&topic, &format!("protocol={protocol}"));
        drain(&source, &uri, &flags).await.assert_code(0);
        let show = |record: Record| {
            let bytes = [record.key, record.value].map(Option::unwrap_or_default).concat();
            format!("{} {:?}", String::from_utf8_lossy(&bytes), record.headers)
        };
        let text: String = broker.read(&topic).await.into_iter().map(show).collect();
        assert_eq!(marks.map(|mark| text.matches(&mark).count()), [2, 2], "{text}");

        let target = txn_cluster(Api::V2).await;
        let consumer = consume(&uri, &target.uri(), &TXN);
        target.txn().wait_for(&source.txn().contents().await).await;
        stop(&consumer).await;
        verify(&source, &target.uri(), &flags[2..]).await.assert_code(0);
        if protocol == "json" {
            let exit = consume(&uri, &target.uri(), &[]).exit().await;
            assert!(exit.assert_code(1).stderr.contains("consume it with --mode txn"));
        }
    }
}

#[tokio::test]
async fn exactly_once_holds_for_a_copy_and_for_a_stop_in_the_middle_of_a_transaction() {
    let (broker, source) = tokio::join!(Broker::shared(), txn_cluster(Api::V2));
    source.txn().commit(&[put("copied/a", "1"), put("copied/b", "1")]).await;
    crate::common::let_pass(&source, Duration::from_secs(7)).await;
    let topic = broker.topic("txn-once");
    let uri = broker.uri(&topic, &format!("protocol=json&{EXACTLY_ONCE}"));
    let mut feed =
        Feed::new(BINARY, &source, &uri).args(&["--mode", "txn", "--copy", "--memory", "4MiB"]);
    feed.start_with(&["--rate-limit", "400"]).await;
    let commit_ts = source.txn().commit(&many(3000, 1000)).await.commit_ts;
    until("a part of the transaction", || async {
        feed.metric("changes_released_total").await > 1000.0
    })
    .await;
    feed.stop().await;
    assert!(feed.saved_checkpoint() < commit_ts);
    feed.start().await;
    feed.catch_up(&source).await;
    let mut keys: Vec<_> =
        changes(&broker.read(&topic).await, "json").into_iter().map(|one| one.key).collect();
    keys.sort();
    assert!(keys == source.txn().scan().await.into_keys().collect::<Vec<_>>());
}
