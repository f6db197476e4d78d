//! Reaches a source cluster, and starts the engine's pipeline on its keys. It knows no destination,
//! so it is all that a program needs to watch keys.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! PdConfig ─▶ Source ─▶ Launch ─▶ a feed's sink, or a Tap
//! ```

mod launch;
mod pd;
mod source;
pub mod spill;
mod tap;

pub use launch::{
    Launch, MEMORY_BYTES_MIN, check_delivery, end_hold, new_feed_id, warn_of_overshoot,
};
pub use pd::PdConfig;
pub use source::Source;
pub use tap::{Tap, TapEvent};
