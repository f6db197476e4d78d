//! What users of TiKV-CDC and TiCDC bring along: their spellings of flags, the replies that their
//! scripts read, the server's file, and feeds to import.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

pub mod feed_info;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod go_flags;
pub mod import;
pub mod log_file;
pub mod replies;
pub mod server;
pub mod ticdc;
