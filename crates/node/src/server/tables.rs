//! Lists a feed's tables, with what each of its nodes has counted.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use spanfeed_api::table_model::{TableCounts, TableCountsRequest, TablePage, TablesRequest};
use spanfeed_api::{Client, Failure, TableBackend};
use spanfeed_capture::Source;
use spanfeed_cluster::{Feed, Metadata, View};
use spanfeed_core::{Error, Mode};
use spanfeed_feed::table_states::{DirectoryCache, ListedFeed, ListedSpan};
use spanfeed_sink::Connectors;
use tokio::time::timeout;

use super::running_spans::RunningSpans;
use crate::admin::Result;
use crate::definition;

const NODE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct NodeTables {
    pub metadata: Metadata,
    pub connectors: Connectors,
    pub client: Client,
    /// This node's advertised one.
    pub address: String,
    pub running: RunningSpans,
    pub directories: DirectoryCache,
}

impl NodeTables {
    async fn list(&self, id: String, request: TablesRequest) -> Result<TablePage> {
        let view = self.metadata.view().await?;
        let feed = view.feed(&id).ok_or_else(|| Failure::no_feed(&id))?;
        let listed = self.listed_feed(&view, feed).await?;
        let page = listed.page(&self.directories, &request).await?;

        let request = TableCountsRequest { ids: page.ids() };
        let asks = Vec::from_iter(
            addresses(&view, feed).into_iter().map(|it| self.ask(it, &id, &request)),
        );
        let mut counts = TableCounts::default();
        let mut has_all_answers = true;
        for answer in join_all(asks).await {
            has_all_answers &= answer.is_some();
            counts.add(answer.unwrap_or_default());
        }
        let mut page = page.describe(&counts).await?;
        if !has_all_answers {
            for table in &mut page.items {
                table.rows_sent = None;
            }
        }
        Ok(page)
    }

    async fn listed_feed(&self, view: &View, feed: &Feed) -> Result<ListedFeed> {
        let spec = definition::spec(&self.connectors, feed).map_err(Error::from)?;
        let Some(config) = spec.selection.tables()? else {
            return Err(Failure::no_tables());
        };
        let pd = self.metadata.etcd().pd();
        let keyspace = feed.definition.keyspace.as_deref();
        let source = Source::open_unchecked(pd.clone(), Mode::Table, keyspace).await?;
        // The source may have collected the schema at the checkpoint of a feed that has ended.
        let schema_ts = if feed.state.holds_gc() { view.needed_ts(feed) } else { pd.now().await? };
        let mut spans = Vec::new();
        for slot in &feed.slots {
            let is_running = feed.state.runs() && view.is_running(slot);
            spans.push(ListedSpan { state: view.state(feed, slot), is_running });
        }
        let uid = feed.uid.clone();
        Ok(ListedFeed { uid, source: source.client, config, schema_ts, spans })
    }

    /// `None` if the node does not answer, or is of a release without the route.
    async fn ask(
        &self,
        address: String,
        id: &str,
        request: &TableCountsRequest,
    ) -> Option<TableCounts> {
        if address == self.address {
            return Some(self.running.counts(id, &request.ids));
        }
        let path = format!("/api/v1/changefeeds/{id}/tables/counts");
        let answer =
            timeout(NODE_TIMEOUT, self.client.call(&address, "POST", &path, request)).await;
        serde_json::from_value(answer.ok()?.ok()?).ok()
    }
}

impl TableBackend for NodeTables {
    fn tables(&self, feed: String, request: TablesRequest) -> BoxFuture<'_, Result<TablePage>> {
        self.list(feed, request).boxed()
    }

    fn counts(&self, feed: &str, ids: &[i64]) -> TableCounts {
        self.running.counts(feed, ids)
    }
}

/// Of the nodes that have the feed's spans.
fn addresses(view: &View, feed: &Feed) -> BTreeSet<String> {
    let nodes = feed.slots.iter().filter_map(|slot| view.node(&slot.writer.as_ref()?.node));
    nodes.map(|node| node.address.clone()).collect()
}
