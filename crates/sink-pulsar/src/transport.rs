//! Pulsar as the transport of the shared driver.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::RwLock;
use spanfeed_codec::Message;
use spanfeed_core::{Error, Mode, Pins, Result, retry};
use spanfeed_messages::{InFlightBatch, MessageSink, Topic, Transactions, Transport};
use spanfeed_sink::Context;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::client::{BACKOFF, Client};
use crate::pinned;
use crate::producer::{Producer, Publisher};
use crate::queue::{EntryFormat, Queue};
use crate::settings::Settings;
use crate::topic_name::TopicName;

/// The largest entry that messages share, as in Pulsar's own clients.
const SHARED_ENTRY_BYTES_MAX: usize = 128 << 10;
/// For a message's key, which an entry holds twice, and for its other metadata.
const METADATA_BYTES_MAX: usize = 32 << 10;

pub struct PulsarTransport {
    publisher: Arc<Publisher>,
    pins: Arc<dyn Pins>,
    format: EntryFormat,
    message_bytes_max: usize,
    /// The partitions of each topic, by its full name.
    topics: RwLock<HashMap<String, Vec<Partition>>>,
    report_failure: mpsc::UnboundedSender<Error>,
    failures: Mutex<mpsc::UnboundedReceiver<Error>>,
}

struct Partition {
    queue: Arc<Queue>,
    _producer: AbortOnDropHandle<()>,
}

/// Reaches the brokers, and finds or creates the sink's own topic.
pub async fn open(
    settings: &Arc<Settings>,
    context: &Context,
) -> Result<MessageSink<PulsarTransport>> {
    let claim_check = settings.driver.reach(false).await?;
    let fence = context.writer.as_ref().map(|writer| writer.fence.clone());
    let client = Client::connect(settings.clone(), fence).await?;
    let entry_bytes_max = client.service().await?.entry_bytes_max();
    let message_bytes_max = message_bytes_max(settings, entry_bytes_max);
    let (report_failure, failures) = mpsc::unbounded_channel();
    let transport = PulsarTransport {
        publisher: Arc::new(Publisher::new(client, context)),
        pins: context.pins.clone(),
        format: EntryFormat {
            has_binary_keys: settings.mode != Mode::Table,
            messages_max: settings.batch_messages_max,
            bytes_max: SHARED_ENTRY_BYTES_MAX.min(message_bytes_max),
            compression: settings.compression,
        },
        message_bytes_max,
        topics: RwLock::default(),
        report_failure,
        failures: Mutex::new(failures),
    };
    let topic = transport.open_within(&settings.topic, settings.operation_timeout).await?;
    Ok(MessageSink::new(settings.driver.clone(), claim_check, transport, topic, context))
}

/// The largest [`Message::size`] that fits an entry of `entry_bytes_max`.
pub fn message_bytes_max(settings: &Settings, entry_bytes_max: usize) -> usize {
    let room = entry_bytes_max - METADATA_BYTES_MAX.min(entry_bytes_max / 4);
    // Nearly all of such a message can be its old value, which goes in base64.
    if settings.protocol == "raw" && settings.mode == Mode::Txn { room / 4 * 3 } else { room }
}

impl PulsarTransport {
    async fn open_within(&self, name: &TopicName, timeout: Duration) -> Result<Topic> {
        // Rules may spell one topic in two ways.
        if !self.topics.read().contains_key(name.as_str()) {
            let attempt = || async {
                let count = pinned::open(&self.publisher.client, &*self.pins, name).await;
                count.map_err(|error| error.context(format_args!("topic {name}")))
            };
            let report = |error: &Error| self.publisher.report_retry(error);
            let count = retry(BACKOFF, timeout, attempt, report).await?;
            let start = |partition| self.start_producer(name, count, partition);
            let partitions = name.partitions(count).into_iter().map(start).collect();
            self.topics.write().insert(name.to_string(), partitions);
        }
        Ok(Topic {
            name: name.to_string(),
            partitions: self.topics.read()[name.as_str()].len() as u32,
            message_bytes_max: self.message_bytes_max,
            in_flight_bytes_max: None,
        })
    }

    fn start_producer(&self, topic: &TopicName, count: u32, partition: String) -> Partition {
        let queue = Arc::new(Queue::new(self.format));
        let producer =
            Producer::new(self.publisher.clone(), topic.clone(), count, partition, queue.clone());
        let report_failure = self.report_failure.clone();
        let task = tokio::spawn(async move {
            let _ = report_failure.send(producer.run().await);
        });
        Partition { queue, _producer: AbortOnDropHandle::new(task) }
    }
}

#[async_trait]
impl Transport for PulsarTransport {
    async fn open_topic(&self, name: &str) -> Result<Topic> {
        self.open_within(&TopicName::parse(name)?, Duration::MAX).await
    }

    fn send(
        &self,
        topic: &str,
        partition: u32,
        message: &Message<'_>,
        batch: &Arc<InFlightBatch>,
    ) -> Result<()> {
        self.topics.read()[topic][partition as usize].queue.push(message, batch);
        Ok(())
    }

    async fn failed(&self) -> Error {
        self.failures.lock().await.recv().await.expect("the transport holds a sender")
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        None
    }
}
