//! Order and completeness while the broker, the network and the feed fail.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use spanfeed_core::Mode;
use spanfeed_testkit::pulsar::{Broker, DEDUPLICATED, Loss, OPEN, Proxy};
use spanfeed_testkit::{Cluster, Feed, Nodes, eventually, until};

use super::{feed, numbered_changes};
use crate::common::BINARY;
use crate::conformance::source::Source;
use crate::kafka::quick;

const KEYS: u64 = 8;

/// The conformance suite's source, and each key's values in the order in which they were written.
struct History {
    cluster: Cluster,
    source: Source,
    values: BTreeMap<u64, Vec<u64>>,
}

impl History {
    async fn start() -> Self {
        let cluster = Cluster::simulated(quick()).await;
        Self { source: Source::on(&cluster).await, cluster, values: BTreeMap::new() }
    }

    async fn write(&mut self, count: u64) {
        for index in 0..count {
            let key = index % KEYS;
            self.source.put(&self.cluster, key).await;
            self.values.entry(key).or_default().push(self.source.current()[&key]);
        }
    }

    /// A key's values may begin again from an earlier one, but never leave one out, and they end
    /// with the last.
    fn assert_delivered(&self, delivered: &BTreeMap<u64, Vec<u64>>) {
        for (key, written) in &self.values {
            let position = |value: &u64| written.binary_search(value).unwrap();
            let positions = Vec::from_iter(delivered[key].iter().map(position));
            let has_no_gap = positions.windows(2).all(|pair| pair[1] <= pair[0] + 1);
            assert!(positions[0] == 0 && has_no_gap, "key {key}: {positions:?}");
            assert_eq!(delivered[key].last(), written.last(), "key {key}");
        }
    }
}

/// Each key's values, which must all lie in one partition.
async fn read_values(broker: &Broker, topic: &str, mode: Mode) -> BTreeMap<u64, Vec<u64>> {
    let mut values = BTreeMap::<u64, Vec<u64>>::new();
    let mut places = BTreeSet::new();
    for message in broker.read(topic).await {
        let partition = message.partition;
        for (key, value) in numbered_changes(&[message], mode) {
            values.entry(key).or_default().push(value.unwrap());
            places.insert((key, partition));
        }
    }
    assert_eq!(places.len(), values.len(), "a key is in two partitions: {places:?}");
    values
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn every_change_arrives_in_order_across_kills_of_the_broker_and_of_the_feed() {
    let mut broker = Broker::start().await;
    let mut history = History::start().await;
    let config = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    let by_row = "[[sink.dispatchers]]\nmatcher = ['*.*']\npartition = 'index-value'";
    std::fs::write(&config, by_row).unwrap();
    let config_flag = format!("--config={}", config.path().display());
    let keys = broker.create_topic(OPEN, "keys", 3).await;
    let rows = broker.create_topic(OPEN, "rows", 3).await;
    let mut feeds = [
        feed(&history.cluster, &broker.uri(&keys, "protocol=raw")).args(&["--mode=txn"]),
        Feed::new(BINARY, &history.cluster, &broker.uri(&rows, "protocol=canal-json"))
            .args(&["--mode=table", &config_flag]),
    ];
    join_all(feeds.iter_mut().map(Feed::start)).await;
    history.write(100).await;
    join_all(feeds.iter().map(|feed| feed.catch_up(&history.cluster))).await;

    tokio::join!(history.write(200), broker.unload(&keys), broker.unload(&rows));
    broker.kill();
    history.write(100).await;
    broker.restart().await;
    // The same processes go on into the restarted broker.
    join_all(feeds.iter().map(|feed| feed.catch_up(&history.cluster))).await;

    history.write(200).await;
    feeds.iter().for_each(Feed::kill);
    history.write(100).await;
    join_all(feeds.iter_mut().map(Feed::start)).await;
    join_all(feeds.iter().map(|feed| feed.catch_up(&history.cluster))).await;

    history.assert_delivered(&read_values(&broker, &keys, Mode::Txn).await);
    history.assert_delivered(&read_values(&broker, &rows, Mode::Table).await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn lost_receipts_repeat_messages_in_order_and_deduplication_drops_the_repeats() {
    let broker = Broker::shared().await;
    for namespace in [OPEN, DEDUPLICATED] {
        let mut history = History::start().await;
        let proxy = Proxy::start(broker.addr).await;
        let topic = broker.create_topic(namespace, "receipts", 2).await;
        let uri = format!("pulsar://{}/{topic}?protocol=raw", proxy.addr);
        let mut feed = feed(&history.cluster, &uri).args(&["--mode=txn"]);
        feed.start().await;
        history.write(KEYS).await;
        feed.catch_up(&history.cluster).await;

        proxy.lose(Loss::Answers);
        history.write(40).await;
        // More than one for each partition, since a producer does not wait for a receipt.
        let has_more = || async { broker.read(&topic).await.len() > KEYS as usize + 2 };
        until("the broker to store some", has_more).await;
        proxy.lose(Loss::Nothing);
        feed.catch_up(&history.cluster).await;
        assert!(feed.metric("sink_errors_total").await > 0.0);

        // A new process must number its entries above the old one's.
        feed.stop().await;
        history.write(KEYS).await;
        feed.start().await;
        feed.catch_up(&history.cluster).await;
        let delivered = read_values(broker, &topic, Mode::Txn).await;
        history.assert_delivered(&delivered);
        assert_eq!(delivered == history.values, namespace == DEDUPLICATED, "{delivered:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn a_successor_writes_only_once_the_broker_has_let_go_of_a_frozen_node() {
    let broker = Broker::shared().await;
    let topic = broker.topic(OPEN, "successor");
    let mut nodes = Nodes::simulated(BINARY, quick()).await;
    nodes.start(1).await;
    nodes.create("f", &broker.uri(&topic, "protocol=raw"), &["--no-check"]).await;
    nodes.source.client().put("k", "1").await;
    nodes.catch_up("f").await;
    let producers = async || {
        let stats = broker.stats(&topic).await;
        let name = |producer: &serde_json::Value| producer["producerName"].to_string();
        Vec::from_iter(stats["publishers"].as_array().unwrap().iter().map(name))
    };
    let [frozen] = &producers().await[..] else { panic!("one span has one producer") };

    nodes[0].freeze();
    nodes.source.client().put("k", "2").await;
    nodes.start(1).await;
    nodes.catch_up("f").await;
    assert!(!producers().await.contains(frozen));
    assert_eq!(broker.read(&topic).await.pop().unwrap().value.unwrap(), b"2");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn explain_blames_the_sink_while_the_broker_is_away() {
    let broker = Broker::shared().await;
    let proxy = Proxy::start(broker.addr).await;
    let uri = format!("pulsar://{}/{}?protocol=json", proxy.addr, broker.topic(OPEN, "explain"));
    let mut nodes = Nodes::simulated(BINARY, quick()).await.config("capture-session-ttl = 600");
    nodes.start(1).await;
    nodes.create("f", &uri, &["--no-check"]).await;
    nodes.catch_up("f").await;
    for (loss, cause) in [(Loss::Requests, "sink"), (Loss::Nothing, "none")] {
        proxy.lose(loss);
        nodes.source.client().put("k", "v").await;
        eventually(cause, || async {
            let reply = nodes.api("changefeeds/f/explain").await;
            if reply["cause"] == cause { Ok(()) } else { Err(reply) }
        })
        .await;
    }
}
