//! What a set of user keys is, and where it lives in a cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The prefix that a cluster puts before each user key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyspace {
    /// API V1, raw keys: they are stored as they are.
    V1,
    /// API V1, transactional keys: they have no prefix, and regions are cut at their encoded form.
    V1Txn,
    /// API V2: the mode byte, then the keyspace id in three bytes.
    V2([u8; 4]),
}

/// Which of TiKV's interfaces wrote the keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Raw,
    Txn,
    /// Transactional keys that hold TiDB's tables. No keyspace is in this mode, only a feed.
    Table,
}

impl Keyspace {
    /// The raw keys of the API V2 keyspace with this 24-bit id.
    pub fn raw(id: u32) -> Self {
        let [_, high, middle, low] = id.to_be_bytes();
        Self::V2([b'r', high, middle, low])
    }

    /// The keys of the same keyspace that are written in `mode`.
    #[must_use]
    pub fn in_mode(self, mode: Mode) -> Self {
        match (self, mode) {
            (Self::V1 | Self::V1Txn, Mode::Raw) => Self::V1,
            (Self::V1 | Self::V1Txn, _) => Self::V1Txn,
            (Self::V2([_, high, middle, low]), Mode::Raw) => Self::V2([b'r', high, middle, low]),
            (Self::V2([_, high, middle, low]), _) => Self::V2([b'x', high, middle, low]),
        }
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        if matches!(self, Self::V1Txn | Self::V2([b'x', ..])) { Mode::Txn } else { Mode::Raw }
    }

    pub fn id(&self) -> u32 {
        match *self {
            Self::V1 | Self::V1Txn => 0,
            Self::V2([_, high, middle, low]) => u32::from_be_bytes([0, high, middle, low]),
        }
    }

    #[inline]
    pub fn prefix(&self) -> &[u8] {
        match self {
            Self::V1 | Self::V1Txn => &[],
            Self::V2(prefix) => prefix,
        }
    }
}

impl Mode {
    pub fn is_raw(&self) -> bool {
        *self == Self::Raw
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Raw => "raw",
            Self::Txn => "txn",
            Self::Table => "table",
        })
    }
}
