//! What a comparison is told, in any mode.

use std::time::Duration;

use spanfeed_capture::PdConfig;
use spanfeed_core::{Error, Mode, Rate, Result};
use spanfeed_feed::{ConnectedFeed, FeedSpec, connectors, database_schemes};
use spanfeed_sink::TargetKind;

#[derive(Clone)]
pub struct VerifyOptions {
    pub pd: PdConfig,
    /// How long a key or a row must stay different to count.
    pub settle: Duration,
    pub repairs: bool,
    /// A repair also deletes what only the target has.
    pub deletes_extra: bool,
    /// For what is read from both sides together.
    pub rate: Option<Rate>,
}

impl VerifyOptions {
    pub(crate) async fn connect(&self, spec: FeedSpec) -> Result<ConnectedFeed> {
        if spec.properties.kind != TargetKind::Database {
            return Err(no_database(spec.selection.mode));
        }
        let destination = spec.connect(None).await?;
        let source = spec.selection.open_source(self.pd.connect().await?).await?;
        ConnectedFeed::new(spec, source, destination).await
    }
}

pub(crate) fn no_database(mode: Mode) -> Error {
    Error::invalid(format!("verify needs a {} sink", database_schemes(&connectors(), mode)))
}
