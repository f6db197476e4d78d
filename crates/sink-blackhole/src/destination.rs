//! What a feed asks of its target before it writes.

use async_trait::async_trait;
use spanfeed_core::{Progress, Result, identity};
use spanfeed_sink::{Context, Destination, Schemas, Sink, SourceCluster, Store};

use crate::settings::Settings;
use crate::sink::BlackholeSink;

pub(crate) struct BlackholeDestination {
    pub settings: Settings,
}

#[async_trait]
impl Destination for BlackholeDestination {
    fn check_local_files(&self) -> Result<()> {
        Ok(())
    }

    /// Nothing comes out of it, so no change can go round in a circle.
    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    /// Without an id, a target is known by its address.
    async fn id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// A table that the format cannot carry stops the feed at its first row, and no data is at stake.
    fn check_tables(&self, _: &mut Schemas<'_>) -> Result<()> {
        Ok(())
    }

    /// It holds nothing that a copy could overwrite or `verify` could read.
    fn store(&self) -> Store<'_> {
        Store::None
    }

    /// It keeps no position, so the feed's own checkpoint counts.
    async fn probe(&self, _: &Context) -> Result<Option<Progress>> {
        Ok(None)
    }

    async fn bind(&self, _: &mut identity::Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(BlackholeSink::new(&self.settings, context)))
    }
}
