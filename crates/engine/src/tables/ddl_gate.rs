//! Drives a [`DdlBarrier`] in front of a sink.

use futures::future::BoxFuture;
use spanfeed_core::{Result, Span};
use spanfeed_sink::{self as sink, Capabilities, Inbox, Input, Outbox, Sink};
use tokio::sync::watch;

use super::ddl_barrier::{Admission, Arrival, DdlBarrier};
use super::ddl_schedule::is_leader;
use crate::progress::{PassProgress, PeerProgress};

pub(crate) struct DdlGate {
    sink: Box<dyn Sink>,
    forwarder: Forwarder,
}

struct Forwarder {
    barrier: DdlBarrier,
    peers: watch::Receiver<PeerProgress>,
    passes: watch::Receiver<PassProgress>,
}

impl DdlGate {
    pub fn new(
        sink: Box<dyn Sink>,
        span: &Span,
        peers: watch::Receiver<PeerProgress>,
        passes: watch::Receiver<PassProgress>,
    ) -> Self {
        let barrier = DdlBarrier::new(is_leader(span));
        Self { sink, forwarder: Forwarder { barrier, peers, passes } }
    }
}

impl Sink for DdlGate {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        let Self { sink, forwarder } = *self;
        let (outbox, inner) = sink::channel(None);
        Box::pin(async move {
            tokio::try_join!(sink.run(inner), forwarder.run(inbox, outbox))?;
            Ok(())
        })
    }
}

impl Forwarder {
    async fn run(mut self, mut inbox: Inbox, outbox: Outbox) -> Result<()> {
        while let Some(input) = inbox.recv().await {
            let arrival = match &input {
                Input::Barrier(barrier) if barrier.last => Arrival::Last,
                Input::Barrier(barrier) if barrier.pause => Arrival::Pause(barrier.through),
                _ => Arrival::Other,
            };
            if self.is_admitted(arrival).await {
                outbox.send(input);
            }
        }
        Ok(())
    }

    async fn is_admitted(&mut self, arrival: Arrival) -> bool {
        loop {
            let mut passes = *self.passes.borrow_and_update();
            if self.passes.has_changed().is_err() {
                // The pipeline has gone, and every pass with it.
                passes.ended = u64::MAX;
            }
            let stored = *self.peers.borrow_and_update();
            match self.barrier.admit(arrival, passes, stored) {
                Admission::Forward => return true,
                Admission::Discard => return false,
                Admission::Wait => tokio::select! {
                    _ = self.passes.changed() => {}
                    Ok(()) = self.peers.changed() => {}
                },
            }
        }
    }
}
