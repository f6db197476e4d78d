//! What Apache's Java client reads of a feed of keys.

use std::collections::BTreeMap;

use spanfeed_testkit::pulsar::{Broker, OPEN};
use spanfeed_testkit::{Cluster, Put};

use super::{drain, feed, json};
use crate::common::BINARY;
use crate::kafka::quick;

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn bytes_stay_as_they_are_and_a_delete_differs_from_an_empty_value() {
    let broker = Broker::shared().await;
    let source = Cluster::simulated(quick()).await;
    let topic = broker.topic(OPEN, "bytes");
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=raw&resolved-messages=true"));
    feed.start().await;
    source.client().put(b"\xff\x00", b"\xfe\"\n\x00").await;
    source.client().put("empty", "").await;
    source.client().delete("ключ").await;
    feed.catch_up(&source).await;

    let (changes, resolved): (Vec<_>, Vec<_>) =
        broker.read(&topic).await.into_iter().partition(|message| message.key.is_some());
    assert!(changes.iter().all(|message| message.properties["ts"].parse::<u64>().is_ok()));
    assert_eq!(resolved[0].properties["op"], "resolved");
    let pairs = Vec::from_iter(changes.into_iter().map(|it| (it.key.unwrap(), it.value)));
    let expected = [
        (b"\xff\x00".to_vec(), Some(b"\xfe\"\n\x00".to_vec())),
        (b"empty".to_vec(), Some(Vec::new())),
        ("ключ".into(), None),
    ];
    assert_eq!(pairs, expected);
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn an_old_value_goes_in_base64() {
    let broker = Broker::shared().await;
    let source = Cluster::simulated(quick()).await;
    source.txn().put("k", b"\xff\x00").await;
    source.txn().put("k", "new").await;
    let topic = broker.topic(OPEN, "old");
    let flags = ["--mode=txn"];
    drain(&source, &broker.uri(&topic, "protocol=raw"), &flags).await.assert_code(0);
    assert_eq!(broker.read(&topic).await[1].properties["old_value_base64"], "/wA=");
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_copy_arrives_whole_in_each_compression() {
    let broker = Broker::shared().await;
    let source = Cluster::simulated(quick()).await;
    let pairs =
        BTreeMap::from_iter((0..300).map(|n| (format!("k{n}"), n.to_string().repeat(1000))));
    source.client().put_all(pairs.iter().map(|(key, value)| Put::new(key, value))).await;
    let plain_bytes: usize = pairs.values().map(String::len).sum();
    for compression in ["none", "lz4", "zlib", "zstd"] {
        let topic = broker.topic(OPEN, compression);
        let uri = broker.uri(&topic, &format!("protocol=json&compression-type={compression}"));
        let mut feed = spanfeed_testkit::Feed::new(BINARY, &source, &uri);
        feed.start_with(&["--copy"]).await;
        feed.catch_up(&source).await;
        assert!(feed.metric("changes_sent_total").await >= 300.0);

        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        let objects = broker.read(&topic).await.into_iter().map(|message| json(&message));
        let read = BTreeMap::from_iter(objects.map(|it| (text(&it["key"]), text(&it["value"]))));
        assert!(read == pairs, "{compression}");
        let stored_bytes = broker.stats(&topic).await["bytesInCounter"].as_u64().unwrap() as usize;
        assert_eq!(stored_bytes < plain_bytes / 4, compression != "none", "{compression}");
    }
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_change_past_the_brokers_limit_stops_the_feed_or_goes_by_a_claim_check() {
    let broker = Broker::shared().await;
    let source = Cluster::simulated(quick()).await;
    source.client().put("fits", vec![b'v'; 5_200_000]).await;
    source.client().put("large", vec![b'v'; 5_300_000]).await;
    let refused =
        drain(&source, &broker.uri(&broker.topic(OPEN, "large"), "protocol=raw"), &[]).await;
    refused.assert_refused(&["\"large\"", "too large", "maxMessageSize"]);

    let folder = tempfile::tempdir().unwrap();
    let topic = broker.topic(OPEN, "claim");
    let query = format!(
        "protocol=raw&large-message-handle-option=claim-check&claim-check-storage-uri=file://{}",
        folder.path().display()
    );
    drain(&source, &broker.uri(&topic, &query), &[]).await.assert_code(0);
    let messages = broker.read(&topic).await;
    assert_eq!(messages[0].value.as_ref().unwrap().len(), 5_200_000);
    assert!(messages[1].properties["claim_check"].starts_with("file://"));
}
