//! What a comparison of tables is told.

use std::sync::Arc;

use futures::future::BoxFuture;
use spanfeed_core::{Result, Ts};

use super::report::{Finding, TableProgress};

/// Returns once the feed has delivered all up to a ts, and fails if it will not.
pub type FeedWait = Box<dyn Fn(Ts) -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub struct TableOptions {
    pub memory_bytes: usize,
    /// Where the feed's checkpoint is known, nothing counts as a difference before that has passed it.
    pub wait_for_feed: Option<FeedWait>,
    pub progress: Arc<TableProgress>,
    pub on_finding: fn(&Finding),
}
