//! What every transactional command works with, and how it fails.

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::KeyError;

use crate::state::mvcc::{Effect, Mvcc};
use crate::state::regions::Region;

/// One command at work. Its effects apply together, and only if it succeeds.
pub struct Command<'a> {
    pub mvcc: &'a Mvcc,
    pub region: &'a Region,
    /// PD's time, whatever the request says.
    pub now: u64,
    /// The highest timestamp that the store has read at or resolved.
    pub max_ts: u64,
    pub effects: Vec<Effect>,
    pub violations: Vec<String>,
}

pub type Answer<T> = Result<T, Box<KeyError>>;

pub fn key_error(fill: impl FnOnce(&mut KeyError)) -> Box<KeyError> {
    let mut error = Box::<KeyError>::default();
    fill(&mut error);
    error
}

/// A failure that has no field of its own.
pub fn abort(cause: impl std::fmt::Display) -> Box<KeyError> {
    key_error(|error| error.abort = format!("Error(Txn(Error({cause})))"))
}

/// A copy, so that no request's buffer stays alive.
pub fn owned(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
