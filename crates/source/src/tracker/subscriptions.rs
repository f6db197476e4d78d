//! Moves pieces from lookup to subscription and back.

use spanfeed_core::{Backoff, Span, Ts};
use spanfeed_proto::cdcpb::{self, change_data_request::Request};
use spanfeed_tikv::{Region, encoded_bounds};
use tokio::time::Instant;

use super::state::{Action, Now, Tracker};
use crate::MARGIN;
use crate::ids::{PieceId, RegionLocation, StreamId};
use crate::piece::{State, Subscription};
use crate::pieces::Pieces;
use crate::sharing::ScanSlot;
use crate::streams::{Choice, Hold, Streams};

/// Stores switch features on by this, and read anything but strict semver as 0.0.0.
const CLIENT_VERSION: &str = "7.5.0";
const BACKOFF: Backoff = Backoff::from_millis(5, 800);
/// Scan rows wait in the store for free, so there is no use in holding more than keeps a sink busy.
const SCAN_BACKLOG_BYTES_MAX: usize = 16 << 20;
/// What a paused stream can hold: its receive window and one message.
const PAUSED_STREAM_BYTES: usize = 8 << 20;
const SCANNING_STORES_MIN: usize = 3;

impl Tracker {
    /// When [`Tracker::advance`] next has something to do by time alone.
    pub fn deadline(&self) -> Instant {
        self.timers.first().map_or(self.sweeper.due, |(at, _)| self.sweeper.due.min(*at))
    }

    /// Scans start, and their streams are read, only while changes hold less than this.
    pub fn scan_mark(&self) -> usize {
        (self.config.changes.limit() / 2).clamp(1, SCAN_BACKLOG_BYTES_MAX)
    }

    /// Whether the last [`Tracker::advance`] found changes at the scan mark.
    pub fn is_paused(&self) -> bool {
        self.sweeper.paused_since.is_some()
    }

    /// Whether regions wait to be scanned, and not for memory.
    pub fn has_queued_scans(&self) -> bool {
        !self.queued_stores.is_empty() && !self.is_paused()
    }

    /// Whether one of those could have a slot.
    pub fn wants_to_scan(&self) -> bool {
        let has_slot = |&store_id: &u64| {
            let held = self.streams.known_store(store_id).map_or(0, |store| store.scans());
            self.config.sharing.slots.is_available(store_id, held)
        };
        self.has_queued_scans() && self.queued_stores.iter().any(has_slot)
    }

    pub fn has_scans_on(&self, stream: StreamId) -> bool {
        self.streams.get(stream).is_some_and(|stream| stream.is_scanning())
    }

    pub fn is_scanning(&self) -> bool {
        self.streams.scanning_stores() > 0
    }

    pub fn may_read(&self, stream: StreamId) -> bool {
        !self.is_paused() || !self.has_scans_on(stream)
    }

    /// `regions` are adjacent, and the first holds the start of `asked`. None means that PD has a
    /// hole there, or did not answer.
    pub fn handle_regions(&mut self, asked: &Span, regions: &[Region], now: Now) {
        self.looking_up = false;
        if regions.is_empty()
            && let Some(id) = self.pieces.cut_unlocated(asked)
        {
            self.pieces[id].located = (0, 0);
            self.retry_later(id, now);
        }
        for region in regions {
            if self.park_unwanted(&region.span) {
                continue;
            }
            while let Some(id) = self.pieces.cut_unlocated(&region.span) {
                let Some(leader) = region.leader else {
                    self.pieces[id].located = (region.id, 0);
                    self.retry_later(id, now);
                    continue;
                };
                let location = RegionLocation {
                    region_id: region.id,
                    epoch: region.epoch,
                    store_id: leader.store_id,
                };
                let id = self.rejoin(id, region);
                self.enqueue(id, location);
            }
        }
        self.config.metrics.regions.set(self.pieces.len() as i64);
    }

    pub fn name_store(&mut self, store_id: u64, address: &str) {
        let store = self.streams.store(store_id);
        store.gauges = Some(self.config.metrics.store(address));
        store.address = address.into();
    }

    pub fn handle_opened(&mut self, stream: StreamId, can_deregister: bool) {
        if let Some(stream) = self.streams.get_mut(stream) {
            stream.can_deregister = can_deregister;
        }
    }

    /// The store may be dead, so the pieces queued for it go back to PD too, all at once.
    pub fn handle_ended(&mut self, stream: StreamId, now: Now) {
        let Some(store_id) = self.streams.get(stream).map(|stream| stream.store_id) else { return };
        self.close(stream, "stream", now);
        self.streams.store(store_id).is_lost = true;
        while let Some((id, _)) = self.dequeue(store_id) {
            self.retry_later(id, now);
        }
    }

    /// The stream has ended, and its store is well.
    pub fn handle_moved(&mut self, stream: StreamId, now: Now) {
        self.close(stream, "moved", now);
    }

    /// Gives the scan slots back. No input may follow.
    pub fn forget_streams(&mut self) {
        self.streams = Streams::default();
    }

    /// Joins an unlocated piece with its neighbours in the same region, as after a merge.
    fn rejoin(&mut self, mut id: PieceId, region: &Region) -> PieceId {
        let joinable = |pieces: &Pieces, other: PieceId| match pieces[other].location() {
            Some(location) => {
                location.region_id == region.id && location.epoch.version == region.epoch.version
            }
            None => {
                let span = &pieces[other].span;
                matches!(pieces[other].state, State::Unlocated)
                    && span.intersect(&region.span).as_ref() == Some(span)
            }
        };
        while let Some(lower) =
            self.pieces.previous(id).filter(|&other| joinable(&self.pieces, other))
        {
            self.leave(lower);
            self.pieces.join(lower, id);
            id = lower;
        }
        while let Some(upper) = self.pieces.next(id).filter(|&other| joinable(&self.pieces, other))
        {
            self.leave(upper);
            self.pieces.join(id, upper);
        }
        id
    }

    pub(super) fn enqueue(&mut self, id: PieceId, location: RegionLocation) {
        if self.pieces[id].resolved >= self.config.target_ts {
            self.pieces.set_state(id, State::Done);
            return;
        }
        self.pieces.set_state(id, State::Queued(location));
        self.pieces[id].located = (location.region_id, location.store_id);
        self.streams.store(location.store_id).queue.push_back(id);
        if !self.queued_stores.contains(&location.store_id) {
            self.queued_stores.push_back(location.store_id);
        }
    }

    fn dequeue(&mut self, store_id: u64) -> Option<(PieceId, RegionLocation)> {
        loop {
            let id = self.streams.store(store_id).queue.pop_front()?;
            match self.pieces.get(id).map(|piece| &piece.state) {
                Some(State::Queued(location)) if location.store_id == store_id => {
                    return Some((id, *location));
                }
                _ => {}
            }
        }
    }

    pub(super) fn start_scans(&mut self, now: Now) {
        let stores_max =
            (self.config.changes.limit() / 2 / PAUSED_STREAM_BYTES).max(SCANNING_STORES_MIN);
        for _ in 0..self.queued_stores.len() {
            let store_id = self.queued_stores[0];
            if self.streams.store(store_id).scans() == 0
                && self.streams.scanning_stores() >= stores_max
            {
                // No store behind it gets a slot either, so one of them will run dry and make room.
                return;
            }
            while self.scan_credit > 0
                && let Some(slot) = self.take_slot(store_id)
                && let Some((id, location)) = self.dequeue(store_id)
            {
                self.subscribe(id, location, slot, now);
            }
            self.queued_stores.pop_front();
            if !self.streams.store(store_id).queue.is_empty() {
                self.queued_stores.push_back(store_id);
            }
        }
    }

    fn take_slot(&mut self, store_id: u64) -> Option<ScanSlot> {
        let store = self.streams.store(store_id);
        if store.queue.is_empty() {
            return None;
        }
        self.config.sharing.slots.try_take(store_id, store.scans())
    }

    fn subscribe(&mut self, id: PieceId, location: RegionLocation, slot: ScanSlot, now: Now) {
        let stream = match self.streams.choose(location.store_id, location.region_id) {
            Choice::Use(stream) => stream,
            Choice::Open => self.open(location.store_id),
            Choice::Replace(old) => {
                self.close(old, "replaced", now);
                self.open(location.store_id)
            }
            Choice::Wait => return self.retry_later(id, now),
        };
        self.requests += 1;
        self.scan_credit -= 1;
        self.streams.register(stream, location, self.requests, id, slot);
        let subscription = Subscription::new(location, stream, self.pieces[id].from, &self.config);
        self.pieces.set_state(id, State::Subscribed(subscription));
        let horizon = self.horizon(location.store_id, now);
        let piece = &mut self.pieces[id];
        if self.config.window.is_some() {
            piece.window.begin_scan(piece.from, horizon);
        }
        let (start_key, end_key) = encoded_bounds(self.keyspace, &piece.span);
        let checkpoint_ts = piece.from.0;
        let request = self.request(location, self.requests, Request::Register(cdcpb::Register {}));
        let request = cdcpb::ChangeDataRequest { checkpoint_ts, start_key, end_key, ..request };
        self.actions.push(Action::Send { stream, request });
    }

    /// No live row from this store is expected at or below this ts.
    pub(super) fn horizon(&mut self, store_id: u64, now: Now) -> Ts {
        now.ts.minus(self.streams.store(store_id).ts_age + MARGIN)
    }

    pub(super) fn request(
        &self,
        location: RegionLocation,
        request_id: u64,
        request: Request,
    ) -> cdcpb::ChangeDataRequest {
        // Stores refuse `TxnKv`. `Tidb` means any transactional keys.
        let (kv_api, extra_op, filter_loop) = match &self.config.transactions {
            Some(one) => (cdcpb::KvApi::Tidb, cdcpb::ExtraOp::ReadOldValue, one.two_way),
            None => (cdcpb::KvApi::RawKv, cdcpb::ExtraOp::Noop, false),
        };
        cdcpb::ChangeDataRequest {
            header: Some(cdcpb::Header {
                cluster_id: self.cluster_id,
                ticdc_version: CLIENT_VERSION.into(),
            }),
            region_id: location.region_id,
            region_epoch: Some(location.epoch),
            request_id,
            kv_api: kv_api.into(),
            extra_op: extra_op.into(),
            filter_loop,
            request: Some(request),
            ..Default::default()
        }
    }

    fn open(&mut self, store_id: u64) -> StreamId {
        let stream = self.streams.open(store_id);
        self.actions.push(Action::Open { stream, store_id });
        stream
    }

    /// Ends a stream and every subscription on it.
    pub(super) fn close(&mut self, stream: StreamId, cause: &str, now: Now) {
        let lost = self.streams.close(stream);
        self.config.metrics.interruptions.with_label_values(&[cause]).inc_by(lost.len() as u64);
        lost.into_iter().for_each(|id| self.retry_later(id, now));
        self.actions.push(Action::Close(stream));
    }

    /// Ends a piece's subscription from our side, if it has one, and makes it unlocated.
    pub(super) fn leave(&mut self, id: PieceId) {
        self.pieces[id].window.end_scan();
        let State::Subscribed(Subscription { location, stream, .. }) =
            self.pieces.set_state(id, State::Unlocated)
        else {
            return;
        };
        let held =
            self.streams.get(stream).and_then(|open| Some((open, open.hold(location.region_id)?)));
        let (open, hold) = held.expect("a subscribed piece is held by its stream");
        if open.subscriptions() == 1 {
            self.streams.close(stream);
            self.actions.push(Action::Close(stream));
            return;
        }
        if open.can_deregister {
            let request =
                self.request(location, hold.request_id, Request::Deregister(cdcpb::Deregister {}));
            self.actions.push(Action::Send { stream, request });
        }
        self.streams.replace_hold(stream, location.region_id, Some(Hold { piece: None, ..hold }));
    }

    /// Gives a subscription up. The store keeps the backlog until there is room to scan it.
    pub(super) fn release(&mut self, id: PieceId) {
        let location = self.pieces[id].location().expect("only a subscribed piece is released");
        self.config.metrics.released.inc();
        self.leave(id);
        self.enqueue(id, location);
    }

    /// For a piece that no stream holds.
    pub(super) fn retry_later(&mut self, id: PieceId, now: Now) {
        let piece = &mut self.pieces[id];
        piece.window.end_scan();
        // One salt for all lets the pieces of a dead store wake together and share their lookups.
        let delay = BACKOFF.delay(piece.failures, self.cluster_id);
        piece.failures = piece.failures.saturating_add(1);
        self.pieces.set_state(id, State::Waiting);
        self.timers.insert((now.instant + delay, id));
    }
}
