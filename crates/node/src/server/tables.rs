//! Lists a feed's tables, with what each of its nodes has counted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use spanfeed_api::model::FeedRequest;
use spanfeed_api::table_model::{TableCounts, TableCountsRequest, TablePage, TablesRequest};
use spanfeed_api::{CheckedTable, Client, Failure, TableBackend};
use spanfeed_capture::Source;
use spanfeed_cluster::{Feed, Metadata, View};
use spanfeed_core::{Error, Mode, Span, Ts};
use spanfeed_engine::load_catalog;
use spanfeed_feed::file::json::lower_names;
use spanfeed_feed::table_states::{DirectoryCache, ListedFeed, ListedSpan};
use spanfeed_feed::{Selection, file, physical_tables};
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

    async fn ids_by_node(&self, id: String) -> Result<BTreeMap<String, Vec<i64>>> {
        let view = self.metadata.view().await?;
        let feed = view.feed(&id).ok_or_else(|| Failure::no_feed(&id))?;
        let mut by_node = BTreeMap::<String, Vec<i64>>::new();
        if feed.definition.mode != Mode::Table || !feed.state.runs() {
            return Ok(by_node);
        }
        let by_span = self.listed_feed(&view, feed).await?.ids_by_span(&self.directories).await?;
        for (slot, ids) in feed.slots.iter().zip(by_span) {
            if let Some(writer) = &slot.writer {
                let on_node = by_node.entry(writer.node.clone()).or_default();
                on_node.extend(ids);
                on_node.dedup();
            }
        }
        Ok(by_node)
    }

    async fn chosen(&self, request: FeedRequest) -> Result<Vec<CheckedTable>> {
        let mut settings = lower_names(request.config.unwrap_or_default());
        settings.remove("ignore-ineligible-table");
        let file = file::from_json(Mode::Table, settings, None)?;
        let config = Selection::new(Mode::Table, None, &Span::all(), file)?.tables()?;
        let selection = config.expect("the mode is table").selection;
        let pd = self.metadata.etcd().pd();
        let source = Source::open_unchecked(pd.clone(), Mode::Table, None).await?;
        let now = pd.now().await?;
        let ts = if request.start_ts == 0 { now } else { now.min(Ts(request.start_ts)) };
        let mut tables = Vec::new();
        for (table, ids) in physical_tables(&load_catalog(&source.client, selection, ts).await?) {
            let (db, name) = table.names();
            let schema = table.describe()?;
            tables.push(CheckedTable {
                database_name: db.into(),
                table_name: name.into(),
                table_id: ids[0],
                is_partition: schema.partitioned,
                has_key: schema.has_key(),
            });
        }
        Ok(tables)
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

    fn table_ids(&self, feed: String) -> BoxFuture<'_, Result<BTreeMap<String, Vec<i64>>>> {
        self.ids_by_node(feed).boxed()
    }

    fn check_tables(&self, request: FeedRequest) -> BoxFuture<'_, Result<Vec<CheckedTable>>> {
        self.chosen(request).boxed()
    }
}

/// Of the nodes that have the feed's spans.
fn addresses(view: &View, feed: &Feed) -> BTreeSet<String> {
    let nodes = feed.slots.iter().filter_map(|slot| view.node(&slot.writer.as_ref()?.node));
    nodes.map(|node| node.address.clone()).collect()
}
