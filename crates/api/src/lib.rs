//! The HTTP routes. They know nothing of TiKV.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

pub mod monitor;
