//! What the routes about tables need from a node.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use serde::Serialize;
use utoipa::ToSchema;

use crate::Failure;
use crate::model::FeedRequest;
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

    /// The physical tables that each node has rows of, by the node's id. None for a feed of keys.
    fn table_ids(&self, feed: String)
    -> BoxFuture<'_, Result<BTreeMap<String, Vec<i64>>, Failure>>;

    /// The tables that a new feed's rules would choose.
    fn check_tables(
        &self,
        request: FeedRequest,
    ) -> BoxFuture<'_, Result<Vec<CheckedTable>, Failure>>;
}

#[derive(Serialize, ToSchema)]
pub struct CheckedTable {
    pub database_name: String,
    pub table_name: String,
    /// Of a partitioned table, that of its first partition.
    pub table_id: i64,
    pub is_partition: bool,
    #[serde(skip)]
    pub has_key: bool,
}
