//! What holds a span's checkpoint back.
//!
//! Nodes report a [`LagCause`] to one another, so it is a stored format. It holds nothing that
//! changes with time alone, which would have them write for no reason.

use serde::{Deserialize, Serialize};
use spanfeed_core::key::Readable;
use spanfeed_source::{Delay, Laggard};

const KEY_BYTES_MAX: usize = 48;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_of_a_later_release_can_be_read() {
        use serde::de::IntoDeserializer;
        use serde::de::value::Error;

        let later = std::collections::BTreeMap::from([("kind", "weather"), ("sky", "grey")]);
        let read = LagCause::deserialize(IntoDeserializer::<Error>::into_deserializer(later));
        assert_eq!(read, Ok(LagCause::Unknown));
    }
}
