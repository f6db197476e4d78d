//! What can be said of the sink from its options alone, and how to reach it.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Fence, Mode, Pins, Result, Uri};
use spanfeed_sink::check::{CONNECT_ADVICE, CONNECTION, FeedInfo, Report};
use spanfeed_sink::{
    Connector, Credential, Delivery, Destination, Guarantees, Options, Properties, TargetKind,
    TopicReader,
};

use crate::consume::FolderReader;
use crate::destination::FilesDestination;
use crate::owner::Owner;
use crate::settings::{self, Settings};

pub struct FilesConnector;

#[async_trait]
impl Connector for FilesConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["file", "s3", "gs", "gcs", "azure", "azblob"]
    }

    /// Those of storages are known for every sink.
    fn credentials(&self) -> &'static [Credential] {
        &[]
    }

    fn properties(&self, options: &Options) -> Properties {
        let name = format!("files in {}", folder_name(&options.uri));
        Properties {
            kind: TargetKind::Messages { protocol: settings::protocol_name(options) },
            target: Ok(Target { name, address: String::new(), id: None }),
            directory_hosts: Vec::new(),
            supports_mode: options.mode == Mode::Table,
            raw_delivery: Delivery::Ordered,
            // Otherwise the partitions of a table share one sequence of files.
            needs_single_span: !settings::has_partition_folders(options).unwrap_or(true),
            keeps_updates: settings::keeps_updates(options).unwrap_or(false),
            shares_destination: false,
            opts: &[],
            error_code: "ErrStorageSinkInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, _: Delivery) -> Result<Guarantees> {
        Settings::read(options)?;
        spanfeed_storage::Storage::open(&options.uri)?;
        Ok(Guarantees::AT_LEAST_ONCE)
    }

    /// Only a write tells whether a bucket takes one, so it is reached when a span opens.
    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(FilesDestination::new(options)?))
    }

    async fn check(
        &self,
        options: &Options,
        _: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>> {
        let connecting = async { FilesDestination::new(options) };
        let destination = report.attempt(CONNECTION, CONNECT_ADVICE, connecting).await?;
        destination.report(report).await?;
        Some(Arc::new(destination))
    }

    async fn accept_new_target(&self, pins: &dyn Pins) -> Result<()> {
        Owner::forget_folder(pins).await
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        Some(&FolderReader)
    }
}

/// One name for each folder, however its scheme was spelt. This is a stored format.
pub(crate) fn folder_name(uri: &Uri) -> String {
    let scheme = match uri.scheme() {
        "gcs" => "gs",
        "azblob" => "azure",
        scheme => scheme,
    };
    format!("{scheme}://{}/{}", uri.hosts().concat(), uri.path())
}
