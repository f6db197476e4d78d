//! What the routes need from a node.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use spanfeed_core::{Change, Ts};

use crate::Failure;
use crate::console::shapes::{Board, Explanation};
use crate::shapes::{
    FeedError, FeedOptions, FeedRequest, Lock, ResumeRequest, ResyncRequest, Status, WatchRequest,
};

pub trait Backend: Send + Sync {
    /// This node.
    fn status(&self) -> Status;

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
    fn watch(&self, request: WatchRequest) -> BoxFuture<'_, Result<Sightings, Failure>>;
}

pub type Sightings = BoxStream<'static, Result<WatchEvent, Failure>>;

/// What a watcher is told.
pub enum WatchEvent {
    Changes(Vec<Change>),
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
}

/// The cluster at one moment.
#[derive(Default)]
pub struct Overview {
    /// The source's.
    pub cluster_id: u64,
    /// In order of id.
    pub nodes: Vec<NodeInfo>,
    pub feeds: BTreeMap<String, FeedInfo>,
}

pub struct NodeInfo {
    pub id: String,
    pub address: String,
    pub is_owner: bool,
}

pub struct FeedInfo {
    /// With its secrets masked.
    pub sink_uri: String,
    pub created: jiff::Timestamp,
    pub start_ts: u64,
    /// Zero for none.
    pub target_ts: u64,
    pub checkpoint: u64,
    pub resolved: u64,
    pub sort_engine: String,
    pub state: &'static str,
    pub error: Option<FeedError>,
    /// When the latest errors came, in Unix milliseconds.
    pub error_history: Vec<u64>,
    pub lock: Option<Lock>,
    /// Its TOML file, with its secrets masked.
    pub config: serde_json::Value,
    pub creator_version: String,
    pub options: FeedOptions,
    /// Those that are on a node.
    pub spans: Vec<SpanInfo>,
}

pub struct SpanInfo {
    pub id: u64,
    pub node: String,
    /// In raw mode with the keyspace's prefix, as is `end`.
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub start_ts: u64,
    pub checkpoint: u64,
    pub resolved: u64,
    /// Changes that the sink has taken from it.
    pub count: u64,
}

impl Overview {
    pub fn feed(&self, id: &str) -> Result<&FeedInfo, Failure> {
        self.feeds.get(id).ok_or_else(|| Failure::no_feed(id))
    }
}

impl FeedInfo {
    /// Changes that the sink has taken from the present spans.
    pub fn count(&self) -> u64 {
        self.spans.iter().map(|span| span.count).sum()
    }

    pub fn spans_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a SpanInfo> + Clone {
        self.spans.iter().filter(move |span| span.node == node)
    }
}

/// Letters and digits, with single hyphens between them.
pub fn is_valid_id(id: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_alphanumeric());
    id.len() <= 128 && id.split('-').all(is_word)
}
