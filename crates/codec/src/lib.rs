//! Message formats, both ways. Nothing here knows a transport.
//!
//! Internal to spanfeed: this crate's interface may change in any release. The bytes that it
//! writes may not, because other people's programs read them.
//!
//! A format is one module and one line in a table: [`keys::PROTOCOLS`] for key-value changes, and
//! [`rows::PROTOCOLS`] for rows and DDL. It reads its own settings from [`Options`].

pub mod claim;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod keys;
mod message;
mod options;
pub mod rows;
mod text;

pub use keys::json;
pub use message::{Message, Messages};
pub use options::Options;
