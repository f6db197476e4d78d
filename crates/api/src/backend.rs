//! What the routes need from a node.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use spanfeed_core::{Change, Ts};
use spanfeed_schema::{TableEvent, Zone};

use crate::console::model::{Board, Explanation};
use crate::model::{FeedRequest, ResumeRequest, ResyncRequest, Status, WatchRequest};
use crate::{Failure, Overview};

pub trait Backend: Send + Sync {
    /// This node.
    fn status(&self) -> Status;

    /// The name of its cluster.
    fn cluster_id(&self) -> &str;

    fn is_drained(&self) -> bool;

    /// This node's advertised address.
    fn address(&self) -> &str;

    /// The owner's advertised address, if there is an owner.
    fn owner_address(&self) -> BoxFuture<'_, Result<Option<String>, Failure>>;

    /// Shows every command that has been answered.
    fn overview(&self) -> BoxFuture<'_, Result<Overview, Failure>>;

    /// Without the history up to `after_ms`.
    fn board(&self, after_ms: u64) -> BoxFuture<'_, Result<Board, Failure>>;

    fn explain(&self, feed: String) -> BoxFuture<'_, Result<Explanation, Failure>>;

    /// A fresh ts of the source.
    fn now(&self) -> BoxFuture<'_, Result<Ts, Failure>>;

    /// The stored keys and their values, with secrets masked.
    fn metadata(&self) -> BoxFuture<'_, Result<Vec<(String, String)>, Failure>>;

    /// Returns once the command is durable.
    fn execute(&self, command: Command) -> BoxFuture<'_, Result<(), Failure>>;

    /// Subscribes to the source, until the stream is dropped.
    fn watch(&self, request: WatchRequest) -> BoxFuture<'_, Result<WatchStream, Failure>>;
}

pub type WatchStream = BoxStream<'static, Result<WatchEvent, Failure>>;

/// What a watcher is told.
pub enum WatchEvent {
    Changes(Vec<Change>),
    /// Rows or a DDL, and the zone to show their times in.
    Table(TableEvent, Zone),
    /// Every change up to this ts has been given.
    Resolved(Ts),
}

pub enum Command {
    Create(Box<FeedRequest>),
    /// Makes the checks of `Create`, reaching the sink, and stores nothing.
    Probe(Box<FeedRequest>),
    Update(String, Box<FeedRequest>),
    /// The same for `Update`.
    ProbeUpdate(String, Box<FeedRequest>),
    /// Makes those checks of `Create` that need no sink.
    Validate(Box<FeedRequest>),
    ValidateUpdate(String, Box<FeedRequest>),
    Pause(String),
    Resume(String, ResumeRequest),
    Remove(String),
    Resync(String, ResyncRequest),
    Move {
        feed: String,
        span: u64,
        node: String,
    },
    Rebalance(String),
    Resign,
    /// This node hands over its spans, and takes no more until it starts again.
    Drain,
    /// Ends the cluster's GC holds. The owner puts its own back while a feed needs it.
    ReleaseHolds,
    /// Resolves the locks that dead writers left in a region, up to a ts.
    ResolveLocks {
        region: u64,
        up_to: Ts,
    },
}
