//! The second phase: commits and rollbacks, by a transaction's owner or by whoever met its locks.

use std::collections::HashMap;

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;

use super::command::{Answer, Command, abort, key_error, owned};
use crate::state::mvcc::{Effect, Outcome};

impl Command<'_> {
    pub fn commit(&mut self, request: &CommitRequest) -> Answer<CommitResponse> {
        let &CommitRequest { start_version: start_ts, commit_version: commit_ts, .. } = request;
        if commit_ts <= start_ts {
            return Err(abort(format_args!("InvalidTxnTso {{ {start_ts}, {commit_ts} }}")));
        }
        request.keys.iter().try_for_each(|key| self.commit_key(key, start_ts, commit_ts))?;
        self.check_outcomes(false);
        Ok(CommitResponse { commit_version: commit_ts, ..Default::default() })
    }

    pub fn roll_back(&mut self, request: &BatchRollbackRequest) -> Answer<BatchRollbackResponse> {
        request.keys.iter().try_for_each(|key| self.roll_back_key(key, request.start_version))?;
        self.check_outcomes(false);
        Ok(BatchRollbackResponse::default())
    }

    /// No keys means all of the region.
    pub fn resolve(&mut self, request: &ResolveLockRequest) -> Answer<ResolveLockResponse> {
        let &ResolveLockRequest { start_version, commit_version, .. } = request;
        if start_version == 0 && !request.keys.is_empty() {
            let harm = "KvResolveLock named keys and no start version, which crashes a store";
            self.violations.push(harm.into());
            return Err(abort("a real store would have crashed"));
        }
        let outcomes: HashMap<u64, u64> = match start_version {
            0 => request.txn_infos.iter().map(|info| (info.txn, info.status)).collect(),
            _ => [(start_version, commit_version)].into(),
        };
        let mvcc = self.mvcc;
        let region = self.region;
        let keys: Vec<(&Bytes, u64)> = if request.keys.is_empty() {
            let locks = mvcc.locks.range(&region.start, &region.end);
            locks.map(|lock| (&lock.key, lock.start_ts)).collect()
        } else {
            request.keys.iter().map(|key| (key, start_version)).collect()
        };
        for (key, start_ts) in keys {
            match outcomes.get(&start_ts) {
                None => {}
                Some(0) => self.roll_back_key(key, start_ts)?,
                Some(&commit_ts) if commit_ts <= start_ts && request.keys.is_empty() => {
                    return Err(abort(format_args!("InvalidTxnTso {{ {start_ts}, {commit_ts} }}")));
                }
                Some(&commit_ts) => self.commit_key(key, start_ts, commit_ts)?,
            }
        }
        self.check_outcomes(true);
        Ok(ResolveLockResponse::default())
    }

    fn commit_key(&mut self, key: &Bytes, start_ts: u64, commit_ts: u64) -> Answer<()> {
        match self.mvcc.lock_of(key, start_ts) {
            Some(lock) if commit_ts < lock.min_commit_ts => {
                let expired = CommitTsExpired {
                    start_ts,
                    attempted_commit_ts: commit_ts,
                    key: key.clone(),
                    min_commit_ts: lock.min_commit_ts,
                };
                return Err(key_error(|error| error.commit_ts_expired = Some(expired)));
            }
            Some(lock) if lock.is_pessimistic() => self.effects.push(Effect::Unlock(key.clone())),
            Some(lock) => self.effects.push(Effect::Commit(lock.clone(), commit_ts)),
            None if matches!(self.mvcc.outcome(key, start_ts), Some(Outcome::Committed(_))) => {}
            None => {
                let missing =
                    format!("Error(Txn(Error(Mvcc(Error(TxnLockNotFound {{ {start_ts} }})))))");
                return Err(key_error(|error| error.retryable = missing));
            }
        }
        Ok(())
    }

    fn roll_back_key(&mut self, key: &Bytes, start_ts: u64) -> Answer<()> {
        match (self.mvcc.lock_of(key, start_ts), self.mvcc.outcome(key, start_ts)) {
            (Some(lock), _) => self.effects.push(lock.rollback()),
            (None, Some(Outcome::Committed(commit_ts))) => {
                let committed = format!("Mvcc(Error(Committed {{ {start_ts}, {commit_ts} }}))");
                return Err(abort(committed));
            }
            (None, Some(Outcome::RolledBack)) => {}
            (None, None) => {
                self.effects.push(Effect::Rollback { key: owned(key), start_ts, protected: false })
            }
        }
        Ok(())
    }
}
