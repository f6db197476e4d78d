//! Against what TiKV-CDC wrote to a real broker.

use std::path::PathBuf;

use serde_json::Value;
use spanfeed_testkit::{Options, Player, Recording, StoredValue, gzipped_lines, ms_of_ts};

use super::*;

const OPEN: &str = "open-protocol";

fn folder() -> PathBuf {
    crate::common::testdata("recordings/peer-kafka")
}

fn lines(name: &str) -> Vec<Value> {
    let file = flate2::read::GzDecoder::new(std::fs::File::open(folder().join(name)).unwrap());
    std::io::read_to_string(file).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn bytes(text: &Value) -> Option<Vec<u8>> {
    Some(base64_simd::STANDARD.decode_to_vec(text.as_str()?).unwrap())
}

fn record(line: &Value) -> Record {
    Record {
        partition: line["partition"].as_i64().unwrap() as i32,
        key: bytes(&line["key"]),
        value: bytes(&line["value"]),
        ..Record::default()
    }
}

fn peers_records() -> Vec<Record> {
    lines("kafka.jsonl.gz").iter().map(record).collect()
}

/// What TiKV-CDC's records leave behind, without the keys that have expired by now.
fn peers_final_state() -> Contents {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut state = Contents::default();
    for Change { key, value, expires_at, .. } in changes(&peers_records(), OPEN) {
        let is_live = expires_at.is_none_or(|expiry| expiry > now);
        match value {
            Some(value) if is_live => state.0.insert(key, StoredValue { value, expires_at }),
            _ => state.0.remove(&key),
        };
    }
    state
}

/// Where records are cut depends on timing, so this joins those of each partition.
fn bytes_by_partition(records: &[Record]) -> [(String, String); 3] {
    let mut joined: [(String, String); 3] = Default::default();
    for record in records {
        let (keys, values) = &mut joined[record.partition as usize];
        *keys += &record.key.as_ref().unwrap()[8..].escape_ascii().to_string();
        *values += &record.value.as_ref().unwrap().escape_ascii().to_string();
        assert!(record.headers.is_empty() && record.events(OPEN).len() <= 16);
    }
    joined
}

#[tokio::test]
async fn the_recorded_traffic_gives_the_peers_bytes_on_the_peers_partitions() {
    let (broker, recording) = (Broker::shared().await, Recording::load(&folder()));
    let about: Value =
        std::fs::read_to_string(folder().join("about.json")).unwrap().parse().unwrap();
    let [start, end] = ["start_ts", "end_ts"].map(|field| about[field].as_str().unwrap());
    let (player, topic) = (Player::start(recording).await, broker.topic("peer"));
    let uri = broker.uri(&topic, "protocol=open-protocol&partition-num=3");
    let mut feed = Feed::with_source(BINARY, player.flags(), &uri);
    feed.run(&["--start-ts", start, "--target-ts", end]).await.assert_code(0);
    assert_eq!(
        bytes_by_partition(&broker.read(&topic).await),
        bytes_by_partition(&peers_records())
    );
}

#[tokio::test]
async fn the_recorded_writes_give_the_peers_events_on_the_peers_partitions() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::start(Options::default()));
    let (topic, client) = (broker.topic("peer"), source.client());
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=default"));
    feed.start().await;
    // A scan would skip versions, so the writes wait until the subscription is live.
    feed.wait_for_metric("regions", 1.0).await;
    feed.catch_up(&source).await;
    for write in lines("writes.jsonl.gz") {
        let key = bytes(&write["key"]).unwrap();
        match bytes(&write["value"]) {
            Some(value) => client.put_with_ttl(key, value, write["ttl"].as_u64().unwrap()).await,
            None => client.delete(key).await,
        };
    }
    feed.catch_up(&source).await;
    feed.stop().await;
    let versions = |records: &[Record]| {
        let of = |record: &Record| {
            let partition = record.partition;
            let brief = move |change: Change| {
                (change.key, partition, change.value, change.expires_at.is_some())
            };
            record.changes(OPEN).into_iter().map(brief)
        };
        let mut versions: Vec<_> = records.iter().flat_map(of).collect();
        versions.sort_by(|a, b| a.0.cmp(&b.0));
        versions
    };
    let ours = judge(broker, &topic, OPEN, &source, Promise::ExactlyOnce).await;
    assert_eq!(versions(&ours), versions(&peers_records()));
}

#[tokio::test]
async fn consume_turns_the_peers_records_into_the_recorded_final_state() {
    let (broker, recording) = (Broker::shared().await, Recording::load(&folder()));
    let topic = broker.topic("peer");
    broker.create_topic(&topic, 3, &[]).await;
    broker.write(&topic, &peers_records()).await;
    // The records hold absolute expiry times, so the target lives when they were written.
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let clock_skew_ms = ms_of_ts(recording.end_ts) as i64 - now_ms;
    let target = Cluster::simulated(sim::Config { clock_skew_ms, ..quick() }).await;
    let (logs, group) = (tempfile::tempdir().unwrap(), broker.topic("group"));
    let log = logs.path().join("consumer.log");
    let query = "version=2.4.0&partition-num=3&max-message-bytes=10485760&max-batch-size=16";
    let upstream = broker.uri(&topic, &format!("{query}&consumer-group-id={group}"));
    let flags = [
        "--log-file",
        log.to_str().unwrap(),
        "--log-level",
        "info",
        "--tz",
        "UTC",
        "--wait-topic",
        "5s",
    ];
    let consumer = consume(&upstream, &target.uri(), &flags);
    spanfeed_testkit::until("every offset to be committed", || async {
        consumer.assert_running();
        broker.committed(&group, &topic).await == peers_records().len() as i64
    })
    .await;
    recording.expected.assert_same(&Contents::read(target.client()).await);
    stop(&consumer).await;
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("partitions assigned") && !log.contains("WARN"), "{log}");
}

/// The sample is all that an earlier release wrote to both topics, for the start of this recording.
#[tokio::test]
async fn exactly_once_goes_on_from_a_frozen_position_with_nothing_lost_or_doubled() {
    const TOPIC: &str = "frozen";
    let (broker, recording) = (Broker::shared().await, Recording::load(&folder()));
    let sample =
        Vec::from_iter(gzipped_lines(&crate::common::testdata("kafka-position-v1.jsonl.gz")));
    for (topic, partitions, policy) in
        [(TOPIC, 3, "delete"), ("frozen-spanfeed-position", 1, "compact")]
    {
        let records =
            Vec::from_iter(sample.iter().filter(|line| line["topic"] == topic).map(record));
        assert!(!records.is_empty());
        broker.create_topic(topic, partitions, &[("cleanup.policy", policy)]).await;
        broker.write(topic, &records).await;
    }
    let [start, end] = [recording.start_ts, recording.end_ts].map(|ts| ts.to_string());
    let player = Player::start(recording).await;
    // A recording is played only to a subscriber. Afterwards it can be scanned from any ts.
    let range = ["--start-ts", &start, "--target-ts", &end];
    Feed::with_source(BINARY, player.flags(), "blackhole://").run(&range).await.assert_code(0);
    let uri =
        broker.uri(TOPIC, &format!("protocol={OPEN}&{EXACTLY_ONCE}&transactional-id={TOPIC}"));
    let mut feed = Feed::with_source(BINARY, player.flags(), &uri);
    let exit = feed.run(&range).await;
    assert!(exit.assert_code(0).stderr.contains("checkpoint=471379425391280174"), "{exit:?}");
    validate(&broker.read(TOPIC).await, OPEN, &peers_final_state(), Promise::ExactlyOnce);
}
