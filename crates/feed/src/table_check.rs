//! What can be known of a feed's tables before it starts.

use spanfeed_capture::Source;
use spanfeed_core::{Result, Ts};
use spanfeed_engine::load_catalog;
use spanfeed_sink::{CopyTarget, Destination};
use spanfeed_tidb::{Catalog, INELIGIBLE_REASON};

use crate::file::TableSettings;

const NAMES_SHOWN: usize = 10;

/// The tables that a feed chooses at one ts.
pub struct ChosenTables<'a> {
    settings: &'a TableSettings,
    catalog: Catalog,
}

impl<'a> ChosenTables<'a> {
    pub async fn read(source: &Source, settings: &'a TableSettings, from: Ts) -> Result<Self> {
        let rules = spanfeed_tidb::Selection::new(&settings.selection)?;
        let now = source.client.pd().now().await?;
        let catalog = load_catalog(&source.client, rules.into(), from.min(now)).await?;
        Ok(Self { settings, catalog })
    }

    /// Refuses tables that the sink cannot take. `needs_empty` requires that the target has no row of
    /// them. Returns how many the feed would carry.
    pub async fn check(
        &self,
        destination: &dyn Destination,
        needs_empty: Option<CopyTarget>,
    ) -> Result<usize> {
        let catalog = &self.catalog;
        destination.check_tables(&mut catalog.schemas())?;
        let mut names = Vec::new();
        for schema in catalog.schemas() {
            let schema = schema?;
            self.settings.router.route(&schema)?;
            names.push((schema.db.clone(), schema.name.clone()));
        }
        if let Some(target) = needs_empty {
            let names = Vec::from_iter(names.iter().map(|(db, name)| (&**db, &**name)));
            destination.store().refuse_existing_rows(&names, target).await?;
        }
        Ok(names.len())
    }

    /// Says which of them the feed leaves out, if any.
    pub fn left_out(&self) -> Option<String> {
        let count = self.catalog.ineligible().count();
        if count == 0 {
            return None;
        }
        let shown = self.catalog.ineligible().take(NAMES_SHOWN).map(ToString::to_string);
        let names = Vec::from_iter(shown).join(", ");
        Some(format!("leaving out the tables {names} ({count} in all): {INELIGIBLE_REASON}"))
    }

    pub fn warn_of_left_out(&self) {
        if let Some(left_out) = self.left_out() {
            tracing::warn!("{left_out}");
        }
    }
}
