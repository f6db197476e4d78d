//! How far an exactly-once feed has got, kept in Kafka.
//!
//! Each transaction ends with one record in a compacted topic. Unlike a consumer's offset, that
//! record never expires. In a cluster every writer has a record of its own, and a key's position is
//! the furthest that any of them took it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Progress, Result, Span, Ts};
use spanfeed_messages::CheckpointRecord;
use spanfeed_sink::Context;

use crate::admin::{Admin, Plan, Replicas, Topic};
use crate::blocking::Shared;
use crate::cluster::{Cluster, PAUSE, serve_events};
use crate::listener::Listener;
use crate::pinned::PinnedTopics;
use crate::settings::TransactionSettings;

const VERSION: u32 = 1;
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "16777216");
const BRIEF_SEGMENTS: (&str, &str) = ("segment.ms", "3600000");
/// The newest segment is never compacted, and all are read at each start. That only takes time, so
/// the limits on segments are left out where a service refuses them.
const TOPIC_CONFIGS: &[&[(&str, &str)]] = &[
    &[COMPACT, SMALL_SEGMENTS, BRIEF_SEGMENTS],
    &[COMPACT, BRIEF_SEGMENTS],
    &[COMPACT, SMALL_SEGMENTS],
    &[COMPACT],
];
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Where one feed's position is kept.
pub struct PositionStore {
    topic: Arc<str>,
    key: Arc<str>,
    /// The feed's key, which each writer's begins with.
    feed_key: Arc<str>,
    /// librdkafka wants a group's name, although the reader joins none.
    group: String,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    ranges: Vec<Range>,
}

/// Keys are in hex, and an empty `end` means no bound.
#[derive(Deserialize, Serialize)]
struct Range {
    start: String,
    end: String,
    ts: String,
}

impl PositionStore {
    pub fn new(transactions: &TransactionSettings, data_topic: &str, context: &Context) -> Self {
        let feed_id = transactions.id(&context.feed_id, None);
        let own_id =
            transactions.id(&context.feed_id, context.writer.as_ref().map(|writer| writer.id));
        Self {
            topic: transactions.position_topic.as_str().into(),
            key: format!("{data_topic}/{own_id}").into(),
            feed_key: format!("{data_topic}/{feed_id}").into(),
            group: feed_id,
        }
    }

    /// Finds or creates the topic. `replicas` is `None` if it may not be created.
    pub async fn find_topic(
        admin: &Admin<'_>,
        pinned: &PinnedTopics,
        transactions: &TransactionSettings,
        replicas: Option<Replicas>,
    ) -> Result<Topic> {
        let name = &transactions.position_topic;
        let plan =
            replicas.map(|replicas| Plan { partitions: 1, replicas, configs: TOPIC_CONFIGS });
        let topic = pinned.find(admin, name, plan).await?;
        if let Some(policy) = topic.cleanup_policy().filter(|policy| *policy != "compact") {
            return Err(Error::invalid(format!(
                "topic {name} must have cleanup.policy=compact, not {policy}, or the feed's position would expire"
            )));
        }
        Ok(topic)
    }

    pub fn record(&self, position: &Progress) -> CheckpointRecord {
        CheckpointRecord {
            topic: self.topic.clone(),
            key: self.key.clone(),
            value: encode(position),
        }
    }

    /// The last position committed. Every earlier producer of `span` must have been fenced.
    pub async fn read(&self, cluster: &Cluster, span: &Span) -> Result<Option<Progress>> {
        let mut position = None;
        for (key, bytes) in self.last_values(cluster).await? {
            let Some(bytes) = bytes else { continue };
            let location = format!("the position under key {key} of topic {}", self.topic);
            let stored =
                decode(&bytes).map_err(|why| Error::invalid(format!("{location} {why}")))?;
            // A writer's record covers only its own span, but that of `run` covers its whole feed.
            if *key == *self.feed_key && stored.span().intersect(span).as_ref() != Some(span) {
                return Err(Error::invalid(format!(
                    "{location} covers the keys {}, and this feed covers {span}: give it a transactional-id of its own",
                    stored.span()
                )));
            }
            position
                .get_or_insert_with(|| Progress::new(span.clone(), Ts::ZERO))
                .merge(&stored, Ts::max);
        }
        Ok(position)
    }

    async fn last_values(&self, cluster: &Cluster) -> Result<Values> {
        let connection = &cluster.connection;
        let failed = |error| cluster.failed(&format!("read topic {}", self.topic), &error);
        let settings = [
            ("group.id", &*self.group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "256"),
        ];
        let reader = Shared::new(connection.client(&settings, connection.listener(false))?);
        // Another feed's open transaction hides all that follows it, which may be our last record.
        let start = Instant::now();
        let mut written = None;
        loop {
            let client = if written.is_some() { &reader } else { &cluster.probe };
            match self.end(client, connection.request_timeout).await {
                Ok((first, end)) if written.is_none() && first == end => return Ok(Values::new()),
                Ok((_, end)) if written.is_none() => written = Some(end),
                Ok((_, decided)) if Some(decided) >= written => break,
                Err(error) if start.elapsed() > READ_TIMEOUT => return Err(failed(error)),
                Ok(_) if start.elapsed() > READ_TIMEOUT => {
                    return Err(Error::unavailable(format!(
                        "another feed has left a transaction open in topic {}: start that feed, or wait for its \
                         transaction-timeout",
                        self.topic
                    )));
                }
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(&self.topic, 0, Offset::Beginning).map_err(failed)?;
        reader.assign(&partitions).map_err(failed)?;
        let mut values = Values::new();
        let mut heard = Instant::now();
        while heard.elapsed() < READ_TIMEOUT {
            let key = self.feed_key.clone();
            let found = reader
                .call(move |reader| read_some(reader, key.as_bytes()))
                .await
                .map_err(failed)?;
            values.extend(found.values);
            if found.at_end {
                return Ok(values);
            }
            if found.any {
                heard = Instant::now();
            }
        }
        Err(failed(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)))
    }

    /// The first offset, and the end as far as the client's isolation level shows it.
    async fn end(
        &self,
        client: &Shared<BaseConsumer<Listener>>,
        timeout: Duration,
    ) -> Result<(i64, i64), KafkaError> {
        let topic = self.topic.clone();
        let ask = move |client: &BaseConsumer<Listener>| {
            serve_events(client);
            client.fetch_watermarks(&topic, 0, timeout)
        };
        client.call(ask).await
    }
}

/// The last record under each of the feed's keys. An operator's tombstone forgets a position.
type Values = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Default)]
struct Polled {
    any: bool,
    values: Values,
    at_end: bool,
}

fn read_some(reader: &BaseConsumer<Listener>, key: &[u8]) -> Result<Polled, KafkaError> {
    let start = Instant::now();
    let mut found = Polled::default();
    while !found.at_end && start.elapsed() < 5 * PAUSE {
        match reader.poll(PAUSE) {
            Some(Ok(record)) => {
                found.any = true;
                let name = record.key().unwrap_or_default();
                if matches!(name.strip_prefix(key), Some([] | [b'/', ..])) {
                    let name = String::from_utf8_lossy(name).into_owned();
                    found.values.insert(name, record.payload().map(<[u8]>::to_vec));
                }
            }
            Some(Err(KafkaError::PartitionEOF(_))) => found.at_end = true,
            Some(Err(error))
                if error.rdkafka_error_code()
                    == Some(RDKafkaErrorCode::TopicAuthorizationFailed) =>
            {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(found)
}

pub(crate) fn encode(position: &Progress) -> Vec<u8> {
    let range = |(span, ts): &(Span, Ts)| Range {
        start: hex::encode(&span.start),
        end: hex::encode(span.end.as_deref().unwrap_or_default()),
        ts: ts.to_string(),
    };
    let stored = Stored { version: VERSION, ranges: position.ranges().iter().map(range).collect() };
    serde_json::to_vec(&stored).expect("these are only strings")
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Progress, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(bytes).map_err(|_| "is damaged")?;
    if version != VERSION {
        return Err(format!("has version {version}, and this spanfeed reads only {VERSION}"));
    }
    let range = |Range { start, end, ts }| {
        Some((Span::new(hex::decode(start).ok()?, hex::decode(end).ok()?), Ts(ts.parse().ok()?)))
    };
    let stored = serde_json::from_slice::<Stored>(bytes).ok();
    let ranges =
        stored.and_then(|stored| stored.ranges.into_iter().map(range).collect::<Option<Vec<_>>>());
    ranges.and_then(Progress::from_ranges).ok_or_else(|| "is damaged".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = r#"{"version":1,"ranges":[{"start":"61","end":"6d00","ts":"463218934571008001"},{"start":"6d00","end":"","ts":"0"}]}"#;

    #[test]
    fn version_1_is_frozen() {
        let mut position = Progress::new(Span::new("a", ""), Ts::ZERO);
        position.forward(&Span::new("a", "m\0"), Ts(463_218_934_571_008_001));
        assert_eq!(String::from_utf8(encode(&position)).unwrap(), FROZEN);
        assert_eq!(decode(FROZEN.as_bytes()), Ok(position));
    }

    #[test]
    fn a_later_version_or_a_gap_is_refused() {
        let later = decode(br#"{"version":2,"ranges":7}"#).unwrap_err();
        assert_eq!(later, "has version 2, and this spanfeed reads only 1");
        assert_eq!(decode(FROZEN.replacen("6d00", "6c", 1).as_bytes()).unwrap_err(), "is damaged");
        assert_eq!(decode(&FROZEN.as_bytes()[..40]).unwrap_err(), "is damaged");
    }
}
