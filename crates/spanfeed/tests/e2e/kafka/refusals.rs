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

#[tokio::test]
async fn bad_parameters_are_refused_before_any_broker_is_asked() {
    let (source, addr) = (Cluster::simulated(quick()).await, free_addr());
    let kerberos = "t?protocol=raw&sasl-mechanism=gssapi&sasl-gssapi-realm=R&sasl-gssapi-keytab-path=/no/keytab";
    let claim = "large-message-handle-option=claim-check&claim-check-storage-uri";
    for (rest, cause) in [
        ("t", "needs a protocol"),
        ("t?protocol=canal-json", "describes table rows"),
        ("t?protocol=xml", "is unknown"),
        ("?protocol=json", "names no topic"),
        ("a/b?protocol=json", "the topic's name"),
        ("..?protocol=json", "the topic's name"),
        ("t?protocol=json&required-acks=0", "required-acks=0 is refused"),
        ("t?protocol=json&required-acks=1", "required-acks=1 is refused"),
        ("t?protocol=json&partition-num=0", "partition-num must be"),
        ("t?protocol=json&max-batch-size=many", "max-batch-size must be"),
        ("t?protocol=json&replication-factor=70000", "replication-factor must be"),
        ("t?protocol=json&kafka-version=0.10.2", "kafka-version must be"),
        ("t?protocol=json&kafka-client-id=a:b", "kafka-client-id must be"),
        ("t?protocol=json&delivery-guarantee=twice", "delivery-guarantee must be"),
        ("t?protocol=json&compression=brotli", "compression must be"),
        ("t?protocol=json&transactional-id=mine", "add delivery-guarantee=exactly-once"),
        ("t?protocol=json&insecure-skip-verify=true", "does not turn TLS on"),
        ("t?protocol=json&sasl-gssapi-user=u", "need sasl-mechanism"),
        ("t?protocol=json&ca=/no/such.pem", "/no/such.pem"),
        ("t?protocol=json&cert=c.pem", "cert and key"),
        ("t?protocol=json&ca=c.pem&enable-tls=false", "enable-tls=false"),
        ("t?protocol=json&sasl-user=u&sasl-password=p", "need sasl-mechanism"),
        ("t?protocol=json&sasl-mechanism=plain", "needs sasl-user"),
        ("t?protocol=json&sasl-mechanism=oauthbearer", "sasl-oauth-token-url"),
        (&format!("{kerberos}&sasl-gssapi-auth-type=user"), "must be keytab"),
        (&format!("{kerberos}&sasl-gssapi-user=a;b"), "sasl-gssapi-user"),
        (
            &format!("{kerberos}&sasl-gssapi-user=a"),
            if cfg!(feature = "kerberos") { "/no/keytab" } else { "feature kerberos" },
        ),
        ("t?protocol=json&large-message-handle-option=handle-key-only", "only table rows"),
        (
            "t?protocol=json&large-message-handle-compression=lz4",
            "large-message-handle-compression",
        ),
        (
            "t?protocol=json&large-message-handle-option=claim-check",
            "needs claim-check-storage-uri",
        ),
        (&format!("t?protocol=json&{claim}=ftp://h/d"), "file:///folder or s3://"),
        (
            &format!("t?protocol=default&{claim}=file:///d&claim-check-raw-value=true"),
            "claim-check-raw-value",
        ),
    ] {
        assert_refused(&source, &format!("kafka://{addr}/{rest}"), &[], &[cause]).await;
    }
    for query in [EXACTLY_ONCE, "resolved-messages=true"] {
        let uri = format!("kafka://{addr}/t?protocol=json&{query}");
        assert_refused(&source, &uri, &["--delivery", "eager"], &["needs ordered delivery"]).await;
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
