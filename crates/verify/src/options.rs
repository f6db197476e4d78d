//! What a comparison is told, in any mode.

use std::time::Duration;

use spanfeed_capture::PdConfig;
use spanfeed_core::identity::{Identity, Subject};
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
    /// That of a cluster's feed. Another source or target is refused.
    pub identity: Option<Identity>,
}

impl VerifyOptions {
    pub(crate) async fn connect(&self, spec: FeedSpec) -> Result<ConnectedFeed> {
        if spec.properties.kind != TargetKind::Database {
            return Err(no_database(spec.selection.mode));
        }
        let destination = spec.connect(None).await?;
        let source = spec.selection.open_source(self.pd.connect().await?).await?;
        let feed = ConnectedFeed::new(spec, source, destination).await?;
        let reached = feed.identity().await?;
        if let Some(pinned) = &self.identity {
            refuse_other(pinned, &reached)?;
        }
        if let (Some(store), Some(id)) = (feed.destination.store().tables(), &reached.target.id) {
            store.bind_to(id);
        }
        Ok(feed)
    }
}

fn refuse_other(pinned: &Identity, reached: &Identity) -> Result<()> {
    let places = [Subject::Source, Subject::Keyspace, Subject::Sink];
    match pinned.differences(reached).iter().find(|it| places.contains(&it.subject)) {
        None => Ok(()),
        Some(difference) => Err(Error::invalid(format!(
            "the feed's settings lead elsewhere from here: {difference}. Run verify where the nodes \
             run, or name the target with --sink-uri in place of -c"
        ))),
    }
}

pub(crate) fn no_database(mode: Mode) -> Error {
    Error::invalid(format!("verify needs a {} sink", database_schemes(&connectors(), mode)))
}
