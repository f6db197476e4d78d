//! What the routes about tables need from a node.

use futures::future::BoxFuture;

use crate::Failure;
use crate::table_model::{TableCounts, TablePage, TablesRequest};

pub trait TableBackend: Send + Sync {
    /// It asks every node that runs the feed.
    fn tables(
        &self,
        feed: String,
        request: TablesRequest,
    ) -> BoxFuture<'_, Result<TablePage, Failure>>;

    /// Of the feed's spans on this node.
    fn counts(&self, feed: &str, ids: &[i64]) -> TableCounts;
}
