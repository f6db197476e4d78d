//! The redo log.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
