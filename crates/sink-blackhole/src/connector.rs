//! What can be said of the sink from its options alone, and how to reach it.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::{Fence, Pins, Result, identity};
use spanfeed_sink::check::{CONNECT_ADVICE, CONNECTION, FeedInfo, Report};
use spanfeed_sink::{
    Connector, Credential, Delivery, Destination, Guarantees, Options, Properties, TargetKind,
    TopicReader,
};

use crate::destination::BlackholeDestination;
use crate::settings::Settings;

pub struct BlackholeConnector;

#[async_trait]
impl Connector for BlackholeConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["blackhole"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[Credential::Url("schema-registry")]
    }

    fn properties(&self, _: &Options) -> Properties {
        Properties {
            kind: TargetKind::Nothing,
            // All blackholes are the same target, so none needs an address.
            target: Ok(identity::Target {
                name: "blackhole".into(),
                address: String::new(),
                id: None,
            }),
            directory_hosts: Vec::new(),
            supports_mode: true,
            raw_delivery: Delivery::Eager,
            needs_single_span: false,
            keeps_updates: false,
            shares_destination: false,
            opts: &[],
            // The peers have no code of their own for it.
            error_code: "ErrTiKVInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, _: Delivery) -> Result<Guarantees> {
        Settings::read(options)?;
        Ok(Guarantees::AT_LEAST_ONCE)
    }

    /// A sink with a server logs in here, so that a wrong address is found before anything is stored.
    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(BlackholeDestination { settings: Settings::read(options)? }))
    }

    /// A sink with a server goes on to report its TLS, its permissions and its size limit.
    async fn check(
        &self,
        options: &Options,
        _: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>> {
        report.attempt(CONNECTION, CONNECT_ADVICE, self.connect(options, None)).await
    }

    async fn accept_new_target(&self, _: &dyn Pins) -> Result<()> {
        Ok(())
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        None
    }
}
