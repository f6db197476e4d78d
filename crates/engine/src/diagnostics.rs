//! Tells from what the stages of a pipeline report why its checkpoint is behind. No I/O.

use std::collections::VecDeque;
use std::time::Duration;

use spanfeed_core::key::Readable;
use spanfeed_core::{Limit, Ts};
use tokio::time::Instant;

use crate::lag_cause::LagCause;

/// An idle raw feed trails by up to 8 s.
pub(crate) const USUAL_LAG: Duration = Duration::from_secs(8);
/// The source is looked at beyond the usual lag, and at least every 4 s.
const LAG_EXPLAINED: Duration = Duration::from_secs(12);
/// How long the sink, or the redo log, may show no progress before it is named.
const NO_PROGRESS_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_CHARS_MAX: usize = 120;

/// What the stages of a pipeline have reported.
#[derive(Default)]
pub(crate) struct Diagnostics {
    /// The sink's, which is lag that the user has asked for.
    pub flush_interval: Duration,
    /// What the resolved ts waits for.
    pub source: Option<LagCause>,
    pub rate: Limit,
    /// Until when writes of an earlier process can land.
    pub late_until: Option<Instant>,
    /// The backlog is delivered a subrange at a time.
    pub is_subrange: bool,
    /// Those above the checkpoint that this span is to send.
    ddls: VecDeque<(Ts, String)>,
    /// How many changes the sink had taken when it was last seen to move or to be idle, and when.
    moved: Option<(u64, Instant)>,
}

/// How far a span has got.
pub(crate) struct Position {
    pub now: Ts,
    /// The checkpoint, or the start of a copy.
    pub checkpoint: Ts,
    pub resolved: Ts,
    /// A redo log's newest consistent point.
    pub recoverable: Option<Ts>,
    /// Changes that the sink has taken, and whether others wait for it.
    pub sent: u64,
    pub sink_has_work: bool,
}

impl Diagnostics {
    pub fn expect_ddl(&mut self, ts: Ts, statement: &str) {
        if self.ddls.back().is_none_or(|(last, _)| *last < ts) {
            let statement = Vec::from_iter(statement.split_whitespace()).join(" ");
            let start: String = statement.chars().take(STATEMENT_CHARS_MAX).collect();
            let rest = if start.len() < statement.len() { "..." } else { "" };
            self.ddls.push_back((ts, format!("{}{rest}", Readable(start.as_bytes()))));
        }
    }

    pub fn forget_ddls(&mut self, checkpoint: Ts) {
        while self.ddls.pop_front_if(|(ts, _)| *ts <= checkpoint).is_some() {}
    }

    /// The statement that comes right after `checkpoint`, if one does.
    pub fn due_ddl(&self, checkpoint: Ts) -> Option<&str> {
        let (ts, statement) = self.ddls.front()?;
        (checkpoint >= ts.previous()).then_some(statement)
    }

    pub fn is_reading_snapshot(&self) -> bool {
        self.source == Some(LagCause::Copy)
    }

    /// `None` for a span that is not behind. It tells a stalled sink by comparing its calls.
    pub fn lag_cause(&mut self, at: &Position, instant: Instant) -> Option<LagCause> {
        self.moved.take_if(|(sent, _)| *sent != at.sent || !at.sink_has_work);
        let is_stalled = instant - self.moved.get_or_insert((at.sent, instant)).1
            >= NO_PROGRESS_TIMEOUT + self.flush_interval;
        if at.now.since(at.checkpoint) < LAG_EXPLAINED + self.flush_interval {
            return None;
        }
        if self.late_until.is_some_and(|until| until > instant) {
            return Some(LagCause::LateWrites);
        }
        let resolved = at.resolved.max(at.checkpoint);
        if let Some(cut) = at.recoverable.map(|cut| cut.max(at.checkpoint))
            && resolved.since(cut) > cut.since(at.checkpoint).max(NO_PROGRESS_TIMEOUT)
        {
            return Some(LagCause::Redo);
        }
        if let Some(statement) = self.due_ddl(at.checkpoint) {
            return Some(LagCause::Ddl { statement: statement.into() });
        }
        if is_stalled {
            return Some(LagCause::Sink { is_stalled });
        }
        // Most of the lag lies either after the source or before it.
        let is_downstream = resolved.since(at.checkpoint) > at.now.since(resolved);
        let is_pressed = matches!(self.source, Some(LagCause::Memory | LagCause::Copy));
        let is_limited = self.rate.has_bound_since(instant.checked_sub(NO_PROGRESS_TIMEOUT)?);
        match &self.source {
            _ if is_limited && (is_downstream || is_pressed) => Some(LagCause::RateLimit),
            _ if is_downstream => Some(LagCause::Sink { is_stalled }),
            None | Some(LagCause::Scan(_) | LagCause::Unresolved(_) | LagCause::Memory)
                if self.is_subrange =>
            {
                Some(LagCause::Disk)
            }
            source => source.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(second: u64) -> Ts {
        Ts((second * 1000) << 18)
    }

    /// The clock is at 100 s.
    fn position(checkpoint: u64, resolved: u64) -> Position {
        Position {
            now: second(100),
            checkpoint: second(checkpoint),
            resolved: second(resolved),
            recoverable: None,
            sent: 0,
            sink_has_work: false,
        }
    }

    #[test]
    fn the_cause_lies_on_the_side_of_the_resolved_ts_that_has_most_of_the_lag() {
        for (position, cause) in [
            (position(95, 99), None),
            (position(50, 55), Some(LagCause::Schema)),
            (position(50, 99), Some(LagCause::Sink { is_stalled: false })),
            (Position { recoverable: Some(second(55)), ..position(50, 99) }, Some(LagCause::Redo)),
        ] {
            let mut diagnostics =
                Diagnostics { source: Some(LagCause::Schema), ..Diagnostics::default() };
            assert_eq!(
                diagnostics.lag_cause(&position, Instant::now() + NO_PROGRESS_TIMEOUT),
                cause
            );
        }
    }

    #[test]
    fn a_sink_is_stalled_once_it_has_had_work_and_taken_none_for_a_while() {
        let mut diagnostics = Diagnostics::default();
        let start = Instant::now() + NO_PROGRESS_TIMEOUT;
        for (seconds, sent, is_stalled) in
            [(0, 7, false), (4, 7, false), (5, 7, true), (6, 8, false)]
        {
            let position = Position { sent, sink_has_work: true, ..position(50, 99) };
            let cause = diagnostics.lag_cause(&position, start + Duration::from_secs(seconds));
            assert_eq!(cause, Some(LagCause::Sink { is_stalled }), "at {seconds} s");
        }
    }

    #[test]
    fn a_ddl_is_due_from_just_before_its_ts_until_the_checkpoint_has_it() {
        let mut diagnostics = Diagnostics::default();
        diagnostics.expect_ddl(Ts(20), "DROP\n  TABLE t");
        assert_eq!(diagnostics.due_ddl(Ts(18)), None);
        assert_eq!(diagnostics.due_ddl(Ts(19)), Some("DROP TABLE t"));
        diagnostics.forget_ddls(Ts(20));
        assert_eq!(diagnostics.due_ddl(Ts(20)), None);
    }
}
