//! Compares tables, a range of rows at a time.
//!
//! ```text
//! the source's snapshot ─┐                                    the source's later changes
//!                        ├─▶ digests ─▶ pairing ─▶ suspects ◀─┤
//! the target's rows ─────┘                            │       the target's rows, read again
//!                                                     ▼
//!                                               differences ─▶ repair
//! ```
//!
//! Rows are paired by a hash of their key, so neither side's order matters. The target has no snapshot
//! that matches one of the source, so a pair that differs is only a suspect. It is cleared once the
//! target shows any version that the source has had since its snapshot, however often that changes.
//!
//! `digest`, `json` and `suspects` decide, and do no I/O. Start reading at `range.rs`, which needs
//! nothing of the run around it: `verifier` for the command, or `round` and `sweep` for a feed.

mod comparison;
mod digest;
mod feed_progress;
mod history;
mod json;
mod options;
mod pairing;
mod range;
mod repair;
mod report;
mod round;
mod settle;
mod suspects;
mod sweep;
mod verifier;

pub use self::feed_progress::{FeedProgress, FeedWait};
pub use self::options::TableOptions;
pub use self::report::{
    Finding, RowCounts, RowDifference, TableOutcome, TableProgress, Unrepaired,
};
pub(crate) use self::round::compare_round;
pub use self::verifier::verify_tables;
