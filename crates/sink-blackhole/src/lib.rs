//! `blackhole://`: counts changes and keeps none. With `?protocol=...` it encodes rows first, which
//! shows what a format costs.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! It is the worked example of a sink. Read `connector`, `settings`, `destination` and `sink`, in that
//! order, beside `docs/contributing.md`.

mod connector;
mod destination;
mod encoder;
mod settings;
mod sink;

pub use connector::BlackholeConnector;
