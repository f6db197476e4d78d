//! A topic, and the topics of its feed's tables.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Progress, Result, retry};
use spanfeed_sink::{Context, Destination, Schemas, Sink, SourceCluster, Store};

use crate::client::{BACKOFF, Client};
use crate::settings::Settings;
use crate::{pinned, transport};

pub struct PulsarDestination {
    pub settings: Arc<Settings>,
}

#[async_trait]
impl Destination for PulsarDestination {
    fn check_local_files(&self) -> Result<()> {
        let Settings { driver, login, tls, .. } = &*self.settings;
        driver.claim_check()?;
        if let Some(tls) = tls {
            tls.connector()?;
        }
        login.check_files()
    }

    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    /// Pulsar's binary protocol tells no id of a cluster or of a topic.
    async fn id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn check_tables(&self, tables: &mut Schemas<'_>) -> Result<()> {
        self.settings.driver.check_tables(self.settings.topic.as_str(), tables)
    }

    fn store(&self) -> Store<'_> {
        Store::None
    }

    async fn probe(&self, context: &Context) -> Result<Option<Progress>> {
        let Settings { driver, topic, operation_timeout, .. } = &*self.settings;
        driver.reach(false).await?;
        let client = Client::connect(self.settings.clone(), None).await?;
        let open = || pinned::open(&client, &*context.pins, topic);
        let opened = retry(BACKOFF, *operation_timeout, open, |_| {}).await;
        opened.map_err(|error| error.context(format_args!("topic {topic}")))?;
        Ok(None)
    }

    async fn bind(&self, _: &mut Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(transport::open(&self.settings, context).await?))
    }
}
