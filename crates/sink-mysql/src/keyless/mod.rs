//! Tables without a key. No write to one is safe to repeat, and only its values tell which row a
//! delete means.
//!
//! ```text
//! BEGIN ─▶ lock the table's position ─▶ drop the writes that it covers ─▶ store it ─▶ write ─▶ COMMIT
//! ```

mod delete;
mod position;
mod stored;

pub(crate) use self::delete::delete_one;
pub(crate) use self::stored::Positions;
