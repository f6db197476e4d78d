//! The keys that are not durable yet, and the barriers that wait for them.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use slab::Slab;
use spanfeed_core::{Change, KeyHasher};
use spanfeed_sink::Barrier;
use tokio::time::Instant;

pub(crate) type KeyId = usize;

/// Each key is here once, with its newest version: waiting, in flight, or resting.
///
/// A request whose fate is unknown can still land later, on top of a newer write. Its keys are
/// therefore *in doubt* for a time. They are written as usual meanwhile, and rest here between
/// writes. Only a write that starts after that time settles them, and barriers wait for that one.
#[derive(Default)]
pub(crate) struct Pending {
    entries: Slab<PendingKey>,
    index: HashTable<KeyId>,
    hasher: KeyHasher,
    /// An epoch is the input between two barriers. These are closed, oldest first, each with its unsettled keys.
    closed: VecDeque<(usize, Barrier)>,
    /// Unsettled keys since the last barrier.
    open: usize,
    /// The number of the first epoch in `closed`.
    first_epoch: u64,
    doubts: VecDeque<(Instant, Vec<KeyId>)>,
}

struct PendingKey {
    change: Change,
    hash: u64,
    /// The epoch of the oldest version that is not settled.
    epoch: u64,
    state: State,
    doubt_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    /// With the epoch of the first version that has come since the request left.
    InFlight(Option<u64>),
    Resting,
}

impl Pending {
    /// Returns the key if it now needs a place in a lane.
    #[inline]
    pub fn push(&mut self, change: Change) -> Option<KeyId> {
        let epoch = self.current_epoch();
        let hash = self.hasher.hash_one(change.key());
        let entries = &mut self.entries;
        let same =
            |&id: &KeyId| entries[id].hash == hash && entries[id].change.key() == change.key();
        let id = match self.index.entry(hash, same, |&id| entries[id].hash) {
            Entry::Occupied(slot) => *slot.get(),
            Entry::Vacant(slot) => {
                self.open += 1;
                let entry =
                    PendingKey { change, hash, epoch, state: State::Waiting, doubt_until: None };
                return Some(*slot.insert(entries.insert(entry)).get());
            }
        };
        let entry = &mut entries[id];
        entry.change = change;
        match entry.state {
            State::Waiting | State::InFlight(Some(_)) => {}
            State::InFlight(None) => {
                entry.state = State::InFlight(Some(epoch));
                self.open += 1;
            }
            State::Resting => {
                entry.state = State::Waiting;
                return Some(id);
            }
        }
        None
    }

    pub fn push_barrier(&mut self, barrier: Barrier) {
        self.closed.push_back((std::mem::take(&mut self.open), barrier));
    }

    #[inline]
    pub fn change(&self, id: KeyId) -> &Change {
        &self.entries[id].change
    }

    #[inline]
    pub fn sent(&mut self, id: KeyId, now: Instant) {
        let entry = &mut self.entries[id];
        entry.state = State::InFlight(None);
        entry.doubt_until.take_if(|until| *until <= now);
    }

    /// The key's request has been answered. Returns whether it needs a place in a lane again.
    #[inline]
    pub fn answered(&mut self, id: KeyId, written: bool, now: Instant) -> bool {
        let entry = &mut self.entries[id];
        let State::InFlight(newer) = std::mem::replace(&mut entry.state, State::Waiting) else {
            unreachable!("only a key in flight can be answered");
        };
        let settled = written && entry.doubt_until.is_none();
        let hash = entry.hash;
        match newer {
            Some(newer) if settled => {
                let older = std::mem::replace(&mut entry.epoch, newer);
                self.uncount(older);
            }
            // The older version's epoch stays open until this key is settled, and that is enough.
            Some(newer) => self.uncount(newer),
            None if settled => {
                self.index
                    .find_entry(hash, |&other| other == id)
                    .expect("every entry is indexed")
                    .remove();
                let epoch = self.entries.remove(id).epoch;
                self.uncount(epoch);
                return false;
            }
            None if written && entry.doubt_until.is_some_and(|until| until > now) => {
                entry.state = State::Resting;
                return false;
            }
            None => {}
        }
        true
    }

    /// `until` must not be earlier than in the last call.
    pub fn doubt(&mut self, ids: &[KeyId], until: Instant) {
        for &id in ids {
            self.entries[id].doubt_until = Some(until);
        }
        self.doubts.push_back((until, ids.to_vec()));
    }

    /// When [`Pending::wake`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.doubts.front().map(|(until, _)| *until)
    }

    /// The resting keys whose doubt has run out. They need a place in a lane.
    pub fn wake(&mut self, now: Instant) -> Vec<KeyId> {
        let mut woken = Vec::new();
        while let Some((_, ids)) = self.doubts.pop_front_if(|(until, _)| *until <= now) {
            for id in ids {
                let due = |entry: &&mut PendingKey| {
                    entry.state == State::Resting && entry.doubt_until <= Some(now)
                };
                if let Some(entry) = self.entries.get_mut(id).filter(due) {
                    entry.state = State::Waiting;
                    woken.push(id);
                }
            }
        }
        woken
    }

    pub fn confirm_barriers(&mut self) {
        while let Some((_, barrier)) = self.closed.pop_front_if(|(unsettled, _)| *unsettled == 0) {
            self.first_epoch += 1;
            barrier.confirm();
        }
        // The tables are paid for by the changes in them, so they must not outlive a backlog.
        if self.entries.is_empty() && self.entries.capacity() > 1 << 16 {
            self.entries = Slab::new();
            self.index = HashTable::new();
        }
    }

    fn current_epoch(&self) -> u64 {
        self.first_epoch + self.closed.len() as u64
    }

    fn uncount(&mut self, epoch: u64) {
        match self.closed.get_mut((epoch - self.first_epoch) as usize) {
            Some((unsettled, _)) => *unsettled -= 1,
            None => self.open -= 1,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Ts};
    use spanfeed_sink::Receipt;

    use super::*;

    pub fn put(key: &str, value: &str) -> Change {
        let mut builder = BatchBuilder::default();
        builder.push(ChangeRef::put(key.as_bytes(), value.as_bytes(), Ts(1)));
        builder.finish(&Budget::new(1)).remove(0)
    }

    fn barrier(pending: &mut Pending) -> Receipt {
        let (barrier, receipt) = Barrier::new(Ts(1), Ts(1));
        pending.push_barrier(barrier);
        receipt
    }

    fn confirmed(pending: &mut Pending, receipt: &mut Receipt) -> bool {
        pending.confirm_barriers();
        receipt.confirmed().now_or_never() == Some(true)
    }

    #[test]
    fn versions_replace_one_another_and_each_barrier_waits_for_its_own() {
        let mut pending = Pending::default();
        let now = Instant::now();
        let id = pending.push(put("k", "1")).unwrap();
        assert_eq!(pending.push(put("k", "2")), None);
        let mut first = barrier(&mut pending);
        pending.sent(id, now);
        assert_eq!([pending.push(put("k", "3")), pending.push(put("k", "4"))], [None, None]);
        let mut second = barrier(&mut pending);
        assert!(!confirmed(&mut pending, &mut first));

        assert!(pending.answered(id, true, now));
        assert!(confirmed(&mut pending, &mut first) && !confirmed(&mut pending, &mut second));
        assert_eq!(pending.change(id).value(), b"4");
        pending.sent(id, now);
        assert!(!pending.answered(id, true, now));
        assert!(confirmed(&mut pending, &mut second) && pending.entries.is_empty());
    }

    #[test]
    fn a_refused_write_confirms_nothing() {
        let mut pending = Pending::default();
        let now = Instant::now();
        let id = pending.push(put("k", "1")).unwrap();
        let mut receipt = barrier(&mut pending);
        pending.sent(id, now);
        pending.push(put("k", "2"));
        assert!(pending.answered(id, false, now));
        assert!(!confirmed(&mut pending, &mut receipt));
    }

    #[test]
    fn a_key_in_doubt_is_written_at_once_and_again_when_no_late_write_can_come() {
        let mut pending = Pending::default();
        let now = Instant::now();
        let until = now + Duration::from_secs(8);
        let id = pending.push(put("k", "1")).unwrap();
        let mut receipt = barrier(&mut pending);
        pending.sent(id, now);
        pending.doubt(&[id], until);
        assert!(pending.answered(id, false, now));
        pending.sent(id, now);
        assert!(!pending.answered(id, true, now));
        assert_eq!(pending.push(put("k", "2")), Some(id));
        pending.sent(id, now);
        assert!(!pending.answered(id, true, now));
        assert!(pending.wake(now).is_empty() && !confirmed(&mut pending, &mut receipt));

        assert_eq!(pending.wake(until), [id]);
        assert_eq!(pending.change(id).value(), b"2");
        pending.sent(id, until);
        assert!(!pending.answered(id, true, until));
        assert!(confirmed(&mut pending, &mut receipt));
    }
}
