//! Secrets that a feed names as `{secret:NAME}`, and that each node reads from its own folder.
//!
//! Whoever can create a feed chooses its sink, and need not be someone who may know the secrets.
//! So a secret goes only to the hosts that are listed beside it, and only in a setting that a
//! server checks and does not store.

mod folder;
mod mask;
mod redaction;
mod references;
mod resolver;

pub use self::mask::{drop_masked, mask};
pub use self::redaction::redact;
pub use self::resolver::Secrets;
pub(crate) use self::resolver::with_stand_ins;
