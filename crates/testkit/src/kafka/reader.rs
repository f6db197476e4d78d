//! A plain `read_committed` consumer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Record;
use super::client::client;
use crate::DEADLINE;

/// Reads every partition of a topic from its start. Its methods block.
pub struct Reader {
    consumer: BaseConsumer,
    /// The partitions whose end has not been seen.
    unfinished: BTreeSet<i32>,
}

impl Reader {
    pub fn new(broker: SocketAddr, topic: &str) -> Self {
        let settings = [
            ("group.id", "spanfeed-test-reader"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            ("fetch.wait.max.ms", "50"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "50"),
        ];
        let consumer: BaseConsumer = client(broker, &settings);
        let metadata = consumer.fetch_metadata(Some(topic), DEADLINE).unwrap();
        let unfinished =
            BTreeSet::from_iter(metadata.topics()[0].partitions().iter().map(|each| each.id()));
        assert!(!unfinished.is_empty(), "there is no topic {topic}");
        let mut list = TopicPartitionList::new();
        unfinished
            .iter()
            .for_each(|&id| list.add_partition_offset(topic, id, Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        Self { consumer, unfinished }
    }

    /// The next record. It may give up before `timeout`.
    pub fn poll(&mut self, timeout: Duration) -> Option<Record> {
        match self.consumer.poll(timeout)? {
            Ok(message) => {
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                let text =
                    |value: Option<&[u8]>| String::from_utf8(value.unwrap().to_vec()).unwrap();
                return Some(Record {
                    partition: message.partition(),
                    key: message.key().map(<[u8]>::to_vec),
                    value: message.payload().map(<[u8]>::to_vec),
                    headers: headers
                        .map(|header| (header.key.to_owned(), text(header.value)))
                        .collect(),
                });
            }
            Err(KafkaError::PartitionEOF(partition)) => drop(self.unfinished.remove(&partition)),
            Err(_) => {}
        }
        None
    }

    /// The records up to the end of each partition, by partition and offset.
    pub fn rest(mut self) -> Vec<Record> {
        let start = Instant::now();
        let mut records = Vec::new();
        while !self.unfinished.is_empty() {
            assert!(start.elapsed() < DEADLINE, "partitions {:?} have no end", self.unfinished);
            records.extend(self.poll(Duration::from_millis(100)));
        }
        records.sort_by_key(|record| record.partition);
        records
    }
}
