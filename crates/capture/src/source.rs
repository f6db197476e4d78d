//! The keyspace that a feed reads.

use spanfeed_core::{Clock, Mode, Result, Span};
use spanfeed_tikv::{Client, Pd};

/// A keyspace of the source cluster, with that cluster's clock.
#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub clock: Clock,
}

impl Source {
    /// Refuses a `span` that the stores cannot capture safely.
    pub async fn open(pd: Pd, mode: Mode, keyspace: Option<&str>, span: &Span) -> Result<Self> {
        let source = Self::open_unchecked(pd, mode, keyspace).await?;
        source.client.check_capture(span).await?;
        Ok(source)
    }

    /// Whoever subscribes to a span of it must call [`Client::check_capture`] first.
    pub async fn open_unchecked(pd: Pd, mode: Mode, keyspace: Option<&str>) -> Result<Self> {
        let client = Client::open(pd, mode, keyspace).await;
        let client = client.map_err(|error| error.context("source"))?;
        let clock = client.pd().clock().await?;
        Ok(Self { client, clock })
    }
}
