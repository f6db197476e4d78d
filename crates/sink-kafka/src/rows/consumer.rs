//! Reading a topic of rows back into a sink.
//!
//! DDL orders all partitions, so one process reads them all, and gives the sink what lies at or below
//! the lowest of their watermarks. Each committed offset carries that ts, since reading on from the
//! offset brings some older rows again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::error::KafkaResult;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use spanfeed_codec::Message;
use spanfeed_codec::claim::{self, Layout};
use spanfeed_codec::rows::{self, RowEvent};
use spanfeed_core::sink::Receipt;
use spanfeed_core::{Error, Result, Ts, Uri};
use spanfeed_table::{Gatherer, Zone};

use crate::claim::{claimed, not_alone};
use crate::cluster::{Shared, serve_events};
use crate::config::{KafkaConfig, within, word};
use crate::connection::Listener;
use crate::consumer::{Found, READING};
use crate::group::judge;

const POLL: Duration = Duration::from_millis(100);
const BATCH_BYTES: usize = 512 << 10;
const RELEASES_OPEN_MAX: usize = 64;
/// Before the ts in a committed offset's metadata. This is a stored format.
const METADATA: &str = "spanfeed/1 ";

pub struct RowConsumer {
    found: Found,
    zone: Zone,
    partitions: Vec<Partition>,
    released: Ts,
    /// With the offsets and the ts that each earns.
    releases: VecDeque<(Receipt, Vec<Option<i64>>, Ts)>,
}

#[derive(Clone, Default)]
struct Partition {
    watermark: Ts,
    /// The newest row or DDL read.
    newest: Ts,
    /// Offsets, each with the newest ts before it.
    marks: VecDeque<(i64, Ts)>,
    /// All before it has been released.
    done: Option<i64>,
}

impl RowConsumer {
    /// `zone` is that of the feed that wrote the topic.
    pub async fn open(
        uri: &Uri,
        config: &KafkaConfig,
        zone: Zone,
        wait_topic: Duration,
    ) -> Result<Self> {
        let config =
            KafkaConfig { tables: Some(Default::default()), ..config.clone() }.merged(uri)?;
        if word(&config.protocol)
            .is_some_and(|name| !["canal-json", "open-protocol", "default"].contains(&&*name))
        {
            return Err(uri.error("only canal-json and open-protocol can be read back as rows"));
        }
        let found = Found::reach(uri, &config, wait_topic).await?;
        // A feed that uses only the first partitions sends no watermark to the others.
        let count = within("partition-num", config.partition_num, 1..=found.partitions.into())?;
        let partitions = vec![Partition::default(); count.unwrap_or(found.partitions as usize)];
        Ok(Self { found, zone, partitions, released: Ts::ZERO, releases: VecDeque::new() })
    }

    pub fn group(&self) -> &str {
        &self.found.group
    }

    /// Runs until it fails. Whenever it is dropped, the next run goes on where it should.
    pub async fn run(mut self, mut gatherer: Gatherer) -> Result<()> {
        let connection = &self.found.cluster.connection;
        let own = [
            ("group.id", &*self.found.group),
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.max.bytes", "4194304"),
        ];
        let consumer = Shared::new(
            connection.client(&[&READING[..], &own].concat(), connection.listener(true))?,
        );
        self.assign(&consumer).await?;
        loop {
            let (records, error) = consumer.call(read_some).await;
            for record in &records {
                self.take(record, &mut gatherer).await.map_err(|error| {
                    error.context(format_args!(
                        "offset {} of partition {} of topic {}",
                        record.offset(),
                        record.partition(),
                        record.topic()
                    ))
                })?;
                gatherer.budget().room().await;
            }
            error.or_else(|error| judge(&self.found.topic, &error))?;
            self.release(&mut gatherer);
            self.commit(&consumer).await?;
        }
    }

    async fn assign(&mut self, consumer: &Shared<BaseConsumer<Listener>>) -> Result<()> {
        let Found { cluster, topic, .. } = &self.found;
        let (mut list, timeout) = (TopicPartitionList::new(), cluster.connection.request_timeout);
        list.add_partition_range(topic, 0, self.partitions.len() as i32 - 1);
        let failed = |error| cluster.failed("read the group's offsets", &error);
        let committed = consumer.call(move |consumer| {
            serve_events(consumer);
            consumer.committed_offsets(list, 3 * timeout)
        });
        let (committed, mut starts) = (committed.await.map_err(failed)?, TopicPartitionList::new());
        for each in committed.elements() {
            each.error().map_err(failed)?;
            let offset =
                if each.offset() == Offset::Invalid { Offset::Beginning } else { each.offset() };
            starts.add_partition_offset(topic, each.partition(), offset).map_err(failed)?;
            if offset != Offset::Beginning {
                let foreign = || {
                    Error::invalid(
                        "another program has committed this group's offsets; use a new consumer-group-id",
                    )
                };
                self.released = self.released.max(ts_in(each.metadata()).ok_or_else(foreign)?);
            }
        }
        tracing::info!(partitions = starts.count(), after = %self.released, "partitions assigned");
        consumer.assign(&starts).map_err(failed)
    }

    async fn take(&mut self, record: &OwnedMessage, gatherer: &mut Gatherer) -> Result<()> {
        let decode = |key: Option<&[u8]>, value: Option<&[u8]>| {
            rows::decode(&Message { key, value, headers: Vec::new() }, &self.zone)
        };
        let mut events = decode(record.key(), record.payload())?;
        if let [RowEvent::Claim(location)] = &events[..] {
            let object = claimed(self.found.store.as_ref(), location).await?;
            events = match Layout::of(location) {
                Layout::ValueOnly => decode(record.key(), Some(&object))?,
                Layout::Wrapped => {
                    let [key, value, _] = claim::unwrap(&object)?;
                    decode(key.as_deref(), value.as_deref())?
                }
            };
        }
        let partition = &mut self.partitions[record.partition() as usize];
        for event in events {
            match event {
                // The feed has sent it again.
                RowEvent::Row { ts, .. } | RowEvent::Ddl(ts, _) if ts <= self.released => {}
                RowEvent::Row { table, ts, old, new } => {
                    partition.newest = partition.newest.max(ts);
                    gatherer.add_row(&table, ts, &old, &new);
                }
                // Every format sends DDL to the first partition.
                RowEvent::Ddl(..) if record.partition() > 0 => {}
                RowEvent::Ddl(ts, ddl) => {
                    partition.newest = partition.newest.max(ts);
                    gatherer.add_ddl(ts, ddl);
                }
                RowEvent::Watermark(ts) => {
                    partition.watermark = partition.watermark.max(ts);
                    partition.marks.pop_back_if(|(_, newest)| *newest == partition.newest);
                    partition.marks.push_back((record.offset() + 1, partition.newest));
                }
                RowEvent::Claim(_) => return Err(not_alone()),
            }
        }
        Ok(())
    }

    fn release(&mut self, gatherer: &mut Gatherer) {
        let through =
            self.partitions.iter().map(|partition| partition.watermark).min().unwrap_or_default();
        if through > self.released && self.releases.len() < RELEASES_OPEN_MAX {
            for partition in &mut self.partitions {
                while let Some((offset, _)) =
                    partition.marks.pop_front_if(|(_, newest)| *newest <= through)
                {
                    partition.done = Some(offset);
                }
            }
            self.releases.push_back((
                gatherer.release(through),
                self.partitions.iter().map(|it| it.done).collect(),
                through,
            ));
            self.released = through;
        }
    }

    async fn commit(&mut self, consumer: &Shared<BaseConsumer<Listener>>) -> Result<()> {
        let mut earned = None;
        while let Some(is_confirmed) =
            self.releases.front_mut().and_then(|(receipt, ..)| receipt.confirmed().now_or_never())
        {
            earned = self.releases.pop_front().filter(|_| is_confirmed);
            earned.as_ref().ok_or_else(|| Error::unavailable("the sink stopped"))?;
        }
        let Some((_, offsets, through)) =
            earned.filter(|(_, offsets, _)| offsets.iter().any(Option::is_some))
        else {
            return Ok(());
        };
        let topic: Arc<str> = self.found.topic.as_str().into();
        let commit = move |consumer: &BaseConsumer<Listener>| {
            let mut list = TopicPartitionList::new();
            for (partition, offset) in
                (0..).zip(offsets).filter_map(|(partition, offset)| Some((partition, offset?)))
            {
                let mut entry = list.add_partition(&topic, partition);
                entry.set_metadata(format!("{METADATA}{through}"));
                entry.set_offset(Offset::Offset(offset))?;
            }
            consumer.commit(&list, CommitMode::Async)
        };
        if let Err(error) = consumer.call(commit).await {
            tracing::warn!("cannot commit offsets, so some rows may be applied again: {error}");
        }
        Ok(())
    }
}

/// Waits briefly for one record, and takes those that are there with it.
fn read_some(consumer: &BaseConsumer<Listener>) -> (Vec<OwnedMessage>, KafkaResult<()>) {
    let (mut records, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES {
        match consumer.poll(if records.is_empty() { POLL } else { Duration::ZERO }) {
            Some(Ok(record)) => {
                bytes += record.key_len() + record.payload_len() + size_of::<OwnedMessage>();
                records.push(record.detach());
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
