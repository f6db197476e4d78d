//! One stream to a store that carries the subscriptions of many sources.
//!
//! Each source has a substream, which behaves as a stream of its own would: it gets every message
//! for its subscriptions, in order, until it ends.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use spanfeed_core::{Budget, Error, Lease, Result};
use spanfeed_proto::cdcpb::ChangeDataRequest;
use spanfeed_tikv::{EventStream, Events, RequestSender, Store};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::request_ids::{self, MemberId, RequestIds};

/// What waits for a source before the stream pauses. A stream of its own would hold as much.
const QUEUE_BYTES: usize = 2 << 20;
/// For how long in all a source may keep the others on its stream waiting.
const DELAY_MAX: Duration = Duration::from_millis(500);
/// A source that has not paused the stream for this long starts afresh.
const DELAY_MEMORY: Duration = Duration::from_secs(30);
const DELAY_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A source that has had no scan for this long has caught up.
const CAUGHT_UP_AFTER: Duration = Duration::from_secs(10);
/// Less than it takes a source to give its substream up for silence.
const SILENCE_MAX: Duration = Duration::from_secs(6);

/// The kind of source that a stream is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// It takes what comes at once.
    Prompt,
    /// Its scans come faster than it takes them.
    Backlogged,
}

#[derive(Debug)]
pub(super) struct SharedStream {
    pub pace: Pace,
    state: Mutex<State>,
    ending: CancellationToken,
    /// The store has confirmed the end, or has had its time to.
    closed: CancellationToken,
}

#[derive(Debug)]
struct State {
    /// `None` once the reader has taken it, to close the stream.
    requests: Option<RequestSender>,
    members: BTreeMap<MemberId, Member>,
    last_id: MemberId,
    /// When the stream last brought a message, or was paused by us.
    heard_at: Instant,
}

/// The stream's end of a substream.
#[derive(Debug)]
struct Member {
    queue: UnboundedSender<(Result<StreamItem>, Lease)>,
    queued: Budget,
    request_ids: RequestIds,
    scanned_at: Instant,
    /// For how long it has kept others waiting, and when it last did.
    delay: Duration,
    delayed_at: Instant,
}

/// Dropping it ends its subscriptions.
pub(crate) struct Substream {
    stream: Arc<SharedStream>,
    id: MemberId,
    queue: UnboundedReceiver<(Result<StreamItem>, Lease)>,
}

pub(crate) enum StreamItem {
    /// With its size in bytes.
    Events(Events, usize),
    /// The substream has ended, and the next should be of this pace.
    Moved(Pace),
}

impl SharedStream {
    /// It stays open until its last substream ends.
    pub fn open(store: &Store, pace: Pace) -> (Arc<Self>, Substream) {
        let (requests, events) = store.multiplexed_event_feed();
        let state = State {
            requests: Some(requests),
            members: BTreeMap::new(),
            last_id: 0,
            heard_at: Instant::now(),
        };
        let stream = Arc::new(Self {
            pace,
            state: Mutex::new(state),
            ending: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        let first = stream.join().expect("nothing has ended it yet");
        tokio::spawn(stream.clone().run(events));
        (stream, first)
    }

    pub fn is_open(&self) -> bool {
        !self.ending.is_cancelled()
    }

    pub fn members(&self) -> usize {
        self.state().members.len()
    }

    /// `None` if the stream has ended.
    pub fn join(self: &Arc<Self>) -> Option<Substream> {
        let mut state = self.state();
        if !self.is_open() {
            return None;
        }
        state.last_id = state.last_id.wrapping_add(1).max(1);
        let id = state.last_id;
        let (sender, queue) = mpsc::unbounded_channel();
        let member = Member {
            queue: sender,
            queued: Budget::new(QUEUE_BYTES),
            request_ids: RequestIds::new(id),
            scanned_at: Instant::now(),
            delay: Duration::ZERO,
            delayed_at: Instant::now(),
        };
        state.members.insert(id, member);
        Some(Substream { stream: self.clone(), id, queue })
    }

    async fn run(self: Arc<Self>, mut events: EventStream) {
        let _closed = self.closed.clone().drop_guard();
        if let Some(Err(error)) = self.ending.run_until_cancelled(self.read(&mut events)).await {
            self.fail(&mut self.state(), &error);
        }
        let requests = self.state().requests.take();
        if let Some(requests) = requests {
            events.close(requests).await;
        }
    }

    async fn read(&self, events: &mut EventStream) -> Result<Infallible> {
        loop {
            let message = poll_fn(|cx| events.poll_next(cx)).await?;
            for (id, queued) in self.distribute(message) {
                self.wait_for_room(id, &queued).await;
            }
            // A stream with a backlog is always ready.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns the members whose queues this has filled.
    fn distribute(&self, message: Events) -> Vec<(MemberId, Budget)> {
        let parts = request_ids::split(message);
        let mut state = self.state();
        state.heard_at = Instant::now();
        let mut full = Vec::new();
        for (id, mut part) in parts {
            // The store goes on sending for a member that has left, until it hears of that.
            let Some(member) = state.members.get(&id) else { continue };
            member.request_ids.restore(&mut part);
            member.deliver(part);
            if member.queued.is_full() {
                full.push((id, member.queued.clone()));
            }
        }
        full
    }

    async fn wait_for_room(&self, id: MemberId, queued: &Budget) {
        while queued.is_full() && self.state().members.contains_key(&id) {
            let began = Instant::now();
            let _ = timeout(DELAY_CHECK_INTERVAL, queued.room()).await;
            // A process that was frozen has not waited for this member.
            self.count_delay(id, began.elapsed().min(DELAY_CHECK_INTERVAL));
        }
    }

    /// Separates a member that keeps pausing the stream from those that need not wait for it.
    fn count_delay(&self, id: MemberId, waited: Duration) {
        let mut state = self.state();
        state.heard_at = Instant::now();
        let is_alone = state.members.len() == 1;
        let Some(member) = state.members.get_mut(&id) else { return };
        if is_alone || member.delayed_at.elapsed() > DELAY_MEMORY {
            member.delay = Duration::ZERO;
        }
        member.delay += waited;
        member.delayed_at = Instant::now();
        if member.delay < DELAY_MAX {
            return;
        }
        member.delay = Duration::ZERO;
        if self.pace == Pace::Prompt {
            return state.move_out(id, Pace::Backlogged);
        }
        let mut caught_up = Vec::new();
        for (&other_id, other) in state.members.iter().filter(|(other_id, _)| **other_id != id) {
            if other.scanned_at.elapsed() > CAUGHT_UP_AFTER {
                caught_up.push(other_id);
            } else if other.queued.used() == 0 {
                // Its scans would be wasted if it took the pause for a dead stream.
                other.deliver(Events::default());
            }
        }
        for other_id in caught_up {
            state.move_out(other_id, Pace::Prompt);
        }
    }

    fn fail(&self, state: &mut State, error: &Error) {
        self.ending.cancel();
        for member in std::mem::take(&mut state.members).into_values() {
            member.send(Err(error.clone()), 0);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic under this lock")
    }
}

impl State {
    fn move_out(&mut self, id: MemberId, pace: Pace) {
        if let Some(member) = self.remove(id) {
            member.send(Ok(StreamItem::Moved(pace)), 0);
        }
    }

    fn remove(&mut self, id: MemberId) -> Option<Member> {
        let member = self.members.remove(&id)?;
        if let Some(requests) = &self.requests {
            member.request_ids.deregistrations().for_each(|request| requests.send(request));
        }
        Some(member)
    }
}

impl Member {
    fn deliver(&self, mut part: Events) {
        let mut bytes = size_of::<Events>();
        for event in &mut part.events {
            // A slice would keep the other members' rows in memory too, and uncounted.
            event.rows = event.rows.as_deref().map(bytes::Bytes::copy_from_slice);
            bytes += size_of_val(event) + event.rows.as_ref().map_or(0, |rows| rows.len());
        }
        if let Some(marks) = &part.resolved_ts {
            bytes += size_of_val(&marks.regions[..]);
        }
        self.send(Ok(StreamItem::Events(part, bytes)), bytes);
    }

    fn send(&self, item: Result<StreamItem>, bytes: usize) {
        // The substream leaves before it drops its queue.
        let _ = self.queue.send((item, self.queued.lease(bytes)));
    }
}

impl Substream {
    pub fn send(&self, mut request: ChangeDataRequest) {
        let State { members, requests, .. } = &mut *self.stream.state();
        // If the substream has ended, its queue tells.
        if let (Some(member), Some(requests)) = (members.get_mut(&self.id), requests) {
            member.request_ids.replace(&mut request);
            requests.send(request);
        }
    }

    /// The last item is an error or [`StreamItem::Moved`].
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<StreamItem>> {
        Poll::Ready(match ready!(self.queue.poll_recv(cx)) {
            Some((item, _lease)) => item,
            None => Err(Error::unavailable("the stream has ended")),
        })
    }

    /// Keeps it from being moved as if it had caught up.
    pub fn note_scanning(&self) {
        if let Some(member) = self.stream.state().members.get_mut(&self.id) {
            member.scanned_at = Instant::now();
        }
    }

    /// Ends the whole stream if that is silent too, or the next substream would be no better.
    pub fn note_silence(&self) {
        let mut state = self.stream.state();
        if state.members.contains_key(&self.id) && state.heard_at.elapsed() > SILENCE_MAX {
            self.stream.fail(&mut state, &Error::unavailable("the stream is silent"));
        }
    }

    /// Leaves at once. If that ends the stream, the result waits for the store to confirm it.
    pub fn close(self) -> impl Future<Output = ()> + use<> {
        let stream = self.stream.clone();
        drop(self);
        async move {
            if !stream.is_open() {
                stream.closed.cancelled().await;
            }
        }
    }
}

impl Drop for Substream {
    fn drop(&mut self) {
        let mut state = self.stream.state();
        state.remove(self.id);
        if state.members.is_empty() {
            self.stream.ending.cancel();
        }
    }
}
