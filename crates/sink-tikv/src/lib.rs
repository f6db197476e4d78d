//! The sink that writes to another TiKV cluster, as RawKV.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! TiKV has no "write if newer", so order is kept on this side: `pending` lets each key be in one
//! request at a time, `lanes` gathers keys into requests by region, and `writer` sends them.

mod lanes;
mod pending;
mod target;
mod writer;

pub use target::Target;
