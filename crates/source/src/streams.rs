//! Which regions each stream holds, and how many scans each store has.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use spanfeed_core::KeyHasher;

use crate::TS_AGE;
use crate::ids::{PieceId, RegionLocation, StreamId};
use crate::metrics::StoreGauges;
use crate::sharing::{STREAMS_PER_STORE, ScanSlot};

#[derive(Debug, Default)]
pub(crate) struct Streams {
    streams: BTreeMap<StreamId, Stream>,
    stores: BTreeMap<u64, Store>,
    opened: u64,
    /// Stores with a scan.
    scanning_stores: usize,
}

#[derive(Debug)]
pub(crate) struct Store {
    /// Pieces that wait for a scan slot. Some may have been joined to others since.
    pub queue: VecDeque<PieceId>,
    /// How old its live rows' timestamps are seen to be.
    pub ts_age: Duration,
    /// Times that its scans were given up for their silence.
    pub scan_timeouts: u32,
    /// Set once its address is known.
    pub gauges: Option<StoreGauges>,
    pub address: String,
    /// One of its streams has ended, and it has sent nothing since.
    pub is_lost: bool,
    scans: usize,
    /// One for each scan.
    slots: Vec<ScanSlot>,
    streams: Vec<StreamId>,
}

/// Resolved marks name only regions, so a stream holds each region at most once. That is also all
/// that TiKV 6.5 allows.
#[derive(Debug, Default)]
pub(crate) struct Stream {
    pub store_id: u64,
    pub can_deregister: bool,
    /// Sweeps since any message, and since any for a scan.
    pub quiet_sweeps: u32,
    pub scan_quiet_sweeps: u32,
    held: HashMap<u64, Hold, KeyHasher>,
    scans: usize,
    abandoned: usize,
}

/// A registration that the store still knows of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub request_id: u64,
    /// `None` once we have left it. It stays until the store confirms that, which 6.5 never does.
    pub piece: Option<PieceId>,
    pub scanning: bool,
}

pub(crate) enum Choice {
    Use(StreamId),
    Open,
    /// Every stream holds the region already. Closing this one costs least.
    Replace(StreamId),
    Wait,
}

impl Streams {
    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn ids(&self) -> Vec<StreamId> {
        self.streams.keys().copied().collect()
    }

    pub fn get(&self, id: StreamId) -> Option<&Stream> {
        self.streams.get(&id)
    }

    pub fn get_mut(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.streams.get_mut(&id)
    }

    pub fn store(&mut self, id: u64) -> &mut Store {
        self.stores.entry(id).or_insert_with(|| Store {
            queue: VecDeque::new(),
            ts_age: TS_AGE,
            scan_timeouts: 0,
            gauges: None,
            address: String::new(),
            is_lost: false,
            scans: 0,
            slots: Vec::new(),
            streams: Vec::new(),
        })
    }

    pub fn known_store(&self, id: u64) -> Option<&Store> {
        self.stores.get(&id)
    }

    pub fn scans(&self) -> usize {
        self.stores.values().map(|store| store.scans).sum()
    }

    pub fn update_gauges(&self) {
        for store in self.stores.values() {
            if let Some(gauges) = &store.gauges {
                gauges.streams.set(store.streams.len() as f64);
                gauges.scanning.set(store.scans as f64);
                gauges.waiting.set(store.queue.len() as f64);
            }
        }
    }

    pub fn scanning_stores(&self) -> usize {
        self.scanning_stores
    }

    pub fn choose(&mut self, store_id: u64, region_id: u64) -> Choice {
        let ids = self.store(store_id).streams.clone();
        let streams = || ids.iter().map(|id| (*id, &self.streams[id]));
        // A scan can pause its stream, and then the rows of what could not be left pile up in the store.
        let free = streams().filter(|(_, stream)| !stream.held.contains_key(&region_id));
        let best = free
            .map(|(id, stream)| (if stream.can_deregister { 0 } else { stream.abandoned }, id))
            .min();
        match best {
            Some((0, id)) => Choice::Use(id),
            _ if ids.len() < STREAMS_PER_STORE => Choice::Open,
            Some((_, id)) => Choice::Use(id),
            None => streams()
                .filter(|(_, stream)| stream.scans == 0)
                .min_by_key(|(_, stream)| stream.subscriptions())
                .map_or(Choice::Wait, |(id, _)| Choice::Replace(id)),
        }
    }

    pub fn open(&mut self, store_id: u64) -> StreamId {
        self.opened += 1;
        let id = StreamId(self.opened);
        self.streams.insert(id, Stream { store_id, ..Stream::default() });
        self.store(store_id).streams.push(id);
        id
    }

    /// Forgets a stream, and returns the pieces that were subscribed on it.
    pub fn close(&mut self, id: StreamId) -> Vec<PieceId> {
        let Some(stream) = self.streams.remove(&id) else { return Vec::new() };
        self.count_scans(stream.store_id, -(stream.scans as isize));
        self.store(stream.store_id).streams.retain(|other| *other != id);
        stream.pieces()
    }

    pub fn register(
        &mut self,
        id: StreamId,
        location: RegionLocation,
        request_id: u64,
        piece: PieceId,
        slot: ScanSlot,
    ) {
        self.store(location.store_id).slots.push(slot);
        let hold = Hold { request_id, piece: Some(piece), scanning: true };
        self.replace_hold(id, location.region_id, Some(hold));
    }

    /// Sets or removes a region's hold, and keeps every count in step.
    pub fn replace_hold(&mut self, id: StreamId, region_id: u64, hold: Option<Hold>) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let old = match hold {
            Some(hold) => stream.held.insert(region_id, hold),
            None => stream.held.remove(&region_id),
        };
        let change = |counts: fn(Hold) -> bool| {
            isize::from(hold.is_some_and(counts)) - isize::from(old.is_some_and(counts))
        };
        let scans = change(|hold| hold.scanning);
        let store_id = stream.store_id;
        stream.scans = stream.scans.strict_add_signed(scans);
        stream.abandoned = stream.abandoned.strict_add_signed(change(|hold| hold.piece.is_none()));
        self.count_scans(store_id, scans);
    }

    fn count_scans(&mut self, store_id: u64, change: isize) {
        let store = self.store(store_id);
        let before = store.scans;
        store.scans = before.strict_add_signed(change);
        let after = store.scans;
        store.slots.truncate(after);
        self.scanning_stores =
            self.scanning_stores + usize::from(after > 0) - usize::from(before > 0);
    }
}

impl Store {
    pub fn scans(&self) -> usize {
        self.scans
    }
}

impl Stream {
    #[inline]
    pub fn hold(&self, region_id: u64) -> Option<Hold> {
        self.held.get(&region_id).copied()
    }

    pub fn is_scanning(&self) -> bool {
        self.scans > 0
    }

    pub fn subscriptions(&self) -> usize {
        self.held.len() - self.abandoned
    }

    /// In an order that does not depend on hashing, so that a run can be replayed.
    pub fn pieces(&self) -> Vec<PieceId> {
        let mut pieces: Vec<_> = self.held.values().filter_map(|hold| hold.piece).collect();
        pieces.sort_unstable();
        pieces
    }
}
