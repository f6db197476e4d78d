//! `tikv://` URIs.

use std::path::Path;
use std::time::Duration;

use spanfeed_core::sink::{Context, Sink};
use spanfeed_core::{Fence, Result, Uri};
use spanfeed_tikv::{Client, Network, Pd, Tls, WriteOptions};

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
}

impl Target {
    /// Nothing is sent to it after `fence` closes.
    pub async fn connect(uri: &Uri, fence: Option<Fence>) -> Result<Self> {
        let concurrency =
            uri.number("concurrency", 1..=4096)?.unwrap_or(CONCURRENCY_DEFAULT) as usize;
        let options = WriteOptions {
            for_cas: uri.flag("for-cas")?.unwrap_or(false),
            execution_limit: uri.duration("write-timeout")?.unwrap_or(WRITE_TIMEOUT_DEFAULT),
        };
        let (addresses, keyspace) = (uri.addresses()?, uri.get("keyspace"));
        let path = |name| uri.get(name).map(Path::new);
        let connect = async {
            let tls = Tls::load(path("ca-path"), path("cert-path"), path("key-path"))?;
            Client::open(Pd::connect(addresses, Network::fenced(tls, fence)).await?, keyspace).await
        };
        Ok(Self {
            client: connect.await.map_err(|error| error.context("target"))?,
            options,
            concurrency,
        })
    }

    /// Whether writes here would land in `source`'s own keys, and come round again for ever.
    pub fn overlaps(&self, source: &Client) -> bool {
        self.client.pd().cluster_id() == source.pd().cluster_id()
            && self.client.keyspace() == source.keyspace()
    }

    pub async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        let clock = match &context.clock {
            Some(clock) => clock.clone(),
            None => self.client.pd().clock().await?,
        };
        Ok(Box::new(Writer::new(self.clone(), clock, context)))
    }
}
