//! The eager window: lets a change out the moment it arrives, unless its key would move backwards.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use spanfeed_core::{Budget, KeyHasher, Lease, Ts};

/// An entry's slot in a table that may have just doubled, and the allocator's share of its key.
const ENTRY_BYTES: usize = 96;

/// The newest ts sent for each recent key of one range.
///
/// A key that is remembered is remembered with the newest ts ever sent for it. One that is not has
/// had nothing sent above `floor`. So a live row above the floor can always be decided.
///
/// Scan rows need no floor, since a scan gives the newest version as of its snapshot. Those at or
/// below the horizon pass unremembered, which is what lets a copy run in little memory. But until
/// a scan ends, nothing on the wire tells its rows from live ones. What does is their order: a scan
/// ascends by key, so an old live row among them shows as a step backwards, at once or when the
/// scan reaches the keys that it jumped over.
#[derive(Debug, Default)]
pub struct Window {
    floor: Ts,
    /// Boxed, like `scan`, so that an idle region costs three words.
    recent: Option<Box<Recent>>,
    scan: Option<Box<Scan>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Send,
    /// This version, or a newer one, has been sent.
    Stale,
    /// It cannot be decided, or there is no room to remember it. Only a scan from below its ts
    /// can bring it, or its successor, again.
    Rescan,
}

#[derive(Debug)]
struct Recent {
    entries: HashTable<SentKey>,
    hasher: KeyHasher,
    lease: Lease,
}

#[derive(Debug)]
struct SentKey {
    key: Box<[u8]>,
    ts: Ts,
    event: u64,
}

#[derive(Debug)]
struct Scan {
    from: Ts,
    horizon: Ts,
    /// The key of the last row that passed unremembered.
    cursor: Option<Vec<u8>>,
}

impl Window {
    /// Starts a subscription from `from`, whose live rows are expected to lie above `horizon`.
    pub fn begin_scan(&mut self, from: Ts, horizon: Ts) {
        self.floor = from;
        self.scan = Some(Box::new(Scan { from, horizon, cursor: None }));
    }

    pub fn end_scan(&mut self) {
        self.scan = None;
    }

    /// Decides a row, and remembers it if it is to be sent. `event` numbers the event that it came
    /// in: one request can write a key twice under one ts, and there the later row wins, while the
    /// same ts in another event is a repeat.
    #[inline]
    pub fn admit(&mut self, key: &[u8], ts: Ts, event: u64, budget: &Budget) -> Verdict {
        if let Some(entry) = self.recent.as_mut().and_then(|recent| recent.find(key)) {
            if ts < entry.ts || (ts == entry.ts && event != entry.event) {
                return Verdict::Stale;
            }
            entry.ts = ts;
            entry.event = event;
            return Verdict::Send;
        }
        match &mut self.scan {
            Some(scan) if ts <= scan.from => return Verdict::Rescan,
            Some(scan) if ts <= scan.horizon => {
                if scan.cursor.as_ref().is_some_and(|cursor| key <= &cursor[..]) {
                    return Verdict::Rescan;
                }
                let cursor = scan.cursor.get_or_insert_default();
                cursor.clear();
                cursor.extend_from_slice(key);
                self.floor = self.floor.max(ts);
                return Verdict::Send;
            }
            None if ts <= self.floor => return Verdict::Rescan,
            _ if budget.is_full() => return Verdict::Rescan,
            _ => {}
        }
        self.remember(SentKey { key: key.into(), ts, event }, budget);
        Verdict::Send
    }

    /// Forgets the keys last sent at or below `through`. During a scan it does nothing, for the
    /// scan's older row of a key can come at any time.
    #[inline]
    pub fn forget(&mut self, through: Ts) {
        if self.scan.is_none() {
            self.floor = self.floor.max(through);
            self.extract(|entry| entry.ts <= through, drop);
        }
    }

    /// Moves the keys from `at` on into a window of their own.
    #[must_use]
    pub fn split_off(&mut self, at: &[u8], budget: &Budget) -> Self {
        let mut upper = Self { floor: self.floor, ..Self::default() };
        self.extract(|entry| &entry.key[..] >= at, |entry| upper.remember(entry, budget));
        upper
    }

    /// Takes in the window of a neighbouring range.
    pub fn absorb(&mut self, mut other: Self, budget: &Budget) {
        self.floor = self.floor.max(other.floor);
        other.extract(|_| true, |entry| self.remember(entry, budget));
    }

    fn remember(&mut self, entry: SentKey, budget: &Budget) {
        let Recent { entries, hasher, lease } = &mut **self.recent.get_or_insert_with(|| {
            Box::new(Recent {
                entries: HashTable::new(),
                hasher: Default::default(),
                lease: budget.lease(0),
            })
        });
        lease.resize(lease.bytes() + entry.cost());
        let hash = |entry: &SentKey| hasher.hash_one(&entry.key[..]);
        entries.insert_unique(hash(&entry), entry, hash);
    }

    fn extract(&mut self, leaves: impl Fn(&SentKey) -> bool, mut take: impl FnMut(SentKey)) {
        let Some(Recent { entries, hasher, lease }) = self.recent.as_deref_mut() else { return };
        let mut bytes = lease.bytes();
        for entry in entries.extract_if(|entry| leaves(entry)) {
            bytes -= entry.cost();
            take(entry);
        }
        lease.resize(bytes);
        if entries.is_empty() {
            self.recent = None;
        } else if entries.len() < entries.capacity() / 3 {
            entries.shrink_to_fit(|entry| hasher.hash_one(&entry.key[..]));
        }
    }
}

impl Recent {
    #[inline]
    fn find(&mut self, key: &[u8]) -> Option<&mut SentKey> {
        self.entries.find_mut(self.hasher.hash_one(key), |entry| *entry.key == *key)
    }
}

impl SentKey {
    fn cost(&self) -> usize {
        self.key.len() + ENTRY_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `key@ts` rows, one event each unless joined by `+`, and the steps `init` and `forget@ts`,
    /// on a subscription from 10 with its horizon at 100.
    fn check(limit: usize, script: &str) -> (String, usize) {
        let budget = Budget::new(limit);
        let mut window = Window::default();
        let mut verdicts = Vec::new();
        window.begin_scan(Ts(10), Ts(100));
        for (event, rows) in (0..).zip(script.split(' ')) {
            for step in rows.split('+') {
                match step.split_once('@').map(|(key, ts)| (key, Ts(ts.parse().unwrap()))) {
                    None => window.end_scan(),
                    Some(("forget", ts)) => window.forget(ts),
                    Some((key, ts)) => verdicts
                        .push(format!("{:?}", window.admit(key.as_bytes(), ts, event, &budget))),
                }
            }
        }
        (verdicts.join(" "), budget.used() / ENTRY_BYTES)
    }

    #[test]
    fn a_key_never_moves_backwards() {
        assert_eq!(check(999, "init a@205 a@203 b@203 a@207"), ("Send Stale Send Send".into(), 2));
    }

    #[test]
    fn a_tie_goes_to_the_later_row_of_one_event_and_is_a_repeat_otherwise() {
        assert_eq!(check(999, "init a@205+a@205 a@205").0, "Send Send Stale");
    }

    #[test]
    fn old_scan_rows_pass_unremembered_but_not_over_a_live_row() {
        assert_eq!(
            check(999, "b@200 forget@300 a@50 b@50 c@50"),
            ("Send Send Stale Send".into(), 1)
        );
    }

    #[test]
    fn a_live_row_too_old_to_decide_asks_for_a_scan() {
        assert_eq!(check(999, "a@90 init a@80 a@95").0, "Send Rescan Send");
        assert_eq!(check(999, "init a@205 forget@210 a@203"), ("Send Rescan".into(), 0));
        assert_eq!(check(999, "a@10").0, "Rescan");
    }

    #[test]
    fn an_old_live_row_inside_a_scan_shows_by_its_order() {
        assert_eq!(check(999, "a@90 b@90 a@80").0, "Send Send Rescan");
        assert_eq!(check(999, "a@90 m@95 b@20 m@30 z@20").0, "Send Send Rescan Rescan Send");
    }

    #[test]
    fn without_room_a_new_key_is_not_sent() {
        assert_eq!(check(1, "init a@201 b@202 a@203").0, "Send Rescan Send");
    }

    #[test]
    fn keys_follow_their_range_through_a_split_and_a_merge() {
        let budget = Budget::new(999);
        let mut lower = Window::default();
        for key in [b"a", b"m"] {
            assert_eq!(lower.admit(key, Ts(9), 1, &budget), Verdict::Send);
        }
        let mut upper = lower.split_off(b"m", &budget);
        assert_eq!(upper.admit(b"m", Ts(8), 2, &budget), Verdict::Stale);
        upper.absorb(lower, &budget);
        assert_eq!(upper.admit(b"a", Ts(8), 2, &budget), Verdict::Stale);
        assert_eq!(budget.used(), 2 * (1 + ENTRY_BYTES));
    }
}
