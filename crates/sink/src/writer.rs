//! The contract between whoever produces changes and a sink.
//!
//! A sink reads [`Input`]s from its [`Inbox`] until it closes. It has three duties:
//!
//! - apply each key's changes in the order given (it may skip to a later one of the same key);
//! - confirm a [`Barrier`] once everything before it is durable, and barriers in order;
//! - keep each [`Change`] or [`Row`] alive, or a lease of its own, for as long as it holds the bytes.
//!
//! The queue needs no bound of its own: every change in it counts against a [`Budget`], and the
//! producer holds back when that is full.

use std::sync::Arc;
use std::time::Duration;
use std::vec;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{
    Budget, Change, Clock, Fence, Keyspace, Limit, Pins, Progress, Result, Span, Throttle, Ts,
};
use spanfeed_schema::{Row, TableEvent};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::barrier::{Barrier, Receipt};
use crate::holding::Holding;
use crate::stall::TrafficMeter;

/// A destination that has been reached and checked, and is ready to write.
pub trait Sink: Send {
    fn capabilities(&self) -> Capabilities;

    /// Writes until the inbox closes, retrying whatever can be retried. What is not confirmed by
    /// then may be abandoned. An error stops the feed.
    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>>;
}

/// What a sink asks of the feed that drives it.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// For how long after a process dies its writes can still land on top of newer ones.
    pub late_writes: Option<Duration>,
    /// The sink promises order across all keys, so a backlog cannot go a subrange at a time.
    pub whole_span: bool,
    /// How far the destination itself says that it got. It overrides the stored checkpoint.
    pub position: Option<Progress>,
    /// The sink has no use for old values, so they need not be kept.
    pub ignores_old_values: bool,
    /// Transactions that a feed wrote into the source must not reach this sink.
    pub two_way: bool,
    /// The sink must know of tables without rows too, and is to get [`TableEvent::Added`].
    pub wants_added_tables: bool,
    /// Those that are there when a pass begins are to come with their schemas.
    pub wants_first_schemas: bool,
    /// No physical table may be shared between spans, since the sink numbers what it writes of each.
    pub needs_whole_tables: bool,
    /// For how long it gathers changes before it writes them. That is no stall.
    pub flush_interval: Duration,
}

/// What a sink is told about its feed when it is opened.
#[derive(Clone, Debug)]
pub struct Context {
    /// Names the feed for life, across restarts.
    pub feed_id: String,
    pub span: Span,
    /// In a cluster, which run of which span this is.
    pub writer: Option<Writer>,
    /// The source's keyspace, which also tells the feed's mode.
    pub keyspace: Keyspace,
    pub delivery: Delivery,
    /// The source's clock, if there is a source cluster. Expiry times are on it.
    pub clock: Option<Clock>,
    /// For the sink's own buffers, and those of its libraries.
    pub budget: Budget,
    pub metrics: Metrics,
    pub pins: Arc<dyn Pins>,
    /// It restores into a target that was found empty, whatever had written there before.
    pub began_empty: bool,
    /// The name that users know the feed by.
    pub feed_name: String,
    /// That of the snapshot with which the feed began, or zero.
    pub copy_ts: Ts,
    /// Where the feed was asked to start. Zero for a copy, or if no feed drives the sink.
    pub start_ts: Ts,
    /// `None` unless a running feed drives the sink.
    pub holding: Option<Holding>,
}

/// One of several writers of a feed. Its id is never used again.
#[derive(Clone, Debug)]
pub struct Writer {
    pub id: u64,
    /// Earlier writers of any of its keys, which may not know yet that they have been replaced.
    pub predecessors: Vec<u64>,
    /// Its node's right to write.
    pub fence: Fence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// Each change goes out as it arrives; no key moves backwards.
    Eager,
    /// Changes wait for the resolved ts, and go out by commit ts.
    Ordered,
}

#[derive(Debug)]
pub enum Input {
    /// Delivery starts, or starts again, over this span: the changes that follow lie in it, and
    /// may repeat earlier ones that no confirmed barrier covers.
    Begin(Span),
    /// In ordered delivery, timestamps never fall between one `Begin` and the next, and changes
    /// that share a timestamp are never parted by a barrier or a `Begin`. A large transaction takes
    /// many batches, and the inbox can close in the middle of it.
    Changes(Vec<Change>),
    /// A feed of tables has these in place of changes, in the same order.
    Table(TableEvent),
    Barrier(Barrier),
}

/// The producer's end of a sink's queue. Sends to a sink that has stopped are dropped: its error
/// comes from [`Sink::run`], and its barriers are never confirmed.
#[derive(Clone, Debug)]
pub struct Outbox(mpsc::UnboundedSender<Input>);

/// The sink's end of its queue. It gives out changes no faster than the rate limit.
#[derive(Debug)]
pub struct Inbox {
    queue: mpsc::UnboundedReceiver<Input>,
    throttle: Throttle,
    /// The rest of a batch that the throttle cut.
    held_changes: vec::IntoIter<Change>,
    held_rows: vec::IntoIter<Row>,
    meter: Option<TrafficMeter>,
}

pub fn channel(limit: impl Into<Limit>) -> (Outbox, Inbox) {
    let (sender, queue) = mpsc::unbounded_channel();
    let throttle = Throttle::new(limit, Instant::now());
    let inbox = Inbox {
        queue,
        throttle,
        held_changes: Default::default(),
        held_rows: Default::default(),
        meter: None,
    };
    (Outbox(sender), inbox)
}

impl Outbox {
    pub fn send(&self, input: Input) {
        let _ = self.0.send(input);
    }

    pub fn barrier(&self, through: Ts, resolved: Ts) -> Receipt {
        let (barrier, receipt) = Barrier::new(through, resolved);
        self.send(Input::Barrier(barrier));
        receipt
    }

    /// Ends a delivery, and asks whether any write is still on its way.
    pub fn last_barrier(&self) -> Receipt {
        let (mut barrier, receipt) = Barrier::new(Ts::ZERO, Ts::ZERO);
        barrier.last = true;
        self.send(Input::Barrier(barrier));
        receipt
    }
}

impl Inbox {
    /// The next input, or `None` once the producer has gone. Safe to cancel.
    pub async fn recv(&mut self) -> Option<Input> {
        let mut input = self.recv_throttled().await?;
        match (&self.meter, &mut input) {
            (Some(meter), Input::Changes(_) | Input::Table(_)) => meter.count_batch(),
            (Some(meter), Input::Barrier(barrier)) => barrier.open = Some(meter.open_barrier()),
            _ => {}
        }
        Some(input)
    }

    /// Counts what the sink is given from now on, and what it answers.
    pub fn meter(&mut self) -> TrafficMeter {
        self.meter.get_or_insert_default().clone()
    }

    async fn recv_throttled(&mut self) -> Option<Input> {
        let throttle = &mut self.throttle;
        while self.held_changes.len() == 0 && self.held_rows.len() == 0 {
            match self.queue.recv().await? {
                Input::Changes(changes) if throttle.is_limited() => {
                    self.held_changes = changes.into_iter();
                }
                Input::Table(TableEvent::Rows(rows)) if throttle.is_limited() => {
                    self.held_rows = rows.into_iter();
                }
                other => return Some(other),
            }
        }
        if let Some(until) = throttle.blocked_until(Instant::now()) {
            tokio::time::sleep_until(until).await;
        }
        if self.held_changes.len() > 0 {
            return Some(Input::Changes(allow(throttle, &mut self.held_changes, Change::size)));
        }
        Some(Input::Table(TableEvent::Rows(allow(throttle, &mut self.held_rows, Row::size))))
    }

    /// The next input if there is one now.
    pub fn try_recv(&mut self) -> Option<Input> {
        futures::FutureExt::now_or_never(self.recv()).flatten()
    }

    /// Leaves the rate limit to the sink, for one that can merge changes while they wait.
    pub fn take_throttle(&mut self) -> Throttle {
        std::mem::replace(&mut self.throttle, Throttle::new(None, Instant::now()))
    }
}

/// Takes as many of `held` as may go now.
fn allow<T>(throttle: &mut Throttle, held: &mut vec::IntoIter<T>, size: fn(&T) -> usize) -> Vec<T> {
    let now = Instant::now();
    let mut allowed = Vec::new();
    while throttle.blocked_until(now).is_none()
        && let Some(item) = held.next()
    {
        throttle.spend(size(&item), now);
        allowed.push(item);
    }
    allowed
}

#[cfg(test)]
mod tests {
    use super::*;
    use spanfeed_core::{BatchBuilder, ChangeRef, Rate};

    #[tokio::test]
    async fn only_a_confirmed_barrier_counts() {
        let (outbox, mut inbox) = channel(None);
        let (mut kept, mut lost) = (outbox.barrier(Ts(1), Ts(1)), outbox.barrier(Ts(2), Ts(2)));
        let Some(Input::Barrier(barrier)) = inbox.recv().await else { panic!("no barrier") };
        barrier.confirm();
        drop(inbox);
        assert!(kept.confirmed().await);
        assert!(!lost.confirmed().await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_barrier_stays_behind_the_changes_that_the_rate_limit_holds() {
        let (outbox, mut inbox) = channel(Some(Rate::Changes(100)));
        let mut builder = BatchBuilder::default();
        (0..300).for_each(|ts| builder.push(ChangeRef::delete(b"k", Ts(ts))));
        outbox.send(Input::Changes(builder.finish(&Budget::new(1))));
        let _receipt = outbox.barrier(Ts(300), Ts(300));
        let (start, mut seen) = (Instant::now(), Vec::new());
        while let Some(Input::Changes(changes)) = inbox.recv().await {
            seen.extend(changes.iter().map(|change| change.ts().0));
        }
        assert_eq!(seen, Vec::from_iter(0..300));
        assert!((2800..=3000).contains(&start.elapsed().as_millis()));
    }
}
