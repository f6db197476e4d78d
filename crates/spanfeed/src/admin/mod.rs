//! The commands that change a cluster's feeds. The API and the command line both come here, and
//! both work straight on etcd, so what a command has answered is durable.

mod backend;
mod board;
mod continuity;
mod explain;
mod history;
mod overview;
mod plan;
mod request;
mod resume;
pub mod secrets;
mod sink;
mod update;

use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_api::shapes::ResyncRequest;
use spanfeed_cluster::{Feed, Metadata};
use spanfeed_core::{Error, Ts};
use spanfeed_tikv::Pd;
use tokio::time::{Instant, sleep};

pub use self::backend::NodeBackend;
pub use self::continuity::refuse_gap;
pub use self::overview::{delivery_name, stored_error};
pub use self::plan::{Plan, UNCHANGED};
pub use self::request::{define, keys, keyspace, mode, range};
pub use self::sink::Sink;
pub use self::update::NOT_STOPPED;
use crate::secrets::Secrets;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// How long a command waits for spans to stop. The API gives a request ten seconds.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Admin {
    pub metadata: Metadata,
    /// For reaching a feed's sink from this process.
    pub secrets: Secrets,
}

impl Admin {
    pub fn pd(&self) -> &Pd {
        self.metadata.etcd().pd()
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
        let span = request::range(&request.format, &request.start_key, &request.end_key)?;
        let now = self.pd().now().await?;
        let resync = |feed: &mut Feed| {
            if feed.definition.mode == spanfeed_core::Mode::Table {
                let why = "this feed cannot be resynced: its tables are in the sink already; empty them, \
                           and say --copy to `changefeed update`";
                return Err(Error::invalid(why).into());
            }
            refuse_second_copy(feed, now)?;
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

    async fn apply(&self, id: &str, command: fn(&mut Feed)) -> Result<()> {
        let change = |feed: &mut Feed| {
            command(feed);
            Ok(())
        };
        self.change(id, change).await
    }

    async fn change<T>(&self, id: &str, change: impl FnMut(&mut Feed) -> Result<T>) -> Result<T> {
        self.metadata.update(id, change).await?.ok_or_else(|| Failure::no_feed(id))
    }

    /// Tries again while `change` says false, because of `obstacle`.
    async fn persist(
        &self,
        id: &str,
        obstacle: &str,
        mut change: impl FnMut(&mut Feed) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.change(id, &mut change).await? {
            if Instant::now() >= deadline {
                let why = format!("the feed {id} cannot be changed yet: {obstacle}");
                return Err(Failure::internal("", why));
            }
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}

/// A second copy sends old changes again.
fn refuse_second_copy(feed: &Feed, now: Ts) -> Result<()> {
    let Sink { promises, log, .. } = Sink::of(feed)?;
    let why = if promises.exactly_once {
        "an exactly-once sink skips every change that it has had; create a new feed with --copy"
    } else if promises.resolved_messages {
        "consumers drop what comes behind a resolved message; create a new feed with --copy, into a new topic"
    } else if log.is_some() {
        "its redo log holds one history of the keys; create a new feed with --copy"
    } else if feed.target_ts() <= now {
        "its target-ts has passed, and a copy is of the present; update the target-ts first"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("this feed cannot be resynced: {why}")).into())
}
