//! Items in, acknowledged records out, whatever the items are.
//!
//! ```text
//! submit ─▶ groups ─▶ encoders, in parallel ─▶ sender, in order ─▶ acknowledgements, in order
//! ```
//!
//! No queue here has a bound of its own. [`Pipeline::submit`] waits until the budget can hold all
//! that a batch will become, and that lease lasts until Kafka has acknowledged it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use spanfeed_codec::Messages;
use spanfeed_core::metrics::Sent;
use spanfeed_core::task::joined;
use spanfeed_core::{Budget, Lease, Result};
use spanfeed_sink::Barrier;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::metrics::PipelineMetrics;
use crate::producer::{Flight, Producer};

const BATCH_ITEMS_MAX: usize = 2048;
const BATCH_COST_MAX: usize = 8 << 20;
/// Less than this is not worth an encoder of its own.
const JOB_COST_MIN: usize = 1 << 20;
/// A message is held by its encoder's buffer or by a request, by librdkafka's queue, and by a
/// compressor or the spare half of a buffer that has just doubled.
const COPIES: usize = 3;
/// librdkafka's own record of a message and its headers.
const MESSAGE_OVERHEAD_BYTES: usize = 512;

/// What a pipeline carries.
pub trait Cargo: Send + Sync + 'static {
    type Item: Send + Sync + 'static;

    /// No less than the item adds to the messages.
    fn size_bound(&self, item: &Self::Item) -> usize;

    fn destination(&self, item: &Self::Item) -> Destination;

    /// The name behind a destination's topic number.
    fn topic(&self, number: u32) -> Arc<str>;

    /// The bytes that a topic takes at once, if the producer's batches could hold more.
    fn narrow_limit(&self, _number: u32) -> Option<usize> {
        None
    }

    /// Appends the messages for items that share a destination.
    fn encode(
        &self,
        items: &[Self::Item],
        out: &mut Messages,
    ) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub topic: u32,
    pub partition: u32,
}

/// The end that items go into. Everything leaves in the order given.
pub struct Pipeline<C: Cargo> {
    shared: Arc<Shared<C>>,
    steps: mpsc::UnboundedSender<Step>,
    encoders: usize,
    /// The batch being collected, and since when.
    groups: HashMap<Destination, Group<C::Item>>,
    count: usize,
    cost: usize,
    since: Instant,
}

/// The message that closes a transaction.
pub struct Seal {
    pub topic: Arc<str>,
    pub key: Arc<str>,
    pub value: Vec<u8>,
}

struct Shared<C> {
    cargo: C,
    budget: Budget,
    metrics: PipelineMetrics,
    /// Buffers to use again, which never hold more than `spare_lease`.
    spare: Mutex<Vec<Messages>>,
    spare_lease: Lease,
}

struct Group<T> {
    items: Vec<T>,
    cost: usize,
}

enum Step {
    Encoding(AbortOnDropHandle<Result<Encoded>>),
    Encoded(Encoded),
    Commit(Seal),
    Confirm(Barrier),
    Settle,
}

struct Encoded {
    messages: Messages,
    items: usize,
    /// Each destination, and which of the messages go there.
    runs: Vec<(Destination, std::ops::Range<usize>)>,
    lease: Lease,
}

/// What waits for everything before it to be acknowledged.
enum Awaited {
    Flight { flight: Arc<Flight>, items: usize, bytes: usize, since: Instant },
    Message(Arc<Flight>),
    Barrier(Barrier),
    Sender(oneshot::Sender<()>),
}

/// A pipeline, and the work that empties it. That work ends only with an error, and dropping it
/// abandons all that is not confirmed.
pub fn start<C: Cargo>(
    cargo: C,
    producer: &Producer,
    transactional: bool,
    encoders: usize,
    budget: Budget,
    metrics: PipelineMetrics,
) -> (Pipeline<C>, impl Future<Output = Result<()>>) {
    let spare_lease = budget.lease((budget.limit() / 8).min(BATCH_COST_MAX));
    let shared = Arc::new(Shared { cargo, budget, metrics, spare: Mutex::default(), spare_lease });
    let (steps, to_send) = mpsc::unbounded_channel();
    let sender = shared.clone();
    let work = async move {
        let (awaited, to_acknowledge) = mpsc::unbounded_channel();
        let send = async {
            let result = sender.send(to_send, producer, transactional, &awaited).await;
            // The checkpoint may as well come right up to the change that stopped the feed.
            let _ = tokio::time::timeout(Duration::from_secs(2), landed(&awaited)).await;
            result
        };
        tokio::select! {
            result = send => result,
            error = producer.failed() => Err(error),
            () = acknowledge(to_acknowledge, &sender.metrics.sent) => Ok(()),
        }
    };
    let (groups, since) = (HashMap::default(), Instant::now());
    (Pipeline { shared, steps, encoders, groups, count: 0, cost: 0, since }, work)
}

impl<C: Cargo> Pipeline<C> {
    pub fn cargo(&self) -> &C {
        &self.shared.cargo
    }

    /// Adds an item to the batch. True if the batch is now full, and must be submitted.
    #[inline]
    #[must_use]
    pub fn push(&mut self, item: C::Item) -> bool {
        let Shared { cargo, budget, .. } = &*self.shared;
        let cost = cargo.size_bound(&item) * COPIES + MESSAGE_OVERHEAD_BYTES;
        let empty = || Group { items: Vec::new(), cost: 0 };
        let group = self.groups.entry(cargo.destination(&item)).or_insert_with(empty);
        group.items.push(item);
        group.cost += cost;
        self.count += 1;
        self.cost += cost;
        self.count == BATCH_ITEMS_MAX || self.cost >= (budget.limit() / 4).min(BATCH_COST_MAX)
    }

    /// Hands the batch to the encoders, once there is room. One that can never fit goes alone.
    pub async fn submit(&mut self) {
        if self.count == 0 {
            return;
        }
        let Shared { budget, metrics, .. } = &*self.shared;
        metrics.batch_size.observe(self.count as f64);
        metrics.batch_duration.observe(self.since.elapsed().as_secs_f64());
        self.shared.room_for(self.cost).await;
        let share = self.cost.div_ceil(self.encoders).max(JOB_COST_MIN);
        let (mut job, mut cost) = (Vec::new(), 0);
        let mut groups = self.groups.drain().peekable();
        while let Some((destination, group)) = groups.next() {
            job.push((destination, group.items));
            cost += group.cost;
            if cost >= share || groups.peek().is_none() {
                let lease = budget.lease(std::mem::take(&mut cost));
                metrics.jobs_encoding.inc();
                metrics.jobs_unsent.inc();
                let encoding =
                    tokio::spawn(self.shared.clone().encode(std::mem::take(&mut job), lease));
                let _ = self.steps.send(Step::Encoding(AbortOnDropHandle::new(encoding)));
            }
        }
        (self.count, self.cost, self.since) = (0, 0, Instant::now());
    }

    /// Sends the same messages to each destination, once Kafka has everything pushed so far. A
    /// consumer that reads them in one partition can then find all that came before in the others.
    pub async fn broadcast(&mut self, messages: Messages, to: impl Iterator<Item = Destination>) {
        self.settle().await;
        self.append(messages, to).await;
    }

    /// Sends the same messages to each destination, after everything pushed so far for it.
    pub async fn append(&mut self, messages: Messages, to: impl Iterator<Item = Destination>) {
        self.submit().await;
        let runs: Vec<_> = to.map(|destination| (destination, 0..messages.len())).collect();
        let cost = runs.len() * (messages.capacity_bytes() * COPIES + MESSAGE_OVERHEAD_BYTES);
        self.shared.room_for(cost).await;
        let _ = self.steps.send(Step::Encoded(Encoded {
            messages,
            items: 0,
            runs,
            lease: self.shared.budget.lease(cost),
        }));
    }

    /// Sends nothing more until everything pushed so far is acknowledged.
    pub async fn settle(&mut self) {
        self.submit().await;
        let _ = self.steps.send(Step::Settle);
    }

    /// Commits everything pushed since the last commit, together with `seal`.
    pub async fn commit(&mut self, seal: Seal) {
        self.submit().await;
        let _ = self.steps.send(Step::Commit(seal));
    }

    /// Confirms the barrier once everything pushed so far is acknowledged. With transactions, call
    /// it right after [`Self::commit`].
    pub async fn confirm(&mut self, barrier: Barrier) {
        self.submit().await;
        let _ = self.steps.send(Step::Confirm(barrier));
    }
}

impl<C: Cargo> Shared<C> {
    /// A cost that can never fit waits until only the spare buffers are left.
    async fn room_for(&self, cost: usize) {
        let most = self.budget.limit().saturating_sub(cost).max(self.spare_lease.bytes());
        self.budget.below(most + 1).await;
    }

    async fn encode(
        self: Arc<Self>,
        job: Vec<(Destination, Vec<C::Item>)>,
        mut lease: Lease,
    ) -> Result<Encoded> {
        let mut messages =
            self.spare.lock().expect("no panic under this lock").pop().unwrap_or_default();
        let mut runs = Vec::with_capacity(job.len());
        let items = job.iter().map(|(_, items)| items.len()).sum();
        for (destination, items) in job {
            let first = messages.len();
            self.cargo.encode(&items, &mut messages).await?;
            runs.push((destination, first..messages.len()));
        }
        lease.resize(messages.bytes() * COPIES + messages.len() * MESSAGE_OVERHEAD_BYTES);
        self.metrics.jobs_encoding.dec();
        Ok(Encoded { messages, items, runs, lease })
    }

    async fn send(
        &self,
        mut steps: mpsc::UnboundedReceiver<Step>,
        producer: &Producer,
        transactional: bool,
        awaited: &mpsc::UnboundedSender<Awaited>,
    ) -> Result<()> {
        let (mut must_begin, mut queued) = (transactional, HashMap::default());
        while let Some(step) = steps.recv().await {
            if !matches!(step, Step::Confirm(_) | Step::Settle) && std::mem::take(&mut must_begin) {
                producer.begin()?;
            }
            let next = match step {
                Step::Encoding(job) => {
                    let encoded = joined(job).await?;
                    self.metrics.jobs_unsent.dec();
                    self.send_encoded(producer, encoded, &mut queued, awaited).await?
                }
                Step::Encoded(encoded) => {
                    self.send_encoded(producer, encoded, &mut queued, awaited).await?
                }
                Step::Confirm(barrier) => Awaited::Barrier(barrier),
                Step::Settle => {
                    landed(awaited).await;
                    continue;
                }
                Step::Commit(Seal { topic, key, value }) => {
                    // The seal goes last: while it is undecided, it blocks its topic's readers.
                    landed(awaited).await;
                    let flight = Flight::new(1, self.budget.lease(value.len() * COPIES));
                    let (key, value) = (Some(key.as_bytes()), Some(&value[..]));
                    let message = spanfeed_codec::Message { key, value, headers: Vec::new() };
                    producer.send(&topic, 0, &message, &flight)?;
                    flight.landed().await;
                    producer.commit().await?;
                    must_begin = true;
                    continue;
                }
            };
            let _ = awaited.send(next);
        }
        Ok(())
    }

    /// librdkafka has one batch size for all topics, and never cuts a batch that is refused. So no
    /// more is `queued` for a partition of a narrow topic than would fit in one.
    async fn send_encoded(
        &self,
        producer: &Producer,
        encoded: Encoded,
        queued: &mut HashMap<Destination, usize>,
        awaited: &mpsc::UnboundedSender<Awaited>,
    ) -> Result<Awaited> {
        let Encoded { mut messages, items, runs, lease } = encoded;
        let (bytes, since) = (messages.bytes(), Instant::now());
        let wide = runs.iter().filter(|(to, _)| self.cargo.narrow_limit(to.topic).is_none());
        let flight = Flight::new(wide.map(|(_, run)| run.len()).sum(), lease);
        let (durations, mut before) = (self.metrics.send_duration.local(), Instant::now());
        for (to, run) in runs {
            let (topic, limit) = (self.cargo.topic(to.topic), self.cargo.narrow_limit(to.topic));
            for index in run {
                let message = messages.get(index);
                if let Some(limit) = limit {
                    if queued.get(&to).is_some_and(|bytes| bytes + message.size() > limit) {
                        landed(awaited).await;
                        queued.clear();
                        before = Instant::now();
                    }
                    *queued.entry(to).or_default() += message.size();
                    let alone = Flight::new(1, self.budget.lease(0));
                    producer.send(&topic, to.partition, &message, &alone)?;
                    let _ = awaited.send(Awaited::Message(alone));
                } else {
                    producer.send(&topic, to.partition, &message, &flight)?;
                }
                let now = Instant::now();
                durations.observe((now - std::mem::replace(&mut before, now)).as_secs_f64());
            }
        }
        let mut spare = self.spare.lock().expect("no panic under this lock");
        let held: usize = spare.iter().chain([&messages]).map(Messages::capacity_bytes).sum();
        if held <= self.spare_lease.bytes() && spare.len() < 64 {
            messages.clear();
            spare.push(messages);
        }
        Ok(Awaited::Flight { flight, items, bytes, since })
    }
}

/// Passes each thing only when all before it have passed, so no barrier is confirmed over a gap.
async fn acknowledge(mut queue: mpsc::UnboundedReceiver<Awaited>, sent: &Sent) {
    while let Some(awaited) = queue.recv().await {
        match awaited {
            Awaited::Flight { flight, items, bytes, since } => {
                flight.landed().await;
                sent.add(items, bytes, since.elapsed());
            }
            Awaited::Message(flight) => flight.landed().await,
            Awaited::Barrier(barrier) => barrier.confirm(),
            Awaited::Sender(waiting) => drop(waiting.send(())),
        }
    }
}

/// Waits until all that was sent is acknowledged.
async fn landed(awaited: &mpsc::UnboundedSender<Awaited>) {
    let (waiting, done) = oneshot::channel();
    let _ = awaited.send(Awaited::Sender(waiting));
    done.await.expect("the sender and the acknowledgements are dropped together");
}
