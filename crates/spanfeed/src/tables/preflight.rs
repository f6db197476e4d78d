//! What can be known of a feed's tables before it starts.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_engine::load_catalog;

use crate::args::Selection;
use crate::launch::Source;
use crate::sinks::Destination;

const NAMES_SHOWN: usize = 10;

/// Looks at the schema at `from`, if this is a feed of tables. `empty` requires that a MySQL target
/// has no row of them.
pub async fn check(
    source: &Source,
    selection: &Selection,
    destination: &Destination,
    from: Ts,
    empty: bool,
) -> Result<()> {
    let Some(tables) = selection.tables(None)? else { return Ok(()) };
    let now = source.client.pd().now().await?;
    let catalog = load_catalog(&source.client, tables.selection, from.min(now)).await?;

    let ineligible =
        Vec::from_iter(catalog.ineligible().take(NAMES_SHOWN).map(|known| known.to_string()))
            .join(", ");
    if !ineligible.is_empty() {
        let count = catalog.ineligible().count();
        let what = format!(
            "tables without a primary key or a NOT NULL unique key ({count}): {ineligible}"
        );
        if selection.file.refuses_ineligible {
            return Err(Error::invalid(format!(
                "there are {what}; set ignore-ineligible-table or force-replicate"
            )));
        }
        tracing::warn!("leaving out the {what}");
    }
    let kafka = selection.file.kafka();
    if destination.mysql().is_some()
        && kafka.tables.as_ref().is_some_and(|it| it.router.selects_columns())
    {
        return Err(Error::invalid("sink.column-selectors is only for Kafka"));
    }
    for known in catalog.replicated() {
        spanfeed_sink_kafka::check_table(&kafka, &known.describe()?)?;
    }
    if let Some(uri) = destination.kafka_uri() {
        kafka.check_tables(uri, catalog.replicated().map(|known| known.describe()))?;
    }
    if let Some(server) = destination.mysql().filter(|_| empty)
        && let Some(table) = server
            .filled_tables(catalog.replicated().map(|known| known.names()).collect())
            .await?
            .first()
    {
        return Err(Error::invalid(format!(
            "the target's table {table} is not empty, so a copy would not leave it equal to the source; empty it, or say --existing keep"
        )));
    }
    Ok(())
}
