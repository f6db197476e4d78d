//! Looks back for the schemas of rows of `simple`, before where the group began to read.
//!
//! A feed sends a schema again only now and then, and never once it has ended. The first partition gets
//! every DDL and bootstrap, so that is read backwards, in ever larger steps.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset};
use spanfeed_core::Result;

use super::offsets;
use super::upstream::{READING, Reached};
use crate::blocking::Shared;
use crate::cluster::serve_events;
use crate::listener::Listener;

const POLL: Duration = Duration::from_millis(100);
const FIRST_STEP_RECORDS: i64 = 1000;
const STEP_RECORDS_MAX: i64 = 1 << 20;
const BATCH_BYTES: usize = 512 << 10;

pub struct SchemaSearch {
    /// Only while it is needed.
    consumer: Option<Shared<BaseConsumer<Listener>>>,
    /// The offsets of the present step that have not been read.
    unread: Range<i64>,
    /// Where the present step began. All from there on has been read, or is in `unread`.
    step_start: i64,
    step_records: i64,
}

impl SchemaSearch {
    /// `start` is where the group began in the first partition.
    pub fn before(start: i64) -> Self {
        Self { consumer: None, unread: 0..0, step_start: start, step_records: FIRST_STEP_RECORDS }
    }

    /// Whether it has come to the oldest record.
    pub fn is_done(&self) -> bool {
        self.step_start == 0 && self.unread.is_empty()
    }

    /// Closes its client. A later call of [`Self::next_values`] goes on from the same place.
    pub fn pause(&mut self) {
        self.consumer = None;
    }

    /// Those of some more records. After an error it may be called again.
    pub async fn next_values(&mut self, upstream: &Reached) -> Result<Vec<Vec<u8>>> {
        let cluster = &upstream.cluster;
        let failed = |error| cluster.failed("look back for a table's schema", &error);
        let timeout = cluster.connection.request_timeout;
        let (consumer, is_placed) = match self.consumer.take() {
            Some(consumer) => (consumer, !self.unread.is_empty()),
            None => (new_consumer(upstream)?, false),
        };
        if !is_placed {
            let topic = upstream.source.topic.clone();
            let mut unread = self.unread.clone();
            if unread.is_empty() {
                unread = self.step_start - self.step_records..self.step_start;
            }
            let wanted_start = unread.start;
            let place = move |consumer: &_| place(consumer, &topic, unread, timeout);
            let unread = consumer.call(place).await.map_err(failed)?;
            let is_at_oldest = unread.start > wanted_start;
            self.step_start = if is_at_oldest { 0 } else { self.step_start.min(unread.start) };
            self.step_records = STEP_RECORDS_MAX.min(2 * self.step_records);
            self.unread = unread;
        }
        let unread = self.unread.clone();
        let read = move |consumer: &_| read_some(consumer, unread, timeout);
        let (values, next_offset) = consumer.call(read).await.map_err(failed)?;
        self.unread.start = next_offset;
        self.consumer = Some(consumer);
        Ok(values)
    }
}

/// It commits nothing, so it can name the same group.
fn new_consumer(upstream: &Reached) -> Result<Shared<BaseConsumer<Listener>>> {
    let connection = &upstream.cluster.connection;
    let own = [
        ("group.id", &*upstream.group.name),
        ("enable.partition.eof", "true"),
        ("queued.max.messages.kbytes", "4096"),
        ("fetch.max.bytes", "4194304"),
        // Kafka may delete the oldest records meanwhile.
        ("auto.offset.reset", "earliest"),
    ];
    let settings = [&READING[..], &own].concat();
    Ok(Shared::new(connection.client(&settings, connection.listener(true))?))
}

/// Begins to read `offsets`, and returns those of them that Kafka still has.
fn place(
    consumer: &BaseConsumer<Listener>,
    topic: &str,
    offsets: Range<i64>,
    timeout: Duration,
) -> KafkaResult<Range<i64>> {
    consumer.unassign()?;
    serve_events(consumer);
    let (oldest, _) = consumer.fetch_watermarks(topic, 0, timeout)?;
    let start = offsets.start.max(oldest);
    consumer.assign(&offsets::list(topic, [(0, Offset::Offset(start))])?)?;
    Ok(start..offsets.end)
}

/// The values of the first records of `unread`, and the offset after them.
fn read_some(
    consumer: &BaseConsumer<Listener>,
    mut unread: Range<i64>,
    timeout: Duration,
) -> KafkaResult<(Vec<Vec<u8>>, i64)> {
    let deadline = Instant::now() + timeout;
    let mut values = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES && !unread.is_empty() {
        match consumer.poll(POLL) {
            Some(Ok(record)) => {
                let value = record.payload().unwrap_or_default().to_vec();
                bytes += size_of::<Vec<u8>>() + value.len();
                values.push(value);
                unread.start = record.offset() + 1;
            }
            Some(Err(KafkaError::PartitionEOF(_))) => unread.start = unread.end,
            Some(Err(error)) => return Err(error),
            None if !values.is_empty() => break,
            None if Instant::now() < deadline => {}
            None => {
                return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut));
            }
        }
    }
    Ok((values, unread.start))
}
