//! Applies a topic to a sink.

use std::time::Duration;

use futures::FutureExt;
use spanfeed_capture::new_feed_id;
use spanfeed_core::{Budget, Keyspace, Mode, Result, Span, Ts, Uri};
use spanfeed_feed::{FeedSpec, check_skipped_ddl};
use spanfeed_schema::{Ddl, ImageRef, RowId, TableSchema};
use spanfeed_sink::{
    self as sink, Connectors, ConsumerOptions, Context, Delivery, Destination, KeyConsumer,
    Receipt, RowCollector, Sink, TlsFiles, Topic,
};
use spanfeed_tidb::RowSorter;
use tokio_util::sync::CancellationToken;

use crate::downstream;

pub struct ConsumeOptions {
    pub upstream_uri: Uri,
    pub downstream_uri: Uri,
    /// That of the feed that wrote the topic.
    pub mode: Mode,
    pub skipped_ddl_ts: Vec<u64>,
    /// This, `cert` and `key` are files for TLS to the brokers.
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    /// How long the topic may take to appear.
    pub wait_topic: Duration,
    /// A group with no offset may start although the topic's first records are gone.
    pub target_has_data: bool,
    pub memory_bytes: usize,
    /// The zone that the feed shows a table's TIMESTAMP values in.
    pub zone: Option<String>,
}

struct SortingCollector(RowSorter);

/// Runs until `stop` is cancelled.
pub async fn consume(
    connectors: &Connectors,
    options: &ConsumeOptions,
    stop: CancellationToken,
) -> Result<()> {
    check_skipped_ddl(options.mode, &options.skipped_ddl_ts)?;
    let tls =
        TlsFiles { ca: options.ca.clone(), cert: options.cert.clone(), key: options.key.clone() };
    let reader = connectors.find_topic_reader(&options.upstream_uri)?;
    let topic = reader.topic(&options.upstream_uri, &tls, options.mode)?;
    let uri = options.downstream_uri.clone();
    let spec = downstream::spec(connectors, uri, options.mode, options.zone.as_deref())?;
    if options.mode == Mode::Table {
        return stop.run_until_cancelled(apply_rows(topic, &spec, options)).await.unwrap_or(Ok(()));
    }
    let opened = stop.run_until_cancelled(open(topic, &spec, options)).await;
    let Some((consumer, sink)) = opened.transpose()? else { return Ok(()) };
    tracing::info!(group = consumer.group(), "consumer started");
    let (outbox, inbox) = sink::channel(None);
    let capabilities = sink.capabilities();
    let budget = Budget::new(options.memory_bytes - options.memory_bytes / 4);
    let stopped = stop.cancelled_owned().boxed_local();
    tokio::select! {
        // A sink that fails also stops the consumer, and the sink knows why.
        biased;
        Err(error) = sink.run(inbox) => return Err(error),
        result = consumer.run(outbox, &capabilities, budget, stopped) => result?,
    }
    tracing::info!("consumer stopped");
    Ok(())
}

async fn open(
    topic: Box<dyn Topic>,
    spec: &FeedSpec,
    options: &ConsumeOptions,
) -> Result<(Box<dyn KeyConsumer>, Box<dyn Sink>)> {
    let destination = spec.connect(None).await?;
    let group = group_options(topic.name(), spec, &*destination, options);
    let consumer = topic.open_keys(group).await?;
    let keyspace = Keyspace::raw(0).in_mode(options.mode);
    let budget_bytes = options.memory_bytes / 4;
    // Eager, because each key keeps its order, and partitions share none.
    let context =
        Context::standalone(&new_feed_id(), Span::all(), keyspace, Delivery::Eager, budget_bytes);
    Ok((consumer, destination.open(&context).await?))
}

async fn apply_rows(
    topic: Box<dyn Topic>,
    spec: &FeedSpec,
    options: &ConsumeOptions,
) -> Result<()> {
    let destination = spec.connect(None).await?;
    let group = group_options(topic.name(), spec, &*destination, options);
    let topic_name = topic.name().to_owned();
    let consumer = topic.open_rows(group, spec.options.zone.clone()).await?;
    tracing::info!(group = consumer.group(), "consumer started");
    let id = format!("consume-{}", digest(consumer.group(), &topic_name));
    // The brokers may have forgotten the group's offsets. The target would then skip the DDL that it has
    // run, and so rows from before a DROP or a TRUNCATE would come back for good.
    let floor_ts = match destination.store().tables() {
        Some(tables) => tables.replay_floor(&id).await?,
        None => None,
    };
    let applied = Ts(floor_ts.unwrap_or_default().0.saturating_sub(1));
    let skipped_ts = &options.skipped_ddl_ts;
    downstream::write_sorted(
        &*destination,
        id,
        skipped_ts,
        options.memory_bytes,
        async |row_sorter| consumer.run(&mut SortingCollector(row_sorter), applied).await,
    )
    .await
}

fn group_options(
    topic_name: &str,
    spec: &FeedSpec,
    destination: &dyn Destination,
    options: &ConsumeOptions,
) -> ConsumerOptions {
    // Two targets that shared a group would each get half of the keys.
    let target = target_name(spec, destination);
    ConsumerOptions {
        wait_topic: options.wait_topic,
        default_group: format!("spanfeed-consume-{}", digest(&target, topic_name)),
        target_has_data: options.target_has_data,
    }
}

/// Offsets are stored under a digest of this, so it must never change.
fn target_name(spec: &FeedSpec, destination: &dyn Destination) -> String {
    if let Some(keys) = destination.store().keys() {
        let name = &spec.target.name;
        let cluster_id = keys.client().pd().cluster_id();
        let keyspace = keys.client().keyspace();
        return format!("{name}/{cluster_id}/{}/{}", keyspace.mode(), keyspace.id());
    }
    let uri = &spec.options.uri;
    let mut hosts = uri.hosts().to_vec();
    hosts.sort();
    format!("{}/{}", hosts.join(","), uri.path())
}

/// A short name for the two, which may each have 249 bytes. This is a stored format.
fn digest(owner: &str, topic: &str) -> String {
    let name = format!("{owner}/{topic}");
    format!("{:016x}", crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, name.as_bytes()))
}

impl RowCollector for SortingCollector {
    fn budget(&self) -> &Budget {
        self.0.budget()
    }

    fn add_row(
        &mut self,
        table: &TableSchema,
        id: Option<RowId>,
        ts: Ts,
        old: ImageRef<'_>,
        new: ImageRef<'_>,
    ) {
        self.0.add_row(table, id, ts, old, new);
    }

    fn add_ddl(&mut self, ts: Ts, ddl: Ddl) {
        self.0.add_ddl(ts, ddl);
    }

    fn release(&mut self, through: Ts) -> Receipt {
        self.0.release(through)
    }
}
