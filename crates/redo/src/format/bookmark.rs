//! How far `redo apply` has got. It is kept on the machine that applies, never in the log.

use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;

use super::{Checksum, Manifest, sealed};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Bookmark {
    pub feed_id: String,
    pub target: String,
    pub origin: Origin,
    /// The ts of the base that it began with, and how many of that one's files are in the target.
    pub base_ts: Option<Ts>,
    pub base_files: usize,
    /// Every change up to here is in the target, and none after `bound`.
    pub through: Ts,
    pub bound: Ts,
    /// What the target said that it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_id: Option<String>,
    /// Tells this restore from earlier ones, in the records of a SQL target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_id: Option<String>,
    /// Once a restore has ended, a checksum of its tables' rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filled_tables: Option<u64>,
}

/// What a target held before the first apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// What the feed had written when its manifest had this serial.
    Sink {
        serial: u64,
    },
    Empty,
    /// The source's data at this ts.
    Snapshot(Ts),
}

impl Bookmark {
    pub fn new(manifest: &Manifest, target: String, origin: Origin) -> Self {
        let through = match origin {
            Origin::Sink { .. } => manifest.checkpoint(),
            Origin::Empty => Ts::ZERO,
            Origin::Snapshot(ts) => ts,
        };
        let base_ts =
            (origin == Origin::Empty && manifest.base.is_some()).then_some(manifest.floor);
        let feed_id = manifest.feed.id.clone();
        Self {
            feed_id,
            target,
            origin,
            base_ts,
            base_files: 0,
            through,
            bound: Ts::ZERO,
            target_id: None,
            restore_id: None,
            filled_tables: None,
        }
    }

    /// A sink that keeps a position for the feed goes on from it, but not in a restore.
    pub fn sink_id(&self) -> String {
        let feed = &self.feed_id;
        match (self.origin, &self.restore_id) {
            (Origin::Sink { .. }, _) => feed.clone(),
            (_, None) => format!("{feed}-restore"),
            (_, Some(id)) => format!("{feed}-restore-{id}"),
        }
    }

    /// Names the log and the target together.
    pub fn fingerprint(&self) -> String {
        let [feed, target] = [&self.feed_id, &self.target].map(|text| Checksum::of([text]));
        format!("{feed:08x}{target:08x}")
    }

    pub fn encode(&self) -> Vec<u8> {
        sealed::encode(self).into()
    }

    /// The error says what is wrong with the file.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        sealed::decode(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_frozen() {
        let frozen = include_bytes!("../../../../testdata/redo-v1/bookmark");
        let bookmark = Bookmark::decode(frozen).unwrap();
        assert_eq!(
            (bookmark.origin, bookmark.through),
            (Origin::Empty, Ts(471_383_742_821_171_201))
        );
        assert_eq!(bookmark.encode(), frozen);
        assert_eq!(bookmark.fingerprint(), "aca7083434aab053");
    }
}
