//! A keyspace of a cluster that has answered, and how to write to it.

use spanfeed_core::{Error, Fence, Result};
use spanfeed_sink::Options;
use spanfeed_tikv::{Client, Network, Pd, Tls, WriteOptions};

use crate::settings::Settings;

#[derive(Clone)]
pub(crate) struct Target {
    pub client: Client,
    pub options: WriteOptions,
    /// Requests in flight to one region.
    pub concurrency: usize,
    /// Source transactions are applied whole and in order. Always false for raw keys.
    pub atomic: bool,
    /// A feed runs from here back to the source.
    pub two_way: bool,
}

impl Target {
    /// Nothing is sent to it after `fence` closes.
    pub async fn connect(options: &Options, fence: Option<Fence>) -> Result<Self> {
        let settings = Settings::read(&options.uri, options.mode)?;
        let connect = async {
            let tls = Tls::load(settings.ca, settings.cert, settings.key)?;
            let pd = Pd::connect(settings.addresses, Network::fenced(tls, fence)).await?;
            Client::open(pd, options.mode, settings.keyspace).await
        };
        Ok(Self {
            client: connect.await.map_err(|error| error.context("target"))?,
            options: settings.write_options,
            concurrency: settings.concurrency,
            atomic: settings.atomic,
            two_way: settings.two_way,
        })
    }

    /// Writes to the source's own keys would come round again for ever.
    pub fn refuse_overlap(&self, source: &Client) -> Result<()> {
        let is_same_cluster = self.client.pd().cluster_id() == source.pd().cluster_id();
        if is_same_cluster && self.client.keyspace() == source.keyspace() {
            return Err(Error::invalid(
                "the target overlaps the source: it is the same keyspace of the same cluster",
            ));
        }
        Ok(())
    }
}
