//! Gives messages to the transport in order, and confirms barriers as they are acknowledged.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use spanfeed_codec::{Message, Messages};
use spanfeed_core::metrics::Sent;
use spanfeed_core::task::joined;
use spanfeed_core::{Lease, Result};
use spanfeed_sink::Barrier;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::buffers::{self, BufferPool};
use crate::metrics::PipelineMetrics;
use crate::transport::{CheckpointRecord, InFlightBatch, Topic, Transport};

/// After an error, how long what was sent before it may take to be acknowledged.
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub enum SendCommand {
    Encoding(AbortOnDropHandle<Result<Encoded>>),
    Encoded(Encoded),
    Commit(CheckpointRecord),
    Confirm(Barrier),
    Flush,
}

pub struct Encoded {
    pub messages: Messages,
    /// How many changes or rows they hold.
    pub items: usize,
    /// Each partition, and which of the messages go there.
    pub runs: Vec<(Partition, Range<usize>)>,
    pub lease: Lease,
}

pub struct Partition {
    pub topic: Arc<Topic>,
    pub index: u32,
}

/// A sink keeps each of its topics in one `Arc` for life, so the address tells them apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PartitionId {
    topic_address: usize,
    index: u32,
}

struct Sender<'a, T> {
    transport: &'a T,
    buffers: &'a BufferPool,
    metrics: &'a PipelineMetrics,
    pending: mpsc::UnboundedSender<Pending>,
    /// Since the last wait, for the partitions that have a limit.
    in_flight_bytes: HashMap<PartitionId, usize>,
}

/// What waits for everything before it to be acknowledged.
enum Pending {
    Batch { batch: Arc<InFlightBatch>, items: usize, bytes: usize, since: Instant },
    Message(Arc<InFlightBatch>),
    Barrier(Barrier),
    Flush(oneshot::Sender<()>),
}

impl Partition {
    /// Those that the feed uses.
    pub fn all_of(topic: &Arc<Topic>) -> impl Iterator<Item = Self> {
        (0..topic.partitions).map(|index| Self { topic: topic.clone(), index })
    }
}

impl PartitionId {
    #[inline]
    pub fn of(topic: &Arc<Topic>, index: u32) -> Self {
        Self { topic_address: Arc::as_ptr(topic).addr(), index }
    }
}

/// Carries out `steps` until one fails, or the transport does. Dropping it abandons all that is not
/// confirmed.
pub async fn run<T: Transport>(
    steps: mpsc::UnboundedReceiver<SendCommand>,
    transport: &T,
    buffers: &BufferPool,
    metrics: &PipelineMetrics,
) -> Result<()> {
    let (pending, to_acknowledge) = mpsc::unbounded_channel();
    let in_flight_bytes = HashMap::default();
    let mut sender = Sender { transport, buffers, metrics, pending, in_flight_bytes };
    let send = async {
        let result = sender.send_all(steps).await;
        // The checkpoint may as well come right up to the change that stopped the feed.
        let _ = tokio::time::timeout(LAST_FLUSH_TIMEOUT, sender.flush()).await;
        result
    };
    tokio::select! {
        result = send => result,
        error = transport.failed() => Err(error),
        () = acknowledge(to_acknowledge, &metrics.sent) => Ok(()),
    }
}

impl<T: Transport> Sender<'_, T> {
    async fn send_all(&mut self, mut steps: mpsc::UnboundedReceiver<SendCommand>) -> Result<()> {
        let transactions = self.transport.transactions();
        let mut is_in_transaction = false;
        while let Some(step) = steps.recv().await {
            let sends = !matches!(step, SendCommand::Confirm(_) | SendCommand::Flush);
            if let Some(transactions) = transactions
                && sends
                && !is_in_transaction
            {
                transactions.begin()?;
                is_in_transaction = true;
            }
            match step {
                SendCommand::Encoding(task) => {
                    let encoded = joined(task).await?;
                    self.metrics.jobs_unsent.dec();
                    self.send(encoded).await?;
                }
                SendCommand::Encoded(encoded) => self.send(encoded).await?,
                SendCommand::Confirm(barrier) => self.expect(Pending::Barrier(barrier)),
                SendCommand::Flush => self.flush().await,
                SendCommand::Commit(record) => {
                    self.send_checkpoint(&record).await?;
                    transactions.expect("only an exactly-once feed commits").commit().await?;
                    is_in_transaction = false;
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, encoded: Encoded) -> Result<()> {
        let Encoded { messages, items, runs, lease } = encoded;
        let since = Instant::now();
        let unlimited = runs.iter().filter(|(to, _)| to.topic.in_flight_bytes_max.is_none());
        let batch = InFlightBatch::new(unlimited.map(|(_, run)| run.len()).sum(), lease);
        let durations = self.metrics.send_duration.local();
        let mut before = Instant::now();
        for (Partition { topic, index }, run) in runs {
            for at in run {
                let message = messages.get(at);
                if let Some(limit) = topic.in_flight_bytes_max {
                    self.make_room(PartitionId::of(&topic, index), message.size(), limit).await;
                    before = Instant::now();
                    // The next message may have to wait for this one, so it cannot be in `batch`.
                    let alone = InFlightBatch::new(1, self.buffers.budget.lease(0));
                    self.transport.send(&topic.name, index, &message, &alone)?;
                    self.expect(Pending::Message(alone));
                } else {
                    self.transport.send(&topic.name, index, &message, &batch)?;
                }
                let now = Instant::now();
                durations.observe((now - before).as_secs_f64());
                before = now;
            }
        }
        let bytes = messages.bytes();
        self.buffers.give_back(messages);
        self.expect(Pending::Batch { batch, items, bytes, since });
        Ok(())
    }

    /// Waits until `size` more bytes may be in flight to a partition, and counts them.
    async fn make_room(&mut self, partition: PartitionId, size: usize, limit: usize) {
        if self.in_flight_bytes.get(&partition).is_some_and(|bytes| bytes + size > limit) {
            self.flush().await;
            self.in_flight_bytes.clear();
        }
        *self.in_flight_bytes.entry(partition).or_default() += size;
    }

    /// The record goes last: while it is undecided, it blocks its topic's readers.
    async fn send_checkpoint(&self, record: &CheckpointRecord) -> Result<()> {
        self.flush().await;
        let lease = self.buffers.budget.lease(buffers::cost(1, record.value.len()));
        let batch = InFlightBatch::new(1, lease);
        let message = Message {
            key: Some(record.key.as_bytes()),
            value: Some(&record.value),
            headers: Vec::new(),
        };
        self.transport.send(&record.topic, 0, &message, &batch)?;
        batch.acknowledged().await;
        Ok(())
    }

    /// Waits until all that was sent is acknowledged.
    async fn flush(&self) {
        let (waiting, done) = oneshot::channel();
        self.expect(Pending::Flush(waiting));
        done.await.expect("the sender and the acknowledgements are dropped together");
    }

    fn expect(&self, pending: Pending) {
        let _ = self.pending.send(pending);
    }
}

/// Passes each thing only when all before it have passed, so no barrier is confirmed over a gap.
async fn acknowledge(mut queue: mpsc::UnboundedReceiver<Pending>, sent: &Sent) {
    while let Some(pending) = queue.recv().await {
        match pending {
            Pending::Batch { batch, items, bytes, since } => {
                batch.acknowledged().await;
                sent.add(items, bytes, since.elapsed());
            }
            Pending::Message(batch) => batch.acknowledged().await,
            Pending::Barrier(barrier) => barrier.confirm(),
            Pending::Flush(waiting) => drop(waiting.send(())),
        }
    }
}
