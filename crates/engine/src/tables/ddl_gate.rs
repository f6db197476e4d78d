//! Drives a [`DdlBarrier`] in front of a sink.

use spanfeed_core::{Result, Span, Ts};
use spanfeed_sink::{Holds, Inbox, Input, Outbox, Sink, with_stage};
use tokio::sync::watch;

use super::ddl_barrier::{Admission, Arrival, DdlBarrier};
use super::ddl_schedule::is_leader;
use crate::progress::{PassProgress, PeerProgress};

pub(crate) struct DdlGate {
    barrier: DdlBarrier,
    peers: watch::Receiver<PeerProgress>,
    passes: watch::Receiver<PassProgress>,
    holds: watch::Receiver<Holds>,
}

impl DdlGate {
    pub fn new(
        span: &Span,
        peers: watch::Receiver<PeerProgress>,
        passes: watch::Receiver<PassProgress>,
        holds: watch::Receiver<Holds>,
    ) -> Self {
        Self { barrier: DdlBarrier::new(is_leader(span)), peers, passes, holds }
    }

    pub fn in_front_of(self, sink: Box<dyn Sink>) -> Box<dyn Sink> {
        with_stage(sink, move |inbox, outbox| self.run(inbox, outbox))
    }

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
            let mut stored = *self.peers.borrow_and_update();
            // The checkpoint stands still then, and the sink itself leaves out rows that come again.
            if !self.holds.borrow_and_update().tables.is_empty() {
                stored = PeerProgress::alone(Ts::MAX);
            }
            match self.barrier.admit(arrival, passes, stored) {
                Admission::Forward => return true,
                Admission::Discard => return false,
                Admission::Wait => tokio::select! {
                    _ = self.passes.changed() => {}
                    Ok(()) = self.peers.changed() => {}
                    Ok(()) = self.holds.changed() => {}
                },
            }
        }
    }
}
