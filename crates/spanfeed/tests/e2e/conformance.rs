//! What every sink must do. Each property is written once, in `delivery` or `refusals`, and each sink
//! has one file in `fixtures`.
//!
//! A test runs all sinks side by side from one source, so that they share its waits.

mod delivery;
mod fixture;
mod fixtures;
mod refusals;
pub mod source;
