//! What the commands need for `--mode table`.

mod choice;
pub mod file;
mod preflight;

use spanfeed_core::{Error, Keyspace, Mode, Result, Uri};
use spanfeed_schema::Zone;
use spanfeed_sink::{self as sink, Delivery};
use spanfeed_tidb::{RowSorter, keys};

pub use self::preflight::check;
use crate::sinks::{Destination, Scheme, lone_context, skip_ddl};
use crate::tap;

/// A target for rows that come from elsewhere than a feed. They lack what a Kafka format would need.
pub async fn connect(uri: Uri, zone: &Zone) -> Result<Destination> {
    if Scheme::of(&uri) == Scheme::Kafka {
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
    skipped_ddl_ts: &[u64],
    memory_bytes: usize,
    work: impl AsyncFnOnce(RowSorter) -> Result<()>,
) -> Result<()> {
    let context =
        lone_context(&id, keys::all(), Keyspace::V1Txn, Delivery::Ordered, memory_bytes / 4);
    let sink = skip_ddl(destination.open(&context).await?, skipped_ddl_ts);
    let ((spill, _directory), (outbox, inbox)) = (tap::scratch(None)?, sink::channel(None));
    let (row_sorter, sorting) = RowSorter::new(outbox, memory_bytes - memory_bytes / 4, spill);
    tokio::select! {
        // Either failure also stops the work, and they know why.
        biased;
        Err(error) = sink.run(inbox) => Err::<(), Error>(error),
        Err(error) = sorting => Err(error),
        outcome = work(row_sorter) => outcome,
    }
}
