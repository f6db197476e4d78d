//! What a feed must remember across a crash.

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use spanfeed_core::{Mode, Progress, Result, Span, Ts};
use spanfeed_source::{MARGIN, TS_AGE};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct State {
    /// Where the feed was asked to start. Zero for a copy.
    pub start_ts: Ts,
    /// For a copy, a ts from before it began; otherwise zero. A raw copy reads from ts 0, and
    /// still must see every delete of a key that it has already sent. A transactional copy is the
    /// snapshot at this ts.
    pub copy_ts: Ts,
    /// The checkpoint of each range.
    pub progress: Progress,
    /// No write of an earlier process can still be on its way to the sink.
    pub clean: bool,
}

/// Where a feed's [`State`] goes.
pub trait Checkpoints: Send + Sync {
    fn save(&mut self, state: &State) -> BoxFuture<'_, Result<()>>;
}

impl State {
    /// The latest start that misses no write acknowledged after PD's clock read `now`.
    pub fn start_at(mode: Mode, now: Ts) -> Ts {
        if mode.is_raw() { now.minus(TS_AGE + MARGIN) } else { now }
    }

    pub fn starting(span: Span, start_ts: Ts) -> Self {
        Self { start_ts, copy_ts: Ts::ZERO, progress: Progress::new(span, start_ts), clean: true }
    }

    /// For a start that a user gave, which may be a reading of PD's clock. A raw write that is
    /// acknowledged later can be stamped below that, so the checkpoint begins below it too.
    pub fn starting_after(mode: Mode, span: Span, start_ts: Ts) -> Self {
        // Zero would ask for a copy.
        let checkpoint = Self::start_at(mode, start_ts).max(Ts(1));
        Self { start_ts, ..Self::starting(span, checkpoint) }
    }

    /// Only transactional keys have a snapshot at a `target_ts` that has passed.
    pub fn copying(mode: Mode, span: Span, now: Ts, target_ts: Ts) -> Self {
        let latest = if mode.is_raw() { Ts::MAX } else { target_ts };
        Self { copy_ts: Self::start_at(mode, now).min(latest), ..Self::starting(span, Ts::ZERO) }
    }

    /// Garbage collection must not pass this.
    pub fn needed_ts(&self) -> Ts {
        self.needed_ts_at(self.progress.min())
    }

    /// The same with another checkpoint. It is never below the start: a backup holds garbage
    /// collection exactly at its ts, and a feed must be able to go on from there.
    pub(crate) fn needed_ts_at(&self, checkpoint: Ts) -> Ts {
        checkpoint.max(self.copy_ts).max(self.start_ts)
    }
}
