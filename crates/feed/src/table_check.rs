//! What can be known of a feed's tables before it starts.

use std::sync::Arc;

use spanfeed_capture::Source;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_engine::load_catalog;
use spanfeed_sink::{CopyTarget, Destination};

use crate::selection::Selection;

const NAMES_SHOWN: usize = 10;

/// Looks at the schema at `from`, if this is a feed of tables. `needs_empty` requires that the target
/// has no row of them. Returns how many tables the feed would carry.
pub async fn check_tables(
    source: &Source,
    selection: &Selection,
    destination: &dyn Destination,
    from: Ts,
    needs_empty: Option<CopyTarget>,
) -> Result<usize> {
    let Some(settings) = &selection.file.tables else { return Ok(0) };
    let rules = spanfeed_tidb::Selection::new(&settings.selection)?;
    let now = source.client.pd().now().await?;
    let catalog = load_catalog(&source.client, rules.into(), from.min(now)).await?;

    let count = catalog.ineligible().count();
    if count > 0 {
        let names = Vec::from_iter(catalog.ineligible().take(NAMES_SHOWN).map(ToString::to_string));
        let names = names.join(", ");
        let what =
            format!("tables without a primary key or a NOT NULL unique key ({count}): {names}");
        if settings.refuses_ineligible {
            return Err(Error::invalid(format!(
                "there are {what}; set ignore-ineligible-table or force-replicate"
            )));
        }
        tracing::warn!("leaving out the {what}");
    }
    destination
        .check_tables(&mut catalog.replicated().map(|table| table.describe().map(Arc::new)))?;
    for table in catalog.replicated() {
        settings.router.route(&table.describe()?)?;
    }
    if let Some(target) = needs_empty {
        let names = Vec::from_iter(catalog.replicated().map(|table| table.names()));
        destination.store().refuse_existing_rows(&names, target).await?;
    }
    Ok(catalog.replicated().count())
}
