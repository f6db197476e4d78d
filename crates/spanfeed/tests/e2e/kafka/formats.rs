//! The formats, and the parameters that shape a topic.

use futures::future::join_all;
use spanfeed_testkit::{Options, eventually, until};

use super::*;

#[tokio::test]
async fn each_format_carries_every_kind_of_change_there_and_back() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::start(Options::default()));
    write_each_kind(&source).await;
    let check = async |protocol: &str| {
        let (topic, end) = (broker.topic("format"), source.now().await);
        let uri = broker.uri(&topic, &format!("protocol={protocol}&resolved-messages=true"));
        drain(&source, &uri, &[]).await.assert_code(0);
        let records = judge(broker, &topic, protocol, &source, Promise::ExactlyOnce).await;
        for partition in 0..3 {
            let last = records.iter().rfind(|record| record.partition == partition).unwrap();
            assert!(
                matches!(last.events(protocol)[..], [Event::Resolved(ts)] if ts >= end),
                "{last:?}"
            );
        }
        assert_consumes_to(&source, &broker.uri(&topic, ""), &[]).await;
    };
    join_all(PROTOCOLS.map(check)).await;
}

#[tokio::test]
async fn eager_changes_reach_a_consumer_while_the_resolved_ts_stands_still() {
    let broker = Broker::shared().await;
    let source =
        Cluster::simulated(sim::Config { resolved_interval: Duration::from_secs(3600), ..quick() })
            .await;
    let topic = broker.topic("eager");
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=json"));
    feed.start_with(&["--delivery", "eager"]).await;
    for count in 1..=3 {
        source.client().put(format!("k{count}"), "v").await;
        until("the change", || async { broker.read(&topic).await.len() == count }).await;
    }
    feed.stop().await;
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
}

#[tokio::test]
async fn a_compacted_raw_topic_mirrors_the_range() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let topic = broker.topic("mirror");
    let configs =
        [("cleanup.policy", "compact"), ("segment.ms", "200"), ("min.cleanable.dirty.ratio", "0")];
    broker.create_topic(&topic, 1, &configs).await;
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=raw"));
    feed.start_with(&["--delivery", "eager"]).await;
    until("the first changes", || async { broker.read(&topic).await.len() > 100 }).await;
    let (deleted, overwritten) = (workload::key(3), workload::key(4));
    source.client().delete(&deleted).await;
    source.client().put(&overwritten, "again").await;
    eventually("compaction", || async {
        // The newest segment is never compacted, and only a write starts another.
        source.client().put("filler", "x").await;
        let records = broker.read(&topic).await;
        let values = |key: &str| {
            let ours =
                records.iter().filter(|record| record.key.as_deref() == Some(key.as_bytes()));
            ours.map(|record| record.value.clone()).collect::<Vec<_>>()
        };
        let found = (values(&deleted), values(&overwritten));
        if found == (vec![None], vec![Some("again".into())]) { Ok(()) } else { Err(found) }
    })
    .await;
    feed.stop().await;
    judge(broker, &topic, "raw", &source, Promise::ExactlyOnce).await;
}

#[tokio::test]
async fn each_compression_reaches_the_brokers_log() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let check = async |(name, codec): (&str, u8)| {
        let topic = broker.topic("compressed");
        let uri = broker.uri(&topic, &format!("protocol=open-protocol&compression={name}"));
        drain(&source, &uri, &[]).await.assert_code(0);
        judge(broker, &topic, "open-protocol", &source, Promise::ExactlyOnce).await;
        assert_eq!(broker.codecs(&topic, 0).into_iter().max(), Some(codec), "{name}");
    };
    join_all([("gzip", 1), ("Snappy", 2), ("lz4", 3), ("ZSTD", 4), ("none", 0)].map(check)).await;
}

#[tokio::test]
async fn both_peers_parameters_are_read_from_the_uri_and_the_file() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let (created, existing, dir) =
        (broker.topic("new"), broker.topic("old"), tempfile::tempdir().unwrap());
    broker.create_topic(&existing, 4, &[]).await;
    let file = dir.path().join("feed.toml");
    let toml = "[sink]\nprotocol = 'open-protocol'\n[sink.kafka-config]\npartition-num = 5\n\
                [sink.kafka-config.codec-config]\nmax-batch-size = 2\n";
    std::fs::write(&file, toml).unwrap();
    let every = "protocol=JSON&partition-num=2&replication-factor=1&auto-create-topic=false&max-message-bytes=4096\
        &max-batch-size=8&required-acks=-1&compression=none&max-retry=3&kafka-version=2.4.0&kafka-client-id=me\
        &dial-timeout=20s&read-timeout=20s&write-timeout=20s&enable-tls=false&insecure-skip-verify=false\
        &enable-tidb-extension=true&avro-decimal-handling-mode=string&avro-bigint-unsigned-handling-mode=long\
        &avro-enable-watermark=false&encoding-format=json&schema-registry=none&only-output-updated-columns=true\
        &content-compatible=true&debezium-disable-schema=true&sasl-gssapi-disable-pafxfast=true";
    let (flags, uris) = (
        ["--config", file.to_str().unwrap()],
        [broker.uri(&created, ""), broker.uri(&existing, every)],
    );
    let exits = join_all(uris.iter().map(|uri| drain(&source, uri, &flags))).await;

    exits[0].assert_code(0);
    assert_eq!(broker.partitions(&created).await, Some(5));
    let records = judge(broker, &created, "open-protocol", &source, Promise::ExactlyOnce).await;
    assert_eq!(records.iter().map(|record| record.changes("open-protocol").len()).max(), Some(2));

    let warnings = exits[1].assert_code(0).stderr.lines().filter(|line| line.contains("WARN"));
    let (idle, others): (Vec<_>, Vec<_>) =
        warnings.partition(|line| line.contains("has no effect"));
    assert!(idle.len() == 11 && others.is_empty(), "{idle:#?} {others:#?}");
    let records = judge(broker, &existing, "json", &source, Promise::ExactlyOnce).await;
    assert_eq!(records.iter().map(|record| record.partition).max(), Some(1));
}

#[tokio::test]
async fn the_pipeline_and_the_producer_are_measured() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let uri = broker.uri(&broker.topic("measured"), "protocol=json&compression=gzip");
    let mut feed = feed(&source, &uri);
    feed.start().await;
    feed.catch_up(&source).await;
    let sent = feed.metric("changes_sent_total").await;
    assert!(sent >= 100.0);
    assert_eq!(feed.metric("sink_mq_worker_batch_size_sum").await, sent);
    assert_eq!(feed.metric("sink_mq_worker_send_message_duration_count").await, sent);
    assert!(feed.metric("sink_mq_worker_batch_duration_count").await >= 1.0);
    for idle in [
        "encoder_group_input_chan_size",
        "encoder_group_output_chan_size",
        "mq_claim_check_send_message_count",
    ] {
        assert_eq!(feed.metric(&format!("sink_{idle}")).await, 0.0, "{idle}");
    }
    let writes = spanfeed_testkit::Workload::start(source.client(), 1);
    until("librdkafka's statistics", || async {
        feed.get("/metrics").await.1.contains("records_per_request{")
    })
    .await;
    for (name, least) in [
        ("outgoing_byte_rate", 100.0),
        ("request_rate", 0.1),
        ("response_rate", 0.1),
        ("request_latency", 1e-6),
        ("compression_ratio", 1.0),
        ("records_per_request", 1.0),
        ("in_flight_requests", 0.0),
    ] {
        feed.wait_for_metric(&format!("sink_kafka_producer_{name}"), least).await;
    }
    writes.stop().await;
    feed.stop().await;
}
