//! A topic, and the topics of its feed's tables.

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Progress, Result};
use spanfeed_sink::{Context, Destination, Schemas, Sink, SourceCluster, Store};

use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::reach::reach;
use crate::settings::Settings;
use crate::transport;

pub struct KafkaDestination {
    pub settings: Settings,
}

#[async_trait]
impl Destination for KafkaDestination {
    fn check_local_files(&self) -> Result<()> {
        self.settings.driver.claim_check()?;
        Ok(())
    }

    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    async fn id(&self) -> Result<Option<String>> {
        let Settings { uri, config, topic, .. } = &self.settings;
        let cluster = Cluster::reach(Connection::read(uri, config, "spanfeed")?, topic).await?;
        Ok(Some(format!("cluster {}", cluster.id().await)))
    }

    fn check_tables(&self, tables: &mut Schemas<'_>) -> Result<()> {
        self.settings.driver.check_tables(&self.settings.topic, tables)
    }

    fn store(&self) -> Store<'_> {
        Store::None
    }

    /// It fences nobody, so a live writer may take the position further.
    async fn probe(&self, context: &Context) -> Result<Option<Progress>> {
        let reached = reach(&self.settings, context, false).await?;
        match &reached.positions {
            Some((store, _)) => store.read(&reached.cluster, &context.span).await,
            None => Ok(None),
        }
    }

    /// A cluster gave itself an id when it was formatted.
    async fn bind(&self, _: &mut Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(transport::open(&self.settings, context).await?))
    }
}
