//! The commands that need no plan.

use spanfeed_api::Failure;
use spanfeed_api::model::ResyncRequest;
use spanfeed_capture::Source;
use spanfeed_cluster::Feed;
use spanfeed_core::identity::Identity;
use spanfeed_core::{Error, Mode, Span, Ts};
use spanfeed_engine::State;
use spanfeed_feed::{FeedSpec, identity, tables_to_resync};

use super::continuity::refuse_second_copy;
use super::handle::{Admin, Result};
use super::request;
use crate::definition;

impl Admin {
    /// The feed's settings with its secrets, for reaching its sink from this process. The URI may lead
    /// elsewhere here, so the identity comes too, if the feed has taken one.
    pub async fn spec(&self, id: &str) -> Result<(FeedSpec, Option<Identity>)> {
        let view = self.metadata.view().await?;
        let feed = view.feed(id).ok_or_else(|| Failure::no_feed(id))?;
        let pinned = identity::load(&*self.metadata.pins(id, feed)).await?;
        let feed = self.secrets.reveal(feed, &self.connectors)?;
        Ok((definition::spec(&self.connectors, &feed).map_err(Error::from)?, pinned))
    }

    pub async fn pause(&self, id: &str) -> Result<()> {
        self.apply(id, Feed::pause).await
    }

    pub async fn rebalance(&self, id: &str) -> Result<()> {
        self.apply(id, Feed::rebalance).await
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        self.metadata.remove(id).await?.then_some(()).ok_or_else(|| Failure::no_feed(id))
    }

    pub async fn resync(&self, id: &str, request: &ResyncRequest) -> Result<()> {
        let span = definition::range(&request.format, &request.start_key, &request.end_key)?;
        if !request.tables.is_empty() {
            if span != Span::all() {
                return Err(Failure::parameter("a resync takes tables or keys, and not both"));
            }
            return self.resync_tables(id, &request.tables).await;
        }
        let now = self.pd().now().await?;
        let resync = |feed: &mut Feed| {
            if feed.definition.mode == Mode::Table {
                let why = "a feed of tables is resynced a table at a time; name them with --table";
                return Err(Error::invalid(why).into());
            }
            refuse_second_copy(&request::validate(&self.connectors, feed)?, feed.target_ts(), now)?;
            feed.resync(&span, now)?;
            Ok(feed.clone())
        };
        let feed = self.change(id, resync).await?;
        // A copy of all its keys fills any target.
        if span.intersect(&feed.span()) == Some(feed.span()) {
            self.adopt_target(id, &feed).await?;
        }
        Ok(())
    }

    async fn resync_tables(&self, id: &str, patterns: &[String]) -> Result<()> {
        let view = self.metadata.view().await?;
        let before = view.feed(id).ok_or_else(|| Failure::no_feed(id))?;
        let Some(config) = request::validate(&self.connectors, before)?.selection.tables()? else {
            return Err(Failure::parameter(
                "this is a feed of keys, which has no tables to resync",
            ));
        };
        let keyspace = before.definition.keyspace.as_deref();
        let source = Source::open_unchecked(self.pd().clone(), Mode::Table, keyspace).await?;
        let now = self.pd().now().await?;
        State::check_request(now, before.target_ts())?;
        let tables = tables_to_resync(&source.client, config.selection, patterns, now).await?;
        let checkpoint = view.checkpoint(before);
        let resync = |feed: &mut Feed| {
            if feed.uid != before.uid {
                return Err(Failure::no_feed(id));
            }
            Ok(feed.copy_tables(tables.clone(), checkpoint)?)
        };
        self.change(id, resync).await
    }

    /// As in TiKV-CDC, a span id that names nothing is no error: it changes whenever the span moves.
    pub async fn move_span(&self, id: &str, span: u64, node: &str) -> Result<()> {
        let is_node = self.metadata.view().await?.node(node).is_some();
        let begin = |feed: &mut Feed| {
            if !is_node {
                return Err(Failure::no_node(node));
            }
            let begun = feed.move_span(span, node);
            if begun.is_none() {
                tracing::warn!(feed = id, span, node, "nothing moves: no such span");
            }
            Ok(begun != Some(false))
        };
        self.persist(id, "another of its spans is moving", begin).await
    }

    /// Resolves the locks that dead writers have left in a region, up to a ts.
    pub async fn resolve_locks(&self, region: u64, up_to: Ts) -> Result<()> {
        let source = Source::open_unchecked(self.pd().clone(), Mode::Table, None).await?;
        source.client.resolve_expired_locks_in(region, up_to).await?;
        Ok(())
    }

    async fn apply(&self, id: &str, command: fn(&mut Feed)) -> Result<()> {
        let change = |feed: &mut Feed| {
            command(feed);
            Ok(())
        };
        self.change(id, change).await
    }
}
