//! A feed that has reached its source and its sink.

use std::sync::Arc;

use spanfeed_capture::Source;
use spanfeed_core::identity::Identity;
use spanfeed_core::{Result, Span, Ts};
use spanfeed_sink::{CopyTarget, Destination};

use crate::identity::{self, SourceId};
use crate::source_cluster::SourceClient;
use crate::spec::FeedSpec;
use crate::table_check::ChosenTables;

pub struct ConnectedFeed {
    pub spec: FeedSpec,
    pub source: Source,
    pub destination: Arc<dyn Destination>,
}

impl ConnectedFeed {
    /// Refuses a target that is the source itself.
    pub async fn new(
        spec: FeedSpec,
        source: Source,
        destination: Arc<dyn Destination>,
    ) -> Result<Self> {
        destination.check_local_files()?;
        destination.refuse_source(&SourceClient(&source.client)).await?;
        Ok(Self { spec, source, destination })
    }

    /// With the id of the target that answers now.
    pub async fn identity(&self) -> Result<Identity> {
        let FeedSpec { selection, properties, .. } = &self.spec;
        let mut identity =
            identity::describe(SourceId::of(&self.source.client), selection, properties)?;
        identity.target.id = self.destination.id().await?;
        Ok(identity)
    }

    /// Refuses a target that cannot take the feed from the ts `from`. `needs_empty` also refuses one
    /// that holds any of the feed's keys or rows.
    pub async fn check_target(&self, from: Ts, needs_empty: Option<CopyTarget>) -> Result<()> {
        let selection = &self.spec.selection;
        if let Some(target) = needs_empty {
            self.destination
                .store()
                .refuse_existing_keys(&selection.span, &selection.filter, target)
                .await?;
        }
        let Some(settings) = &selection.file.tables else { return Ok(()) };
        let tables = ChosenTables::read(&self.source, settings, from).await?;
        tables.warn_of_left_out();
        tables.check(&*self.destination, needs_empty).await.map(drop)
    }

    /// Logs the tables that the feed leaves out at `from`, as [`Self::check_target`] does.
    pub async fn warn_of_left_out(&self, from: Ts) -> Result<()> {
        if let Some(settings) = &self.spec.selection.file.tables
            && settings.selection.ignores_ineligible
        {
            ChosenTables::read(&self.source, settings, from).await?.warn_of_left_out();
        }
        Ok(())
    }

    /// Deletes the target's keys in `span` that the source lacks at `snapshot_ts`. `interrupted` says
    /// that a process may have died writing there.
    pub async fn delete_extra(
        &self,
        span: &Span,
        snapshot_ts: Ts,
        interrupted: bool,
    ) -> Result<()> {
        let Some(keys) = self.destination.store().keys() else { return Ok(()) };
        let snapshot = self.source.client.at(snapshot_ts);
        keys.delete_extra(&snapshot, span, &self.spec.selection.filter, interrupted).await
    }
}
