//! A feed's life: its passes, its sink, and its checkpoint from start to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use spanfeed_core::task::next_joined;
use spanfeed_core::{Clock, Error, ErrorKind, Filter, Limit, Mode, Result, Ts};
use spanfeed_order::{SortError, Spill};
use spanfeed_sink::{self as sink, Capabilities, Delivery, Outbox, Sink};
use spanfeed_source::Sharing;
use spanfeed_tikv::Client;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::keeper::Keeper;
use crate::marks::Marks;
use crate::pass::{End, Pass};
use crate::tables::{Backlog, wait_for_snapshot};
use crate::{Checkpoints, Hold, LagCause, Memory, State, Status};

/// How long a feed that is told to stop waits for PD.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// Damaged runs in a row, with no progress between them, before the disk is blamed.
const DAMAGED_MAX: u32 = 5;

/// Everything that a feed needs, connected and checked.
pub struct Feed {
    pub spec: Spec,
    pub state: State,
    pub client: Client,
    pub clock: Clock,
    pub memory: Memory,
    pub status: Status,
    pub sink: Box<dyn Sink>,
    pub checkpoints: Box<dyn Checkpoints>,
    /// `None` if someone else holds garbage collection for this feed.
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub filter: Filter,
    pub delivery: Delivery,
    /// [`Ts::MAX`] for a feed without end.
    pub target_ts: Ts,
    pub rate: Limit,
    pub spill: Spill,
    /// `None` for a feed that has its range and its process to itself.
    pub peers: Option<PeerProgress>,
    /// In table mode. Then the sink must have come through [`Spec::in_turn`], or take no DDL.
    pub tables: Option<crate::Tables>,
}

/// What ties a span of a cluster to the other spans.
#[derive(Clone, Debug)]
pub struct PeerProgress {
    /// The checkpoint of the feed's other spans. No resolved ts above it may be announced.
    pub others_ts: Arc<AtomicU64>,
    /// The stored checkpoint of the feed's first span.
    pub first_ts: Arc<AtomicU64>,
    /// The node's scans and streams.
    pub sharing: Sharing,
    /// The node's turns at reading a schema, whose pages lie outside every span's budget.
    pub schema_turns: Arc<Semaphore>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// The checkpoint is at the target ts. `overshoot` is the newest change delivered above it.
    Finished {
        overshoot: Option<Ts>,
    },
}

/// What the passes of a feed share.
pub(crate) struct Running {
    pub spec: Spec,
    /// Changes at or below it are not part of the feed.
    pub start_ts: Ts,
    /// The snapshot that a transactional feed begins with; zero for any other.
    pub copy_ts: Ts,
    pub client: Client,
    pub clock: Clock,
    pub memory: Memory,
    pub status: Status,
    pub sharing: Sharing,
    pub sink: Outbox,
    pub needs: Capabilities,
    pub marks: Marks,
    pub overshoot: Option<Ts>,
    /// Tells the keeper that a scan has ended.
    pub scanned: Arc<AtomicBool>,
    /// The sink has only a part of a large transaction, so it must get no barrier and no `Begin`.
    pub parted: Arc<AtomicBool>,
    /// Until when writes of an earlier process can land.
    late_until: Option<Instant>,
    /// No write of ours, or of an earlier process, can still be on its way.
    clean: bool,
}

impl Spec {
    /// A feed by itself, without an end or a rate limit.
    pub fn new(filter: Filter, delivery: Delivery, spill: Spill) -> Self {
        Self {
            filter,
            delivery,
            target_ts: Ts::MAX,
            rate: None.into(),
            spill,
            peers: None,
            tables: None,
        }
    }
}

impl Feed {
    /// Runs until the target ts, `stop`, or an error. The last checkpoint is stored in any case.
    pub async fn run(self, stop: CancellationToken) -> Result<Ending> {
        let Self { spec, mut state, client, clock, memory, status, sink, checkpoints, hold } = self;
        let (pd, needs) = (client.pd().clone(), sink.capabilities());
        let copy_ts = if client.keyspace().mode() == Mode::Txn { state.copy_ts } else { Ts::ZERO };
        if spec.target_ts < copy_ts {
            return Err(Error::invalid(format!(
                "target-ts {} lies before the copy's snapshot at ts {copy_ts}",
                spec.target_ts
            )));
        }
        if let Some(position) = &needs.position {
            // Past the target lie only a scan's newer rows, and a position among them does not show
            // that the rest are out. The last pass is made again, and the sink drops what it has.
            let position = position.map(|ts| ts.min(spec.target_ts.previous()));
            // A position from before a snapshot belongs to a life that the copy replaces.
            state
                .progress
                .merge(&position.map(|ts| if ts < copy_ts { Ts::ZERO } else { ts }), Ts::max);
        }
        // A predecessor's write can land on top of ours. So the checkpoint stays put until that is
        // no longer possible, and then a second pass writes every key since then again.
        let late_until =
            needs.late_writes.filter(|_| !state.clean).map(|wait| Instant::now() + wait);
        let ceiling =
            if late_until.is_some() { state.progress.min().max(state.copy_ts) } else { Ts::MAX };
        status.note(|clues| (clues.rate, clues.late_until) = (spec.rate.clone(), late_until));
        let (updates, queue) = mpsc::unbounded_channel();
        let marks = Marks::new(state.progress.clone(), ceiling, updates, status.flushes.clone());
        let start_ts = state.start_ts.min(state.progress.min());
        let mut keeper = Keeper::new(pd, checkpoints, hold, status.clone(), queue, state);
        spec.tables.iter().for_each(|tables| keeper.hurry = tables.hurry.clone());
        keeper.renew().await?;
        keeper.save(false).await?;
        tracing::info!(checkpoint = %keeper.stored.progress.min(), "feed started");

        let (outbox, inbox) = sink::channel(spec.rate.clone());
        let mut sink_task = JoinSet::new();
        sink_task.spawn(sink.run(inbox));
        let sent = status.sent.clone();
        let sharing = match &spec.peers {
            Some(peers) => peers.sharing.clone(),
            None => Sharing::of_one_feed(),
        };
        let mut running = Running {
            sharing,
            spec,
            start_ts,
            copy_ts,
            parted: Arc::default(),
            client,
            clock,
            memory,
            status,
            sink: outbox,
            needs,
            marks,
            overshoot: None,
            scanned: keeper.scanned.clone(),
            late_until,
            clean: false,
        };

        // A failure beside the passes ends them as a signal does, so that streams close properly.
        let (halt, mut failure) = (stop.child_token(), None);
        let ending = {
            let beside = async {
                failure = Some(tokio::select! {
                    Err(error) = keeper.run() => error,
                    error = sink_failure(&mut sink_task) => {
                        sent.count_error();
                        error
                    }
                });
                halt.cancel();
                std::future::pending().await
            };
            tokio::select! {
                ending = running.run_passes(&halt) => ending,
                ending = beside => ending,
            }
        };
        let ending = failure.map_or(ending, Err);
        let clean = running.clean;
        drop(running);
        let _ = timeout(STOP_TIMEOUT, sink_task.join_next()).await;
        store_last(&mut keeper, ending, clean, &stop).await
    }
}

impl Running {
    async fn run_passes(&mut self, stop: &CancellationToken) -> Result<Ending> {
        let (whole, target_ts) = (self.marks.durable.span(), self.spec.target_ts);
        let _ended = self.spec.tables.as_ref().map(|tables| tables.ended.clone().drop_guard());
        let Some(mut catalog) = stop.run_until_cancelled(self.begin()).await.transpose()? else {
            return Ok(Ending::Stopped);
        };
        let mut span = whole.clone();
        // How far the next pass goes, while a backlog of tables is delivered in slices of time.
        let mut slice_end = None;
        let (mut damaged, mut damaged_at) = (0, self.marks.durable.clone());
        loop {
            if catalog.is_none() {
                let Some(loaded) = stop.run_until_cancelled(self.load_catalog()).await else {
                    return Ok(Ending::Stopped);
                };
                catalog = loaded?;
            }
            self.parted.store(false, Ordering::SeqCst);
            let late_until = self.late_until;
            let interrupt = async {
                tokio::select! {
                    () = stop.cancelled() => {}
                    () = async { sleep_until(late_until.expect("guarded")).await }, if late_until.is_some() => {}
                }
            };
            // A subrange runs until it has caught up with the time when it began.
            let goal = if span == whole {
                slice_end.unwrap_or(target_ts)
            } else {
                State::start_at(self.client.keyspace().mode(), self.clock.now()).min(target_ts)
            };
            self.clean = false;
            self.status.note(|clues| clues.is_subrange = span != whole || slice_end.is_some());
            let (end, flushed) =
                Pass::new(self, span.clone(), goal, catalog.take()).run(interrupt).await?;
            self.clean = flushed && self.late_until.is_none();
            match end {
                _ if self.marks.durable.min() >= target_ts => {
                    return Ok(Ending::Finished { overshoot: self.overshoot });
                }
                _ if stop.is_cancelled() => return Ok(Ending::Stopped),
                End::Overflowed(backlog) => slice_end = Some(self.cut_slice(backlog)?),
                End::Reached if slice_end.is_some() => slice_end = None,
                // The sink may have rows that no checkpoint covers.
                End::Sorter(error) if self.spec.tables.is_some() => return Err(error.into()),
                End::Refused => {}
                End::Sorter(SortError::Damaged(what)) if self.parted.load(Ordering::SeqCst) => {
                    return Err(Error::unavailable(format!(
                        "a spill file is damaged in the middle of a transaction ({what}); a restart \
                         reads it from the source again"
                    )));
                }
                End::Interrupted => {
                    tracing::info!(
                        "no write from before the restart can land now; writing recent keys again"
                    );
                    self.late_until = None;
                    self.marks.lift_ceiling();
                }
                End::Reached => span = whole.after(&span).unwrap_or_else(|| whole.clone()),
                End::Sorter(SortError::Full { middle: Some(middle), .. })
                    if !self.needs.whole_span && !self.parted.load(Ordering::SeqCst) =>
                {
                    span.end = Some(middle.into());
                    tracing::warn!(%span, "the backlog does not fit on disk; delivering a subrange at a time");
                }
                End::Sorter(SortError::Full { bytes, .. }) => return Err(self.out_of_disk(bytes)),
                End::Sorter(SortError::Damaged(what)) => {
                    damaged = if damaged_at == self.marks.durable { damaged + 1 } else { 1 };
                    damaged_at = self.marks.durable.clone();
                    if damaged == DAMAGED_MAX {
                        return Err(Error::invalid(format!(
                            "spill files keep being damaged ({what}); check the disk"
                        )));
                    }
                    tracing::warn!(%what, "a spill file is damaged; reading its changes from the source again");
                }
                End::Sorter(error) => return Err(error.into()),
            }
        }
    }

    /// Makes the copy, if one is due. In table mode it returns the schema at the checkpoint.
    async fn begin(&mut self) -> Result<Option<spanfeed_tidb::Catalog>> {
        let catalog = self.load_catalog().await?;
        self.status.note(|clues| clues.source = Some(LagCause::Copy));
        self.copy(catalog.as_ref()).await?;
        Ok(catalog)
    }

    /// In table mode, the schema at the checkpoint.
    async fn load_catalog(&mut self) -> Result<Option<spanfeed_tidb::Catalog>> {
        let Some(tables) = &self.spec.tables else { return Ok(None) };
        let ts = self.marks.durable.min().max(self.copy_ts);
        self.status.note(|clues| clues.source = Some(LagCause::Schema));
        // A span whose checkpoint lies ahead must not wait for it during its turn.
        wait_for_snapshot(&self.client, ts).await?;
        let _turn = match &self.spec.peers {
            Some(peers) => peers.schema_turns.acquire().await.ok(),
            None => None,
        };
        crate::load_catalog(&self.client, tables.selection.clone(), ts).await.map(Some)
    }

    /// Where the next slice of a backlog ends. If that is still too much, it is cut again.
    fn cut_slice(&self, backlog: Backlog) -> Result<Ts> {
        let middle = backlog.middle(self.marks.durable.min());
        let is_parted = self.parted.load(Ordering::SeqCst);
        match middle {
            Some(until) if !is_parted => {
                tracing::warn!(%until, "the backlog does not fit on disk; delivering its older part first");
                Ok(until)
            }
            _ => Err(Error::invalid(format!(
                "a transaction must be sorted as a whole, and does not fit in the {} that --disk \
                 allows in {}; free some room and raise --disk",
                ByteSize(self.spec.spill.disk.limit() as u64),
                self.spec.spill.directory.display(),
            ))),
        }
    }

    fn out_of_disk(&self, backlog_bytes: u64) -> Error {
        // Merging runs takes room beside them.
        let needed = ByteSize(backlog_bytes + backlog_bytes / 2);
        Error::invalid(format!(
            "the backlog must be sorted as a whole and needs about {needed} of disk, but --disk allows {} in {}; \
             free that much and raise --disk",
            ByteSize(self.spec.spill.disk.limit() as u64),
            self.spec.spill.directory.display(),
        ))
    }
}

/// A finished feed waits for its checkpoint to be stored. A stopping one does not wait long for
/// PD, since an older checkpoint costs only repeated work.
async fn store_last(
    keeper: &mut Keeper,
    ending: Result<Ending>,
    clean: bool,
    stop: &CancellationToken,
) -> Result<Ending> {
    match ending {
        Err(error) if error.kind() == ErrorKind::Lost => Err(error),
        Ok(Ending::Finished { .. }) => stop
            .run_until_cancelled(keeper.save(clean))
            .await
            .map_or(Ok(Ending::Stopped), |saved| saved.and(ending)),
        _ => {
            let store = async {
                keeper.save(clean).await?;
                keeper.renew().await
            };
            match timeout(STOP_TIMEOUT, store).await {
                Ok(Err(error)) if error.kind() != ErrorKind::Unavailable => ending.and(Err(error)),
                Ok(Ok(())) => ending,
                _ => {
                    tracing::warn!(
                        "PD did not answer, so the last seconds of changes will be sent again"
                    );
                    ending
                }
            }
        }
    }
}

async fn sink_failure(task: &mut JoinSet<Result<()>>) -> Error {
    match next_joined(task).await {
        Some(Err(error)) => error,
        _ => Error::unavailable("the sink stopped"),
    }
}
