//! Brings the target from the source's definition before a DDL to the one after it.
//!
//! ```text
//! before, after ─▶ projection for the target's dialect ─┐
//! what the target has now ───────────────────────────────▶ statements ─▶ the target, read again
//! ```
//!
//! Only what differs between the two definitions is touched, and only if the target does not show it
//! yet. So a DDL can be repeated after a crash, and any part of it can be made by hand.

mod alter;
mod alteration;
mod apply;
mod clause;
mod column_order;
mod columns;
mod constraints;
mod conversion;
mod converted_rows;
mod dialect;
mod digest;
mod indexes;
mod journal;
mod objects;
mod partition_rows;
mod partitions;
mod projection;
mod session;
mod text;
mod values;
mod zones;

pub(crate) use self::digest::digest_of;
pub(crate) use self::journal::{DdlJournal, DdlPlace, LaneId};
