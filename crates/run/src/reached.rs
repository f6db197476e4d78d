//! A start of a feed that has reached its target ts before.

use spanfeed_capture::{end_hold, warn_of_overshoot};
use spanfeed_cluster::FeedHold;
use spanfeed_core::{Pins, Result, Ts};
use spanfeed_engine::Ending;
use spanfeed_feed::DataDir;

use crate::checkpoint;
use crate::pins::FilePins;
use crate::record::Record;
use crate::running::OVERSHOOT_PIN;

/// Leaves what a run to `target_ts` would have left. But a target ts that the feed has passed may be a
/// slip, and without its hold the feed could not go on.
pub async fn finish(
    mut record: Record,
    target_ts: Ts,
    mut hold: FeedHold,
    data_dir: &DataDir,
    pins: &FilePins,
) -> Result<Ending> {
    let checkpoint = record.state.checkpoint();
    let has_finished = |record: &Record| record.target_ts.is_some_and(|own| own <= checkpoint);
    if record.state.progress.min() == target_ts && !has_finished(&record) {
        record.target_ts = Some(target_ts);
        checkpoint::store(data_dir, &record).await?;
    }
    if has_finished(&record) {
        end_hold(hold.release()).await;
        tracing::info!(%checkpoint, "the feed has reached the target ts already");
    } else {
        tracing::warn!(
            %checkpoint,
            "the feed has reached the target ts already, and gone past it, so its GC hold stays; to \
             end that, give the checkpoint as --target-ts"
        );
    }
    let newest = pins.get(OVERSHOOT_PIN).await?.and_then(|text| text.parse().ok()).map(Ts);
    let ending = Ending::Finished { overshoot: newest.filter(|&newest| newest > target_ts) };
    warn_of_overshoot(ending);
    Ok(ending)
}
