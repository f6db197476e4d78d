//! What a comparison of tables is told.

use std::sync::Arc;

use super::feed_progress::FeedProgress;
use super::report::{Finding, TableProgress};

pub struct TableOptions {
    pub memory_bytes: usize,
    /// Where the feed's checkpoint is known, nothing counts as a difference before that has passed it.
    pub feed: Option<FeedProgress>,
    pub progress: Arc<TableProgress>,
    pub on_finding: Box<dyn Fn(&Finding) + Send + Sync>,
}
