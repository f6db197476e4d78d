//! `spanfeed consume`: applies a Kafka topic to a sink. It takes the flags of TiKV-CDC's consumer.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_core::{Budget, Keyspace, Result, Span, Ts, Uri};
use spanfeed_sink::{self as sink, Delivery, Sink};
use spanfeed_sink_kafka::{Consumer, ConsumerOptions, KafkaConfig, RowConsumer, Upstream};

use crate::args::{ModeArg, SkipDdlArgs, parse_memory};
use crate::sinks::{Destination, lone_context};
use crate::{launch, logging, signals};

#[derive(clap::Parser)]
pub struct Args {
    /// The topic to read: kafka://BROKER[,BROKER]/TOPIC[?consumer-group-id=NAME]
    #[arg(long, value_name = "URI")]
    upstream_uri: String,
    /// Where changes go, as for `run --sink-uri`
    #[arg(long, value_name = "URI")]
    downstream_uri: String,
    /// The mode of the feed that wrote the topic, and so of a TiKV target
    #[arg(long, value_enum, ignore_case = true, default_value = "raw")]
    mode: ModeArg,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// The authority that signed Kafka's certificates; turns TLS on
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Our certificate for Kafka
    #[arg(long, value_name = "FILE")]
    cert: Option<String>,
    /// The key of --cert
    #[arg(long, value_name = "FILE")]
    key: Option<String>,
    /// How long the topic may take to appear
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = spanfeed_core::parse_duration)]
    wait_topic: Duration,
    /// Where the group has no offset, start at the oldest record although Kafka has deleted earlier ones
    #[arg(long)]
    target_has_data: bool,
    /// Memory for changes on their way; the process needs up to 64 MiB more
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = parse_memory)]
    memory: usize,
    /// Append the log to this file [default: standard error]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "info")]
    log_level: logging::Level,
    /// The zone that the feed shows a table's TIMESTAMP values in [default: the machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
}

pub async fn execute(args: Args) -> Result<()> {
    match &args.log_file {
        Some(path) => logging::start_in_file(args.log_level, path)?,
        None => logging::start(args.log_level),
    }
    args.skip_ddl.check(args.mode.into())?;
    let stop = signals::stop_token();
    if matches!(args.mode, ModeArg::Table) {
        return stop.run_until_cancelled(apply_rows(&args)).await.unwrap_or(Ok(()));
    }
    let Some((consumer, sink)) = stop.run_until_cancelled(open(&args)).await.transpose()? else {
        return Ok(());
    };
    tracing::info!(group = consumer.group(), "consumer started");
    let ((outbox, inbox), needs) = (sink::channel(None), sink.capabilities());
    let budget = Budget::new(args.memory - args.memory / 4);
    tokio::select! {
        // A sink that fails also stops the consumer, and the sink knows why.
        biased;
        Err(error) = sink.run(inbox) => return Err(error),
        result = consumer.run(outbox, &needs, budget, stop.cancelled()) => result?,
    }
    tracing::info!("consumer stopped");
    Ok(())
}

async fn apply_rows(args: &Args) -> Result<()> {
    let zone = spanfeed_schema::Zone::named(args.tz.as_deref().unwrap_or_default())?;
    let upstream = args.upstream()?;
    let downstream: Uri = args.downstream_uri.parse()?;
    let destination = crate::tables::connect(downstream.clone(), &zone).await?;
    let options = args.options(&upstream, &downstream, &destination);
    let topic = upstream.topic().to_owned();
    let consumer = RowConsumer::open(upstream, options, zone).await?;
    tracing::info!(group = consumer.group(), "consumer started");
    let id = format!("consume-{}", digest(consumer.group(), &topic));
    // Kafka may have forgotten the group's offsets. The target would then skip the DDL that it has
    // run, and so rows from before a DROP or a TRUNCATE would come back for good.
    let last_ddl = match destination.mysql() {
        Some(server) => server.last_ddl(&id).await?,
        None => None,
    };
    let applied = Ts(last_ddl.unwrap_or_default().0.saturating_sub(1));
    crate::tables::gather(&destination, id, &args.skip_ddl.ts, args.memory, async |row_sorter| {
        consumer.run(row_sorter, applied).await
    })
    .await
}

impl Args {
    fn upstream(&self) -> Result<Upstream> {
        let tls = KafkaConfig::with_tls(self.ca.clone(), self.cert.clone(), self.key.clone());
        Upstream::read(&self.upstream_uri.parse()?, &tls, self.mode.into())
    }

    fn options(
        &self,
        upstream: &Upstream,
        downstream: &Uri,
        destination: &Destination,
    ) -> ConsumerOptions {
        // Two targets that shared a group would each get half of the keys.
        let target = target_name(downstream, destination);
        ConsumerOptions {
            wait_topic: self.wait_topic,
            default_group: format!("spanfeed-consume-{}", digest(&target, upstream.topic())),
            target_has_data: self.target_has_data,
        }
    }
}

/// Offsets are stored under a digest of this, so it must never change.
fn target_name(uri: &Uri, destination: &Destination) -> String {
    if let Some(target) = destination.tikv() {
        let client = &target.client;
        let keyspace = client.keyspace();
        return format!("tikv/{}/{}/{}", client.pd().cluster_id(), keyspace.mode(), keyspace.id());
    }
    let mut hosts = uri.hosts().to_vec();
    hosts.sort();
    format!("{}/{}", hosts.join(","), uri.path())
}

/// A short name for the two, which may each have 249 bytes. This is a stored format.
fn digest(owner: &str, topic: &str) -> String {
    let name = format!("{owner}/{topic}");
    format!("{:016x}", crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, name.as_bytes()))
}

async fn open(args: &Args) -> Result<(Consumer, Box<dyn Sink>)> {
    let upstream = args.upstream()?;
    let downstream: Uri = args.downstream_uri.parse()?;
    let mode = args.mode.into();
    let destination =
        Destination::connect(downstream.clone(), mode, KafkaConfig::default()).await?;
    let options = args.options(&upstream, &downstream, &destination);
    let consumer = Consumer::open(upstream, options).await?;
    let (id, keyspace) = (launch::new_feed_id(), Keyspace::raw(0).in_mode(mode));
    // Eager, because each key keeps its order, and partitions share none.
    let context = lone_context(&id, Span::all(), keyspace, Delivery::Eager, args.memory / 4);
    Ok((consumer, destination.open(&context).await?))
}
