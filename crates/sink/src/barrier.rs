//! The question whether all that a sink was sent is durable, and its answer.

use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;
use tokio::sync::{mpsc, oneshot};

use crate::stall::OpenBarrier;

/// Asks whether everything sent before it is durable. Dropping it answers no, and leaves the
/// checkpoint where it was.
#[derive(Debug)]
#[must_use = "the checkpoint waits for this barrier"]
pub struct Barrier {
    /// Every change of the span last begun, up to this ts, came before the barrier.
    pub through: Ts,
    /// The same for the whole feed. This is what a sink may announce.
    pub resolved: Ts,
    /// In ordered delivery, the start and the newest row of each raw scan that has ended since the
    /// last barrier. Versions strictly between the two may have been skipped.
    pub scans: Vec<(Ts, Ts)>,
    /// The periods since the last barrier in which some table lacked rows, because it was being copied.
    pub copy_periods: Vec<CopyPeriod>,
    /// Delivery ends here. Whatever no confirmed barrier covers comes again after a `Begin`.
    pub last: bool,
    /// A DDL is next. What follows waits for a checkpoint that depends on this barrier.
    pub pause: bool,
    done: oneshot::Sender<Answer>,
    /// From the last metered inbox that gave it out.
    pub(crate) open: Option<OpenBarrier>,
    parts: Option<PartSender>,
}

/// A redo log stores this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct CopyPeriod {
    /// The first ts at which a table lacks rows.
    pub since: Ts,
    /// The last at which one is known to.
    pub through: Ts,
}

/// Takes the receipts for a barrier's parts to its producer.
#[derive(Debug)]
struct PartSender {
    /// The next part must end above this.
    after: Ts,
    receipts: mpsc::UnboundedSender<(Ts, Receipt)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Confirmed,
    Waived,
    Refused,
}

/// The producer's half of a [`Barrier`].
#[derive(Debug)]
pub struct Receipt {
    answer: oneshot::Receiver<Answer>,
    /// The answer, once it has been taken.
    taken: Option<Result<Answer, ()>>,
    parts: Option<mpsc::UnboundedReceiver<(Ts, Receipt)>>,
}

impl Barrier {
    pub fn new(through: Ts, resolved: Ts) -> (Self, Receipt) {
        let (done, answer) = oneshot::channel();
        let barrier = Self {
            through,
            resolved,
            scans: Vec::new(),
            copy_periods: Vec::new(),
            last: false,
            pause: false,
            done,
            open: None,
            parts: None,
        };
        (barrier, Receipt { answer, taken: None, parts: None })
    }

    /// A barrier from which a stage may split off parts. The delivery began at `start`, and every ts
    /// since then must be one that it could resume from.
    pub fn splittable(start: Ts, through: Ts, resolved: Ts) -> (Self, Receipt) {
        let (mut barrier, mut receipt) = Self::new(through, resolved);
        let (receipts, parts) = mpsc::unbounded_channel();
        barrier.parts = Some(PartSender { after: start, receipts });
        receipt.parts = Some(parts);
        (barrier, receipt)
    }

    /// An earlier barrier, for a stage that must hold this one back. The stage sends it after all
    /// changes up to `through`, and before any later one. `None` if it cannot be split there.
    pub fn split_off(&mut self, through: Ts) -> Option<Self> {
        let parts = self.parts.as_mut()?;
        if through <= parts.after || through >= self.through {
            return None;
        }
        parts.after = through;
        let (mut part, receipt) = Self::new(through, self.resolved.min(through));
        part.copy_periods.clone_from(&self.copy_periods);
        // Nobody listens once the pass has ended.
        let _ = parts.receipts.send((through, receipt));
        Some(part)
    }

    /// Since when some table has lacked rows, if one still does at `through`.
    pub fn copying_since(&self) -> Option<Ts> {
        let open = self.copy_periods.iter().filter(|period| period.contains(self.through));
        open.map(|period| period.since).min()
    }

    pub fn confirm(self) {
        if let Some(open) = &self.open {
            open.count_confirmation();
        }
        // Nobody listens once the feed has stopped, and then there is no checkpoint to move.
        let _ = self.done.send(Answer::Confirmed);
    }

    /// Leaves the answer to a later barrier, out of turn. A sink that holds barriers for long does
    /// this to some, since the producer stops asking while many are open.
    pub fn waive(self) {
        let _ = self.done.send(Answer::Waived);
    }

    /// Says that the sink has had to give up a transaction. It ignores all input until the next
    /// `Begin`, which may come at any point, and then needs the changes since the checkpoint again.
    pub fn refuse(self) {
        let _ = self.done.send(Answer::Refused);
    }
}

impl CopyPeriod {
    pub fn contains(self, ts: Ts) -> bool {
        (self.since..=self.through).contains(&ts)
    }
}

impl Receipt {
    /// The ts and the receipt of the next part that is split off the barrier. `None` once no more
    /// can come. Safe to cancel.
    pub async fn next_part(&mut self) -> Option<(Ts, Receipt)> {
        self.parts.as_mut()?.recv().await
    }

    /// True once the barrier is confirmed, false after any other answer. Safe to cancel.
    pub async fn confirmed(&mut self) -> bool {
        if self.taken.is_none() {
            self.taken = Some((&mut self.answer).await.map_err(drop));
        }
        self.taken == Some(Ok(Answer::Confirmed))
    }

    /// Known once [`Receipt::confirmed`] has returned.
    pub fn was_refused(&self) -> bool {
        self.taken == Some(Ok(Answer::Refused))
    }

    pub fn is_waived(&mut self) -> bool {
        if self.taken.is_none() {
            self.taken = match self.answer.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => None,
                answer => Some(answer.map_err(drop)),
            };
        }
        self.taken == Some(Ok(Answer::Waived))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_part_lies_above_the_last_and_below_the_barrier_and_has_its_own_answer() {
        let (mut barrier, mut receipt) = Barrier::splittable(Ts(10), Ts(50), Ts(25));
        let parts = [10, 20, 20, 15, 30, 50].map(|ts| barrier.split_off(Ts(ts)));
        let [None, Some(first), None, None, Some(second), None] = parts else {
            panic!("{parts:?}");
        };
        assert_eq!([first.resolved, second.resolved], [Ts(20), Ts(25)]);
        first.confirm();
        drop(second);
        drop(barrier);

        let mut answers = Vec::new();
        while let Some((through, mut part)) = receipt.next_part().await {
            answers.push((through, part.confirmed().await));
        }
        assert_eq!(answers, [(Ts(20), true), (Ts(30), false)]);
        assert!(!receipt.confirmed().await);
    }

    #[test]
    fn an_ordinary_barrier_cannot_be_split() {
        let (mut barrier, _receipt) = Barrier::new(Ts(50), Ts(50));
        assert!(barrier.split_off(Ts(20)).is_none());
    }
}
