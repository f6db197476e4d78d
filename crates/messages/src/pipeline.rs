//! Batches items, groups them by partition, and encodes the groups in parallel.
//!
//! No queue here has a bound of its own. [`Pipeline::submit`] waits until the budget can hold all
//! that a batch will become, and that lease lasts until the batch is acknowledged.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use spanfeed_codec::Messages;
use spanfeed_core::{Lease, Result};
use spanfeed_sink::Barrier;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::buffers::{self, BufferPool};
use crate::metrics::PipelineMetrics;
use crate::sender::{Encoded, Partition, PartitionId, SendCommand};
use crate::transport::{CheckpointRecord, Topic};

const BATCH_ITEMS_MAX: usize = 2048;
const BATCH_COST_MAX: usize = 8 << 20;
/// Less than this is not worth a task of its own.
const JOB_COST_MIN: usize = 1 << 20;

/// Turns a pipeline's items into messages. Several tasks use it at once.
pub trait Encoder: Send + Sync + 'static {
    type Item: Send + Sync + 'static;

    /// Appends the messages for items of one partition of `topic`.
    fn encode(
        &self,
        topic: &Topic,
        items: &[Self::Item],
        out: &mut Messages,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// The end that items go into. Everything reaches the sender in the order given.
pub struct Pipeline<E: Encoder> {
    workers: Arc<Workers<E>>,
    /// How many tasks may encode one batch.
    concurrency: usize,
    steps: mpsc::UnboundedSender<SendCommand>,
    /// The batch being collected, and since when.
    groups: HashMap<PartitionId, Group<E::Item>>,
    count: usize,
    cost: usize,
    since: Instant,
}

/// What the encoding tasks share.
struct Workers<E> {
    encoder: E,
    buffers: Arc<BufferPool>,
    metrics: PipelineMetrics,
}

struct Group<T> {
    partition: Partition,
    items: Vec<T>,
    cost: usize,
}

impl<E: Encoder> Pipeline<E> {
    pub fn new(
        encoder: E,
        concurrency: usize,
        buffers: Arc<BufferPool>,
        metrics: PipelineMetrics,
        steps: mpsc::UnboundedSender<SendCommand>,
    ) -> Self {
        Self {
            workers: Arc::new(Workers { encoder, buffers, metrics }),
            concurrency,
            steps,
            groups: HashMap::default(),
            count: 0,
            cost: 0,
            since: Instant::now(),
        }
    }

    /// Adds an item to the batch. `size_bound` is no less than it adds to the messages. True if the
    /// batch is now full, and must be submitted.
    #[inline]
    #[must_use]
    pub fn push(
        &mut self,
        topic: &Arc<Topic>,
        index: u32,
        item: E::Item,
        size_bound: usize,
    ) -> bool {
        let cost = buffers::cost(1, size_bound);
        let group = self.groups.entry(PartitionId::of(topic, index)).or_insert_with(|| Group {
            partition: Partition { topic: topic.clone(), index },
            items: Vec::new(),
            cost: 0,
        });
        group.items.push(item);
        group.cost += cost;
        self.count += 1;
        self.cost += cost;
        let cost_max = (self.workers.buffers.budget.limit() / 4).min(BATCH_COST_MAX);
        self.count == BATCH_ITEMS_MAX || self.cost >= cost_max
    }

    /// Hands the batch to the encoders, once there is room. One that can never fit goes alone.
    pub async fn submit(&mut self) {
        if self.count == 0 {
            return;
        }
        let Workers { buffers, metrics, .. } = &*self.workers;
        metrics.batch_size.observe(self.count as f64);
        metrics.batch_duration.observe(self.since.elapsed().as_secs_f64());
        buffers.room_for(self.cost).await;

        let share = self.cost.div_ceil(self.concurrency).max(JOB_COST_MIN);
        let mut job = Vec::new();
        let mut job_cost = 0;
        let mut groups = self.groups.drain().map(|(_, group)| group).peekable();
        while let Some(group) = groups.next() {
            job_cost += group.cost;
            job.push(group);
            if job_cost >= share || groups.peek().is_none() {
                let lease = buffers.budget.lease(std::mem::take(&mut job_cost));
                metrics.jobs_encoding.inc();
                metrics.jobs_unsent.inc();
                let encoding = self.workers.clone().encode(std::mem::take(&mut job), lease);
                let task = AbortOnDropHandle::new(tokio::spawn(encoding));
                let _ = self.steps.send(SendCommand::Encoding(task));
            }
        }
        self.count = 0;
        self.cost = 0;
        self.since = Instant::now();
    }

    /// Sends the same messages to each partition, after everything pushed so far for it.
    pub async fn broadcast(&mut self, messages: Messages, partitions: Vec<Partition>) {
        self.submit().await;
        let cost = partitions.len() * buffers::cost(1, messages.capacity_bytes());
        let runs = Vec::from_iter(partitions.into_iter().map(|to| (to, 0..messages.len())));
        let buffers = &self.workers.buffers;
        buffers.room_for(cost).await;
        let lease = buffers.budget.lease(cost);
        let _ = self.steps.send(SendCommand::Encoded(Encoded { messages, items: 0, runs, lease }));
    }

    /// Sends nothing more until everything pushed so far is acknowledged. A consumer that reads a
    /// later message in one partition can then find all that came before in the others.
    pub async fn flush(&mut self) {
        self.submit_then(SendCommand::Flush).await;
    }

    /// Commits everything pushed since the last commit, together with `record`.
    pub async fn commit(&mut self, record: CheckpointRecord) {
        self.submit_then(SendCommand::Commit(record)).await;
    }

    /// Confirms the barrier once everything pushed so far is acknowledged. With transactions, call
    /// it right after [`Self::commit`].
    pub async fn confirm(&mut self, barrier: Barrier) {
        self.submit_then(SendCommand::Confirm(barrier)).await;
    }

    async fn submit_then(&mut self, step: SendCommand) {
        self.submit().await;
        // A sender that has stopped reports why by itself.
        let _ = self.steps.send(step);
    }
}

impl<E: Encoder> Workers<E> {
    async fn encode(
        self: Arc<Self>,
        job: Vec<Group<E::Item>>,
        mut lease: Lease,
    ) -> Result<Encoded> {
        let mut messages = self.buffers.take();
        let mut runs = Vec::with_capacity(job.len());
        let items = job.iter().map(|group| group.items.len()).sum();
        for group in job {
            let first = messages.len();
            self.encoder.encode(&group.partition.topic, &group.items, &mut messages).await?;
            runs.push((group.partition, first..messages.len()));
        }
        lease.resize(buffers::cost(messages.len(), messages.bytes()));
        self.metrics.jobs_encoding.dec();
        Ok(Encoded { messages, items, runs, lease })
    }
}
