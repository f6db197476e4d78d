//! Waiting keys by region of the target, and which of them go next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use slab::Slab;
use spanfeed_core::{Backoff, Change, Span, Throttle};
use spanfeed_tikv::{Region, StoreError};
use tokio::time::Instant;

use crate::pending::{KeyId, Pending};

/// Far below a Raft entry's 8 MiB, and small enough for a store to merge with other requests.
pub(crate) const BATCH_BYTES_MAX: usize = 512 << 10;
/// A lane with a request in flight sends another once it has this much, or has been quiet this
/// long. So an idle lane adds no lag, and a busy one sends large batches.
const PIPELINE_BYTES: usize = 128 << 10;
const PIPELINE_GAP: Duration = Duration::from_millis(5);
/// What a pair grows by on its way into a Raft entry, apart from an eighth of its key.
const PAIR_BYTES: usize = 48;
const REQUESTS_PER_STORE: usize = 32;
const LOOKUPS_MAX: usize = 8;
const BACKOFF: Backoff = Backoff::from_millis(2, 500);
const BUSY_BACKOFF: Backoff = Backoff::from_millis(100, 5000);

/// Lanes tile the key space. A lane without a region is looked up once a key waits in it.
pub(crate) struct Lanes {
    lanes: Slab<Lane>,
    by_start: BTreeMap<Bytes, usize>,
    /// Where the last key went. Scans come in key order.
    last: usize,
    ready: VecDeque<LaneId>,
    timers: BTreeSet<(Instant, LaneId)>,
    /// By store id; lookups count as requests to `None`.
    slots: BTreeMap<Option<u64>, Slots>,
    concurrency: usize,
    last_serial: u64,
}

/// Stays unique when its lane is replaced, so that a late answer cannot be taken for another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(usize, u64);

pub(crate) enum Work {
    /// Answer with [`Lanes::located`].
    Locate(LaneId, Span),
    /// Answer with [`Lanes::answered`].
    Write(LaneId, Region, Vec<KeyId>),
}

struct Lane {
    serial: u64,
    span: Span,
    region: Option<Region>,
    waiting: VecDeque<KeyId>,
    /// An estimate, since a waiting key's value can be replaced.
    waiting_bytes: usize,
    batch_bytes: usize,
    in_flight: usize,
    locating: bool,
    /// It is in `ready`, in `timers`, or parked for a slot.
    listed: bool,
    failures: u32,
    last_sent: Instant,
    not_before: Instant,
}

#[derive(Default)]
struct Slots {
    taken: usize,
    parked: VecDeque<LaneId>,
}

impl Lanes {
    pub fn new(concurrency: usize, now: Instant) -> Self {
        let mut lanes = Self {
            lanes: Slab::new(),
            by_start: BTreeMap::new(),
            last: 0,
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            slots: BTreeMap::new(),
            concurrency,
            last_serial: 0,
        };
        lanes.insert(Span::all(), None, 0, now);
        lanes
    }

    #[inline]
    pub fn push(&mut self, id: KeyId, change: &Change) {
        if !self.lanes.get(self.last).is_some_and(|lane| lane.span.contains(change.key())) {
            self.last =
                self.starting_by(Bound::Included(change.key())).expect("lanes tile the key space");
        }
        let lane = &mut self.lanes[self.last];
        lane.waiting.push_back(id);
        lane.waiting_bytes += weight(change);
        self.list(self.last);
    }

    /// When a lane's back-off ends.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// The next thing to do. The keys of a write are charged to `throttle`, which must not be blocked.
    pub fn next(
        &mut self,
        pending: &Pending,
        throttle: &mut Throttle,
        now: Instant,
    ) -> Option<Work> {
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.ready.push_back(id);
        }
        loop {
            let id = self.ready.pop_front()?;
            let Some(lane) = self.lanes.get_mut(id.0).filter(|lane| lane.serial == id.1) else {
                continue;
            };
            if lane.not_before > now {
                self.timers.insert((lane.not_before, id));
                continue;
            }
            if !lane.wants_to_send(self.concurrency, now) {
                // Its next key, or its next answer, lists it again.
                lane.listed = false;
                continue;
            }
            let store_id = lane.region.as_ref().and_then(store_of);
            let slots = self.slots.entry(store_id).or_default();
            let slots_max = match store_id {
                Some(_) => REQUESTS_PER_STORE.max(self.concurrency),
                None => LOOKUPS_MAX,
            };
            if slots.taken >= slots_max {
                slots.parked.push_back(id);
                continue;
            }
            slots.taken += 1;
            lane.listed = false;
            let Some(region) = lane.region.clone() else {
                lane.locating = true;
                let first = lane
                    .waiting
                    .iter()
                    .map(|&key| pending.change(key).key())
                    .min()
                    .unwrap_or_default();
                return Some(Work::Locate(
                    id,
                    Span { start: Bytes::copy_from_slice(first), end: lane.span.end.clone() },
                ));
            };
            let keys = lane.take_batch(pending, throttle, now);
            self.list(id.0);
            return Some(Work::Write(id, region, keys));
        }
    }

    /// `regions` are adjacent, and the first holds the start of what was asked.
    pub fn located(&mut self, id: LaneId, regions: Vec<Region>, pending: &Pending, now: Instant) {
        self.free_slot(None);
        let Some(lane) = self.get_mut(id) else { return };
        lane.locating = false;
        let (Some(first), Some(last)) = (regions.first(), regions.last()) else {
            lane.back_off(BACKOFF, now);
            return self.list(id.0);
        };
        let covered = Span { start: first.span.start.clone(), end: last.span.end.clone() };
        let Lane { mut span, mut waiting, failures, .. } = self.remove(id.0);
        // After a merge the regions reach over the neighbours, which then have nothing to add.
        while let Some(index) = self
            .starting_by(Bound::Excluded(&span.start))
            .filter(|&index| self.lies_in(index, first))
        {
            let lower = self.remove(index);
            span.start = lower.span.start;
            waiting.extend(lower.waiting);
        }
        while let Some(&index) = span
            .end
            .as_ref()
            .map(|end| &self.by_start[end])
            .filter(|&&index| self.lies_in(index, last))
        {
            let upper = self.remove(index);
            span.end = upper.span.end;
            waiting.extend(upper.waiting);
        }
        for hole in [span.before(&covered), span.after(&covered)].into_iter().flatten() {
            self.insert(hole, None, 0, now);
        }
        for region in regions {
            let Some(part) = span.intersect(&region.span) else { continue };
            let index = self.insert(part, region.leader.is_some().then_some(region), failures, now);
            if self.lanes[index].region.is_none() {
                self.lanes[index].back_off(BACKOFF, now);
            }
        }
        for key in waiting {
            self.push(key, pending.change(key));
        }
    }

    /// A write of `bytes` to `region` has ended. Returns how many in a row have failed there.
    pub fn answered(
        &mut self,
        id: LaneId,
        region: &Region,
        bytes: usize,
        refusal: Option<&StoreError>,
        now: Instant,
    ) -> u32 {
        self.free_slot(store_of(region));
        let Some(lane) = self.get_mut(id) else { return 0 };
        lane.in_flight -= 1;
        match refusal {
            None => lane.failures = 0,
            // An earlier answer has already sent the lane elsewhere.
            Some(_) if lane.region.as_ref() != Some(region) => {}
            Some(StoreError::TooLarge) => lane.batch_bytes = lane.batch_bytes.min(bytes / 2),
            Some(StoreError::ServerIsBusy(_)) => lane.back_off(BUSY_BACKOFF, now),
            Some(refusal) => {
                lane.region = match refusal {
                    // Hints can go round in a circle, and a peer can stay unready, so PD gets its say.
                    _ if lane.failures % 4 == 3 => None,
                    StoreError::NotLeader(leader) => {
                        Some(Region { leader: Some(*leader), ..region.clone() })
                    }
                    StoreError::NotReady(_) => Some(region.clone()),
                    _ => None,
                };
                lane.back_off(BACKOFF, now);
            }
        }
        let failures = lane.failures;
        self.list(id.0);
        failures
    }

    #[inline]
    fn list(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        if !lane.listed && !lane.waiting.is_empty() {
            lane.listed = true;
            self.ready.push_back(LaneId(index, lane.serial));
        }
    }

    fn free_slot(&mut self, store_id: Option<u64>) {
        let slots = self.slots.get_mut(&store_id).expect("the slot was taken");
        slots.taken -= 1;
        // One that is gone, or no longer wants the slot, must not leave the others asleep.
        let woken = if slots.taken == 0 { slots.parked.len() } else { slots.parked.len().min(2) };
        self.ready.extend(slots.parked.drain(..woken));
    }

    /// The last lane that starts within `bound`.
    fn starting_by(&self, bound: Bound<&[u8]>) -> Option<usize> {
        self.by_start
            .range::<[u8], _>((Bound::Unbounded, bound))
            .next_back()
            .map(|(_, &index)| index)
    }

    fn lies_in(&self, index: usize, region: &Region) -> bool {
        let span = &self.lanes[index].span;
        span.intersect(&region.span).as_ref() == Some(span)
    }

    fn get_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(id.0).filter(|lane| lane.serial == id.1)
    }

    fn insert(&mut self, span: Span, region: Option<Region>, failures: u32, now: Instant) -> usize {
        self.last_serial += 1;
        let start = span.start.clone();
        let index = self.lanes.insert(Lane {
            serial: self.last_serial,
            span,
            region,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            batch_bytes: BATCH_BYTES_MAX,
            in_flight: 0,
            locating: false,
            listed: false,
            failures,
            last_sent: now,
            not_before: now,
        });
        self.by_start.insert(start, index);
        index
    }

    fn remove(&mut self, index: usize) -> Lane {
        let lane = self.lanes.remove(index);
        self.by_start.remove(&lane.span.start);
        lane
    }
}

impl Lane {
    fn wants_to_send(&self, concurrency: usize, now: Instant) -> bool {
        let worth_it = self.waiting_bytes >= PIPELINE_BYTES || now - self.last_sent >= PIPELINE_GAP;
        !self.waiting.is_empty()
            && !self.locating
            && (self.region.is_none()
                || self.in_flight == 0
                || (self.in_flight < concurrency && worth_it))
    }

    fn take_batch(
        &mut self,
        pending: &Pending,
        throttle: &mut Throttle,
        now: Instant,
    ) -> Vec<KeyId> {
        let mut count = 0;
        let mut bytes = 0;
        for change in self.waiting.iter().map(|&key| pending.change(key)) {
            if count > 0
                && (bytes + weight(change) > self.batch_bytes
                    || throttle.blocked_until(now).is_some())
            {
                break;
            }
            throttle.spend(change.size(), now);
            count += 1;
            bytes += weight(change);
        }
        let keys = self.waiting.drain(..count).collect();
        self.waiting_bytes = self.waiting_bytes.saturating_sub(bytes);
        if self.waiting.is_empty() {
            self.waiting = VecDeque::new();
            self.waiting_bytes = 0;
        }
        self.in_flight += 1;
        self.last_sent = now;
        keys
    }

    fn back_off(&mut self, backoff: Backoff, now: Instant) {
        self.not_before = now + backoff.delay(self.failures, self.serial);
        self.failures = self.failures.saturating_add(1);
    }
}

/// What a change adds to a Raft entry.
#[inline]
pub(crate) fn weight(change: &Change) -> usize {
    change.size() + change.key().len() / 8 + PAIR_BYTES
}

fn store_of(region: &Region) -> Option<u64> {
    region.leader.map(|leader| leader.store_id)
}

#[cfg(test)]
mod tests {
    use spanfeed_tikv::Leader;

    use super::*;
    use crate::pending::tests::put;

    struct Harness {
        lanes: Lanes,
        pending: Pending,
        now: Instant,
        layout: Vec<(&'static str, &'static str)>,
        in_flight: Vec<(LaneId, Region)>,
    }

    impl Harness {
        fn new(layout: &[(&'static str, &'static str)]) -> Self {
            let now = Instant::now();
            Self {
                lanes: Lanes::new(4, now),
                pending: Pending::default(),
                now,
                layout: layout.to_vec(),
                in_flight: vec![],
            }
        }

        /// Queues the keys, and returns the keys of each write that then goes out.
        fn push(&mut self, keys: &str, value: &str) -> String {
            for key in keys.split_whitespace() {
                let id = self.pending.push(put(key, value)).unwrap();
                self.lanes.push(id, self.pending.change(id));
            }
            let mut writes = Vec::new();
            while let Some(work) =
                self.lanes.next(&self.pending, &mut Throttle::new(None, self.now), self.now)
            {
                match work {
                    Work::Locate(id, span) => {
                        let leader = Some(Leader { peer_id: 1, store_id: 1 });
                        let region = |&(start, end)| Region {
                            id: 1,
                            epoch: Default::default(),
                            span: Span::new(start, end),
                            leader,
                        };
                        let found = self
                            .layout
                            .iter()
                            .map(region)
                            .filter(|one| one.span.intersect(&span).is_some());
                        self.lanes.located(id, found.collect(), &self.pending, self.now);
                    }
                    Work::Write(id, region, keys) => {
                        let key = |&id| self.pending.change(id).key().escape_ascii().to_string();
                        writes.push(keys.iter().map(key).collect::<String>());
                        self.in_flight.push((id, region));
                    }
                }
            }
            writes.join(" ")
        }

        fn answer(&mut self, refusal: Option<StoreError>) {
            let (id, region) = self.in_flight.remove(0);
            self.lanes.answered(id, &region, 0, refusal.as_ref(), self.now);
        }
    }

    #[test]
    fn an_idle_lane_sends_at_once_and_a_busy_one_gathers() {
        let mut harness = Harness::new(&[("", "m"), ("m", "")]);
        assert_eq!(harness.push("a z b", "v"), "ab z");
        assert_eq!([harness.push("c", "v"), harness.push("d", "v")], ["", ""]);
        harness.answer(None);
        assert_eq!(harness.push("", ""), "cd");
    }

    #[test]
    fn a_backlog_is_cut_into_requests_and_pipelined_up_to_the_concurrency() {
        let mut harness = Harness::new(&[("", "")]);
        assert_eq!(harness.push("a b c d e f g h i", &"v".repeat(200 << 10)), "ab cd ef gh");
    }

    #[test]
    fn a_refused_lane_backs_off_alone_and_rejoins_after_a_merge() {
        let mut harness = Harness::new(&[("", "m"), ("m", "")]);
        assert_eq!(harness.push("a", "v"), "a");
        harness.answer(Some(StoreError::StaleRegion(String::new())));
        assert_eq!(harness.push("b y", "v"), "y");
        harness.layout = vec![("", "")];
        harness.now += Duration::from_secs(1);
        assert_eq!(harness.push("", ""), "b");
        assert_eq!(harness.lanes.lanes.len(), 1);
    }
}
