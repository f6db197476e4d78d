//! Lists the tables of the one span that `run` has.

use std::sync::Arc;

use futures::FutureExt;
use spanfeed_api::Failure;
use spanfeed_api::monitor::ListTables;
use spanfeed_api::table_model::{TablePage, TablesRequest};
use spanfeed_engine::{Pipeline, Status, TableConfig};
use spanfeed_feed::table_states::{DirectoryCache, ListedFeed, ListedSpan, span_counts};
use spanfeed_tikv::Client;

#[derive(Clone)]
struct Lister {
    source: Client,
    config: Option<TableConfig>,
    status: Status,
    directories: DirectoryCache,
}

pub fn lister(feed: &Pipeline) -> ListTables {
    let lister = Lister {
        source: feed.client.clone(),
        config: feed.config.tables.clone(),
        status: feed.status.clone(),
        directories: DirectoryCache::default(),
    };
    Arc::new(move |request| lister.clone().list(request).boxed())
}

impl Lister {
    async fn list(self, request: TablesRequest) -> Result<TablePage, Failure> {
        let (Some(config), Some(state)) = (self.config, self.status.stored_state()) else {
            return Err(Failure::no_tables());
        };
        let feed = ListedFeed {
            uid: String::new(),
            source: self.source,
            config,
            schema_ts: state.needed_ts(),
            spans: vec![ListedSpan { state, is_running: true }],
        };
        let page = feed.page(&self.directories, &request).await?;
        let counts = span_counts(&self.status, &page.ids());
        Ok(page.describe(&counts).await?)
    }
}
