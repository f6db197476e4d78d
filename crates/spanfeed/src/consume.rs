//! `spanfeed consume`: applies a Kafka topic to a sink. It takes the flags of TiKV-CDC's consumer.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_core::sink::{self, Delivery, Sink};
use spanfeed_core::{Budget, Keyspace, Result, Span, Uri};
use spanfeed_sink_kafka::{Consumer, KafkaConfig};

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
    let ((outbox, inbox), needs) = (sink::channel(None), sink.needs());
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
    let zone = spanfeed_table::Zone::named(args.tz.as_deref().unwrap_or_default())?;
    let (upstream, destination) = (
        args.upstream_uri.parse()?,
        crate::tables::connect(args.downstream_uri.parse()?, &zone).await?,
    );
    let consumer =
        spanfeed_sink_kafka::RowConsumer::open(&upstream, &args.tls(), zone, args.wait_topic)
            .await?;
    warn_of_unknown(&upstream);
    tracing::info!(group = consumer.group(), "consumer started");
    // A group and a topic can each have 249 bytes, and the target keeps 255.
    let name = format!("{}/{}", consumer.group(), upstream.path());
    let id = format!(
        "consume-{:016x}",
        crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, name.as_bytes())
    );
    crate::tables::gather(&destination, id, &args.skip_ddl.ts, args.memory, async |gatherer| {
        consumer.run(gatherer).await
    })
    .await
}

impl Args {
    fn tls(&self) -> KafkaConfig {
        KafkaConfig::with_tls(self.ca.clone(), self.cert.clone(), self.key.clone())
    }
}

fn warn_of_unknown(upstream: &Uri) {
    for name in upstream.unknown() {
        tracing::warn!("the upstream URI's parameter {name:?} is unknown, and ignored");
    }
}

async fn open(args: &Args) -> Result<(Consumer, Box<dyn Sink>)> {
    let (upstream, downstream): (Uri, Uri) =
        (args.upstream_uri.parse()?, args.downstream_uri.parse()?);
    let mode = args.mode.into();
    let destination = Destination::connect(downstream, mode, KafkaConfig::default()).await?;
    let consumer = Consumer::open(&upstream, &args.tls(), mode, args.wait_topic).await?;
    warn_of_unknown(&upstream);
    let (id, keyspace) = (launch::new_feed_id(), Keyspace::raw(0).in_mode(mode));
    // Eager, because each key keeps its order, and partitions share none.
    let context = lone_context(&id, Span::all(), keyspace, Delivery::Eager, args.memory / 4);
    Ok((consumer, destination.open(&context).await?))
}
