//! A sink that keeps its own position skips all that lies below it. These are the requests that
//! would turn that into a gap.

use spanfeed_core::{Error, Progress, Result, Ts};

/// After an overshoot the position lies above live changes that were dropped for being past the
/// old target.
pub fn refuse_later_target(old: Option<Ts>, new: Ts, position: Option<&Progress>) -> Result<()> {
    match old.filter(|&old| old < new && reached(position).any(|ts| ts > old)) {
        Some(old) => Err(Error::invalid(format!(
            "this exactly-once feed overshot its target ts {old}, so it cannot go further without a gap; start a new feed"
        ))),
        None => Ok(()),
    }
}

/// A feed that takes over another's position must not start after it.
pub fn refuse_later_start(start_ts: Ts, position: Option<&Progress>) -> Result<()> {
    match reached(position).filter(|&ts| Ts::ZERO < ts && ts < start_ts).min() {
        Some(ts) => Err(Error::invalid(format!(
            "the sink holds this feed's changes only up to ts {}, before its start; to leave no gap, \
             start it with --start-ts {ts}",
            ts.described()
        ))),
        None => Ok(()),
    }
}

fn reached(position: Option<&Progress>) -> impl Iterator<Item = Ts> {
    position.into_iter().flat_map(Progress::ranges).map(|(_, ts)| *ts)
}
