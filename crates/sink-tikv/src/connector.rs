//! `tikv://`.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::{Fence, Mode, Pins, Result, identity};
use spanfeed_sink::check::{FeedInfo, Report};
use spanfeed_sink::{
    Connector, Credential, Delivery, Destination, Guarantees, Options, Properties, TargetKind,
    TopicReader, sorted_hosts,
};

use crate::check;
use crate::settings::{Settings, is_atomic};
use crate::target::Target;

pub struct TikvConnector;

#[async_trait]
impl Connector for TikvConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["tikv"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[Credential::File("ca-path"), Credential::File("cert-path"), Credential::File("key-path")]
    }

    fn properties(&self, options: &Options) -> Properties {
        let uri = &options.uri;
        let address = match uri.get("keyspace") {
            None | Some("DEFAULT") => sorted_hosts(uri),
            Some(keyspace) => format!("{}, keyspace {keyspace}", sorted_hosts(uri)),
        };
        Properties {
            kind: TargetKind::Database,
            target: Ok(identity::Target { name: "tikv".into(), address, id: None }),
            // The target's id is in the directory's name.
            directory_hosts: Vec::new(),
            supports_mode: options.mode != Mode::Table,
            raw_delivery: Delivery::Eager,
            needs_single_span: is_atomic(uri, options.mode).unwrap_or(!options.mode.is_raw()),
            keeps_updates: false,
            shares_destination: true,
            opts: &["concurrency"],
            error_code: "ErrTiKVInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, _: Delivery) -> Result<Guarantees> {
        if options.mode == Mode::Table {
            let why = "tables cannot be written to TiKV's keys; write to its TiDB with mysql://";
            return Err(options.uri.error(why));
        }
        options.refuse_parameters_in_path()?;
        Settings::read(&options.uri, options.mode)?;
        Ok(Guarantees::AT_LEAST_ONCE)
    }

    async fn connect(
        &self,
        options: &Options,
        fence: Option<Fence>,
    ) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(Target::connect(options, fence).await?))
    }

    async fn check(
        &self,
        options: &Options,
        feed: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>> {
        Some(Arc::new(check::check(options, feed, report).await?))
    }

    async fn accept_new_target(&self, _: &dyn Pins) -> Result<()> {
        Ok(())
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_address_does_not_depend_on_spelling() {
        let address = |uri: &str| {
            let options = Options::new(uri.parse().unwrap(), Mode::Raw);
            TikvConnector.properties(&options).target.unwrap().address
        };
        assert_eq!(address("tikv://B:2,a:1?keyspace=DEFAULT&concurrency=9"), "a:1,b:2");
        assert_eq!(address("tikv://a:1?keyspace=shop"), "a:1, keyspace shop");
    }
}
