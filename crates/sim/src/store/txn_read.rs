//! Transactional reads.

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;

use super::failure::Failure;
use super::read::clip;
use crate::keys::before;
use crate::state::call::Call;
use crate::state::mvcc::History;
use crate::txn::{Answer, abort};
use crate::world::World;

/// How far past PD's newest timestamp a commit ts that a store has computed can lie.
const COMPUTED_AHEAD_MAX: u64 = 1024;

impl World {
    pub(super) fn kv_get(
        &mut self,
        call: &Call,
        request: &GetRequest,
    ) -> Result<GetResponse, Failure> {
        self.check_txn_keys(call, [&request.key].into_iter())?;
        self.begin_read(call, request.version)?;
        self.check_txn_key_in(self.check_region(call)?, &request.key)?;
        let value = self.visible(&call.context, &request.key, request.version)?;
        let not_found = value.is_none();
        Ok(GetResponse { value: value.unwrap_or_default(), not_found, ..Default::default() })
    }

    pub(super) fn kv_batch_get(
        &mut self,
        call: &Call,
        request: &BatchGetRequest,
    ) -> Result<BatchGetResponse, Failure> {
        self.check_txn_keys(call, request.keys.iter())?;
        self.begin_read(call, request.version)?;
        let region = self.check_region(call)?;
        let read = |key: &Bytes| {
            let read = self.check_txn_key_in(region, key);
            pair(key, read.and_then(|()| self.visible(&call.context, key, request.version)))
        };
        let pairs: Vec<_> = request.keys.iter().filter_map(read).collect();
        self.meet_write_in_flight(locks_in(&pairs))?;
        Ok(BatchGetResponse { pairs, ..Default::default() })
    }

    /// A reverse scan runs down from `start_key`, which it leaves out, to `end_key`.
    pub(super) fn kv_scan(
        &mut self,
        call: &Call,
        request: &ScanRequest,
    ) -> Result<ScanResponse, Failure> {
        let ScanRequest { start_key, end_key, reverse, version, .. } = request;
        self.check_txn_range(call, start_key, end_key)?;
        self.begin_read(call, *version)?;
        let region = self.check_region(call)?;
        let (low, high) = if *reverse { (end_key, start_key) } else { (start_key, end_key) };
        let too_low = *low < region.start && !(*reverse && low.is_empty());
        if too_low || !(*high == region.end || before(high, &region.end)) {
            return Err(abort("InvalidReqRange").into());
        }
        let (low, high) = clip(region, low, high);
        let histories = self.mvcc.histories.range(low, high);
        let histories: Box<dyn Iterator<Item = &History>> =
            if *reverse { Box::new(histories.rev()) } else { Box::new(histories) };
        let read = |History { key, .. }: &History| {
            let value = self.visible(&call.context, key, *version);
            pair(
                key,
                value.map(|value| {
                    value.map(|value| if request.key_only { Bytes::new() } else { value })
                }),
            )
        };
        let pairs: Vec<_> = histories.filter_map(read).take(request.limit as usize).collect();
        self.meet_write_in_flight(locks_in(&pairs))?;
        Ok(ScanResponse { pairs, ..Default::default() })
    }

    /// A limit of 0 is none.
    pub(super) fn kv_scan_lock(
        &mut self,
        call: &Call,
        request: &ScanLockRequest,
    ) -> Result<ScanLockResponse, Failure> {
        self.check_cluster(call)?;
        self.begin_read(call, request.max_version)?;
        let region = self.check_region(call)?;
        if !request.start_key.is_empty() {
            self.check_bound_in(region, &request.start_key)?;
        }
        let (start, end) = clip(region, &request.start_key, &request.end_key);
        let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
        let locks = self.mvcc.locks.range(start, end);
        let locks = locks.filter(|lock| lock.start_ts <= request.max_version);
        let mut locks: Vec<_> = locks.take(limit).map(|lock| lock.info()).collect();
        for key in self.shared_locks.iter().filter(|key| ***key >= *start && before(key, end)) {
            // It belongs to no one transaction, so it has neither a start ts nor a primary.
            let lock_type = Op::SharedLock.into();
            locks.push(LockInfo { key: key.clone(), lock_type, ..Default::default() });
        }
        locks.sort_by(|one, other| one.key.cmp(&other.key));
        locks.truncate(limit);
        self.meet_write_in_flight(locks.iter())?;
        Ok(ScanLockResponse { locks, ..Default::default() })
    }

    /// No transaction that the store stamps from now on commits at or below `ts`.
    pub(super) fn raise_max_ts(&mut self, call: &Call, ts: u64) {
        if ts == u64::MAX {
            return;
        }
        if ts > self.pd.clock.allocate(1) + COMPUTED_AHEAD_MAX {
            return self.seen.violation(format!(
                "store {} got {} at {ts}, which is ahead of PD and can crash a store",
                call.store, call.command
            ));
        }
        let store = self.store(call.store);
        store.max_ts = store.max_ts.max(ts);
    }

    fn begin_read(&mut self, call: &Call, version: u64) -> Result<(), Failure> {
        self.raise_max_ts(call, version);
        self.inject_read_failure()
    }

    fn visible(&self, context: &Context, key: &[u8], version: u64) -> Answer<Option<Bytes>> {
        let blocking = self.mvcc.locks.get(key).filter(|lock| {
            // A read of the latest value can pass the primary of an undecided transaction.
            let undecided = version == u64::MAX && lock.key == lock.primary && !lock.is_async();
            lock.is_change()
                && lock.start_ts.max(lock.min_commit_ts) <= version
                && !context.resolved_locks.contains(&lock.start_ts)
                && !undecided
        });
        match blocking {
            None => Ok(self.mvcc.value_at(key, version)),
            Some(lock) if context.committed_locks.contains(&lock.start_ts) => {
                Ok((lock.op == Op::Put).then(|| lock.value.clone()))
            }
            Some(lock) => Err(lock.error()),
        }
    }

    /// While an async commit's prewrite is on its way through Raft, its lock fails a whole read and not one pair.
    /// Here a write takes no time, so chaos pretends.
    fn meet_write_in_flight<'a>(
        &mut self,
        mut locks: impl Iterator<Item = &'a LockInfo>,
    ) -> Answer<()> {
        match locks.find(|lock| lock.use_async_commit) {
            Some(lock) if self.chaos.is_some() && self.rng.u8(..4) == 0 => {
                Err(Box::new(KeyError { locked: Some(lock.clone()), ..Default::default() }))
            }
            _ => Ok(()),
        }
    }
}

/// A pair that failed has no key but the one in its error.
fn pair(key: &Bytes, read: Answer<Option<Bytes>>) -> Option<KvPair> {
    match read {
        Ok(value) => Some(KvPair { error: None, key: key.clone(), value: value? }),
        Err(error) => Some(KvPair { error: Some(error), ..Default::default() }),
    }
}

fn locks_in(pairs: &[KvPair]) -> impl Iterator<Item = &LockInfo> {
    pairs.iter().filter_map(|pair| pair.error.as_ref()?.locked.as_ref())
}
