//! Transactional keys: snapshots, other writers' locks, and transactions of our own.

mod key_error;
mod locks;
mod reserved;
mod snapshot;
mod transaction;

pub use self::locks::Lock;
pub use self::reserved::{RESERVED_PREFIX, is_reserved};
pub use self::snapshot::Scanned;
pub use self::transaction::{Mutation, Transaction};
