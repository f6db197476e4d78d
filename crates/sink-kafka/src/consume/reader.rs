//! From an upstream URI to the consumer of its keys or rows.

use async_trait::async_trait;
use spanfeed_core::{Mode, Result, Uri};
use spanfeed_schema::Zone;
use spanfeed_sink::{ConsumerOptions, KeyConsumer, RowConsumer, TlsFiles, Topic, TopicReader};

use super::keys::KafkaKeyConsumer;
use super::rows::KafkaRowConsumer;
use super::upstream::Upstream;
use crate::config::KafkaConfig;

pub struct KafkaReader;

impl TopicReader for KafkaReader {
    fn topic(&self, uri: &Uri, tls: &TlsFiles, mode: Mode) -> Result<Box<dyn Topic>> {
        Ok(Box::new(Upstream::read(uri, &KafkaConfig::with_tls(tls), mode)?))
    }
}

#[async_trait(?Send)]
impl Topic for Upstream {
    fn name(&self) -> &str {
        self.topic()
    }

    async fn open_keys(self: Box<Self>, options: ConsumerOptions) -> Result<Box<dyn KeyConsumer>> {
        Ok(Box::new(KafkaKeyConsumer::open(*self, options).await?))
    }

    async fn open_rows(
        self: Box<Self>,
        options: ConsumerOptions,
        zone: Zone,
    ) -> Result<Box<dyn RowConsumer>> {
        Ok(Box::new(KafkaRowConsumer::open(*self, options, zone).await?))
    }
}
