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

#[cfg(test)]
mod tests {
    use spanfeed_core::Span;

    use super::*;

    fn position(ts: u64) -> Progress {
        Progress::from_ranges(vec![(Span::all(), Ts(ts))]).unwrap()
    }

    #[test]
    fn only_a_feed_that_has_overshot_cannot_go_further() {
        assert!(refuse_later_target(Some(Ts(5)), Ts(9), Some(&position(5))).is_ok());
        assert!(refuse_later_target(Some(Ts(5)), Ts(5), Some(&position(6))).is_ok());
        assert!(refuse_later_target(Some(Ts(5)), Ts(9), Some(&position(6))).is_err());
    }

    #[test]
    fn a_feed_cannot_start_after_the_position_that_it_takes_over() {
        assert!(refuse_later_start(Ts(5), Some(&position(0))).is_ok());
        assert!(refuse_later_start(Ts(5), Some(&position(5))).is_ok());
        assert!(refuse_later_start(Ts(5), Some(&position(4))).is_err());
    }
}
