//! `redo://`: a feed that writes its redo log, and to no sink after it.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::{Fence, Pins, Progress, Result, Uri, identity};
use spanfeed_sink::check::{FeedInfo, Report};
use spanfeed_sink::{
    Connector, Context, Credential, Delivery, Destination, Guarantees, Options, Properties,
    Schemas, Sink, SourceCluster, Store, TargetKind, TopicReader,
};

use crate::config::{Config, Settings};

/// Any feed can have a log, so it is the feed that probes, checks and opens it.
pub struct RedoConnector;

struct RedoDestination {
    uri: Uri,
}

#[async_trait]
impl Connector for RedoConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["redo"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[Credential::StorageUri("storage")]
    }

    fn properties(&self, options: &Options) -> Properties {
        Properties {
            kind: TargetKind::RedoLog,
            target: target(options),
            directory_hosts: Vec::new(),
            supports_mode: true,
            raw_delivery: Delivery::Eager,
            needs_single_span: false,
            keeps_updates: false,
            shares_destination: false,
            opts: &[],
            error_code: "ErrTiKVInvalidConfig",
        }
    }

    /// Its parameters are its storage's.
    fn validate(&self, options: &Options, _: Delivery) -> Result<Guarantees> {
        settings(options)?;
        Ok(Guarantees::AT_LEAST_ONCE)
    }

    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(RedoDestination { uri: options.uri.clone() }))
    }

    async fn check(
        &self,
        options: &Options,
        _: &FeedInfo<'_>,
        _: &Report,
    ) -> Option<Arc<dyn Destination>> {
        Some(Arc::new(RedoDestination { uri: options.uri.clone() }))
    }

    async fn accept_new_target(&self, _: &dyn Pins) -> Result<()> {
        Ok(())
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        None
    }
}

#[async_trait]
impl Destination for RedoDestination {
    fn check_local_files(&self) -> Result<()> {
        Ok(())
    }

    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    async fn id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn check_tables(&self, _: &mut Schemas<'_>) -> Result<()> {
        Ok(())
    }

    /// Each feed has a folder of its own.
    fn store(&self) -> Store<'_> {
        Store::None
    }

    async fn probe(&self, _: &Context) -> Result<Option<Progress>> {
        Ok(None)
    }

    async fn bind(&self, _: &mut identity::Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Sink>> {
        Err(self.uri.error("only a feed can write to redo://"))
    }
}

/// An archive is named by its storage, which this machine may be unable to open.
fn target(options: &Options) -> Result<identity::Target> {
    let log = settings(options)?.ok_or_else(|| options.uri.error("it must start with redo://"))?;
    let name = format!("redo {}", log.storage.root());
    Ok(identity::Target { name, address: String::new(), id: None })
}

fn settings(options: &Options) -> Result<Option<Settings>> {
    let config: Config = options.setting("consistent")?;
    config.settings(&options.uri)
}
