//! Transactional keys: snapshots, other writers' locks, and transactions of our own.

mod locks;
mod snapshot;
mod transaction;

use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Keyspace, Mode};
use spanfeed_proto::kvrpcpb::KeyError;

pub use self::locks::Lock;
pub use self::snapshot::Scanned;
pub use self::transaction::{Mutation, Transaction};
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

/// A store tells what can never succeed from other failures only in words.
fn failure(error: &KeyError) -> Error {
    if let Some(conflict) = &error.conflict {
        return Error::unavailable(format!(
            "a write conflict at key \"{}\"",
            Readable(&conflict.key)
        ));
    }
    let text: String = match (&error.abort[..], &error.retryable[..]) {
        ("", "") => format!("{error:?}"),
        (abort, retryable) => format!("{abort}{retryable}"),
    }
    .chars()
    .take(400)
    .collect();
    let words = text.to_ascii_lowercase().replace([' ', '_'], "");
    let lasting = ["keytoolarge", "maxkeysize", "apiversion", "keymode", "keyrangemode"];
    if lasting.iter().any(|word| words.contains(word)) {
        Error::invalid(text)
    } else {
        Error::unavailable(text)
    }
}

fn checked(error: Option<&KeyError>) -> Result<(), Error> {
    error.map_or(Ok(()), |error| Err(failure(error)))
}
