//! One feed in the foreground, with its checkpoint in a data directory.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! restart ─▶ prepare ─▶ running, or reached
//!               └ resume, record, checkpoint, pins, verify_pin: the data directory
//! ```

mod checkpoint;
mod copy_requests;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod monitor;
mod options;
mod pins;
mod prepare;
mod reached;
mod record;
mod restart;
mod resume;
mod running;
mod tables;
mod verify_pin;

pub use options::{MonitorOptions, RunOptions};
pub use restart::run;
