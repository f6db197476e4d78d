//! Finishing the transactions of writers that have died. The store alone decides whether one has:
//! it is given PD's real time, and never asked to push a commit ts.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::{Error, Result, Span, Ts};
use spanfeed_proto::kvrpcpb::{
    CheckSecondaryLocksRequest, CheckTxnStatusRequest, KeyError, LockInfo, Op,
    PessimisticRollbackRequest, ResolveLockRequest, ScanLockRequest,
};

use super::key_error::{check_key_error, from_key_error};
use crate::Client;
use crate::keys::{prefixed, user_span};
use crate::route::{POINT_TIMEOUT, RANGE_TIMEOUT};

const LOCKS_PER_PAGE: u32 = 1024;

/// A lock of a transaction that is still alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    /// The user key. A key of another keyspace keeps its prefix.
    pub key: Bytes,
    pub start_ts: Ts,
}

#[derive(Clone, Copy)]
enum TxnStatus {
    Alive,
    /// The commit ts, or zero if it is rolled back.
    Ended(Ts),
}

impl Client {
    /// Resolves dead writers' locks from up to `up_to` in the region that holds `key`, and returns
    /// the oldest that remains. Any lock in a region holds its resolved ts, whatever its keyspace.
    pub async fn resolve_expired_locks(&self, key: &[u8], mut up_to: Ts) -> Result<Option<Lock>> {
        let cluster = self.unprefixed();
        let key = prefixed(self.keyspace(), key);
        let mut rest = Span::all();
        let mut oldest = None;
        loop {
            let (_, (error, mut locks)) = cluster
                .call_region(&key, RANGE_TIMEOUT, |mut store, context, region| {
                    let span = rest.intersect(region).unwrap_or_else(|| region.clone());
                    let request = ScanLockRequest {
                        context: Some(context),
                        max_version: up_to.0,
                        start_key: span.start,
                        end_key: span.end.unwrap_or_default(),
                        limit: LOCKS_PER_PAGE,
                    };
                    async move {
                        let response = store.kv_scan_lock(request).await?.into_inner();
                        Ok((response.region_error, String::new(), (response.error, response.locks)))
                    }
                })
                .await?;
            // `locked` is a write in flight, which the next call will not meet.
            check_key_error(error.as_ref().filter(|error| error.locked.is_none()))?;
            let next =
                locks.get(LOCKS_PER_PAGE as usize - 1).map(|last| [&last.key[..], &[0]].concat());
            locks.retain(is_change);
            if let Some(alive) = self.resolve(locks).await? {
                // While it lives, newer locks make no difference.
                up_to = alive.start_ts.previous();
                oldest = Some(alive);
            }
            match next {
                Some(start) => rest.start = start.into(),
                None => return Ok(oldest),
            }
        }
    }

    /// The same for the region `id`.
    pub async fn resolve_expired_locks_in(&self, id: u64, up_to: Ts) -> Result<Option<Lock>> {
        let region = self.pd().region(id).await?;
        let span = region.and_then(|it| user_span(self.keyspace(), &it.start_key, &it.end_key));
        let span = span.ok_or_else(|| Error::invalid(format!("the source has no region {id}")))?;
        self.resolve_expired_locks(&span.start, up_to).await
    }

    /// Resolves the locks that `errors` report, and returns the oldest that remains. Any other
    /// error is passed on.
    pub(super) async fn resolve_errors(&self, errors: Vec<KeyError>) -> Result<Option<Lock>> {
        let lock = |mut error: KeyError| error.locked.take().ok_or_else(|| from_key_error(&error));
        let locks = errors.into_iter().map(lock).collect::<Result<_>>()?;
        self.resolve(locks).await
    }

    async fn resolve(&self, locks: Vec<LockInfo>) -> Result<Option<Lock>> {
        let cluster = self.unprefixed();
        let mut by_writer = BTreeMap::<_, Vec<_>>::new();
        for lock in locks.into_iter().flat_map(holders) {
            let writer = (lock.lock_version, is_pessimistic(&lock), lock.primary_lock.clone());
            by_writer.entry(writer).or_default().push(lock);
        }
        let mut oldest = None;
        for locks in by_writer.into_values() {
            let lock = &locks[0];
            let start_ts = Ts(lock.lock_version);
            let mut keys: Vec<_> = locks.iter().map(|lock| lock.key.clone()).collect();
            keys.sort_unstable();
            match cluster.check_txn_status(lock).await? {
                TxnStatus::Alive => {
                    let key = lock.key.strip_prefix(self.keyspace().prefix()).unwrap_or(&lock.key);
                    oldest.get_or_insert(Lock { key: Bytes::copy_from_slice(key), start_ts });
                }
                // Its primary may be out of date, so its status says nothing of the writer's other locks.
                TxnStatus::Ended(_) if is_pessimistic(lock) => {
                    cluster.pessimistic_rollback(lock, &keys).await?
                }
                TxnStatus::Ended(commit_ts) => {
                    let mut rest = &keys[..];
                    while let Some(key) = rest.first() {
                        let region = cluster.resolve_region(key, start_ts, commit_ts).await?;
                        rest = &rest[rest.partition_point(|key| region.ends_after(key))..];
                    }
                    log_resolved(start_ts, commit_ts, keys.len());
                }
            }
        }
        Ok(oldest)
    }

    async fn check_txn_status(&self, lock: &LockInfo) -> Result<TxnStatus> {
        let mut request = CheckTxnStatusRequest {
            primary_key: lock.primary_lock.clone(),
            lock_ts: lock.lock_version,
            resolving_pessimistic_lock: is_pessimistic(lock),
            verify_is_primary: true,
            ..Default::default()
        };
        loop {
            let now = self.pd().now().await?;
            request.current_ts = now.0;
            let (_, status) = self
                .call_region(&lock.primary_lock, POINT_TIMEOUT, |mut store, context, _| {
                    let request =
                        CheckTxnStatusRequest { context: Some(context), ..request.clone() };
                    async move {
                        let mut response = store.kv_check_txn_status(request).await?.into_inner();
                        Ok((response.region_error.take(), String::new(), response))
                    }
                })
                .await?;
            match (&status.error, &status.lock_info) {
                // The primary may be on its way, for as long as the lock that we found lasts.
                (Some(error), _)
                    if error.txn_not_found.is_some() && !request.rollback_if_not_exist =>
                {
                    if !has_expired(lock, now) {
                        return Ok(TxnStatus::Alive);
                    }
                    request.rollback_if_not_exist = true;
                }
                (Some(error), _) if error.primary_mismatch.is_some() && is_pessimistic(lock) => {
                    return Ok(TxnStatus::Ended(Ts::ZERO));
                }
                (Some(error), _) => return Err(from_key_error(error)),
                // A store never ends an async commit by itself.
                (None, Some(primary))
                    if primary.use_async_commit
                        && !request.force_sync_commit
                        && has_expired(primary, now) =>
                {
                    if let Some(commit_ts) = self.async_commit_ts(primary).await? {
                        self.resolve_region(&lock.primary_lock, Ts(lock.lock_version), commit_ts)
                            .await?;
                        return Ok(TxnStatus::Ended(commit_ts));
                    }
                    request.force_sync_commit = true;
                }
                (None, None) if status.lock_ttl == 0 => {
                    return Ok(TxnStatus::Ended(Ts(status.commit_version)));
                }
                (None, _) => return Ok(TxnStatus::Alive),
            }
        }
    }

    /// Zero if it is rolled back, and `None` if it fell back to two phases.
    async fn async_commit_ts(&self, primary: &LockInfo) -> Result<Option<Ts>> {
        let mut secondaries = primary.secondaries.clone();
        secondaries.sort_unstable();
        let mut rest = &secondaries[..];
        let mut commit_ts = primary.min_commit_ts;
        while !rest.is_empty() {
            let (asked, found) = self
                .call_region_batch(rest, POINT_TIMEOUT, |mut store, context, keys| {
                    let request = CheckSecondaryLocksRequest {
                        context: Some(context),
                        keys: keys.to_vec(),
                        start_version: primary.lock_version,
                    };
                    async move {
                        let mut response =
                            store.kv_check_secondary_locks(request).await?.into_inner();
                        Ok((response.region_error.take(), String::new(), response))
                    }
                })
                .await?;
            check_key_error(found.error.as_ref())?;
            if found.locks.iter().any(|lock| !lock.use_async_commit) {
                return Ok(None);
            }
            if found.locks.len() < asked {
                return Ok(Some(Ts(found.commit_ts)));
            }
            commit_ts = found.locks.iter().map(|lock| lock.min_commit_ts).fold(commit_ts, u64::max);
            rest = &rest[asked..];
        }
        Ok(Some(Ts(commit_ts)))
    }

    /// Commits all of a transaction's locks in the region that holds `key`, or with a `commit_ts`
    /// of zero rolls them back. Returns the region's keys.
    pub(super) async fn resolve_region(
        &self,
        key: &[u8],
        start_ts: Ts,
        commit_ts: Ts,
    ) -> Result<Span> {
        let (region, error) = self
            .call_region(key, RANGE_TIMEOUT, |mut store, context, _| {
                let request = ResolveLockRequest {
                    context: Some(context),
                    start_version: start_ts.0,
                    commit_version: commit_ts.0,
                    ..Default::default()
                };
                async move {
                    let response = store.kv_resolve_lock(request).await?.into_inner();
                    Ok((response.region_error, String::new(), response.error))
                }
            })
            .await?;
        check_key_error(error.as_ref())?;
        Ok(region)
    }

    async fn pessimistic_rollback(&self, lock: &LockInfo, mut keys: &[Bytes]) -> Result<()> {
        while !keys.is_empty() {
            let (asked, errors) = self
                .call_region_batch(keys, POINT_TIMEOUT, |mut store, context, keys| {
                    let request = PessimisticRollbackRequest {
                        context: Some(context),
                        start_version: lock.lock_version,
                        for_update_ts: lock.lock_for_update_ts,
                        keys: keys.to_vec(),
                    };
                    async move {
                        let response = store.kv_pessimistic_rollback(request).await?.into_inner();
                        Ok((response.region_error, String::new(), response.errors))
                    }
                })
                .await?;
            check_key_error(errors.first())?;
            keys = &keys[asked..];
        }
        Ok(())
    }
}

/// We have written to someone else's transaction, and its owner may come asking.
fn log_resolved(start_ts: Ts, commit_ts: Ts, locks: usize) {
    if commit_ts == Ts::ZERO {
        tracing::warn!(%start_ts, locks, "rolled back the locks of a dead transaction");
    } else {
        tracing::info!(%start_ts, %commit_ts, locks, "committed the locks that a transaction left");
    }
}

/// A shared lock names no transaction itself, but lists the lock of each that holds it.
fn holders(lock: LockInfo) -> Vec<LockInfo> {
    if lock.lock_type() == Op::SharedLock { lock.shared_lock_infos } else { vec![lock] }
}

/// Only these hold a resolved ts back. `lock_type()` would read a type that it does not know as a put.
fn is_change(lock: &LockInfo) -> bool {
    matches!(Op::try_from(lock.lock_type), Ok(Op::Put | Op::Del))
}

fn is_pessimistic(lock: &LockInfo) -> bool {
    lock.lock_type() == Op::PessimisticLock
}

fn has_expired(lock: &LockInfo, now: Ts) -> bool {
    Ts(lock.lock_version).unix_ms().saturating_add(lock.lock_ttl) < now.unix_ms()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(lock_type: i32, start_ts: u64) -> LockInfo {
        LockInfo { lock_type, lock_version: start_ts, ..Default::default() }
    }

    #[test]
    fn only_a_put_or_a_delete_is_a_change_whatever_types_a_later_tikv_adds() {
        let changes = (0..100).filter(|&lock_type| is_change(&lock(lock_type, 1)));
        assert_eq!(Vec::from_iter(changes), [Op::Put as i32, Op::Del as i32]);
    }

    #[test]
    fn a_shared_lock_stands_for_its_holders() {
        let held = vec![lock(Op::Lock as i32, 5), lock(Op::PessimisticLock as i32, 7)];
        let shared = LockInfo { shared_lock_infos: held.clone(), ..lock(Op::SharedLock as i32, 0) };
        assert_eq!(holders(shared), held);
        assert_eq!(holders(held[0].clone()), held[..1]);
    }
}
