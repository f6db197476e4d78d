//! Carries out the tracker's actions, and brings it messages and the time.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, poll_fn};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use spanfeed_core::task::next_joined;
use spanfeed_core::{Budget, Clock, Error, ErrorKind, Progress, Result, Span, Ts};
use spanfeed_proto::cdcpb::ChangeDataRequest;
use spanfeed_tikv::{Client, EventStream, Events, Lock, Region, RequestSender, Store};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};

use crate::streams::StreamId;
use crate::tracker::{Action, Now, Tracker};
use crate::{Config, Event, Laggard, SourceMetrics};

const SCANS_PER_TURN: usize = 256;
/// Scans wait for a slow sink, and other feeds must not wait with them.
const TURN_LENGTH_MAX: Duration = Duration::from_secs(2);
const LOCK_SCANS_AT_ONCE: usize = 4;
const REGIONS_PER_LOOKUP: u16 = 1024;
/// An older store reads a request to deregister as a registration.
const DEREGISTER_SINCE: (u32, u32) = (7, 5);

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
    closing: JoinSet<()>,
    /// The one round of resolving locks that can be under way.
    clearing: JoinSet<Option<Lock>>,
    timer: Pin<Box<Sleep>>,
    /// The last failure logged for each store, so that a dead one is not reported on every try.
    complaints: BTreeMap<u64, String>,
}

struct Links {
    by_id: BTreeMap<StreamId, (u64, Link)>,
    last_read: Option<StreamId>,
    metrics: SourceMetrics,
}

enum Link {
    /// The store's address is being looked up.
    Opening(Vec<ChangeDataRequest>),
    Open(RequestSender, EventStream),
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
        let (changes, now) = (config.changes.clone(), now(&clock));
        let turns = config.turns.clone().map(|turns| (turns, Turn::None));
        let metrics = config.metrics.clone();
        config.metrics.forget_stores();
        let tracker = Tracker::new(client.pd().cluster_id(), client.keyspace(), from, config, now);
        let mut source = Self {
            timer: Box::pin(tokio::time::sleep_until(tracker.deadline())),
            tracker,
            client,
            clock,
            changes,
            links: Links { by_id: BTreeMap::new(), last_read: None, metrics },
            calls: FuturesUnordered::new(),
            turns,
            closing: JoinSet::new(),
            clearing: JoinSet::new(),
            complaints: BTreeMap::new(),
        };
        source.advance();
        source
    }

    /// Waits for one message, answer or timer, and acts on it. Safe to cancel.
    pub async fn step(&mut self) -> Result<()> {
        let Self { tracker, links, .. } = self;
        tokio::select! {
            (stream, message) = poll_fn(|cx| links.poll(cx, tracker)) => {
                match message.and_then(|it| self.tracker.handle_message(stream, it, now(&self.clock))) {
                    Err(error) if error.kind() == ErrorKind::Unavailable => self.fail(stream, &error),
                    handled => handled?,
                }
            }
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

    /// Ends every stream in the way that leaves nothing behind in the stores.
    pub async fn close(mut self) {
        let streams: Vec<_> = self.links.by_id.keys().copied().collect();
        streams.into_iter().for_each(|stream| self.close_link(stream));
        self.turns = None;
        self.calls.clear();
        self.closing.join_all().await;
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
                if let Some((store_id, link)) = self.links.by_id.get_mut(&stream)
                    && let Link::Opening(early) = link
                {
                    let (sender, events) = store.event_feed();
                    early.drain(..).for_each(|request| sender.send(request));
                    *link = Link::Open(sender, events);
                    self.tracker.name_store(*store_id, &store.address);
                    self.tracker.handle_opened(stream, store.version >= DEREGISTER_SINCE);
                }
            }
        }
        Ok(())
    }

    fn fail(&mut self, stream: StreamId, error: &Error) {
        let Some(&(store_id, _)) = self.links.by_id.get(&stream) else { return };
        if self
            .complaints
            .insert(store_id, error.to_string())
            .is_none_or(|last| last != error.to_string())
        {
            tracing::warn!(store = store_id, %error, "lost a stream from the source; subscribing again");
        }
        self.client.doubt_store(store_id);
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
                    self.links.by_id.insert(stream, (store_id, Link::Opening(Vec::new())));
                    self.links.metrics.streams_opened.inc();
                    self.calls.push(
                        async move { Answer::Store(stream, client.store(store_id).await) }.boxed(),
                    );
                }
                Action::Send { stream, request } => match self.links.by_id.get_mut(&stream) {
                    Some((_, Link::Opening(early))) => early.push(request),
                    Some((_, Link::Open(sender, _))) => sender.send(request),
                    None => {}
                },
                Action::Close(stream) => self.close_link(stream),
                Action::ClearLocks(keys) if self.clearing.is_empty() => {
                    let up_to = self.clock.last_reading();
                    self.clearing.spawn(clear_locks(self.client.clone(), keys, up_to));
                }
                Action::ClearLocks(_) => {}
            }
        }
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
            (*turn, self.tracker.scan_credit) = (Turn::None, 0);
        }
        if matches!(turn, Turn::None) && self.tracker.wants_to_scan() {
            *turn = Turn::Asked;
            let permit = turns.clone().acquire_owned();
            self.calls
                .push(permit.map(|permit| Answer::Turn(permit.expect("nobody closes it"))).boxed());
        }
    }

    fn close_link(&mut self, stream: StreamId) {
        while self.closing.try_join_next().is_some() {}
        let Some((_, link)) = self.links.by_id.remove(&stream) else { return };
        self.links.metrics.streams_closed.inc();
        if let Link::Open(sender, events) = link {
            self.closing.spawn(events.close(sender));
        }
    }
}

impl Links {
    /// The next message of any stream that may be read, taking streams in turn.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        tracker: &Tracker,
    ) -> Poll<(StreamId, Result<Events>)> {
        let first = StreamId(self.last_read.map_or(0, |last| last.0 + 1));
        for range in [first..StreamId(u64::MAX), StreamId(0)..first] {
            for (&stream, (_, link)) in self.by_id.range_mut(range) {
                if let Link::Open(_, events) = link
                    && tracker.may_read(stream)
                    && let Poll::Ready(message) = events.poll_next(cx)
                {
                    self.last_read = Some(stream);
                    if message.is_ok() {
                        self.metrics.message_bytes.observe(events.last_message_bytes() as f64);
                    }
                    return Poll::Ready((stream, message));
                }
            }
        }
        Poll::Pending
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.metrics.streams_closed.inc_by(self.by_id.len() as u64);
    }
}

/// Returns the oldest lock that is alive. What fails is tried again at the next sweep.
async fn clear_locks(client: Client, keys: Vec<Bytes>, up_to: Ts) -> Option<Lock> {
    let calls: Vec<_> = keys.iter().map(|key| client.clear_region(key, up_to)).collect();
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
