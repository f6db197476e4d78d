//! The state of each of a feed's tables, a page at a time, for `run` and for a cluster alike.
//!
//! ```text
//! the schema at the checkpoint ─▶ directory ─▶ page ◀─ the spans' checkpoints, and their counts
//! ```
//!
//! Nothing is stored for each table. The names come from the source, so a feed need not run.

mod counts;
mod directory;
mod page;

pub use self::counts::{describe_verification, span_counts};
pub use self::directory::DirectoryCache;
pub use self::page::{ListedFeed, ListedSpan, Page};
