//! A running feed's own check: it compares its target with its source, round after round.
//!
//! ```text
//! rounds ─▶ keys::round or tables::round ─▶ one step ─▶ recorder ─▶ status, metrics and log
//!                                              ▲
//!                             the feed's checkpoint, and a turn of the process
//! ```
//!
//! A round compares a part at a time, by the same code as the command. Only the span with the feed's
//! first key runs rounds, and it compares the keys of all spans.

mod check;
mod checkpoint;
mod recorder;
mod rounds;
mod turns;

pub(crate) use self::check::{Check, SETTLE};
pub use self::rounds::{BackgroundCheck, CheckSetup};
pub use self::turns::Turns;
