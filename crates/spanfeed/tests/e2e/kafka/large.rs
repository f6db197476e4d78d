//! Changes near and past a topic's size limit.

use futures::future::join_all;
use spanfeed_testkit::storage::{ACCESS_KEY, Minio, SECRET_KEY};

use super::*;

const OPEN: &str = "open-protocol";
const LIMIT: usize = 20_000;

async fn limited_topic(broker: &Broker) -> String {
    let topic = broker.topic("limited");
    broker.create_topic(&topic, 1, &[("max.message.bytes", &LIMIT.to_string())]).await;
    topic
}

fn claim_check(storage: &str) -> String {
    let storage: String = form_urlencoded::byte_serialize(storage.as_bytes()).collect();
    format!("large-message-handle-option=claim-check&claim-check-storage-uri={storage}")
}

#[tokio::test]
async fn hazard_batches_are_cut_to_the_brokers_limit_and_a_change_over_the_target_goes_alone() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    // Any ten of these add up to just under the limit, before base64 and framing.
    source.client().put_all(workload::pairs(1, 60, LIMIT / 10 - 12)).await;
    source.client().put("wide", vec![7; LIMIT * 7 / 10]).await;
    source.client().put_all([Put::new("x", "1"), Put::new("y", "2")]).await;
    let check = async |(query, target): (&str, usize)| {
        let topic = limited_topic(broker).await;
        drain(&source, &broker.uri(&topic, &format!("protocol={OPEN}&{query}")), &[])
            .await
            .assert_code(0);
        let records = judge(broker, &topic, OPEN, &source, Promise::ExactlyOnce).await;
        let size = |record: &Record| {
            record.key.as_ref().unwrap().len() + record.value.as_ref().unwrap().len()
        };
        let shared = records.iter().filter(|record| record.changes(OPEN).len() > 1);
        assert!((target / 2..=target).contains(&shared.map(size).max().unwrap()));
        assert!(records.iter().any(|record| size(record) > LIMIT * 9 / 10));
    };
    join_all(
        [("", LIMIT), ("compression=snappy", LIMIT), ("max-message-bytes=8000", 8000)].map(check),
    )
    .await;
}

#[tokio::test]
async fn hazard_a_change_that_fits_nowhere_is_named_and_holds_the_checkpoint() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    source.sim().put(sim::DEFAULT, "the/giant", vec![7; LIMIT]);
    source.client().put("later", "1").await;
    let (end, dir) = (source.now().await.to_string(), tempfile::tempdir().unwrap());
    let check = async |query: &str| {
        let (topic, file) =
            (limited_topic(broker).await, dir.path().join(format!("{}.toml", query.len())));
        let mut feed = feed(&source, &broker.uri(&topic, &format!("protocol=raw&{query}")));
        for _ in 0..2 {
            let words = ["\"the/giant\"", "too large", "max.message.bytes", "claim-check"];
            feed.run(&["--target-ts", &end]).await.assert_refused(&words);
        }
        // Had the checkpoint passed it, no later run would deliver it.
        let toml = format!(
            "[sink.kafka-config.large-message-handle]\nlarge-message-handle-option = 'claim-check'\n\
             claim-check-storage-uri = 'file://{}'\n",
            dir.path().display()
        );
        std::fs::write(&file, toml).unwrap();
        feed.run(&["--target-ts", &end, "--config", file.to_str().unwrap()]).await.assert_code(0);
        let read =
            |location: &str| std::fs::read(location.strip_prefix("file://").unwrap()).unwrap();
        let (records, claims) = redeem(broker.read(&topic).await, "raw", read);
        let promise = if query.is_empty() { Promise::AtLeastOnce } else { Promise::ExactlyOnce };
        validate(&records, "raw", &Contents::read(source.client()).await, promise);
        assert_eq!(claims, 1);
    };
    join_all(["", EXACTLY_ONCE].map(check)).await;
}

/// The records with each claim replaced by what it stands for, and the number of claims.
fn redeem(
    mut records: Vec<Record>,
    protocol: &str,
    read: impl Fn(&str) -> Vec<u8>,
) -> (Vec<Record>, usize) {
    let mut claims = 0;
    for record in &mut records {
        if let [Event::Claim(location)] = &record.events(protocol)[..] {
            claims += 1;
            if location.ends_with(".bin") {
                record.value = Some(read(location));
                record.headers.remove("claim_check");
            } else {
                *record = record.redeemed(&read(location));
            }
        }
    }
    (records, claims)
}

#[tokio::test]
async fn a_claim_check_in_s3_carries_large_changes_there_and_back() {
    let (broker, source, s3) = tokio::join!(Broker::shared(), small_source(), Minio::start());
    source.client().put_with_ttl("giant", vec![0xfe; 3 << 20], 100_000).await;
    source.client().put("over-the-limit", vec![b'x'; LIMIT]).await;
    source.client().put("later", "1").await;
    let storage = s3.uri("claims");
    let check = async |(protocol, query): (&str, &str)| {
        let topic = limited_topic(broker).await;
        let uri =
            broker.uri(&topic, &format!("protocol={protocol}&{query}&{}", claim_check(&storage)));
        let mut feed = feed(&source, &uri);
        feed.start_with(&["--memory", "4MiB"]).await;
        feed.catch_up(&source).await;
        assert_eq!(feed.metric("sink_mq_claim_check_send_message_count").await, 2.0);
        assert_eq!(feed.metric("sink_mq_claim_check_send_message_duration_count").await, 2.0);
        assert!(!feed.stop().await.stderr.contains(SECRET_KEY));
        let read = |location: &str| s3.read(location);
        let (records, claims) = redeem(broker.read(&topic).await, protocol, read);
        validate(&records, protocol, &Contents::read(source.client()).await, Promise::ExactlyOnce);
        assert_eq!(claims, 2);
        assert_consumes_to(&source, &uri, &[]).await;
        let blind = consume(&broker.uri(&topic, ""), "blackhole://", &[]);
        blind.exit().await.assert_refused(&["claim-check-storage-uri", &topic]);
    };
    join_all([(OPEN, ""), ("json", ""), ("raw", "claim-check-raw-value=true")].map(check)).await;

    let uri = broker.uri(
        "never",
        &format!("protocol=json&{}", claim_check(&storage.replace(ACCESS_KEY, "stranger"))),
    );
    let exit = drain(&source, &uri, &[]).await;
    assert!(!exit.assert_refused(&["s3://bucket/claims", "403"]).stderr.contains(SECRET_KEY));
}
