//! Where a set of user keys lives in a cluster.

/// The prefix that a cluster puts before each user key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyspace {
    /// API V1: keys are stored as they are.
    V1,
    /// API V2: the mode byte, then the keyspace id in three bytes.
    V2([u8; 4]),
}

impl Keyspace {
    /// The raw keys of the API V2 keyspace with this 24-bit id.
    pub fn raw(id: u32) -> Self {
        let [_, high, middle, low] = id.to_be_bytes();
        Self::V2([b'r', high, middle, low])
    }

    pub fn id(&self) -> u32 {
        match *self {
            Self::V1 => 0,
            Self::V2([_, high, middle, low]) => u32::from_be_bytes([0, high, middle, low]),
        }
    }

    #[inline]
    pub fn prefix(&self) -> &[u8] {
        match self {
            Self::V1 => &[],
            Self::V2(prefix) => prefix,
        }
    }
}
