//! A feed that stores nothing and has no sink: its changes go to whoever reads them.

use std::time::Duration;

use futures::future::{self, BoxFuture, FutureExt};
use futures::stream::{self, BoxStream, StreamExt};
use spanfeed_core::task::joined;
use spanfeed_core::{Change, Result, Ts};
use spanfeed_engine::{Checkpoints, Ending, Hold, Output, PipelineConfig, State};
use spanfeed_schema::TableEvent;
use spanfeed_sink::{Barrier, Capabilities, Inbox, Input, Sink};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::launch::{self, Launch};
use crate::source::Source;

/// Nothing resumes by itself, so the hold needs to outlast only an outage of PD.
const GC_TTL: Duration = Duration::from_secs(120);

/// Dropping it ends the feed, and then its GC hold, in the background.
pub struct Tap {
    inputs: mpsc::Receiver<Input>,
    /// The last mark given out. Coming back for more shows that the reader is done with it.
    unconfirmed: Option<Barrier>,
    feed: JoinHandle<Result<Ending>>,
    stop: DropGuard,
}

/// What the reader of a [`Tap`] is told.
pub enum TapEvent {
    Changes(Vec<Change>),
    /// A feed of tables has these in place of changes.
    Table(TableEvent),
    /// Every change up to this ts has been given.
    Resolved(Ts),
}

struct Handover(mpsc::Sender<Input>);

struct Unsaved;

impl Tap {
    /// `resources` are dropped once the feed has ended.
    pub async fn open(
        source: Source,
        config: PipelineConfig,
        state: State,
        memory_bytes: usize,
        resources: impl Send + 'static,
    ) -> Result<Self> {
        let id = format!("watch-{}", launch::new_feed_id());
        let hold = Hold::new(source.client.pd().clone(), &id, GC_TTL);
        if let Err(error) = hold.renew(state.needed_ts()).await {
            launch::end_hold(hold.release()).await;
            return Err(error);
        }
        let launch = Launch::new(&id, source, config, state, memory_bytes);
        Ok(Self::start(launch, Some(hold), resources))
    }

    /// For a reader that keeps its start from garbage collection by itself, or checks that afterwards.
    pub fn open_without_hold(
        source: Source,
        config: PipelineConfig,
        state: State,
        memory_bytes: usize,
        resources: impl Send + 'static,
    ) -> Self {
        Self::start(Launch::new("tap", source, config, state, memory_bytes), None, resources)
    }

    fn start(launch: Launch, hold: Option<Hold>, resources: impl Send + 'static) -> Self {
        let stop = CancellationToken::new();
        let (handover, inputs) = mpsc::channel(1);
        let output = Output::Subscriber(Box::new(Handover(handover)));
        let feed = launch.pipeline(output, Box::new(Unsaved), hold.clone()).run(stop.clone());
        let feed = async move {
            let ending = feed.await;
            if let Some(hold) = hold {
                launch::end_hold(hold.release()).await;
            }
            drop(resources);
            ending
        };
        let feed = tokio::spawn(feed.in_current_span());
        Self { inputs, unconfirmed: None, feed, stop: stop.drop_guard() }
    }

    /// `None` once the feed has ended, and then [`Tap::close`] says why. Safe to cancel.
    pub async fn next(&mut self) -> Option<TapEvent> {
        loop {
            if let Some(barrier) = self.unconfirmed.take() {
                barrier.confirm();
            }
            match self.inputs.recv().await? {
                Input::Begin(_) => {}
                Input::Changes(changes) => return Some(TapEvent::Changes(changes)),
                Input::Table(event) => return Some(TapEvent::Table(event)),
                Input::Barrier(barrier) => {
                    // A reader that resumed from inside a table's copy would never get the rest.
                    let whole_ts = barrier.copying_since().map_or(Ts::MAX, Ts::previous);
                    let resolved = self.unconfirmed.insert(barrier).resolved;
                    return Some(TapEvent::Resolved(resolved.min(whole_ts)));
                }
            }
        }
    }

    /// For a feed without end. It begins with a mark at `start_ts`, so that there is always one to
    /// resume from, and every later mark is higher.
    pub fn into_stream(self, start_ts: Ts) -> BoxStream<'static, Result<TapEvent>> {
        let rest = stream::try_unfold((self, start_ts), async |(mut tap, marked)| {
            loop {
                match tap.next().await {
                    Some(TapEvent::Resolved(ts)) if ts <= marked => {}
                    Some(mark @ TapEvent::Resolved(ts)) => return Ok(Some((mark, (tap, ts)))),
                    Some(changes) => return Ok(Some((changes, (tap, marked)))),
                    None => return tap.close().await.map(|_| None),
                }
            }
        });
        stream::iter([Ok(TapEvent::Resolved(start_ts))]).chain(rest).boxed()
    }

    pub async fn close(self) -> Result<Ending> {
        let Self { inputs, unconfirmed, feed, stop } = self;
        if inputs.is_closed() {
            // It is ending by itself. Told to stop now, it would not say how it had ended.
            stop.disarm();
        } else {
            drop(stop);
        }
        drop((inputs, unconfirmed));
        joined(feed).await
    }
}

impl Sink for Handover {
    fn capabilities(&self) -> Capabilities {
        Capabilities { whole_span: true, ..Capabilities::default() }
    }

    fn run(self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            while let Some(input) = inbox.recv().await {
                // A reader that has gone has also stopped the feed.
                let _ = self.0.send(input).await;
            }
            Ok(())
        })
    }
}

impl Checkpoints for Unsaved {
    fn save(&mut self, _: &State) -> BoxFuture<'_, Result<()>> {
        future::ok(()).boxed()
    }
}
