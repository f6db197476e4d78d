//! What the commands need for `--mode table`.

pub mod file;
mod preflight;

use spanfeed_core::metrics::Metrics;
use spanfeed_core::sink::{self, Context, Delivery, Sink};
use spanfeed_core::{Budget, Error, Keyspace, Mode, Result, Uri};
use spanfeed_table::{Gatherer, Zone, keys};

pub use self::preflight::check;
use crate::sinks::Destination;
use crate::tap;

/// A target for rows that come from elsewhere than a feed. They lack what a Kafka format would need.
pub async fn connect(uri: Uri, zone: &Zone) -> Result<Destination> {
    if uri.scheme().starts_with("kafka") {
        return Err(uri.error("these rows can go only to mysql:// or blackhole://"));
    }
    let mut config = spanfeed_sink_kafka::KafkaConfig::default();
    config.tables =
        Some(spanfeed_sink_kafka::TableConfig { zone: zone.clone(), ..Default::default() });
    Destination::connect(uri, Mode::Table, config).await
}

/// Runs `work`, whose rows are sorted on their way to `destination`. `id` names them there for life.
pub async fn gather(
    destination: &Destination,
    id: String,
    memory_bytes: usize,
    work: impl AsyncFnOnce(Gatherer) -> Result<()>,
) -> Result<()> {
    let context = Context {
        metrics: Metrics::new(&id),
        feed_id: id,
        span: keys::all(),
        writer: None,
        keyspace: Keyspace::V1Txn,
        delivery: Delivery::Ordered,
        clock: None,
        budget: Budget::new(memory_bytes / 4),
    };
    let sink: Box<dyn Sink> = destination.open(&context).await?;
    let ((spill, _directory), (outbox, inbox)) = (tap::scratch(None)?, sink::channel(None));
    let (gatherer, sorting) = Gatherer::new(outbox, memory_bytes - memory_bytes / 4, spill);
    tokio::select! {
        // Either failure also stops the work, and they know why.
        biased;
        Err(error) = sink.run(inbox) => Err::<(), Error>(error),
        Err(error) = sorting => Err(error),
        outcome = work(gatherer) => outcome,
    }
}
