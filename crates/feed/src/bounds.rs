//! Where in time a feed starts and stops.

use spanfeed_core::{Error, Mode, Result, Span, Ts};
use spanfeed_engine::State;

use crate::when::When;

/// By default a feed starts now, and has no end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub start_ts: Option<When>,
    pub target_ts: Option<When>,
    /// The existing data is delivered first.
    pub copy: Option<CopyMode>,
}

/// What a copy does with the keys or rows that its target has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyMode {
    Refuse,
    /// Writes over them, and leaves those that the source lacks.
    Keep,
    /// Writes over them, and deletes those that the source lacks.
    Replace,
}

impl Bounds {
    /// Where a new feed starts. `now` is a ts that PD has given.
    pub fn first_state(&self, mode: Mode, span: Span, now: Ts) -> Result<State> {
        if self.copy.is_some() {
            let target_ts = self.target_ts.and_then(|when| when.resolve(now));
            return Ok(State::copying(mode, span, now, target_ts.unwrap_or(Ts::MAX)));
        }
        let Some(start_ts) = self.start_ts.and_then(|when| when.resolve(now)) else {
            return Ok(State::starting(span, State::start_at(mode, now)));
        };
        start_ts.refuse_future_start(now)?;
        Ok(State::starting_after(mode, span, start_ts))
    }

    /// [`Ts::MAX`] for a feed without end.
    pub fn target(&self, state: &State, now: Ts) -> Result<Ts> {
        match self.target_ts.and_then(|when| when.resolve(now)) {
            Some(target_ts) if target_ts <= state.start_ts => Err(Error::invalid(format!(
                "target-ts {target_ts} must be larger than start-ts: {}",
                state.start_ts
            ))),
            target_ts => Ok(target_ts.unwrap_or(Ts::MAX)),
        }
    }

    /// It copies, and has not been told what to do with what the target holds.
    pub fn needs_empty_target(&self) -> bool {
        self.copy == Some(CopyMode::Refuse)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn resolve(start: &str, target: &str) -> Result<[Ts; 2]> {
        let bounds =
            Bounds { start_ts: start.parse().ok(), target_ts: target.parse().ok(), copy: None };
        let state = bounds.first_state(Mode::Txn, Span::all(), now())?;
        Ok([state.start_ts, bounds.target(&state, now())?])
    }

    fn now() -> Ts {
        Ts::from_parts(1_798_169_465_000, 0)
    }

    #[test]
    fn a_feed_starts_in_the_past_and_ends_after_its_start() {
        let start_ts = now().minus(Duration::from_secs(60));
        assert_eq!(resolve("-1m", "0"), Ok([start_ts, Ts::MAX]));
        assert_eq!(resolve("-1m", "now"), Ok([start_ts, now()]));
        assert!(resolve("-1m", "-1m").is_err());
        assert!(resolve("+1h", "0").is_err());
    }
}
