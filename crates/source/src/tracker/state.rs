//! What the tracker remembers, and what it asks of its driver.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::{BatchBuilder, Budget, Keyspace, Progress, Span, Ts};
use spanfeed_order::{PrewriteSpill, Slot};
use spanfeed_proto::cdcpb;
use tokio::time::Instant;

use crate::ids::{PieceId, StreamId};
use crate::pieces::Pieces;
use crate::streams::Streams;
use crate::{Config, Event};

pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(4);

pub(crate) struct Tracker {
    pub actions: Vec<Action>,
    pub events: VecDeque<Event>,
    pub pieces: Pieces,
    /// Scans that may still start in this turn.
    pub scan_credit: usize,
    pub(super) streams: Streams,
    pub(super) config: Config,
    pub(super) cluster_id: u64,
    pub(super) keyspace: Keyspace,
    /// When each waiting piece may be looked up.
    pub(super) timers: BTreeSet<(Instant, PieceId)>,
    /// The stores with a queue, in the order that they get scan slots.
    pub(super) queued_stores: VecDeque<u64>,
    pub(super) looking_up: bool,
    /// Requests made, and events received.
    pub(super) requests: u64,
    pub(super) events_seen: u64,
    pub(super) batch: BatchBuilder,
    pub(super) spilled: Option<SpilledPrewrites>,
    pub(super) sweeper: Sweeper,
    pub(super) wanted: Option<Wanted>,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Answer with [`Tracker::handle_regions`].
    Locate(Span),
    Open {
        stream: StreamId,
        store_id: u64,
    },
    Send {
        stream: StreamId,
        request: cdcpb::ChangeDataRequest,
    },
    /// Nothing at all has come on it, and it is about to be closed.
    Silent(StreamId),
    Close(StreamId),
    /// Resolve the stale locks in the regions of these keys.
    ClearLocks(Vec<Bytes>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub instant: Instant,
    /// The last timestamp that PD gave.
    pub ts: Ts,
}

impl Tracker {
    pub fn new(
        cluster_id: u64,
        keyspace: Keyspace,
        from: &Progress,
        config: Config,
        now: Now,
    ) -> Self {
        let window_budget = config.window.clone().unwrap_or_else(|| Budget::new(0));
        Self {
            actions: Vec::new(),
            events: VecDeque::new(),
            pieces: Pieces::new(from, window_budget),
            scan_credit: if config.sharing.turns.is_some() { 0 } else { usize::MAX },
            streams: Streams::default(),
            spilled: SpilledPrewrites::new(&config),
            wanted: config.sparse.then(Default::default),
            config,
            cluster_id,
            keyspace,
            timers: BTreeSet::new(),
            queued_stores: VecDeque::new(),
            looking_up: false,
            requests: 0,
            events_seen: 0,
            batch: BatchBuilder::default(),
            sweeper: Sweeper::new(now.instant),
        }
    }
}

#[derive(Debug)]
pub(super) struct Sweeper {
    pub due: Instant,
    /// Since when scanning streams have not been read.
    pub paused_since: Option<Instant>,
    /// Whether they were paused at all in the current interval, and in the one before.
    pub paused: [bool; 2],
    pub used_bytes: usize,
    pub stalled_sweeps: u32,
}

impl Sweeper {
    pub fn new(now: Instant) -> Self {
        Self {
            due: now + SWEEP_INTERVAL,
            paused_since: None,
            paused: [false; 2],
            used_bytes: 0,
            stalled_sweeps: 0,
        }
    }

    pub fn paused_lately(&self) -> bool {
        self.paused.contains(&true)
    }
}

/// The keys that a sparse source is to subscribe to.
#[derive(Default)]
pub(super) struct Wanted {
    /// The start and the end of each. None overlaps another, unless they are the same.
    pub ranges: BTreeMap<Bytes, Option<Bytes>>,
    /// No other key has a change that is wanted up to here.
    pub through: Ts,
    /// By its start, each range that is wanted only up to a ts, and that ts.
    pub ending: HashMap<Bytes, Ts>,
}

/// Prewrites on their way to disk, and the commits that are to follow them to the sorter.
pub(super) struct SpilledPrewrites {
    pub spill: PrewriteSpill,
    pub commits: BatchBuilder,
    pub slots: Vec<Slot>,
    pub slot_bytes: usize,
}

impl SpilledPrewrites {
    pub fn new(config: &Config) -> Option<Self> {
        let spill =
            PrewriteSpill::new(config.transactions.as_ref()?.spill.clone(), config.changes.clone());
        Some(Self { spill, commits: BatchBuilder::default(), slots: Vec::new(), slot_bytes: 0 })
    }
}
