//! Whether a transaction lives: heartbeats, and the checks that end a dead one.

use spanfeed_proto::kvrpcpb::*;

use super::command::{Answer, Command, key_error, owned};
use crate::state::mvcc::{Effect, Lock, Outcome};

impl Command<'_> {
    pub fn heartbeat(&mut self, request: &TxnHeartBeatRequest) -> Answer<TxnHeartBeatResponse> {
        let key = &request.primary_lock;
        let start_ts = request.start_version;
        let lock = self.mvcc.lock_of(key, start_ts).ok_or_else(|| not_found(key, start_ts))?;
        let lock_ttl = lock.ttl_ms.max(request.advise_lock_ttl);
        if lock_ttl > lock.ttl_ms {
            self.effects.push(Effect::Relock(Lock { ttl_ms: lock_ttl, ..lock.clone() }));
        }
        Ok(TxnHeartBeatResponse { lock_ttl, ..Default::default() })
    }

    pub fn check_status(
        &mut self,
        request: &CheckTxnStatusRequest,
    ) -> Answer<CheckTxnStatusResponse> {
        let Some(lock) = self.mvcc.lock_of(&request.primary_key, request.lock_ts) else {
            return self.check_unlocked(request);
        };
        if request.verify_is_primary && lock.primary != lock.key {
            if lock.is_pessimistic() && !request.resolving_pessimistic_lock {
                self.effects.push(Effect::Unlock(lock.key.clone()));
                return self.check_unlocked(request);
            }
            let mismatch = PrimaryMismatch { lock_info: Some(lock.info()) };
            return Err(key_error(|error| error.primary_mismatch = Some(mismatch)));
        }
        // Only its secondaries can tell whether an async commit has happened.
        if lock.is_async() && !request.force_sync_commit {
            return Ok(alive(lock, Action::None));
        }
        if lock.is_expired(request.current_ts) {
            if !lock.is_expired(self.now) {
                self.killed(lock.start_ts, "KvCheckTxnStatus with a current_ts ahead of PD");
            }
            if lock.is_pessimistic() && request.resolving_pessimistic_lock {
                self.effects.push(Effect::Unlock(lock.key.clone()));
                return Ok(ended(Action::TtlExpirePessimisticRollback));
            }
            self.effects.push(lock.rollback());
            return Ok(ended(Action::TtlExpireRollback));
        }
        // A reader need not wait for a transaction that it has made commit later than its read.
        let reader = request.caller_start_ts;
        let mut lock = lock.clone();
        if reader != u64::MAX && (1..=reader).contains(&lock.min_commit_ts) {
            lock.min_commit_ts = request.current_ts.max(reader + 1);
            self.effects.push(Effect::Relock(lock.clone()));
        }
        let pushed = reader == u64::MAX || (1..lock.min_commit_ts).contains(&reader);
        Ok(alive(&lock, if pushed { Action::MinCommitTsPushed } else { Action::None }))
    }

    /// Stops at the first key that is not locked, and makes sure that it never will be.
    pub fn check_secondaries(
        &mut self,
        request: &CheckSecondaryLocksRequest,
    ) -> Answer<CheckSecondaryLocksResponse> {
        let start_ts = request.start_version;
        let mut locks = Vec::new();
        for key in &request.keys {
            if let Some(lock) = self.mvcc.lock_of(key, start_ts).filter(|own| !own.is_pessimistic())
            {
                locks.push(lock.info());
                continue;
            }
            let commit_ts = match self.mvcc.outcome(key, start_ts) {
                Some(Outcome::Committed(commit_ts)) => commit_ts,
                Some(Outcome::RolledBack) => 0,
                None => {
                    self.forbid(key, start_ts, "KvCheckSecondaryLocks");
                    0
                }
            };
            return Ok(CheckSecondaryLocksResponse { commit_ts, ..Default::default() });
        }
        Ok(CheckSecondaryLocksResponse { locks, ..Default::default() })
    }

    fn check_unlocked(
        &mut self,
        request: &CheckTxnStatusRequest,
    ) -> Answer<CheckTxnStatusResponse> {
        let key = &request.primary_key;
        let start_ts = request.lock_ts;
        Ok(match self.mvcc.outcome(key, start_ts) {
            Some(Outcome::Committed(commit_version)) => {
                CheckTxnStatusResponse { commit_version, ..Default::default() }
            }
            Some(Outcome::RolledBack) => ended(Action::None),
            None if !request.rollback_if_not_exist => return Err(not_found(key, start_ts)),
            None if request.resolving_pessimistic_lock => ended(Action::LockNotExistDoNothing),
            None => {
                self.forbid(key, start_ts, "KvCheckTxnStatus with rollback_if_not_exist");
                ended(Action::LockNotExistRollback)
            }
        })
    }

    /// Keeps a prewrite that has yet to arrive from ever succeeding.
    fn forbid(&mut self, key: &[u8], start_ts: u64, by: &str) {
        if self.is_alive(start_ts) {
            self.killed(start_ts, by);
        }
        self.effects.push(Effect::Rollback { key: owned(key), start_ts, protected: true });
    }
}

fn alive(lock: &Lock, action: Action) -> CheckTxnStatusResponse {
    let lock_info = Some(LockInfo { key: lock.primary.clone(), ..lock.info() });
    CheckTxnStatusResponse { lock_ttl: lock.ttl_ms, lock_info, ..ended(action) }
}

fn ended(action: Action) -> CheckTxnStatusResponse {
    CheckTxnStatusResponse { action: action.into(), ..Default::default() }
}

fn not_found(key: &[u8], start_ts: u64) -> Box<KeyError> {
    key_error(|error| error.txn_not_found = Some(TxnNotFound { start_ts, primary_key: owned(key) }))
}
