//! Barriers on their way through the sink, and the progress that each one would prove.

use std::collections::VecDeque;

use spanfeed_core::metrics::Histogram;
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_sink::Receipt;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

/// A stalled sink must not gather barriers without end.
const PENDING_MAX: usize = 64;

pub(crate) struct Marks {
    /// What the sink has confirmed.
    pub durable: Progress,
    /// The sink wants the changes since `durable` again.
    pub refused: bool,
    /// Nothing confirmed counts for more than this, while late writes are possible.
    ceiling: Ts,
    pending: VecDeque<(Receipt, Progress, Instant)>,
    keeper: UnboundedSender<Progress>,
    flushes: Histogram,
}

impl Marks {
    pub fn new(
        durable: Progress,
        ceiling: Ts,
        keeper: UnboundedSender<Progress>,
        flushes: Histogram,
    ) -> Self {
        Self { durable, refused: false, ceiling, pending: VecDeque::new(), keeper, flushes }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_full(&mut self) -> bool {
        if self.pending.len() >= PENDING_MAX {
            self.pending.retain_mut(|(receipt, ..)| !receipt.is_waived());
        }
        self.pending.len() >= PENDING_MAX
    }

    pub fn push(&mut self, receipt: Receipt, proves: Progress) {
        self.pending.push_back((receipt, proves.map(|ts| ts.min(self.ceiling)), Instant::now()));
    }

    /// Forgets the barriers of an earlier pass, so that their refusal does not end the next.
    pub fn forget(&mut self) {
        self.pending.clear();
        self.refused = false;
    }

    /// Barriers already on their way stay under the old ceiling.
    pub fn lift_ceiling(&mut self) {
        self.ceiling = Ts::MAX;
    }

    /// Waits for the oldest barrier, or for ever if there is none. Returns false if it was
    /// dropped. Safe to cancel.
    pub async fn next(&mut self) -> bool {
        let Some((receipt, ..)) = self.pending.front_mut() else {
            return std::future::pending().await;
        };
        let confirmed = receipt.confirmed().await;
        self.refused |= receipt.was_refused();
        let answered = confirmed || receipt.is_waived();
        if let Some((_, proved, since)) = self.pending.pop_front().filter(|_| confirmed) {
            self.flushes.observe(since.elapsed().as_secs_f64());
            self.update(&proved, Ts::max);
        }
        answered
    }

    /// Takes back what was claimed for `span` above `to`, by barriers still on their way too.
    pub fn rewind(&mut self, span: Span, to: Ts) {
        let lowered = Progress::new(span, to);
        self.pending.iter_mut().for_each(|(_, proves, _)| proves.merge(&lowered, Ts::min));
        self.update(&lowered, Ts::min);
    }

    fn update(&mut self, other: &Progress, combine: fn(Ts, Ts) -> Ts) {
        let before = self.durable.clone();
        self.durable.merge(other, combine);
        if self.durable != before {
            // The keeper outlives every pass.
            let _ = self.keeper.send(self.durable.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::metrics::Metrics;
    use spanfeed_sink::Barrier;

    use super::*;

    #[tokio::test]
    async fn only_a_confirmed_barrier_counts_and_no_further_than_the_ceiling_or_a_rewind() {
        let at = |ts| Progress::new(Span::all(), Ts(ts));
        let flushes = Metrics::new("test").histogram("flushes", "Flushes.", 1.0, 1);
        let mut marks =
            Marks::new(at(10), Ts(35), tokio::sync::mpsc::unbounded_channel().0, flushes);
        let [dropped, rewound, capped] = [20, 30, 40].map(|ts| {
            let (barrier, receipt) = Barrier::new(Ts(ts), Ts(ts));
            marks.push(receipt, at(ts));
            barrier
        });
        drop(dropped);
        assert!(!marks.next().await);
        assert_eq!(marks.durable, at(10));

        marks.rewind(Span::new("m", ""), Ts(5));
        rewound.confirm();
        assert!(marks.next().await);
        assert_eq!(marks.durable.to_string(), "..m@30 m..@5");
        capped.confirm();
        assert!(marks.next().await);
        assert_eq!(marks.durable.to_string(), "..m@35 m..@5");
    }
}
