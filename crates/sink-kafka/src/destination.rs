//! A topic, and the topics of its feed's tables.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Progress, Result, Uri};
use spanfeed_sink::{Context, Destination, Schemas, Sink, SourceCluster, Store};

use crate::config::KafkaConfig;
use crate::{opening, sink};

pub struct KafkaDestination {
    pub uri: Uri,
    pub config: KafkaConfig,
}

#[async_trait]
impl Destination for KafkaDestination {
    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    async fn id(&self) -> Result<Option<String>> {
        let id = opening::cluster_id(&self.uri, &self.config).await?;
        Ok(Some(format!("cluster {id}")))
    }

    fn check_tables(&self, tables: &mut Schemas<'_>) -> Result<()> {
        self.config.check_tables(&self.uri, tables.map(|table| table.map(Arc::unwrap_or_clone)))
    }

    fn store(&self) -> Store<'_> {
        Store::None
    }

    async fn probe(&self, context: &Context) -> Result<Option<Progress>> {
        opening::probe(&self.uri, &self.config, context).await
    }

    /// A cluster gave itself an id when it was formatted.
    async fn bind(&self, _: &mut Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        sink::open(&self.uri, &self.config, context).await
    }
}
