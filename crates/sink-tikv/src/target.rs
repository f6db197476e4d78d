//! `tikv://` URIs.

use std::path::Path;
use std::time::Duration;

use spanfeed_core::{Fence, Mode, Result, Span, Uri};
use spanfeed_sink::{Context, Sink};
use spanfeed_tikv::{Client, Network, Pd, Tls, WriteOptions};

use crate::txn::{self, Applied, TxnWriter};
use crate::writer::Writer;

const CONCURRENCY_DEFAULT: u64 = 4;
const WRITE_TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);

/// A keyspace of a cluster that has answered, and how to write to it.
#[derive(Clone)]
pub struct Target {
    pub client: Client,
    pub(crate) options: WriteOptions,
    /// Requests in flight to one region.
    pub(crate) concurrency: usize,
    /// Source transactions are applied whole and in order. Always false for raw keys.
    pub atomic: bool,
    /// A feed runs from here back to the source.
    pub two_way: bool,
}

impl Target {
    /// Nothing is sent to it after `fence` closes.
    pub async fn connect(uri: &Uri, mode: Mode, fence: Option<Fence>) -> Result<Self> {
        let (options, concurrency, atomic, two_way) = read_settings(uri, mode)?;
        let (addresses, keyspace) = (uri.addresses()?, uri.get("keyspace"));
        let path = |name| uri.get(name).map(Path::new);
        let connect = async {
            let tls = Tls::load(path("ca-path"), path("cert-path"), path("key-path"))?;
            Client::open(Pd::connect(addresses, Network::fenced(tls, fence)).await?, mode, keyspace)
                .await
        };
        Ok(Self {
            client: connect.await.map_err(|error| error.context("target"))?,
            options,
            concurrency,
            atomic,
            two_way,
        })
    }

    /// Checks the URI's syntax alone. Afterwards `uri` knows every parameter of the sink.
    pub fn check(uri: &Uri, mode: Mode) -> Result<()> {
        for name in ["keyspace", "ca-path", "cert-path", "key-path"] {
            uri.get(name);
        }
        read_settings(uri, mode).and(uri.addresses()).map(drop)
    }

    /// Whether a feed to `uri` keeps whole transactions, and so must stay one span.
    pub fn is_atomic(uri: &Uri, mode: Mode) -> Result<bool> {
        let asked = uri.get("transaction-atomicity").map(str::to_ascii_lowercase);
        match (asked.as_deref(), mode) {
            (Some("none"), _) | (None, Mode::Raw) => Ok(false),
            (Some("all") | None, Mode::Txn | Mode::Table) => Ok(true),
            (Some("all"), Mode::Raw) => {
                Err(uri.error("transaction-atomicity=all needs --mode txn"))
            }
            (Some(_), _) => Err(uri.error("transaction-atomicity must be all or none")),
        }
    }

    /// The snapshots of `span` that the target's newest applied-ts record pairs.
    pub async fn applied(&self, span: &Span) -> Result<Option<Applied>> {
        txn::applied(&self.client, span).await.map_err(|error| error.context("target"))
    }

    /// Whether writes here would land in `source`'s own keys, and come round again for ever.
    pub fn overlaps(&self, source: &Client) -> bool {
        self.client.pd().cluster_id() == source.pd().cluster_id()
            && self.client.keyspace() == source.keyspace()
    }

    pub async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        if self.client.keyspace().mode() == Mode::Txn {
            let writer = TxnWriter::open(self.clone(), context).await;
            return Ok(Box::new(writer.map_err(|error| error.context("target"))?));
        }
        let clock = match &context.clock {
            Some(clock) => clock.clone(),
            None => self.client.pd().clock().await?,
        };
        Ok(Box::new(Writer::new(self.clone(), clock, context)))
    }
}

/// The options, the concurrency, and whether the feed is atomic and two-way.
fn read_settings(uri: &Uri, mode: Mode) -> Result<(WriteOptions, usize, bool, bool)> {
    let concurrency = uri.number("concurrency", 1..=4096)?.unwrap_or(CONCURRENCY_DEFAULT) as usize;
    let options = WriteOptions {
        for_cas: uri.flag("for-cas")?.unwrap_or(false),
        execution_limit: uri.duration("write-timeout")?.unwrap_or(WRITE_TIMEOUT_DEFAULT),
    };
    let (atomic, two_way) = (Target::is_atomic(uri, mode)?, uri.flag("two-way")?.unwrap_or(false));
    if two_way && mode == Mode::Raw {
        return Err(uri.error(
            "two-way needs --mode txn: a raw write carries no mark, so it would echo for ever",
        ));
    }
    Ok((options, concurrency, atomic, two_way))
}
