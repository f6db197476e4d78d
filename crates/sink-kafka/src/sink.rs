//! The sink: from a feed's inputs to a pipeline's steps.

use std::time::{Duration, Instant};

use futures::future::{BoxFuture, try_join_all};
use spanfeed_codec::claim::Layout;
use spanfeed_codec::{Encoder, Messages};
use spanfeed_core::sink::{Barrier, Context, Inbox, Input, Needs, Sink};
use spanfeed_core::{Change, Progress, Result, Span, Ts, Uri};

use crate::KafkaConfig;
use crate::changes::Changes;
use crate::claim::Store;
use crate::metrics::{ClaimMetrics, PipelineMetrics, ProducerMetrics};
use crate::opening::{Reached, reach};
use crate::pipeline::{self, Pipeline};
use crate::position::Place;
use crate::producer::Producer;
use crate::settings::Settings;

/// What a batch of records takes beyond its one message, with room to spare.
const BATCH_FRAMING_BYTES: usize = 128;
/// A transaction is cut at the first chance after either of these.
const TRANSACTION_BYTES: usize = 16 << 20;
const TRANSACTION_AGE: Duration = Duration::from_millis(500);

struct KafkaSink {
    settings: Settings,
    context: Context,
    producer: Producer,
    partitions: u32,
    message_bytes_max: usize,
    claim_check: Option<(Store, Layout)>,
    /// For exactly-once: where the position is kept, and what it was.
    stored: Option<(Place, Option<Progress>)>,
}

/// Feeds a pipeline from an inbox.
struct Intake {
    pipeline: Pipeline<Changes>,
    /// The last resolved ts sent, if they are sent at all.
    announced: Option<Ts>,
    transaction: Option<Transaction>,
}

/// The open transaction of an exactly-once feed.
struct Transaction {
    place: Place,
    /// What Kafka will hold once all earlier transactions are committed.
    position: Progress,
    /// The span last begun, and how far this transaction takes it.
    span: Span,
    through: Ts,
    bytes: usize,
    /// When it got its first change or barrier.
    since: Option<Instant>,
    barriers: Vec<Barrier>,
}

/// Reaches the cluster, finds or creates the topic, and for exactly-once takes over from the
/// feed's last process. The URI's parameters win over `settings`.
pub async fn open(uri: &Uri, settings: &KafkaConfig, context: &Context) -> Result<Box<dyn Sink>> {
    let Reached { settings, cluster, topic, partitions, claim_check, place } =
        reach(uri, settings, context).await?;
    let fence = context.writer.as_ref().map(|writer| &writer.fence);
    let new_producer =
        |writer| Producer::new(&cluster.connection, &settings, writer, fence, topic.bytes_max());
    let writer = context.writer.as_ref().map(|writer| writer.id);
    let producer = new_producer(writer)?;
    let mut stored = None;
    if let Some((transactions, place)) = settings.transactions.as_ref().zip(place) {
        // A cluster's first transaction waits for the brokers to make a topic of their own.
        let patience = 3 * cluster.connection.request_timeout;
        let predecessors = context.writer.iter().flat_map(|writer| &writer.predecessors);
        let fence = async |&writer| new_producer(Some(writer))?.fence(patience).await;
        tokio::try_join!(producer.fence(patience), try_join_all(predecessors.map(fence)))?;
        let position = place.read(&cluster, &transactions.id, &context.span).await?;
        stored = Some((place, position));
    }
    producer.prepare(&settings.topic).await;
    let message_bytes_max =
        topic.bytes_max().min(1_000_000_000).saturating_sub(BATCH_FRAMING_BYTES);
    let context = context.clone();
    Ok(Box::new(KafkaSink {
        settings,
        context,
        producer,
        partitions,
        message_bytes_max,
        claim_check,
        stored,
    }))
}

impl Sink for KafkaSink {
    fn needs(&self) -> Needs {
        Needs {
            whole_span: self.settings.resolved_messages,
            position: self.stored.as_ref().and_then(|(_, position)| position.clone()),
            ..Needs::default()
        }
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.write(inbox))
    }
}

impl KafkaSink {
    async fn write(self, mut inbox: Inbox) -> Result<()> {
        let Self {
            settings,
            context,
            producer,
            partitions,
            message_bytes_max,
            claim_check,
            stored,
        } = self;
        let Context { span, keyspace, budget, metrics, .. } = context;
        let batch_bytes_max = settings.batch_bytes_max.min(message_bytes_max);
        let encoder = Encoder {
            protocol: settings.protocol,
            keyspace,
            batch_changes_max: settings.batch_changes_max,
            batch_bytes_max,
            message_bytes_max: if claim_check.is_some() {
                batch_bytes_max
            } else {
                message_bytes_max
            },
        };
        let (topic, claims) = (settings.topic, ClaimMetrics::new(&metrics));
        let changes =
            Changes { topic, partitions, encoder, message_bytes_max, claim_check, metrics: claims };
        producer.report_to(ProducerMetrics::new(&metrics));
        let (transactional, metrics) = (stored.is_some(), PipelineMetrics::new(&metrics));
        let (pipeline, work) =
            pipeline::start(changes, &producer, transactional, settings.encoders, budget, metrics);
        let transaction = stored.map(|(place, position)| Transaction {
            place,
            position: position.unwrap_or_else(|| Progress::new(span.clone(), Ts::ZERO)),
            span,
            through: Ts::ZERO,
            bytes: 0,
            since: None,
            barriers: Vec::new(),
        });
        let announced = settings.resolved_messages.then_some(Ts::ZERO);
        let mut intake = Intake { pipeline, announced, transaction };
        let result = tokio::select! {
            () = intake.run(&mut inbox) => Ok(()),
            result = work => result,
        };
        if transactional {
            producer.abort().await;
        }
        result
    }
}

impl Intake {
    /// Takes what is queued and never waits for more: a batch is only as large as the backlog.
    async fn run(&mut self, inbox: &mut Inbox) {
        while let Some(first) = inbox.recv().await {
            let (mut next, mut at_barrier) = (Some(first), false);
            while let Some(input) = next {
                at_barrier = matches!(input, Input::Barrier(_));
                match input {
                    Input::Begin(span) => self.begin(span).await,
                    Input::Changes(changes) => self.take(changes).await,
                    Input::Barrier(barrier) => self.pass(barrier).await,
                }
                next = inbox.try_recv();
            }
            if at_barrier {
                self.cut().await;
            }
            self.pipeline.submit().await;
        }
    }

    async fn begin(&mut self, span: Span) {
        // No timestamp is parted by a `Begin`, so what came before it is whole.
        self.cut().await;
        if let Some(transaction) = &mut self.transaction {
            (transaction.span, transaction.through) = (span, Ts::ZERO);
        }
    }

    async fn take(&mut self, changes: Vec<Change>) {
        let mut due = self.transaction.as_ref().is_some_and(Transaction::is_due);
        for change in changes {
            if let Some(transaction) = &self.transaction {
                if transaction.position.at(change.key()).is_some_and(|stored| change.ts() <= stored)
                {
                    continue;
                }
                if (due || transaction.bytes >= TRANSACTION_BYTES)
                    && change.ts() > transaction.through
                {
                    self.cut().await;
                    due = false;
                }
            }
            if let Some(transaction) = &mut self.transaction {
                transaction.extend(change.ts(), change.size());
            }
            if self.pipeline.push(change) {
                self.pipeline.submit().await;
            }
        }
    }

    async fn pass(&mut self, barrier: Barrier) {
        if let Some(announced) = self.announced.as_mut().filter(|last| **last < barrier.resolved) {
            *announced = barrier.resolved;
            let (changes, mut messages) = (self.pipeline.cargo(), Messages::default());
            changes.encoder.encode_resolved(barrier.resolved, &mut messages);
            let destinations = changes.destinations();
            self.pipeline.broadcast(messages, destinations).await;
        }
        let Some(transaction) = &mut self.transaction else {
            return self.pipeline.confirm(barrier).await;
        };
        // Barriers that queue up share a commit.
        transaction.extend(barrier.through, 0);
        transaction.barriers.push(barrier);
        if transaction.is_due() {
            self.cut().await;
        }
    }

    /// Commits the open transaction, if any. Every change up to its `through` must be in it.
    async fn cut(&mut self) {
        let Some(transaction) = &mut self.transaction else { return };
        if transaction.since.take().is_none() {
            return;
        }
        transaction.bytes = 0;
        transaction.position.forward(&transaction.span, transaction.through);
        self.pipeline.commit(transaction.place.seal(&transaction.position)).await;
        for barrier in std::mem::take(&mut transaction.barriers) {
            self.pipeline.confirm(barrier).await;
        }
    }
}

impl Transaction {
    #[inline]
    fn extend(&mut self, through: Ts, bytes: usize) {
        self.since.get_or_insert_with(Instant::now);
        self.through = self.through.max(through);
        self.bytes += bytes;
    }

    fn is_due(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= TRANSACTION_AGE)
    }
}
