//! `mysql://` and `tidb://`.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::{Fence, Mode, Pins, Result, identity};
use spanfeed_sink::check::{FeedInfo, Report};
use spanfeed_sink::{
    Connector, Credential, Delivery, Destination, Guarantees, Options, Properties, TargetKind,
    TopicReader, sorted_hosts,
};

use crate::check;
use crate::consistency::Consistency;
use crate::destination::MysqlDestination;
use crate::server::Server;

pub struct MysqlConnector;

#[async_trait]
impl Connector for MysqlConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["mysql", "mysql+ssl", "tidb", "tidb+ssl"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[Credential::File("ssl-ca"), Credential::File("ssl-cert"), Credential::File("ssl-key")]
    }

    fn properties(&self, options: &Options) -> Properties {
        let address = sorted_hosts(&options.uri);
        Properties {
            kind: TargetKind::Database,
            target: Ok(identity::Target { name: "mysql".into(), address, id: None }),
            directory_hosts: options.uri.hosts().to_vec(),
            supports_mode: options.mode == Mode::Table,
            raw_delivery: Delivery::Eager,
            needs_single_span: Consistency::read(options).is_ok_and(Consistency::needs_single_span),
            keeps_updates: false,
            // Each span binds to the server that answers when it starts.
            shares_destination: false,
            opts: &[],
            error_code: "ErrMySQLInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, _: Delivery) -> Result<Guarantees> {
        let uri = &options.uri;
        if options.mode != Mode::Table {
            return Err(uri.error(format_args!(
                "the sink scheme ({}) is not supported for keys; it needs --mode table",
                uri.scheme()
            )));
        }
        options.refuse_parameters_in_path()?;
        Server::new(options)?;
        Consistency::read(options)?;
        Ok(Guarantees::AT_LEAST_ONCE)
    }

    /// Each sink looks at the fence in its context before it commits.
    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(MysqlDestination::connect(options).await?))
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
