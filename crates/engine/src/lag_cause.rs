//! What holds a span's checkpoint back.
//!
//! Nodes report an [`LagCause`] to one another, so it is a stored format. It holds nothing that
//! changes with time alone, which would have them write for no reason.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanfeed_core::key::Readable;
use spanfeed_core::{Limit, Ts};
use spanfeed_source::{Delay, Laggard};
use tokio::time::Instant;

/// An idle raw feed trails by up to 8 s.
pub(crate) const USUAL_LAG: Duration = Duration::from_secs(8);
/// The source is looked at beyond the usual lag, and at least every 4 s.
const LAG_EXPLAINED: Duration = Duration::from_secs(12);
/// How long the sink, or the redo log, may show no progress before it is named.
const PATIENCE: Duration = Duration::from_secs(5);
const KEY_BYTES_MAX: usize = 48;
const STATEMENT_CHARS_MAX: usize = 120;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum LagCause {
    /// PD names no leader for the region.
    Leaderless(Site),
    /// The region's store does not answer.
    Store(Site),
    /// The store keeps ending the region's subscription.
    Refused {
        site: Site,
        error: String,
    },
    Scan(Site),
    /// The store's resolved ts for the region is missing or old.
    Unresolved(Site),
    /// A transactional snapshot is being read.
    Copy,
    /// TiDB's schema, or its DDL jobs, are being read.
    Schema,
    /// The sink has yet to confirm it.
    Ddl {
        statement: String,
    },
    /// `is_stalled` if it has changes and takes none.
    Sink {
        is_stalled: bool,
    },
    Redo,
    LateWrites,
    RateLimit,
    Memory,
    Disk,
    /// One that a later release has added.
    #[serde(other)]
    Unknown,
}

/// A region of the source. An id that is not known is zero, and an address empty.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Site {
    pub region: u64,
    pub store: u64,
    pub address: String,
    /// The start of its first key within the span, escaped.
    pub key: String,
}

/// What the parts of a feed have let on.
#[derive(Default)]
pub(crate) struct Clues {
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
    /// A redo log's newest true cut.
    pub recoverable: Option<Ts>,
    /// Changes that the sink has taken, and whether others wait for it.
    pub sent: u64,
    pub sink_has_work: bool,
}

impl LagCause {
    /// `None` stands for TiDB's jobs, which say what keys are wanted.
    pub(crate) fn of(laggard: Option<Laggard>) -> Self {
        let Some(Laggard { key, region_id, store_id, address, delay }) = laggard else {
            return Self::Schema;
        };
        let key = Readable(&key[..key.len().min(KEY_BYTES_MAX)]).to_string();
        let site = Site { region: region_id, store: store_id, address, key };
        match delay {
            Delay::Memory => Self::Memory,
            Delay::Leaderless => Self::Leaderless(site),
            Delay::Store => Self::Store(site),
            Delay::Refused(error) => Self::Refused { site, error: error.into() },
            Delay::Scan => Self::Scan(site),
            Delay::Unresolved => Self::Unresolved(site),
        }
    }
}

impl Clues {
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
    pub fn weigh(&mut self, at: &Position, instant: Instant) -> Option<LagCause> {
        self.moved.take_if(|(sent, _)| *sent != at.sent || !at.sink_has_work);
        let is_stalled = instant - self.moved.get_or_insert((at.sent, instant)).1 >= PATIENCE;
        if at.now.since(at.checkpoint) < LAG_EXPLAINED {
            return None;
        }
        if self.late_until.is_some_and(|until| until > instant) {
            return Some(LagCause::LateWrites);
        }
        let resolved = at.resolved.max(at.checkpoint);
        if let Some(cut) = at.recoverable.map(|cut| cut.max(at.checkpoint))
            && resolved.since(cut) > cut.since(at.checkpoint).max(PATIENCE)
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
        let is_limited = self.rate.has_bound_since(instant.checked_sub(PATIENCE)?);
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

    #[test]
    fn an_obstacle_of_a_later_release_can_be_read() {
        use serde::de::IntoDeserializer;
        use serde::de::value::Error;

        let later = std::collections::BTreeMap::from([("kind", "weather"), ("sky", "grey")]);
        let read = LagCause::deserialize(IntoDeserializer::<Error>::into_deserializer(later));
        assert_eq!(read, Ok(LagCause::Unknown));
    }
}
