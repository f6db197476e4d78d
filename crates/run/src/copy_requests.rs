//! The copies of tables that a command asks of the feed that it resumes.

use spanfeed_core::identity::Identity;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_engine::{RequestedTables, State};
use spanfeed_feed::{ConnectedFeed, tables_to_resync};

use crate::options::RunOptions;

/// The tables that `asked` adds to `pinned`, if it leaves none out. A command that does both may well
/// mean another feed.
pub fn added_tables(
    options: &RunOptions,
    state: &State,
    pinned: &Identity,
    asked: &Identity,
) -> Option<RequestedTables> {
    let earlier = pinned.choice_widened_by(asked)?;
    let only_adds = asked.choice_widened_by(pinned).is_none();
    let can_copy = !options.target_has_data && state.checkpoint() > Ts::ZERO;
    (only_adds && can_copy).then(|| RequestedTables::AddedTo(earlier.clone()))
}

/// Adds the requests for `added`, and for `--resync-table`, to the state of a feed that is resumed.
pub async fn request(
    feed: &ConnectedFeed,
    options: &RunOptions,
    state: &mut State,
    added: Option<RequestedTables>,
    target_ts: Ts,
) -> Result<()> {
    if added.is_none() && options.resync_tables.is_empty() {
        return Ok(());
    }
    let source = &feed.source.client;
    let now = source.pd().now().await?;
    State::check_request(now, target_ts)?;
    let since = Ts(state.checkpoint().0 + 1);
    if let Some(added) = added {
        tracing::info!(
            "the feed's settings choose more tables now; any that are new will be copied"
        );
        state.request_copy(added, since, now);
    }
    if options.resync_tables.is_empty() {
        return Ok(());
    }
    let Some(config) = feed.spec.selection.tables()? else {
        return Err(Error::invalid("--resync-table needs --mode table"));
    };
    if state.checkpoint() == Ts::ZERO {
        return Err(Error::invalid(
            "--resync-table must wait until the feed's first copy has ended",
        ));
    }
    let tables = tables_to_resync(source, config.selection, &options.resync_tables, now).await?;
    state.request_copy(tables, since, now);
    Ok(())
}
