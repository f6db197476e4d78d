//! What no message announces: silent regions and streams, locks, and a sink that holds streams up.
//!
//! Silence is counted in sweeps and not in seconds, so that a process that was itself frozen does
//! not wake up and blame every store.

use spanfeed_core::Span;
use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{ChangeDataRequest, Register};
use spanfeed_tikv::encoded_bounds;

use super::state::{Action, Now, SWEEP_INTERVAL, Tracker};
use crate::ids::{RegionLocation, StreamId};
use crate::piece::{Phase, State};
use crate::streams::Stream;
use crate::{MARGIN, TS_AGE};

/// Stores send a resolved mark every second.
const SILENT_SWEEPS: u8 = 3;
/// A scan is silent while it waits behind others, or reads much and finds little. So a silent stream
/// with a scan is asked for a sign of life after this many sweeps, and has as many to give one.
const PROBE_SWEEPS: u32 = 5;
/// Silent scans are logged after this many sweeps, and again whenever their wait has doubled.
const SILENT_SCAN_LOG_SWEEPS: u32 = 8;
/// After half an hour the store may have lost the requests. The wait doubles for good each time
/// that it runs out, so a scan of any length comes to its end.
const SILENT_SCAN_SWEEPS: u32 = 450;
/// No store has this region, so it refuses the request at once.
const PROBE_REGION_ID: u64 = u64::MAX;
/// How long a sink may take nothing before the scans that wait for it are ended.
const STALLED_SWEEPS: u32 = 8;
const STUCK_REGIONS_PER_SWEEP: usize = 256;

impl Tracker {
    pub(super) fn sweep(&mut self, now: Now) {
        let used_bytes = self.config.changes.used();
        let paused = used_bytes >= self.scan_mark();
        let sweeper = &mut self.sweeper;
        if !paused && let Some(since) = sweeper.paused_since {
            self.config.metrics.pauses.observe((now.instant - since).as_secs_f64());
        }
        sweeper.paused_since = paused.then(|| sweeper.paused_since.unwrap_or(now.instant));
        sweeper.paused[0] |= paused;
        if now.instant < sweeper.due {
            return;
        }
        let blocked =
            sweeper.paused_since.is_some_and(|since| now.instant - since >= SWEEP_INTERVAL);
        let stalled = blocked && used_bytes >= sweeper.used_bytes;
        sweeper.stalled_sweeps = if stalled { sweeper.stalled_sweeps + 1 } else { 0 };
        sweeper.due = now.instant + SWEEP_INTERVAL;
        sweeper.used_bytes = used_bytes;

        for stream in self.streams.ids() {
            if self.is_held_up(stream) {
                self.relieve(stream, blocked, now);
            } else {
                self.sweep_stream(stream, now);
            }
        }
        self.sweep_pieces(now);
        if self.config.transactions.is_some() {
            self.sweep_locks(now);
        }
        self.sweeper.paused = [paused, self.sweeper.paused[0]];
        self.config.metrics.scanning.set(self.streams.scans() as i64);
        self.config.metrics.streams.set(self.streams.len() as i64);
        self.streams.update_gauges();
    }

    /// Whether any silence on the stream may be of our own making.
    fn is_held_up(&self, stream: StreamId) -> bool {
        self.sweeper.paused[0] && self.has_scans_on(stream)
    }

    /// While a stream is not read, the store queues its live rows and keeps its scan slots.
    fn relieve(&mut self, stream: StreamId, blocked: bool, now: Now) {
        let Some(open) = self.streams.get(stream) else { return };
        if self.sweeper.stalled_sweeps >= STALLED_SWEEPS {
            tracing::warn!(
                store = open.store_id,
                "the sink takes nothing; ending scans until it does"
            );
            self.close(stream, "stalled", now);
        } else if blocked && open.can_deregister {
            for id in open.pieces() {
                if self.pieces[id].subscription().is_some_and(|one| one.phase == Phase::Resolving) {
                    self.release(id);
                }
            }
        }
    }

    fn sweep_stream(&mut self, stream: StreamId, now: Now) {
        let Some(open) = self.streams.get_mut(stream) else { return };
        open.quiet_sweeps += 1;
        open.scan_quiet_sweeps = if open.is_scanning() { open.scan_quiet_sweeps + 1 } else { 0 };
        if open.subscriptions() == 0 {
            self.close(stream, "stream", now);
        } else if open.is_scanning() {
            self.sweep_scans(stream, now);
        }
    }

    fn sweep_scans(&mut self, stream: StreamId, now: Now) {
        let Some(&Stream { store_id, quiet_sweeps, scan_quiet_sweeps, .. }) =
            self.streams.get(stream)
        else {
            return;
        };
        if quiet_sweeps >= 2 * PROBE_SWEEPS {
            return self.close_silent(stream, now);
        }
        let seconds = (SWEEP_INTERVAL * scan_quiet_sweeps).as_secs();
        let store = self.streams.store(store_id);
        if scan_quiet_sweeps >= SILENT_SCAN_SWEEPS << store.scan_timeouts.min(8) {
            store.scan_timeouts += 1;
            tracing::warn!(
                store = store_id,
                seconds,
                "scans have sent nothing; asking for them again"
            );
            return self.close(stream, "silent", now);
        }
        if scan_quiet_sweeps >= SILENT_SCAN_LOG_SWEEPS && scan_quiet_sweeps.is_power_of_two() {
            tracing::warn!(
                store = store_id,
                seconds,
                "still waiting for a silent scan; the store is busy, or its cdc settings throttle scans"
            );
        }
        if quiet_sweeps == PROBE_SWEEPS {
            self.probe(stream, store_id);
        }
    }

    /// The refusal that comes back matches no subscription, and only ends the silence.
    fn probe(&mut self, stream: StreamId, store_id: u64) {
        let location =
            RegionLocation { region_id: PROBE_REGION_ID, epoch: Default::default(), store_id };
        let (start_key, end_key) = encoded_bounds(self.keyspace, &Span::all());
        self.requests += 1;
        let request = self.request(location, self.requests, Request::Register(Register {}));
        let request = ChangeDataRequest { start_key, end_key, ..request };
        self.actions.push(Action::Send { stream, request });
    }

    fn close_silent(&mut self, stream: StreamId, now: Now) {
        let Some(open) = self.streams.get(stream) else { return };
        tracing::warn!(
            store = open.store_id,
            "a stream from the source is silent; subscribing again"
        );
        self.actions.push(Action::Silent(stream));
        self.close(stream, "silent", now);
    }

    /// Stores go on sending marks for a region with a lock, but the marks stand still.
    fn sweep_locks(&mut self, now: Now) {
        let mut stuck = Vec::new();
        let overdue = now.ts.minus(SWEEP_INTERVAL).min(self.config.target_ts);
        for (_, piece) in self.pieces.iter_mut() {
            let still = std::mem::replace(&mut piece.swept, piece.resolved) == piece.resolved;
            let scanned = piece.subscription().is_some_and(|one| one.phase != Phase::Scanning);
            if still && scanned && piece.resolved < overdue {
                stuck.push((piece.resolved, piece.span.start.clone()));
            }
        }
        stuck.sort_unstable();
        let oldest = stuck.into_iter().take(STUCK_REGIONS_PER_SWEEP);
        self.actions.push(Action::ClearLocks(oldest.map(|(_, key)| key).collect()));
    }

    fn sweep_pieces(&mut self, now: Now) {
        let held_up: Vec<_> =
            self.streams.ids().into_iter().filter(|&id| self.is_held_up(id)).collect();
        let mut silent = Vec::new();
        for (id, piece) in self.pieces.iter_mut() {
            match &mut piece.state {
                State::Subscribed(one) if one.phase == Phase::Scanning => {}
                State::Subscribed(one) if held_up.binary_search(&one.stream).is_ok() => {}
                State::Subscribed(one) => {
                    one.quiet_sweeps += 1;
                    if one.quiet_sweeps >= SILENT_SWEEPS {
                        silent.push((id, one.stream));
                    }
                }
                // No resolved mark will clear this window, and its next scan will not need these keys.
                _ => piece.window.forget(now.ts.minus(TS_AGE + MARGIN)),
            }
        }
        for (id, stream) in silent {
            match self.streams.get(stream) {
                Some(open) if open.quiet_sweeps >= SILENT_SWEEPS.into() => {
                    self.close_silent(stream, now)
                }
                Some(_) => {
                    self.config.metrics.interruptions.with_label_values(&["silent"]).inc();
                    self.leave(id);
                }
                None => {}
            }
        }
    }
}
