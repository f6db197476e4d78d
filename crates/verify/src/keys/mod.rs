//! Compares raw or transactional keys.
//!
//! There is no snapshot of raw keys. So `compare` only finds suspects, and a suspect counts as a
//! difference once it has stayed one for longer than a healthy feed lags. Transactional
//! keys are compared at matching `snapshots`, where a suspect counts at once.

mod compare;
mod repair;
mod round;
mod snapshots;
mod verifier;

pub use self::compare::DifferenceKind;
pub(crate) use self::round::compare_round;
pub use self::verifier::{KeyOptions, KeyOutcome, verify_keys};
