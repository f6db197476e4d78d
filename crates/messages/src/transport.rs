//! What the driver needs of a sink's client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use spanfeed_codec::Message;
use spanfeed_core::{Error, Lease, Progress, Result};
use tokio::sync::Notify;

/// A producer that has reached its brokers. Dropping it must abandon all that is not acknowledged.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Finds or creates a topic that tables are routed to, and waits for brokers that are away. It is
    /// asked once for each name, and never for the sink's own topic.
    async fn open_topic(&self, name: &str) -> Result<Topic>;

    /// Queues a copy of the message, and never blocks. A partition must get its messages in the order
    /// of these calls, through any retry. Once the message is durable, acknowledge it to `batch`.
    fn send(
        &self,
        topic: &str,
        partition: u32,
        message: &Message<'_>,
        batch: &Arc<InFlightBatch>,
    ) -> Result<()>;

    /// Waits for an error that no retry can fix, such as a message that the brokers refuse.
    async fn failed(&self) -> Error;

    /// `None` for delivery at least once.
    fn transactions(&self) -> Option<&dyn Transactions>;
}

/// Delivery exactly once: each transaction ends with a record of how far the feed has got.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// What the last committed record said when the sink was opened.
    fn position(&self) -> Option<&Progress>;

    fn checkpoint_record(&self, position: &Progress) -> CheckpointRecord;

    fn begin(&self) -> Result<()>;

    /// Every message of the transaction has been acknowledged by now.
    async fn commit(&self) -> Result<()>;

    /// Ends the open transaction, if there is one, and gives up soon.
    async fn abort(&self);
}

#[derive(Debug)]
pub struct Topic {
    pub name: String,
    /// How many of its partitions the feed uses.
    pub partitions: u32,
    /// The largest [`Message::size`] that it takes.
    pub message_bytes_max: usize,
    /// The most that may await acknowledgement in one partition, where the client would otherwise
    /// join more messages into a request than the topic takes.
    pub in_flight_bytes_max: Option<usize>,
}

/// The last message of a transaction. It goes to the first partition of its topic.
pub struct CheckpointRecord {
    pub topic: Arc<str>,
    pub key: Arc<str>,
    pub value: Vec<u8>,
}

/// Messages that were sent together, and the memory that the client holds for them.
pub struct InFlightBatch {
    unacknowledged: AtomicUsize,
    all_acknowledged: Notify,
    _lease: Lease,
}

impl InFlightBatch {
    pub(crate) fn new(messages: usize, lease: Lease) -> Arc<Self> {
        Arc::new(Self {
            unacknowledged: messages.into(),
            all_acknowledged: Notify::new(),
            _lease: lease,
        })
    }

    /// Counts one message as durable, from any thread. True if it was the last.
    #[inline]
    pub fn acknowledge(&self) -> bool {
        let is_last = self.unacknowledged.fetch_sub(1, Ordering::SeqCst) == 1;
        if is_last {
            self.all_acknowledged.notify_one();
        }
        is_last
    }

    /// Waits until every message is durable. If one is refused, that is never.
    pub(crate) async fn acknowledged(&self) {
        if self.unacknowledged.load(Ordering::SeqCst) > 0 {
            self.all_acknowledged.notified().await;
        }
    }
}
