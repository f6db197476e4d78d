//! Which region holds the resolved ts back, and why.

use std::time::Duration;

use bytes::Bytes;

use super::state::Tracker;
use crate::piece::{Phase, State};

/// Fewer are the ordinary work of following a split or a leader.
const REFUSALS_TOLD: u32 = 3;
/// How far the wanted keys are usually known behind the regions.
const WANTED_SLACK: Duration = Duration::from_secs(5);

/// A region whose resolved ts is the lowest.
#[derive(Clone, Debug)]
pub struct Laggard {
    /// Its first key within the span.
    pub key: Bytes,
    /// Zero if PD does not know it, as is `store_id`.
    pub region_id: u64,
    pub store_id: u64,
    /// The store's, or empty.
    pub address: String,
    pub delay: Delay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// Scans are paused until changes have left the memory.
    Memory,
    /// PD names no leader for it.
    Leaderless,
    /// The stream to its store has ended, and no other has brought anything.
    Store,
    /// Its store keeps ending the subscription with this error.
    Refused(&'static str),
    Scan,
    /// Its scan is over, and its store's resolved marks are missing or old.
    Unresolved,
}

impl Tracker {
    /// See [`crate::Source::laggard`].
    pub fn laggard(&self) -> Option<Laggard> {
        let piece = self.pieces.slowest();
        if piece.resolved.since(self.resolved()) > WANTED_SLACK {
            return None;
        }
        let (region_id, store_id) = piece.located;
        let store = self.streams.known_store(store_id);
        let delay = match (&piece.state, piece.refusal) {
            _ if self.sweeper.paused_lately() => Delay::Memory,
            _ if store_id == 0 => Delay::Leaderless,
            _ if store.is_some_and(|store| store.is_lost) => Delay::Store,
            (_, Some(error)) if piece.failures >= REFUSALS_TOLD => Delay::Refused(error),
            (State::Subscribed(one), _) if one.phase != Phase::Scanning => Delay::Unresolved,
            _ => Delay::Scan,
        };
        let address = store.map(|store| store.address.clone()).unwrap_or_default();
        Some(Laggard { key: piece.span.start.clone(), region_id, store_id, address, delay })
    }
}
