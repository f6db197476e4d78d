//! Tables that join a feed with the user's word that the target has their rows.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_sink::Destination;

/// They are loaded as of `checkpoint`. A sink that has got further would leave out their changes
/// up to there, as it does those of the other tables.
pub async fn refuse_skipped_changes(
    destination: &dyn Destination,
    feed_id: &str,
    checkpoint: Ts,
) -> Result<()> {
    let Some(tables) = destination.store().tables() else { return Ok(()) };
    match tables.replay_floor(feed_id).await? {
        // A checkpoint stays just before a DDL that has been begun.
        Some(floor) if floor.previous() > checkpoint => Err(Error::invalid(format!(
            "the target has this feed's changes up to ts {floor}, past its checkpoint {checkpoint}, so \
             added tables would lack theirs in between. Leave out --target-has-data to have them \
             copied, or first run the feed as it was until its checkpoint has passed that ts"
        ))),
        _ => Ok(()),
    }
}
