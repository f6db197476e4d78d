//! Mistakes, each refused at start with its cause.

use futures::future::join_all;
use spanfeed_testkit::{free_addr, silent_addr};

use super::*;

async fn assert_refused(source: &Cluster, uri: &str, flags: &[&str], words: &[&str]) {
    let mut feed = feed(source, uri);
    let exit = feed.run(flags).await;
    assert!(!exit.assert_refused(words).stderr.contains("feed started"), "{uri}");
    assert!(source.gc_holds().await.is_empty(), "{uri}");
}

/// One for each step that can refuse. The connector's own tests have all the rest.
#[tokio::test]
async fn bad_parameters_are_refused_before_any_broker_is_asked() {
    let (source, addr) = (Cluster::simulated(quick()).await, free_addr());
    let storage = "large-message-handle-option=claim-check&claim-check-storage-uri=ftp://h/d";
    for (query, flags, cause) in [
        ("required-acks=2", &[][..], "required-acks must be"),
        (EXACTLY_ONCE, &["--delivery", "eager"], "needs ordered delivery"),
        (storage, &[], "file:///folder or s3://"),
        ("ca=/no/such.pem", &[], "/no/such.pem"),
    ] {
        let uri = format!("kafka://{addr}/t?protocol=json&{query}");
        assert_refused(&source, &uri, flags, &[cause]).await;
    }
}

#[tokio::test]
async fn an_unreachable_broker_is_refused() {
    let (source, closed, (_listener, silent)) =
        (Cluster::simulated(quick()).await, free_addr(), silent_addr());
    let refused = async |(addr, cause): (std::net::SocketAddr, &str)| {
        let uri = format!("kafka://{addr}/t?protocol=json&dial-timeout=3s");
        assert_refused(&source, &uri, &[], &["cannot reach Kafka", &addr.to_string(), cause]).await;
    };
    join_all([(closed, "Connection refused"), (silent, "")].map(refused)).await;
}

#[tokio::test]
async fn a_topic_that_cannot_serve_is_refused() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let [absent, small, strict, compacted] =
        ["absent", "small", "strict", "compacted"].map(|stem| broker.topic(stem));
    broker.create_topic(&small, 2, &[]).await;
    broker.create_topic(&strict, 1, &[("min.insync.replicas", "2")]).await;
    broker.create_topic(&compacted, 1, &[("cleanup.policy", "compact")]).await;
    let refused = async |(topic, query, cause): (&String, &str, &str)| {
        assert_refused(
            &source,
            &broker.uri(topic, &format!("protocol=raw&{query}")),
            &[],
            &[cause],
        )
        .await;
    };
    let cases = [
        (&absent, "auto-create-topic=false", "does not exist"),
        (&absent, "replication-factor=3", "Invalid replication factor"),
        (&small, "partition-num=3", "has only 2"),
        (&strict, "", "min.insync.replicas"),
        (&compacted, "resolved-messages=true", "is compacted"),
        (&compacted, &format!("{EXACTLY_ONCE}&position-topic={small}"), "cleanup.policy=compact"),
        (
            &small,
            &format!("{EXACTLY_ONCE}&transaction-timeout=1h"),
            "Transaction timeout is larger",
        ),
    ];
    join_all(cases.map(refused)).await;
    assert_eq!(broker.partitions(&absent).await, None);
}
