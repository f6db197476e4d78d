//! Reading a topic of rows back into a sink.
//!
//! DDL orders all partitions, so one process reads them all, and gives the sink what lies at or below
//! the lowest of their watermarks. Each committed offset carries that ts, since reading on from the
//! offset brings some older rows again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::{FutureExt, TryFutureExt};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use spanfeed_codec::Message;
use spanfeed_codec::claim::{self, Layout};
use spanfeed_codec::rows::{Reader, RowEvent};
use spanfeed_core::{Backoff, Error, ErrorKind, Result, Ts, retry};
use spanfeed_messages::{claim_not_alone, fetch_claimed};
use spanfeed_schema::Zone;
use spanfeed_sink::{ConsumerOptions, Receipt, RowCollector, RowConsumer};

use super::offsets::{self, Offsets, check_commit_error, check_read_error, refuse_gap};
use super::partitions::Partitions;
use super::schema_search::SchemaSearch;
use super::upstream::{READING, Reached, Upstream};
use crate::blocking::Shared;
use crate::cluster::serve_events;
use crate::ffi;
use crate::listener::Listener;

const POLL: Duration = Duration::from_millis(100);
const BACKOFF: Backoff = Backoff::from_millis(100, 2000);
const BATCH_BYTES: usize = 512 << 10;
const RELEASES_OPEN_MAX: usize = 64;
/// This consumer is no member of its group, so only commits keep its offsets from expiring.
const COMMIT_INTERVAL: Duration = Duration::from_secs(60);
const COMMIT_RETRY_PAUSE: Duration = Duration::from_secs(1);
const STALL_WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// Before the ts in a committed offset's metadata. This is a stored format.
const METADATA: &str = "spanfeed/1 ";

pub struct KafkaRowConsumer {
    upstream: Reached,
    reader: Reader,
    schema_search: SchemaSearch,
    consumer: Shared<BaseConsumer<Listener>>,
    partitions: Partitions,
    released: Ts,
    /// With what each earns.
    releases: VecDeque<(Receipt, Applied)>,
    applied: Applied,
    next_commit: Instant,
    next_stall_warning: Instant,
}

/// The crate's own way to the headers of an `OwnedMessage` can panic.
struct Record {
    message: OwnedMessage,
    headers: Vec<(String, Vec<u8>)>,
}

/// The sink has all up to a ts, and so all before these offsets.
#[derive(Default)]
struct Applied {
    offsets: Offsets,
    through: Ts,
}

#[async_trait(?Send)]
impl RowConsumer for KafkaRowConsumer {
    fn group(&self) -> &str {
        &self.upstream.group.name
    }

    async fn run(mut self: Box<Self>, collector: &mut dyn RowCollector, applied: Ts) -> Result<()> {
        self.released = applied;
        let partitions = self.upstream.partitions;
        self.assign(partitions).await?;
        self.applied.through = self.released;
        loop {
            self.commit()?;
            let (records, error) = self.consumer.call(read_some).await;
            for record in &records {
                let taken = self.take(record, collector).await;
                taken.map_err(|error| offsets::at_record(error, &record.message))?;
                collector.budget().room().await;
            }
            error.or_else(|error| check_read_error(&self.upstream.source.topic, &error))?;
            pass_over_outage(self.find_schemas(collector).await)?;
            pass_over_outage(self.release(collector).await)?;
            self.collect_receipts()?;
        }
    }
}

impl KafkaRowConsumer {
    /// `zone` is that of the feed that wrote the topic.
    pub async fn open(upstream: Upstream, options: ConsumerOptions, zone: Zone) -> Result<Self> {
        let upstream = upstream.reach(options).await?;
        let topic = &upstream.source.topic;
        let has = upstream.partitions;
        if let Some(count) = upstream.source.partition_num.filter(|&count| count > has) {
            return Err(Error::invalid(format!(
                "partition-num is {count}, but topic {topic} has only {has}"
            )));
        }
        let connection = &upstream.cluster.connection;
        let own = [
            ("group.id", &*upstream.group.name),
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.max.bytes", "4194304"),
        ];
        let settings = [&READING[..], &own].concat();
        Ok(Self {
            consumer: Shared::new(connection.client(&settings, connection.listener(true))?),
            partitions: Partitions::new(upstream.source.partition_num),
            reader: Reader::new(zone, upstream.source.compression),
            schema_search: SchemaSearch::before(0),
            upstream,
            released: Ts::ZERO,
            releases: VecDeque::new(),
            applied: Applied::default(),
            next_commit: Instant::now(),
            next_stall_warning: Instant::now() + STALL_WARNING_INTERVAL,
        })
    }

    /// Begins to read those of the first `count` partitions that are not read yet.
    async fn assign(&mut self, count: u32) -> Result<()> {
        let Reached { cluster, source, group, .. } = &self.upstream;
        let numbers = Vec::from_iter(self.partitions.count()..count as i32);
        if numbers.is_empty() {
            return Ok(());
        }
        let timeout = 3 * cluster.connection.request_timeout;
        let failed = |error| cluster.failed("read the group's offsets", &error);
        let attempt = || {
            let topic = source.topic.clone();
            let numbers = numbers.clone();
            let look_up = move |consumer: &BaseConsumer<Listener>| {
                // Once it reads, its events are served with its records.
                if numbers[0] == 0 {
                    serve_events(consumer);
                }
                consumer.fetch_metadata(Some(&topic), timeout)?;
                offsets::starts(consumer, &topic, &numbers, timeout)
            };
            self.consumer.call(look_up).map_err(failed)
        };
        // The leader of a new partition may not know of it yet.
        let warn = |error: &Error| tracing::warn!(%error, "trying again");
        let starts = retry(BACKOFF, timeout, attempt, warn).await?;
        if !group.allows_gap {
            refuse_gap(&source.topic, &group.name, &starts)?;
        }
        for metadata in starts.iter().filter_map(|start| start.metadata.as_deref()) {
            self.released = self.released.max(ts_in(metadata).ok_or_else(foreign_group)?);
        }
        let assignment = offsets::assignment(&source.topic, &starts).map_err(failed)?;
        self.consumer.incremental_assign(&assignment).map_err(failed)?;
        for start in starts {
            if start.partition == 0 {
                self.schema_search = SchemaSearch::before(start.offset);
            }
            self.partitions.add(start.offset);
            self.applied.offsets.insert(start.partition, start.offset);
        }
        tracing::info!(partitions = count, after = %self.released, "partitions assigned");
        Ok(())
    }

    async fn take(&mut self, record: &Record, collector: &mut dyn RowCollector) -> Result<()> {
        let headers =
            Vec::from_iter(record.headers.iter().map(|(name, value)| (&**name, &**value)));
        let record = &record.message;
        let message = Message { key: record.key(), value: record.payload(), headers };
        self.reader.pass_over(self.released);
        let mut events = self.reader.read(&message)?;
        if let [RowEvent::Claim(location)] = &events[..] {
            let object = fetch_claimed(self.upstream.source.store.as_ref(), location).await?;
            events = match Layout::of(location) {
                Layout::ValueOnly => {
                    self.reader.read(&Message { value: Some(&object), ..message })?
                }
                Layout::Wrapped => {
                    let [key, value, _] = claim::unwrap(&object)?;
                    let whole = Message { key: key.as_deref(), value: value.as_deref(), ..message };
                    self.reader.read(&whole)?
                }
            };
        }
        let partition = record.partition();
        for event in events {
            match event {
                // The feed has sent it again.
                RowEvent::Row { ts, .. } | RowEvent::Ddl(ts, _) if ts <= self.released => {}
                RowEvent::Row { table, id, ts, old, new } => {
                    self.partitions.note_change(partition, ts);
                    collector.add_row(&table, id, ts, old.view(), new.view());
                }
                // Every format sends DDL to the first partition.
                RowEvent::Ddl(..) if partition > 0 => {}
                RowEvent::Ddl(ts, ddl) => {
                    self.partitions.note_change(partition, ts);
                    collector.add_ddl(ts, ddl);
                }
                RowEvent::Watermark(ts) => {
                    self.partitions.note_watermark(partition, record.offset(), ts)
                }
                RowEvent::Waiting(ts) => self.partitions.note_change(partition, ts),
                RowEvent::Claim(_) => return Err(claim_not_alone()),
            }
        }
        Ok(())
    }

    /// Looks further back for the schemas that rows wait for. It goes on while those take too much memory.
    async fn find_schemas(&mut self, collector: &mut dyn RowCollector) -> Result<()> {
        while let Some((_, table)) = self.reader.oldest_waiting() {
            let is_full = self.reader.waiting_bytes() > collector.budget().limit();
            if self.schema_search.is_done() {
                self.schema_search.pause();
                return if is_full { Err(no_schema(&table)) } else { Ok(()) };
            }
            for value in self.schema_search.next_values(&self.upstream).await? {
                let message = Message { value: Some(&value), ..Message::default() };
                for event in self.reader.read_schemas(&message)? {
                    if let RowEvent::Row { table, id, ts, old, new } = event {
                        collector.add_row(&table, id, ts, old.view(), new.view());
                    }
                }
            }
            if !is_full {
                return Ok(());
            }
        }
        self.schema_search.pause();
        Ok(())
    }

    /// Gives the sink the rows that are complete.
    async fn release(&mut self, collector: &mut dyn RowCollector) -> Result<()> {
        if self.releases.len() >= RELEASES_OPEN_MAX {
            return Ok(());
        }
        let waiting = self.reader.oldest_waiting();
        let described = waiting.map_or(Ts::MAX, |(ts, _)| ts.previous());
        if self.partitions.watermark().min(described) <= self.released {
            self.warn_of_stall();
            return Ok(());
        }
        // The feed may have put rows below that watermark into partitions that we do not know of.
        let topic = &self.upstream.source.topic;
        let missing = || Error::unavailable(format!("topic {topic} does not exist any more"));
        let shape = self.upstream.cluster.shape(topic).await?.ok_or_else(missing)?;
        self.assign(shape.partitions).await?;
        let ends = self.ends(self.partitions.behind(self.partitions.watermark())).await?;
        let through = self.partitions.complete(&ends, &self.positions()?).min(described);
        if through > self.released {
            let offsets = self.partitions.release(through);
            self.releases.push_back((collector.release(through), Applied { offsets, through }));
            self.released = through;
            self.next_stall_warning = Instant::now() + STALL_WARNING_INTERVAL;
        }
        Ok(())
    }

    /// The probe counts the records of open transactions too.
    async fn ends(&self, partitions: Vec<i32>) -> Result<Offsets> {
        let Reached { cluster, source, .. } = &self.upstream;
        let topic = source.topic.clone();
        let timeout = cluster.connection.request_timeout;
        let look_up = move |probe: &BaseConsumer<Listener>| {
            offsets::look_up(probe, &topic, &partitions, Offset::End, timeout)
        };
        let ends = cluster.probe.call(look_up).await;
        ends.map_err(|error| cluster.failed("find the ends of the partitions", &error))
    }

    fn positions(&self) -> Result<Offsets> {
        let failed = |error| self.upstream.cluster.failed("tell how far the topic is read", &error);
        let mut positions = Offsets::new();
        for each in self.consumer.position().map_err(failed)?.elements() {
            if let Offset::Offset(offset) = each.offset() {
                positions.insert(each.partition(), offset);
            }
        }
        Ok(positions)
    }

    fn warn_of_stall(&mut self) {
        if Instant::now() < self.next_stall_warning {
            return;
        }
        self.next_stall_warning = Instant::now() + STALL_WARNING_INTERVAL;
        if let Some((ts, table)) = self.reader.oldest_waiting() {
            tracing::warn!(%ts, "rows of table {table} wait for a bootstrap with their schema");
        }
        let slowest = self.partitions.slowest();
        if !slowest.is_empty() {
            tracing::warn!(
                "rows wait for a watermark in partitions {slowest:?}. If the feed no longer uses them, add \
                 its partition-num to the upstream URI"
            );
        }
    }

    fn collect_receipts(&mut self) -> Result<()> {
        while let Some((receipt, earned)) = self.releases.front_mut() {
            match receipt.confirmed().now_or_never() {
                None => break,
                Some(false) => return Err(Error::unavailable("the sink stopped")),
                Some(true) => {
                    self.applied.offsets.append(&mut earned.offsets);
                    self.applied.through = earned.through;
                    self.next_commit = Instant::now();
                    self.releases.pop_front();
                }
            }
        }
        Ok(())
    }

    /// It does not wait for Kafka's answer, but checks that to the last commit.
    fn commit(&mut self) -> Result<()> {
        let now = Instant::now();
        let mut failure = self.consumer.context().take_commit_error();
        if now >= self.next_commit {
            self.next_commit = now + COMMIT_INTERVAL;
            failure = failure.or(self.send_commit().err());
        }
        let Some(error) = failure else { return Ok(()) };
        // Kafka takes commits from outside a group only while that has no member.
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::UnknownMemberId) {
            return Err(foreign_group());
        }
        check_commit_error(self.group(), &error)?;
        tracing::warn!("cannot commit offsets: {error}; trying again");
        self.next_commit = now + COMMIT_RETRY_PAUSE;
        Ok(())
    }

    fn send_commit(&self) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in &self.applied.offsets {
            let mut entry = list.add_partition(&self.upstream.source.topic, partition);
            entry.set_metadata(format!("{METADATA}{}", self.applied.through));
            entry.set_offset(Offset::Offset(offset))?;
        }
        ffi::commit_later(self.consumer.client(), &list)
    }
}

impl Record {
    fn of(message: &BorrowedMessage<'_>) -> Self {
        let headers = ffi::headers(message).into_iter();
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Self { message: message.detach(), headers }
    }
}

fn pass_over_outage(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            tracing::warn!(%error, "trying again");
            Ok(())
        }
        outcome => outcome,
    }
}

fn no_schema(table: &str) -> Error {
    Error::invalid(format!(
        "rows that wait for the schema of table {table} take a quarter of --memory, and the topic has \
         not told it. Raise --memory, and make sure that the feed sends bootstraps"
    ))
}

fn foreign_group() -> Error {
    Error::invalid("another program uses this consumer group; use a new consumer-group-id")
}

/// Waits briefly for one record, and takes those that are there with it.
fn read_some(consumer: &BaseConsumer<Listener>) -> (Vec<Record>, KafkaResult<()>) {
    let mut records = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES {
        match consumer.poll(if records.is_empty() { POLL } else { Duration::ZERO }) {
            Some(Ok(record)) => {
                bytes += record.key_len() + record.payload_len() + size_of::<Record>();
                records.push(Record::of(&record));
            }
            Some(Err(error)) => return (records, Err(error)),
            None => break,
        }
    }
    (records, Ok(()))
}

fn ts_in(metadata: &str) -> Option<Ts> {
    metadata.strip_prefix(METADATA)?.parse().ok().map(Ts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frozen_metadata_of_an_offset_is_read_and_no_other_version() {
        assert_eq!(ts_in("spanfeed/1 471379618245115909"), Some(Ts(471_379_618_245_115_909)));
        assert_eq!(["spanfeed/2 1", "spanfeed/1 x", ""].map(ts_in), [None; 3]);
    }
}
