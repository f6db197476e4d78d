//! The limit on unfinished scans at each store.

use std::collections::BTreeMap;

use tokio::sync::watch;

/// A store runs six scans at once for all its clients. A few more hide the round trips.
pub(crate) const SCANS_PER_STORE: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct ScanSlots {
    /// By store. Only a slot that is given back counts as a change.
    taken: watch::Sender<BTreeMap<u64, usize>>,
    leaves_room: bool,
}

/// Dropping it gives it back.
#[derive(Debug)]
pub(crate) struct ScanSlot {
    slots: ScanSlots,
    store_id: u64,
}

impl ScanSlots {
    /// One source can take every slot.
    pub fn first_come() -> Self {
        Self { taken: watch::Sender::default(), leaves_room: false }
    }

    /// A source gets a slot only while it holds fewer than are free. Its scans last for as long as
    /// its sink takes, and other feeds must not wait for that.
    pub fn leaving_room() -> Self {
        Self { taken: watch::Sender::default(), leaves_room: true }
    }

    /// Whether there is one for a source that holds `held` of this store's.
    pub fn is_available(&self, store_id: u64, held: usize) -> bool {
        let taken = self.taken.borrow().get(&store_id).copied().unwrap_or(0);
        self.allows(taken, held)
    }

    pub fn try_take(&self, store_id: u64, held: usize) -> Option<ScanSlot> {
        let mut slot = None;
        self.taken.send_if_modified(|by_store| {
            let taken = by_store.entry(store_id).or_default();
            if self.allows(*taken, held) {
                *taken += 1;
                slot = Some(ScanSlot { slots: self.clone(), store_id });
            }
            false
        });
        slot
    }

    /// It changes whenever a slot is given back.
    pub fn watch(&self) -> watch::Receiver<BTreeMap<u64, usize>> {
        self.taken.subscribe()
    }

    fn allows(&self, taken: usize, held: usize) -> bool {
        let free = SCANS_PER_STORE - taken;
        if self.leaves_room { held < free } else { free > 0 }
    }
}

impl Drop for ScanSlot {
    fn drop(&mut self) {
        self.slots.taken.send_modify(|by_store| *by_store.entry(self.store_id).or_default() -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(slots: &ScanSlots, store_id: u64) -> Vec<ScanSlot> {
        (0..).map_while(|held| slots.try_take(store_id, held)).collect()
    }

    #[test]
    fn each_source_of_a_node_takes_half_of_what_is_left_at_a_store() {
        let slots = ScanSlots::leaving_room();
        let mut sources = Vec::from_iter((0..6).map(|_| take_all(&slots, 1)));
        assert_eq!(Vec::from_iter(sources.iter().map(Vec::len)), [8, 4, 2, 1, 1, 0]);
        assert_eq!(take_all(&slots, 2).len(), 8);

        let changes = slots.watch();
        sources[0].pop();
        assert!(changes.has_changed().unwrap());
        assert!(!slots.is_available(1, 7), "it is for a source that has none");
        assert!(slots.is_available(1, 0));
    }
}
