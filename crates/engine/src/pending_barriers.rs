//! Barriers on their way through the sink, and the progress that each one would prove.

use std::collections::VecDeque;

use spanfeed_core::metrics::Histogram;
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_sink::Receipt;
use tokio::time::Instant;

use crate::checkpointer::CheckpointerHandle;

/// A stalled sink must not gather barriers without end.
const PENDING_MAX: usize = 64;

pub(crate) struct PendingBarriers {
    /// What the sink has confirmed.
    pub durable: Progress,
    /// The sink wants the changes since `durable` again.
    pub is_refused: bool,
    /// Nothing confirmed counts for more than this, while late writes are possible.
    ceiling: Ts,
    pending: VecDeque<PendingBarrier>,
    checkpointer: CheckpointerHandle,
    flushes: Histogram,
}

struct PendingBarrier {
    receipt: Receipt,
    proves: Progress,
    /// A DDL waits for its checkpoint to be stored.
    is_pause: bool,
    sent_at: Instant,
}

impl PendingBarriers {
    pub fn new(
        durable: Progress,
        ceiling: Ts,
        checkpointer: CheckpointerHandle,
        flushes: Histogram,
    ) -> Self {
        Self {
            durable,
            is_refused: false,
            ceiling,
            pending: VecDeque::new(),
            checkpointer,
            flushes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_full(&mut self) -> bool {
        if self.pending.len() >= PENDING_MAX {
            self.pending.retain_mut(|barrier| !barrier.receipt.is_waived());
        }
        self.pending.len() >= PENDING_MAX
    }

    pub fn push(&mut self, receipt: Receipt, proves: Progress, is_pause: bool) {
        let proves = proves.map(|ts| ts.min(self.ceiling));
        self.pending.push_back(PendingBarrier {
            receipt,
            proves,
            is_pause,
            sent_at: Instant::now(),
        });
    }

    /// Forgets the barriers of an earlier pass, so that their refusal does not end the next.
    pub fn forget(&mut self) {
        self.pending.clear();
        self.is_refused = false;
    }

    /// Barriers already on their way stay under the old ceiling.
    pub fn lift_ceiling(&mut self) {
        self.ceiling = Ts::MAX;
    }

    /// Waits for the oldest barrier, or for ever if there is none. Returns false if it was
    /// dropped. Safe to cancel.
    pub async fn next(&mut self) -> bool {
        self.take_part().await;
        let Some(PendingBarrier { receipt, .. }) = self.pending.front_mut() else {
            return std::future::pending().await;
        };
        let confirmed = receipt.confirmed().await;
        self.is_refused |= receipt.was_refused();
        let answered = confirmed || receipt.is_waived();
        let barrier = self.pending.pop_front().expect("it has just been answered");
        if confirmed {
            self.flushes.observe(barrier.sent_at.elapsed().as_secs_f64());
            self.update(&barrier.proves, Ts::max);
            if barrier.is_pause {
                self.checkpointer.save_now();
            }
        }
        answered
    }

    /// Waits until a part is split off the oldest barrier, or none can be. That part is then the oldest.
    async fn take_part(&mut self) {
        let Some(oldest) = self.pending.front_mut() else { return };
        let Some((through, receipt)) = oldest.receipt.next_part().await else { return };
        let proves = oldest.proves.map(|ts| ts.min(through));
        let part = PendingBarrier { receipt, proves, is_pause: false, sent_at: oldest.sent_at };
        self.pending.push_front(part);
    }

    /// Takes back what was claimed for `span` above `to`, by barriers still on their way too.
    pub fn rewind(&mut self, span: Span, to: Ts) {
        let lowered = Progress::new(span, to);
        for barrier in &mut self.pending {
            barrier.proves.merge(&lowered, Ts::min);
        }
        self.update(&lowered, Ts::min);
    }

    fn update(&mut self, other: &Progress, combine: fn(Ts, Ts) -> Ts) {
        let before = self.durable.clone();
        self.durable.merge(other, combine);
        if self.durable != before {
            self.checkpointer.note_confirmed(self.durable.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::metrics::Metrics;
    use spanfeed_sink::Barrier;

    use super::*;
    use crate::checkpointer::CheckpointEvent;

    #[tokio::test]
    async fn only_a_confirmed_barrier_counts_and_no_further_than_the_ceiling_or_a_rewind() {
        let at = |ts| Progress::new(Span::all(), Ts(ts));
        let flushes = Metrics::new("test").histogram("flushes", "Flushes.", 1.0, 1);
        let mut barriers =
            PendingBarriers::new(at(10), Ts(35), CheckpointerHandle::channel().0, flushes);
        let [dropped, rewound, capped] = [20, 30, 40].map(|ts| {
            let (barrier, receipt) = Barrier::new(Ts(ts), Ts(ts));
            barriers.push(receipt, at(ts), false);
            barrier
        });
        drop(dropped);
        assert!(!barriers.next().await);
        assert_eq!(barriers.durable, at(10));

        barriers.rewind(Span::new("m", ""), Ts(5));
        rewound.confirm();
        assert!(barriers.next().await);
        assert_eq!(barriers.durable.to_string(), "..m@30 m..@5");
        capped.confirm();
        assert!(barriers.next().await);
        assert_eq!(barriers.durable.to_string(), "..m@35 m..@5");
    }

    #[tokio::test]
    async fn a_part_of_a_barrier_counts_before_the_rest_is_answered() {
        let at = |ts| Progress::new(Span::all(), Ts(ts));
        let flushes = Metrics::new("test").histogram("flushes", "Flushes.", 1.0, 1);
        let mut barriers =
            PendingBarriers::new(at(10), Ts::MAX, CheckpointerHandle::channel().0, flushes);
        let (mut barrier, receipt) = Barrier::splittable(Ts(10), Ts(50), Ts(50));
        barriers.push(receipt, at(50), false);

        barrier.split_off(Ts(20)).unwrap().confirm();
        assert!(barriers.next().await);
        assert_eq!(barriers.durable, at(20));

        barrier.split_off(Ts(30)).unwrap().refuse();
        assert!(!barriers.next().await);
        assert!(barriers.is_refused);
        assert_eq!(barriers.durable, at(20));
        assert!(!barriers.is_empty());
    }

    #[tokio::test]
    async fn a_pause_is_stored_at_once_even_if_an_earlier_barrier_has_proved_as_much() {
        let at = |ts| Progress::new(Span::all(), Ts(ts));
        let flushes = Metrics::new("test").histogram("flushes", "Flushes.", 1.0, 1);
        let (checkpointer, mut events) = CheckpointerHandle::channel();
        let mut barriers = PendingBarriers::new(at(10), Ts::MAX, checkpointer, flushes);
        for is_pause in [false, true] {
            let (barrier, receipt) = Barrier::new(Ts(20), Ts(20));
            barriers.push(receipt, at(20), is_pause);
            barrier.confirm();
            barriers.next().await;
        }
        let events = Vec::from_iter(std::iter::from_fn(|| events.try_recv().ok()));
        assert_eq!(events, [CheckpointEvent::Confirmed(at(20)), CheckpointEvent::Awaited]);
    }
}
