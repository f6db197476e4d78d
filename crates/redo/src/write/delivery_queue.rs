//! One delivery on its way to the wrapped sink: stored files, and what goes between their records.

use std::collections::VecDeque;

use parking_lot::Mutex;
use spanfeed_core::Ts;
use spanfeed_sink::{Barrier, Input};
use tokio::sync::Notify;

use super::log_file::File;

/// The feed stops resolving while many barriers are open, and the log must go on.
const BARRIERS_MAX: usize = 20;

#[derive(Default)]
pub(super) struct DeliveryQueue {
    state: Mutex<State>,
    pub changed: Notify,
}

#[derive(Default)]
struct State {
    /// Each `Begin`, barrier and notice of added or dropped tables, with the number of records before it.
    marks: VecDeque<(u64, Input)>,
    files: VecDeque<File>,
    last: Option<Barrier>,
    /// The ts of the last barrier that has passed.
    passed_ts: Ts,
}

/// What the forwarder is to do.
pub(super) enum Next {
    Pass(Input),
    /// Up to this many records come before the next mark.
    Records(u64),
    /// All records before the next barrier are sent, and it lies beyond the gate.
    Held,
    Wait,
}

impl DeliveryQueue {
    pub fn mark(&self, records: u64, mark: Input) {
        self.change(|state| {
            let adds_barrier = is_barrier(&mark);
            state.marks.push_back((records, mark));
            let barriers = state.marks.iter().filter(|(_, mark)| is_barrier(mark));
            if adds_barrier && barriers.count() > BARRIERS_MAX {
                state.thin();
            }
        });
    }

    pub fn add(&self, file: File) {
        self.change(|state| state.files.push_back(file));
    }

    pub fn end(&self, last: Barrier) {
        self.change(|state| state.last = Some(last));
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().last.is_some()
    }

    /// What follows `sent` records, if barriers may pass up to `gate`.
    pub fn next(&self, sent: u64, gate: Ts) -> Next {
        let state = &mut *self.state.lock();
        match state.marks.front() {
            Some((records, _)) if *records > sent => return Next::Records(records - sent),
            Some((_, Input::Barrier(barrier))) if barrier.through > gate => return Next::Held,
            Some((_, Input::Barrier(barrier))) => state.passed_ts = barrier.through,
            _ => {}
        }
        state.marks.pop_front().map_or(Next::Wait, |(_, mark)| Next::Pass(mark))
    }

    /// The part of the next barrier up to `gate`, if it has one that is yet to pass.
    pub fn split_barrier(&self, gate: Ts) -> Option<Barrier> {
        let state = &mut *self.state.lock();
        if gate <= state.passed_ts {
            return None;
        }
        let mut marks = state.marks.iter_mut().map(|(_, mark)| mark);
        match marks.find(|mark| !matches!(mark, Input::Table(_))) {
            Some(Input::Barrier(barrier)) => barrier.split_off(gate),
            _ => None,
        }
    }

    pub fn next_file(&self) -> Option<File> {
        self.state.lock().files.pop_front()
    }

    /// Lets go of what could not pass, and returns the delivery's last barrier.
    pub fn close(&self) -> Option<Barrier> {
        let State { marks, last, .. } = std::mem::take(&mut *self.state.lock());
        for (_, mark) in marks {
            if let Input::Barrier(barrier) = mark {
                barrier.waive();
            }
        }
        last
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }
}

impl State {
    /// Waives every other barrier that the next one makes needless. Dropped tables between them must
    /// not prevent that: the log would stop, and another span may be waiting for its cut.
    fn thin(&mut self) {
        let marks = std::mem::take(&mut self.marks);
        // The oldest stays, since the cut reaches it first.
        let oldest = marks.iter().position(|(_, mark)| is_barrier(mark));
        let mut is_covered = false;
        for (index, (records, mark)) in marks.into_iter().enumerate().rev() {
            match mark {
                Input::Barrier(barrier)
                    if is_covered && !barrier.pause && Some(index) != oldest =>
                {
                    barrier.waive();
                    is_covered = false;
                }
                mark => {
                    if !matches!(mark, Input::Table(_)) {
                        is_covered = is_barrier(&mark);
                    }
                    self.marks.push_front((records, mark));
                }
            }
        }
    }
}

fn is_barrier(mark: &Input) -> bool {
    matches!(mark, Input::Barrier(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barrier_beyond_the_gate_gives_its_part_since_the_barrier_before() {
        let queue = DeliveryQueue::default();
        for ts in [20, 40] {
            queue.mark(0, Input::Barrier(Barrier::splittable(Ts(10), Ts(ts), Ts(ts)).0));
        }
        assert!(matches!(queue.next(0, Ts(20)), Next::Pass(_)));
        let parts = [20, 30, 30].map(|gate| queue.split_barrier(Ts(gate)));
        assert_eq!(parts.map(|part| part.map(|part| part.through)), [None, Some(Ts(30)), None]);
    }

    #[test]
    fn a_pause_is_never_waived() {
        let queue = DeliveryQueue::default();
        for ts in 1..=100 {
            let (mut barrier, _) = Barrier::new(Ts(ts), Ts(ts));
            barrier.pause = ts == 5;
            queue.mark(0, Input::Barrier(barrier));
        }
        let mut kept = Vec::new();
        while let Next::Pass(Input::Barrier(barrier)) = queue.next(0, Ts::MAX) {
            kept.push(barrier.through.0);
        }
        assert_eq!(kept[..2], [1, 5]);
    }

    #[test]
    fn barriers_are_waived_across_dropped_tables_which_all_stay() {
        let queue = DeliveryQueue::default();
        for ts in 1..=100 {
            queue.mark(0, Input::Table(spanfeed_schema::TableEvent::Dropped(vec![1])));
            queue.mark(0, Input::Barrier(Barrier::new(Ts(ts), Ts(ts)).0));
        }
        let mut barriers = Vec::new();
        let mut batches = 0;
        while let Next::Pass(mark) = queue.next(0, Ts::MAX) {
            match mark {
                Input::Barrier(barrier) => barriers.push(barrier.through),
                _ => batches += 1,
            }
        }
        assert!(barriers.len() <= BARRIERS_MAX);
        assert_eq!([barriers.first(), barriers.last()], [Some(&Ts(1)), Some(&Ts(100))]);
        assert_eq!(batches, 100);
    }
}
