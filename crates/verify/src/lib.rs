//! Compares a source with its target, while both take writes: once for `verify`, and round after round
//! in the background of a feed.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod background;
mod holds;
mod keys;
mod options;
mod pacer;
mod tables;

pub use background::{BackgroundCheck, CheckSetup, Turns};
pub use keys::{DifferenceKind, KeyOptions, KeyOutcome, verify_keys};
pub use options::VerifyOptions;
pub use tables::{
    FeedProgress, FeedWait, Finding, RowCounts, RowDifference, TableOptions, TableOutcome,
    TableProgress, Unrepaired, verify_tables,
};
