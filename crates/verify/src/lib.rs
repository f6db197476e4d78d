//! Compares a source with its target, while both take writes.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! There is no snapshot of raw keys. So `compare` only finds suspects, and a suspect counts as a
//! difference once it has stayed one for longer than a healthy feed lags. Transactional
//! keys are compared at matching `snapshots`, where a suspect counts at once.

mod compare;
mod repair;
mod snapshots;
mod verifier;

pub use compare::DifferenceKind;
pub use verifier::{Outcome, VerifyOptions, verify};
