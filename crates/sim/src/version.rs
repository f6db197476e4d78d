//! What differs between releases of TiKV and PD.

use std::fmt;
use std::str::FromStr;

/// A release to imitate. Parses from `8.1`, which means that line's constant below, or from `7.5.2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32, u32);

impl Version {
    pub const V6_5: Self = Self(6, 5, 12);
    pub const V7_1: Self = Self(7, 1, 6);
    pub const V7_5: Self = Self(7, 5, 7);
    pub const V8_1: Self = Self(8, 1, 2);
    pub const V8_5: Self = Self(8, 5, 7);
    pub const ALL: [Self; 5] = [Self::V6_5, Self::V7_1, Self::V7_5, Self::V8_1, Self::V8_5];

    /// A client's version as a store reads it: anything but strict semver is 0.0.0.
    pub(crate) fn of_client(text: &str) -> Self {
        text.split(['-', '+']).next().and_then(Self::strict).unwrap_or(Self(0, 0, 0))
    }

    fn strict(text: &str) -> Option<Self> {
        let number =
            |part: &str| part.parse::<u32>().ok().filter(|number| number.to_string() == part);
        match *text.split('.').map(number).collect::<Option<Vec<_>>>()? {
            [major, minor, patch] => Some(Self(major, minor, patch)),
            _ => None,
        }
    }

    /// Of a client: it gets resolved timestamps for many regions in one message.
    pub(crate) fn takes_batched_resolved(self) -> bool {
        self >= Self(4, 0, 8)
    }

    /// Of a client: its cluster id is checked.
    pub(crate) fn sends_cluster_id(self) -> bool {
        self >= Self(5, 3, 0)
    }

    pub(crate) fn filters_live_rows(self) -> bool {
        self >= Self(7, 1, 0)
    }

    /// `EventFeedV2`, deregistering, and subscriptions told apart by request id.
    pub(crate) fn multiplexes(self) -> bool {
        self >= Self(7, 5, 0)
    }

    pub(crate) fn limits_scans(self) -> bool {
        self >= Self(8, 1, 0)
    }

    pub(crate) fn checks_context_cluster_id(self) -> bool {
        self >= Self(8, 1, 0)
    }

    pub(crate) fn reports_congestion(self) -> bool {
        self >= Self(8, 5, 0)
    }

    pub(crate) fn pipelines(self) -> bool {
        self >= Self(8, 0, 0)
    }

    pub(crate) fn sends_generations(self) -> bool {
        matches!(self, Self(8, 5, ..=3))
    }

    /// Otherwise a lock anywhere in the region holds the resolved timestamp of every subscription.
    pub(crate) fn tracks_locks_by_range(self) -> bool {
        self >= Self(8, 5, 0)
    }

    /// For a key that its transaction locks and does not change.
    pub(crate) fn sends_empty_rows_for_commits(self) -> bool {
        self >= Self(8, 5, 0)
    }

    pub(crate) fn sends_empty_rows_for_locks(self) -> bool {
        self == Self(8, 5, 0)
    }

    pub(crate) fn batch_scans_regions(self) -> bool {
        self >= Self(8, 2, 0)
    }

    pub(crate) fn sends_scan_rows_after_error(self) -> bool {
        matches!(self, Self(6, ..) | Self(7, 1, _) | Self(7, 5, ..=2) | Self(8, 1, 0))
    }

    pub(crate) fn keeps_subscriptions_after_reset(self) -> bool {
        matches!(self, Self(7, 5, ..=5) | Self(8, 1, _) | Self(8, 5, ..=1))
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let exact = Self::strict(text);
        let wanted = exact.or_else(|| Self::strict(&format!("{text}.0")));
        let line = wanted.and_then(|wanted| {
            Self::ALL.into_iter().find(|line| (line.0, line.1) == (wanted.0, wanted.1))
        });
        line.map(|line| exact.unwrap_or(line)).ok_or_else(|| {
            "expected 6.5, 7.1, 7.5, 8.1 or 8.5, with or without a patch number".into()
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
