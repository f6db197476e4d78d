//! The sink: a producer, and a pipeline for what the feed carries.

use futures::future::{BoxFuture, try_join_all};
use spanfeed_codec::Encoder;
use spanfeed_codec::claim::Layout;
use spanfeed_core::{Progress, Result, Ts, Uri};
use spanfeed_sink::{Capabilities, Context, Inbox, Sink};

use crate::admin::Topic;
use crate::changes::{ChangeLoader, Changes};
use crate::claim::Store;
use crate::cluster::Cluster;
use crate::config::KafkaConfig;
use crate::intake::{Intake, Loader};
use crate::metrics::{ClaimMetrics, PipelineMetrics, ProducerMetrics};
use crate::opening::{Reached, reach};
use crate::pinned::{PartitionNum, PinnedTopics};
use crate::pipeline;
use crate::position::Place;
use crate::producer::Producer;
use crate::rows::{RowLoader, Rows, Topics};
use crate::settings::{Carries, Settings};

struct KafkaSink {
    settings: Settings,
    context: Context,
    producer: Producer,
    /// It is kept only if tables have topics of their own.
    cluster: Option<Cluster>,

    pinned: PinnedTopics,
    /// That of the URI, and how many of its partitions are used.
    topic: Topic,
    partitions: u32,
    claim_check: Option<(Store, Layout)>,
    /// For exactly-once: where the position is kept, and what it was.
    stored: Option<(Place, Option<Progress>)>,
}

/// Reaches the cluster, finds or creates the topic, and for exactly-once takes over from the
/// feed's last process. The URI's parameters win over `config`.
pub async fn open(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<Box<dyn Sink>> {
    let Reached { settings, cluster, topic, pinned, claim_check, place } =
        reach(uri, config, context).await?;
    let fence = context.writer.as_ref().map(|writer| &writer.fence);
    let new_producer =
        |writer| Producer::new(&cluster.connection, &settings, writer, fence, &topic);
    let writer = context.writer.as_ref().map(|writer| writer.id);
    let producer = new_producer(writer)?;
    let mut stored = None;
    if let Some((transactions, (place, position_topic))) = settings.transactions.as_ref().zip(place)
    {
        // A cluster's first transaction waits for the brokers to make a topic of their own.
        let patience = 3 * cluster.connection.request_timeout;
        let predecessors = context.writer.iter().flat_map(|writer| &writer.predecessors);
        let fence = async |&writer| new_producer(Some(writer))?.fence(patience).await;
        tokio::try_join!(producer.fence(patience), try_join_all(predecessors.map(fence)))?;
        let position = place.read(&cluster, &transactions.id, &context.span).await?;
        pinned.pin(&position_topic, PartitionNum::Exactly(1)).await?;
        stored = Some((place, position));
    }
    producer.prepare(&settings.topic).await;
    let partition_num = settings.partitions.map_or(PartitionNum::Unset, PartitionNum::Exactly);
    let partitions = pinned.pin(&topic, partition_num).await?;
    let context = context.clone();
    let has_topics = settings.routes_to_topics();
    Ok(Box::new(KafkaSink {
        cluster: has_topics.then_some(cluster),

        settings,
        context,
        producer,
        pinned,
        topic,
        partitions,
        claim_check,
        stored,
    }))
}

impl Sink for KafkaSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            whole_span: self.settings.resolved_messages,
            wants_added_tables: self.settings.routes_to_topics(),
            position: self.stored.as_ref().and_then(|(_, position)| position.clone()),
            ..Capabilities::default()
        }
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.write(inbox))
    }
}

impl KafkaSink {
    async fn write(mut self, inbox: Inbox) -> Result<()> {
        let (settings, partitions, message_bytes_max) =
            (&self.settings, self.partitions, self.topic.message_bytes_max());
        let (claim_check, metrics) =
            (self.claim_check.take(), ClaimMetrics::new(&self.context.metrics));
        let batch_changes_max = settings.batch_changes_max;
        match &settings.carries {
            &Carries::Changes(protocol) => {
                let batch_bytes_max = settings.batch_bytes_max.min(message_bytes_max);
                let encoder = Encoder {
                    protocol,
                    keyspace: self.context.keyspace,
                    batch_changes_max,
                    batch_bytes_max,
                    message_bytes_max: if claim_check.is_some() {
                        batch_bytes_max
                    } else {
                        message_bytes_max
                    },
                };
                let topic = settings.topic.as_str().into();
                let loader =
                    ChangeLoader { announced: settings.resolved_messages.then_some(Ts::ZERO) };
                self.carry(
                    Changes { topic, partitions, encoder, message_bytes_max, claim_check, metrics },
                    loader,
                    inbox,
                )
                .await
            }
            Carries::Rows(rows) => {
                let pinned = self.pinned.clone();
                let topics =
                    Topics::new(self.cluster.take(), pinned, settings, &self.topic, partitions);
                let (names, keys_only) = (topics.names(), rows.sends_keys_only);
                let cargo = Rows {
                    names,
                    batch_changes_max,
                    batch_bytes_max: settings.batch_bytes_max,
                    keys_only,
                    claim_check,
                    metrics,
                };
                let loader = RowLoader::new(rows, topics);
                self.carry(cargo, loader, inbox).await
            }
        }
    }

    async fn carry<L: Loader>(self, cargo: L::Cargo, loader: L, mut inbox: Inbox) -> Result<()> {
        let Self {
            settings,
            context: Context { span, budget, metrics, .. },
            producer,
            pinned,
            stored,
            ..
        } = self;
        producer.report_to(ProducerMetrics::new(&metrics));
        let (transactional, metrics) = (stored.is_some(), PipelineMetrics::new(&metrics));
        let (pipeline, work) =
            pipeline::start(cargo, &producer, transactional, settings.encoders, budget, metrics);
        let mut intake = Intake::new(pipeline, loader, span, stored);
        let result = tokio::select! {
            result = intake.run(&mut inbox) => result,
            result = work => result,
            error = pinned.replaced(&producer) => Err(error),
        };
        if transactional {
            producer.abort().await;
        }
        result
    }
}
