//! What the stages of a pipeline wait for. Each of these is published on a watch channel.

use spanfeed_core::Ts;

/// The stored checkpoints of a feed's spans, as one of them sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerProgress {
    /// Of the feed's first span, which may be this one.
    pub first_ts: Ts,
    /// The lowest of the other spans'. No resolved ts above it may be announced.
    pub others_ts: Ts,
    /// How far this span's own plan for copying tables is stored.
    pub planned_ts: Ts,
}

/// Which pass is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PassProgress {
    /// How many passes have ended. Their barriers move the checkpoint no more.
    pub ended: u64,
    /// The checkpoint that the latest pass began at.
    pub start_ts: Ts,
}

impl PeerProgress {
    /// For a feed that has only one span.
    pub(crate) fn alone(checkpoint: Ts) -> Self {
        Self { first_ts: checkpoint, others_ts: Ts::MAX, planned_ts: Ts::ZERO }
    }
}
