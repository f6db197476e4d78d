//! `blackhole://`: counts changes and keeps none. With `?protocol=...` it encodes rows first, which
//! shows what a format costs.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! It is the worked example of a sink. Read `connector`, `destination` and `sink`, in that order.

mod connector;
mod destination;
mod encoding;
mod sink;

pub use connector::BlackholeConnector;
