//! Applies stored changes to a sink, with no source cluster: those of a redo log, or of a topic.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! log ─▶ apply ─ route: from where to where ─ restore: what the target holds ─▶ replay ─▶ sink
//! TiCDC's log, or a topic of rows ─▶ downstream ─▶ sink
//! ```

mod apply;
mod consume;
mod downstream;
mod log;
mod options;
mod replay;
mod restore;
mod route;

pub use apply::{Applied, apply, apply_ticdc};
pub use consume::{ConsumeOptions, consume};
pub use log::{FoundLog, LogContents, changes_between, find_log, verify_log};
pub use options::{ApplyOptions, ProgressBar, StartProgress};
