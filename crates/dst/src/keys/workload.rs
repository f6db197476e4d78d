//! The source's clients.

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use spanfeed_core::Ts;
use spanfeed_sim::{Cluster, DEFAULT, Txn};

use super::history::{History, SERIAL_BYTES, Version};
use crate::ambient::{TICK_MS, now_ms};
use crate::plan::{Plan, key};

pub struct Workload {
    pub history: History,
    rng: Rng,
    serial: u64,
    open: Vec<OpenTxn>,
}

/// A transaction that holds locks.
struct OpenTxn {
    txn: Txn,
    /// Until they are committed.
    changes: Vec<(usize, Option<Bytes>)>,
    due_ms: u64,
    /// Its client dies before it has settled all its locks.
    dies: bool,
    /// An async commit is decided by its prewrites.
    must_commit: bool,
}

impl Workload {
    pub fn new(plan: &Plan, rng: Rng) -> Self {
        Self { history: History::new(plan.keys), rng, serial: 0, open: Vec::new() }
    }

    /// Takes open transactions a step further, and if `writes` perhaps begins something new.
    pub fn tick(&mut self, plan: &Plan, source: &Cluster, writes: bool) {
        let due: Vec<_> = self.open.extract_if(.., |open| open.due_ms <= now_ms()).collect();
        due.into_iter().for_each(|open| self.settle(open));
        let share = if plan.is_raw() { 1 } else { 2 };
        if writes && self.rng.u32(..1000 * share) < plan.writes_per_sec * TICK_MS as u32 {
            let burst = if self.rng.u8(..30) == 0 { 20 } else { 1 };
            (0..burst).for_each(|_| self.write(plan, source));
        }
    }

    pub fn write(&mut self, plan: &Plan, source: &Cluster) {
        if plan.is_raw() { self.write_raw(plan, source) } else { self.begin(plan, source) }
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty()
    }

    fn write_raw(&mut self, plan: &Plan, source: &Cluster) {
        let number = self.number(plan);
        let value = self.value(plan);
        let key = key(number);
        let last = self.history.of(number).last().map_or(0, |it| it.ts);
        let put = |ts, value| Version { ts, value: Some(value), expires_at: None };
        let version = match self.rng.u8(..40) {
            0..6 => Version { ts: source.delete(DEFAULT, key), value: None, expires_at: None },
            6..9 => {
                let ts = source.put_with_ttl(DEFAULT, &key, &value, self.rng.u64(2..90));
                let expires_at = source.get(DEFAULT, key).and_then(|stored| stored.expires_at);
                Version { expires_at, ..put(ts, value) }
            }
            // Two writes apply against the order of their timestamps.
            9..12 => {
                let ts = source.put(DEFAULT, &key, &value);
                let older = self.value(plan);
                if ts - 1 > last {
                    source.put_at(DEFAULT, key, &older, ts - 1);
                    self.history.add(number, put(ts - 1, older));
                }
                put(ts, value)
            }
            12..15
                if Ts(source.now()).since(Ts(last)) > Duration::from_secs(10)
                    && now_ms() > 10_000 =>
            {
                // Up to the very edge of what a feed allows for.
                let inside = self.rng.bool().then(|| Duration::from_millis(self.rng.u64(1..3000)));
                let below = Duration::from_secs(3) - inside.unwrap_or(Duration::from_nanos(1));
                put(source.move_leader_and_put_below_resolved(DEFAULT, key, &value, below), value)
            }
            _ => put(source.put(DEFAULT, key, &value), value),
        };
        self.history.add(number, version);
    }

    fn begin(&mut self, plan: &Plan, source: &Cluster) {
        let locks = source.locks();
        let mut changes = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            let number = self.number(plan);
            let is_taken = changes.iter().any(|(other, _)| *other == number)
                || locks.iter().any(|lock| lock.key.ends_with(&key(number)));
            if !is_taken {
                changes.push((number, (self.rng.u8(..6) > 0).then(|| self.value(plan))));
            }
        }
        if changes.is_empty() {
            return;
        }
        let mut txn = source.begin(DEFAULT);
        let kind = self.rng.u8(..30);
        let pairs = || changes.iter().map(|(number, value)| (key(*number), value.clone()));
        let dies = kind == 0;
        let must_commit = (1..6).contains(&kind);
        if kind >= 24 {
            let ts = txn.commit_in_one_phase(pairs());
            return self.note(changes, ts);
        } else if dies {
            txn = txn.ttl(Duration::from_secs(2));
        } else if must_commit {
            txn = txn.async_commit(pairs().skip(1).map(|(key, _)| key));
        }
        for (key, value) in pairs() {
            match value {
                Some(value) => txn.put(key, value),
                None => txn.delete(key),
            };
        }
        let most_ms = if !dies && self.rng.u8(..20) == 0 { 5000 } else { 200 };
        let due_ms = now_ms() + self.rng.u64(..most_ms);
        self.open.push(OpenTxn { txn, changes, due_ms, dies, must_commit });
    }

    fn settle(&mut self, mut open: OpenTxn) {
        if open.changes.is_empty() {
            open.txn.commit();
        } else if open.must_commit || self.rng.u8(..8) > 0 {
            let ts = open.txn.commit_primary();
            self.note(std::mem::take(&mut open.changes), ts);
            open.due_ms += self.rng.u64(..300);
            if !open.dies {
                self.open.push(open);
            }
        } else if !open.dies {
            open.txn.roll_back();
        }
    }

    fn note(&mut self, changes: Vec<(usize, Option<Bytes>)>, ts: u64) {
        for (number, value) in changes {
            self.history.add(number, Version { ts, value, expires_at: None });
        }
    }

    /// Some keys are hot, and some so cold that no later write hides the loss of one.
    fn number(&mut self, plan: &Plan) -> usize {
        let rank = (self.rng.f64().powi(3) * plan.keys as f64) as usize;
        (rank * 7 + plan.keys / 2) % plan.keys
    }

    fn value(&mut self, plan: &Plan) -> Bytes {
        self.serial += 1;
        let mut value = format!("{:0SERIAL_BYTES$}", self.serial).into_bytes();
        value.resize(self.rng.usize(SERIAL_BYTES..plan.value_bytes_max), self.rng.u8(..));
        value.into()
    }
}
