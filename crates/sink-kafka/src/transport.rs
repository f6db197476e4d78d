//! Kafka as the transport of the shared driver.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use spanfeed_codec::Message;
use spanfeed_core::{Backoff, Error, Progress, Result, retry};
use spanfeed_messages::{
    CheckpointRecord, InFlightBatch, MessageSink, Topic, Transactions, Transport,
};
use spanfeed_sink::Context;

use crate::admin::{self, Admin, Plan};
use crate::cluster::Cluster;
use crate::metrics::ProducerMetrics;
use crate::pinned::{PartitionNum, PinnedTopics};
use crate::position::PositionStore;
use crate::producer::{Producer, batch_bytes};
use crate::reach::{Reached, reach};
use crate::settings::Settings;

const TOPIC_BACKOFF: Backoff = Backoff::from_millis(1000, 1000);

pub struct KafkaTransport {
    producer: Arc<Producer>,
    pinned: PinnedTopics,
    /// Only if tables have topics of their own.
    table_topics: Option<TableTopics>,
    transactions: Option<KafkaTransactions>,
}

/// How the topics of tables are found or created.
struct TableTopics {
    cluster: Cluster,
    plan: Option<Plan>,
    partition_num: PartitionNum,
    /// The most that the producer puts in one batch, for any topic.
    batch_bytes: usize,
}

struct KafkaTransactions {
    producer: Arc<Producer>,
    store: PositionStore,
    position: Option<Progress>,
}

/// Reaches the cluster, finds or creates the topic, and for exactly-once takes over from the feed's
/// last process.
pub async fn open(settings: &Settings, context: &Context) -> Result<MessageSink<KafkaTransport>> {
    let Reached { cluster, topic, pinned, claim_check, positions } =
        reach(settings, context, false).await?;
    let new_producer =
        |writer| Producer::new(&cluster.connection, settings, context, writer, &topic);
    let producer = Arc::new(new_producer(context.writer.as_ref().map(|writer| writer.id))?);
    let mut transactions = None;
    if let Some((store, position_topic)) = positions {
        // A cluster's first transaction waits for the brokers to make a topic of their own.
        let timeout = 3 * cluster.connection.request_timeout;
        let predecessors = context.writer.iter().flat_map(|writer| &writer.predecessors);
        let fence = async |&writer| new_producer(Some(writer))?.fence(timeout).await;
        tokio::try_join!(producer.fence(timeout), try_join_all(predecessors.map(fence)))?;
        let position = store.read(&cluster, &context.span).await?;
        pinned.pin(&position_topic, PartitionNum::Exactly(1)).await?;
        transactions = Some(KafkaTransactions { producer: producer.clone(), store, position });
    }
    producer.prepare(&topic.name).await;
    let partition_num = settings.partitions.map_or(PartitionNum::Unset, PartitionNum::Exactly);
    let partitions = pinned.pin(&topic, partition_num).await?;
    producer.report_to(ProducerMetrics::new(&context.metrics));

    let batch_bytes = batch_bytes(&topic);
    let table_topics = settings.driver.routes_to_topics().then(|| TableTopics {
        cluster,
        plan: settings.create_topic.then(|| Plan::new(partitions, settings.replicas)),
        partition_num: settings.partitions.map_or(PartitionNum::Unset, PartitionNum::UpTo),
        batch_bytes,
    });
    let transport = KafkaTransport { producer, pinned, table_topics, transactions };
    let topic = describe(topic, partitions, batch_bytes);
    Ok(MessageSink::new(settings.driver.clone(), claim_check, transport, topic, context))
}

#[async_trait]
impl Transport for KafkaTransport {
    async fn open_topic(&self, name: &str) -> Result<Topic> {
        let topics = self.table_topics.as_ref().expect("only tables are routed to other topics");
        let warn = |error: &Error| tracing::warn!(%error, "trying again");
        retry(TOPIC_BACKOFF, Duration::MAX, || topics.open(&self.pinned, name), warn).await
    }

    #[inline]
    fn send(
        &self,
        topic: &str,
        partition: u32,
        message: &Message<'_>,
        batch: &Arc<InFlightBatch>,
    ) -> Result<()> {
        self.producer.send(topic, partition, message, batch)
    }

    async fn failed(&self) -> Error {
        tokio::select! {
            error = self.producer.failed() => error,
            error = self.pinned.replaced(&self.producer) => error,
        }
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self.transactions.as_ref()?)
    }
}

impl TableTopics {
    async fn open(&self, pinned: &PinnedTopics, name: &str) -> Result<Topic> {
        let topic = pinned.find(&Admin::new(&self.cluster, false)?, name, self.plan).await?;
        let partitions = pinned.pin(&topic, self.partition_num).await?;
        Ok(describe(topic, partitions, self.batch_bytes))
    }
}

#[async_trait]
impl Transactions for KafkaTransactions {
    fn position(&self) -> Option<&Progress> {
        self.position.as_ref()
    }

    fn checkpoint_record(&self, position: &Progress) -> CheckpointRecord {
        self.store.record(position)
    }

    fn begin(&self) -> Result<()> {
        self.producer.begin()
    }

    async fn commit(&self) -> Result<()> {
        self.producer.commit().await
    }

    async fn abort(&self) {
        self.producer.abort().await;
    }
}

/// librdkafka has one batch size for all topics, and never cuts a batch that is refused. So a topic
/// that takes less than `batch_bytes` gets no more at once than would fit in one.
fn describe(topic: admin::Topic, partitions: u32, batch_bytes: usize) -> Topic {
    let message_bytes_max = topic.message_bytes_max();
    let in_flight_bytes_max = (topic.bytes_max() < batch_bytes).then_some(message_bytes_max);
    Topic { name: topic.name, partitions, message_bytes_max, in_flight_bytes_max }
}
