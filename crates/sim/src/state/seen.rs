//! The record of what clients did: counts, registrations and violations.

use std::collections::VecDeque;

use bytes::Bytes;

/// How many registrations and violations are remembered, so that a cluster can run for days.
const LOG_MAX: usize = 200_000;

#[derive(Default)]
pub struct Seen {
    pub stats: Stats,
    pub violations: Vec<String>,
    pub registrations: VecDeque<Registration>,
}

/// Counts over all stores. Reads and writes that skip the network are not in them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Feed streams open now.
    pub streams: usize,
    pub streams_opened: u64,
    /// Streams that their client broke off without closing its half first.
    pub streams_reset: u64,
    /// Subscriptions held now, those that a reset stream left behind included.
    pub subscriptions: usize,
    /// Registrations received, refused ones included.
    pub registrations: u64,
    pub deregistrations: u64,
    /// Subscriptions that wait for a scan slot or have not sent `INITIALIZED` yet.
    pub unfinished_scans: usize,
    /// The most that any one store has had at once.
    pub unfinished_scans_peak: usize,
    pub scan_rows_sent: u64,
    pub live_rows_sent: u64,
    /// Times that a region's subscriptions ended because the quota for live rows was full.
    pub quota_overflows: u64,
    /// Write requests received, refused ones included.
    pub write_requests: u64,
    /// Those of them with `for_cas` set.
    pub write_requests_for_cas: u64,
    pub write_keys: u64,
    /// Writes that [`WriteFault::ApplyLate`](crate::WriteFault::ApplyLate) has applied.
    pub late_writes_applied: u64,
    /// Faults that chaos has caused.
    pub chaos_faults: u64,
}

/// A request to subscribe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub store: u64,
    /// Streams are numbered from 1 in the order they opened.
    pub stream: u64,
    pub region: u64,
    pub request_id: u64,
    /// The range with its keyspace prefix, decoded. A bound that does not decode is empty.
    pub start_key: Bytes,
    pub end_key: Bytes,
    pub checkpoint_ts: u64,
}

impl Seen {
    pub fn violation(&mut self, what: String) {
        if self.violations.len() < LOG_MAX {
            self.violations.push(what);
        }
    }

    pub fn registration(&mut self, registration: Registration) {
        self.stats.registrations += 1;
        if self.registrations.len() == LOG_MAX {
            self.registrations.pop_front();
        }
        self.registrations.push_back(registration);
    }
}
