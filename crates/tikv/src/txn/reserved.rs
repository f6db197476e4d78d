//! The transactional keys that spanfeed keeps for records of its own.

use spanfeed_core::{Keyspace, Mode};

use crate::Client;

/// Starts every key of [`Client::reserved`].
pub const RESERVED_PREFIX: &[u8] = b"\xff\xff\xffspanfeed/";
/// PD numbers keyspaces from 1. The very last has no upper bound among the transactional keys.
const RESERVED_KEYSPACE_ID: u32 = 0xff_fffe;

/// API V1 has no keyspace to spare, so there a prefix is left out of every feed.
#[inline]
pub fn is_reserved(keyspace: Keyspace, key: &[u8]) -> bool {
    keyspace == Keyspace::V1Txn && key.starts_with(RESERVED_PREFIX)
}

impl Client {
    /// Where spanfeed keeps records of its own, which a transaction can write beside user keys.
    pub fn reserved(&self) -> Self {
        match self.keyspace() {
            Keyspace::V2(_) => {
                self.in_keyspace(Keyspace::raw(RESERVED_KEYSPACE_ID).in_mode(Mode::Txn))
            }
            _ => self.clone(),
        }
    }
}
