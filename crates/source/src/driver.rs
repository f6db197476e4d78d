//! Carries out the tracker's actions, and brings it messages and the time.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, poll_fn};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use spanfeed_core::task::next_joined;
use spanfeed_core::{Budget, Clock, Error, ErrorKind, Progress, Result, Span, Ts};
use spanfeed_tikv::{Client, Lock, Region, Store};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};

use crate::ids::StreamId;
use crate::links::{self, Links};
use crate::sharing::StreamItem;
use crate::tracker::{Action, Now, Tracker};
use crate::{Config, Event, Laggard};

const SCANS_PER_TURN: usize = 256;
/// Scans wait for a slow sink, and other feeds must not wait with them.
const TURN_LENGTH_MAX: Duration = Duration::from_secs(2);
const LOCK_SCANS_AT_ONCE: usize = 4;
const REGIONS_PER_LOOKUP: u16 = 1024;

/// The changes of one span. Call [`Source::step`] in a loop, and after each step take every
/// [`Event`] before reading [`Source::resolved`]. End with [`Source::close`].
pub struct Source {
    tracker: Tracker,
    client: Client,
    clock: Clock,
    changes: Budget,
    links: Links,
    calls: FuturesUnordered<BoxFuture<'static, Answer>>,
    turns: Option<(Arc<Semaphore>, Turn)>,
    freed_slots: watch::Receiver<BTreeMap<u64, usize>>,
    /// The one round of resolving locks that can be under way.
    clearing: JoinSet<Option<Lock>>,
    timer: Pin<Box<Sleep>>,
    /// The last failure logged for each store, so that a dead one is not reported on every try.
    last_errors: BTreeMap<u64, String>,
}

enum Turn {
    None,
    Asked,
    Held { _permit: OwnedSemaphorePermit, until: Instant },
}

enum Answer {
    Turn(OwnedSemaphorePermit),
    Regions(Span, Result<Vec<Region>>),
    Store(StreamId, Result<Store>),
}

impl Source {
    /// Subscribes each range of `from` from its own ts.
    pub fn new(client: Client, clock: Clock, from: &Progress, config: Config) -> Self {
        let changes = config.changes.clone();
        let now = now(&clock);
        let turns = config.sharing.turns.clone().map(|turns| (turns, Turn::None));
        let freed_slots = config.sharing.slots.watch();
        let links = Links::new(config.sharing.multiplexer.clone(), config.metrics.clone());
        config.metrics.forget_stores();
        let tracker = Tracker::new(client.pd().cluster_id(), client.keyspace(), from, config, now);
        let mut source = Self {
            timer: Box::pin(tokio::time::sleep_until(tracker.deadline())),
            tracker,
            client,
            clock,
            changes,
            links,
            calls: FuturesUnordered::new(),
            turns,
            freed_slots,
            clearing: JoinSet::new(),
            last_errors: BTreeMap::new(),
        };
        source.advance();
        source
    }

    /// Waits for one message, answer or timer, and acts on it. Safe to cancel.
    pub async fn step(&mut self) -> Result<()> {
        let Self { tracker, links, .. } = self;
        tokio::select! {
            (stream, item) = poll_fn(|cx| links.poll(cx, tracker)) => {
                match item.and_then(|item| self.handle_item(stream, item)) {
                    Err(error) if error.kind() == ErrorKind::Unavailable => self.fail(stream, &error),
                    handled => handled?,
                }
            }
            _ = self.freed_slots.changed(), if tracker.has_queued_scans() => {}
            Some(answer) = self.calls.next() => self.handle_answer(answer)?,
            Some(lock) = next_joined(&mut self.clearing) => {
                self.tracker.events.push_back(Event::Locked(lock));
            }
            () = self.changes.below(tracker.scan_mark()), if tracker.is_paused() => {}
            () = &mut self.timer => {}
        }
        self.advance();
        Ok(())
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.tracker.events.pop_front()
    }

    /// Every change up to here, or a later version of its key, has been given out as an event.
    /// The margin is already taken off.
    pub fn resolved(&self) -> Ts {
        self.tracker.resolved()
    }

    /// For a [`Config::sparse`] source. Adds keys whose changes after `ts` are wanted, and says that
    /// no others are wanted up to `ts`. The resolved ts stays at or below the highest one given.
    pub fn want(&mut self, spans: impl IntoIterator<Item = Span>, ts: Ts) {
        self.tracker.want(spans, ts);
        self.advance();
    }

    /// Says that a span that was given to [`Source::want`] has no wanted change after `ts`.
    pub fn unwant(&mut self, span: Span, ts: Ts) {
        self.tracker.unwant(span, ts);
    }

    /// [`Source::resolved`] by range, and the share of regions copied. It costs a walk over all of them.
    pub fn copy_progress(&self) -> (Progress, f64) {
        self.tracker.pieces.copy_progress()
    }

    /// The region bound at which to cut the span in two. It costs a walk over all regions.
    pub fn middle(&self, can_cut: impl Fn(&[u8]) -> bool) -> Option<Bytes> {
        self.tracker.pieces.middle(can_cut)
    }

    /// `None` if it is [`Source::want`] that the resolved ts waits for. It costs a walk over all
    /// regions.
    pub fn laggard(&self) -> Option<Laggard> {
        self.tracker.laggard()
    }

    /// Halves the weight of the rows so far in [`Source::middle`].
    pub fn age_load(&mut self) {
        self.tracker.pieces.iter_mut().for_each(|(_, piece)| piece.load /= 2);
    }

    /// Begins what [`Source::close`] waits for. No step may follow.
    pub fn unsubscribe(&mut self) {
        self.links.close_all();
        self.tracker.forget_streams();
        self.turns = None;
        self.calls.clear();
    }

    /// Ends every stream in the way that leaves nothing behind in the stores.
    pub async fn close(mut self) {
        self.unsubscribe();
        self.links.closed().await;
    }

    fn handle_item(&mut self, stream: StreamId, item: StreamItem) -> Result<()> {
        match item {
            StreamItem::Events(message, _) => {
                self.tracker.handle_message(stream, message, now(&self.clock))
            }
            StreamItem::Moved(pace) => {
                let store = self.links.store_of(stream);
                tracing::info!(store, ?pace, "moving to another of the node's streams");
                self.links.set_pace(stream, pace);
                self.tracker.handle_moved(stream, now(&self.clock));
                Ok(())
            }
        }
    }

    fn handle_answer(&mut self, answer: Answer) -> Result<()> {
        match answer {
            Answer::Turn(_permit) => {
                if let Some((_, turn)) = &mut self.turns {
                    *turn = Turn::Held { _permit, until: Instant::now() + TURN_LENGTH_MAX };
                    self.tracker.scan_credit = SCANS_PER_TURN;
                }
            }
            Answer::Regions(_, Err(error)) | Answer::Store(_, Err(error))
                if error.kind() != ErrorKind::Unavailable =>
            {
                return Err(error);
            }
            Answer::Regions(asked, found) => {
                let regions = found.inspect_err(
                    |error| tracing::warn!(%error, "cannot look up the source's regions"),
                );
                self.tracker.handle_regions(&asked, &regions.unwrap_or_default(), now(&self.clock));
            }
            Answer::Store(stream, Err(error)) => self.fail(stream, &error),
            Answer::Store(stream, Ok(store)) => {
                if let Some(store_id) = self.links.store_of(stream) {
                    self.links.connect(stream, &store);
                    self.tracker.name_store(store_id, &store.address);
                    self.tracker.handle_opened(stream, links::can_deregister(&store));
                }
            }
        }
        Ok(())
    }

    fn fail(&mut self, stream: StreamId, error: &Error) {
        let Some(store_id) = self.links.store_of(stream) else { return };
        let text = error.to_string();
        if self.last_errors.insert(store_id, text.clone()) != Some(text) {
            tracing::warn!(store = store_id, %error, "lost a stream from the source; subscribing again");
        }
        self.client.invalidate_store(store_id);
        self.tracker.handle_ended(stream, now(&self.clock));
    }

    fn advance(&mut self) {
        self.tracker.advance(now(&self.clock));
        self.take_turns();
        for action in std::mem::take(&mut self.tracker.actions) {
            match action {
                Action::Locate(span) => {
                    let client = self.client.clone();
                    self.calls.push(Box::pin(async move {
                        let found = client.locate(&span, REGIONS_PER_LOOKUP).await;
                        Answer::Regions(span, found)
                    }));
                }
                Action::Open { stream, store_id } => {
                    let client = self.client.clone();
                    self.links.add(stream, store_id);
                    self.calls.push(
                        async move { Answer::Store(stream, client.store(store_id).await) }.boxed(),
                    );
                }
                Action::Send { stream, request } => self.links.send(stream, request),
                Action::Silent(stream) => self.links.note_silence(stream),
                Action::Close(stream) => self.links.close(stream),
                Action::ClearLocks(keys) if self.clearing.is_empty() => {
                    let up_to = self.clock.last_reading();
                    self.clearing.spawn(clear_locks(self.client.clone(), keys, up_to));
                }
                Action::ClearLocks(_) => {}
            }
        }
        self.links.note_scans(&self.tracker);
        let deadline = match &self.turns {
            Some((_, Turn::Held { until, .. })) => self.tracker.deadline().min(*until),
            _ => self.tracker.deadline(),
        };
        if self.timer.deadline() != deadline {
            self.timer.as_mut().reset(deadline);
        }
    }

    fn take_turns(&mut self) {
        let Some((turns, turn)) = &mut self.turns else { return };
        if matches!(turn, Turn::Held { until, .. } if *until <= Instant::now() || !self.tracker.is_scanning())
        {
            *turn = Turn::None;
            self.tracker.scan_credit = 0;
        }
        if matches!(turn, Turn::None) && self.tracker.wants_to_scan() {
            *turn = Turn::Asked;
            let permit = turns.clone().acquire_owned();
            self.calls
                .push(permit.map(|permit| Answer::Turn(permit.expect("nobody closes it"))).boxed());
        }
    }
}

/// Returns the oldest lock that is alive. What fails is tried again at the next sweep.
async fn clear_locks(client: Client, keys: Vec<Bytes>, up_to: Ts) -> Option<Lock> {
    let calls: Vec<_> = keys.iter().map(|key| client.resolve_expired_locks(key, up_to)).collect();
    let outcomes: Vec<_> =
        futures::stream::iter(calls).buffer_unordered(LOCK_SCANS_AT_ONCE).collect().await;
    if let Some(error) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
        tracing::warn!(%error, "cannot resolve the source's stale locks");
    }
    outcomes.into_iter().flatten().flatten().min_by_key(|lock| lock.start_ts)
}

fn now(clock: &Clock) -> Now {
    Now { instant: Instant::now(), ts: clock.last_reading() }
}
