//! The first phase of a commit, which for a one-phase commit is the only one.

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;

use super::command::{Answer, Command, abort, key_error, owned};
use crate::state::mvcc::{Effect, Lock, Outcome};

impl Command<'_> {
    pub fn prewrite(&mut self, request: &PrewriteRequest) -> Answer<PrewriteResponse> {
        self.write_locks(request, 0)
    }

    pub fn flush(&mut self, request: &FlushRequest) -> Answer<FlushResponse> {
        if request.generation == 0 {
            return Err(abort("generation should be greater than 0 for Flush requests"));
        }
        let prewrite = PrewriteRequest {
            context: request.context.clone(),
            mutations: request.mutations.clone(),
            primary_lock: request.primary_key.clone(),
            start_version: request.start_ts,
            lock_ttl: request.lock_ttl,
            txn_size: u64::MAX,
            min_commit_ts: request.start_ts.saturating_add(1),
            ..Default::default()
        };
        let errors = self.write_locks(&prewrite, request.generation)?.errors;
        Ok(FlushResponse { region_error: None, errors })
    }

    fn write_locks(
        &mut self,
        request: &PrewriteRequest,
        generation: u64,
    ) -> Answer<PrewriteResponse> {
        let start_ts = request.start_version;
        let template = Lock {
            primary: owned(&request.primary_lock),
            start_ts,
            ttl_ms: request.lock_ttl,
            for_update_ts: request.for_update_ts,
            min_commit_ts: request.min_commit_ts,
            txn_size: request.txn_size,
            source: request.context.as_ref().map_or(0, |context| context.txn_source),
            generation,
            ..Default::default()
        };
        let decided = |commit_ts| PrewriteResponse {
            min_commit_ts: if request.use_async_commit { commit_ts } else { 0 },
            one_pc_commit_ts: if request.try_one_pc { commit_ts } else { 0 },
            ..Default::default()
        };
        let mut locks = Vec::new();
        let mut errors = Vec::new();
        let mut repeated = Vec::new();
        let mut actions = request.pessimistic_actions();
        for mutation in &request.mutations {
            let action = actions.next().unwrap_or_default();
            let own = self.mvcc.lock_of(&mutation.key, start_ts);
            if let Some(own) = own.filter(|own| !own.is_pessimistic())
                && (generation == 0 || own.generation >= generation)
            {
                repeated.push(own);
                continue;
            }
            match self.admit(&template, mutation, action) {
                Ok(lock) => locks.extend(lock),
                // A request that is sent again meets the records of its own commit.
                Err(error) => match self.mvcc.outcome(&mutation.key, start_ts) {
                    Some(Outcome::Committed(commit_ts)) => return Ok(decided(commit_ts)),
                    _ if error.locked.is_some() => errors.push(*error),
                    _ => return Err(error),
                },
            }
        }
        if !errors.is_empty() {
            return Ok(PrewriteResponse { errors, ..Default::default() });
        }

        let floor = self.max_ts.max(start_ts).max(request.for_update_ts).saturating_add(1);
        let fresh = locks.iter().map(|lock| lock.min_commit_ts.max(floor)).max().unwrap_or(0);
        let in_two_phases = !(request.use_async_commit || request.try_one_pc)
            || (request.max_commit_ts != 0 && fresh > request.max_commit_ts)
            || repeated.iter().any(|lock| !lock.is_async());
        if in_two_phases {
            self.effects.extend(locks.into_iter().map(Effect::Lock));
            return Ok(PrewriteResponse::default());
        }
        let commit_ts = repeated.iter().map(|lock| lock.min_commit_ts).fold(fresh, u64::max);
        self.effects.extend(locks.into_iter().map(|lock| {
            if request.try_one_pc {
                return Effect::CommitInOnePhase(lock, commit_ts);
            }
            let listed = if lock.key == lock.primary { &request.secondaries[..] } else { &[] };
            let secondaries = Some(listed.iter().map(|key| owned(key)).collect());
            Effect::Lock(Lock { secondaries, min_commit_ts: lock.min_commit_ts.max(floor), ..lock })
        }));
        Ok(decided(if commit_ts == 0 { floor } else { commit_ts }))
    }

    /// Checks one key for conflicts, and returns the lock to write, if the mutation needs one.
    fn admit(
        &self,
        template: &Lock,
        mutation: &Mutation,
        action: PessimisticAction,
    ) -> Answer<Option<Lock>> {
        let key = &mutation.key;
        let start_ts = template.start_ts;
        let pessimistic = template.for_update_ts != 0;
        let must_hold = pessimistic && action == PessimisticAction::Locked;
        let lost = || abort(format_args!("Mvcc(Error(PessimisticLockNotFound {{ {start_ts} }}))"));
        let mut lock = template.clone();
        match self.mvcc.locks.get(key) {
            Some(other) if other.start_ts != start_ts => {
                return Err(match (must_hold, pessimistic) {
                    (true, _) => lost(),
                    // A TTL of 0 tells the client not to wait for the other transaction.
                    (false, true) => Lock { ttl_ms: 0, ..other.clone() }.error(),
                    (false, false) => other.error(),
                });
            }
            Some(own) if own.is_pessimistic() && !pessimistic => {
                return Err(abort(format_args!("Mvcc(Error(LockTypeNotMatch {{ {start_ts} }}))")));
            }
            Some(own) if own.is_pessimistic() => {
                lock.ttl_ms = lock.ttl_ms.max(own.ttl_ms);
                lock.min_commit_ts = lock.min_commit_ts.max(own.min_commit_ts);
                lock.for_update_ts = lock.for_update_ts.max(own.for_update_ts);
            }
            _ => {
                let newest = self.mvcc.newest_record(key).unwrap_or_default();
                let rolled_back = self.mvcc.outcome(key, start_ts) == Some(Outcome::RolledBack);
                let optimistic = !pessimistic || action == PessimisticAction::Optimistic;
                // A pessimistic lock that was lost does no harm if nobody has written the key since.
                if must_hold && newest.1 >= start_ts {
                    return Err(lost());
                } else if rolled_back || (optimistic && newest.1 > start_ts) {
                    return Err(conflict(template, key, newest));
                } else if pessimistic && newest.1 > template.for_update_ts && newest.0 != newest.1 {
                    return Err(lost());
                }
            }
        }
        let op = mutation.op();
        if matches!(op, Op::Insert | Op::CheckNotExists)
            && self.mvcc.value_at(key, u64::MAX).is_some()
        {
            let exists = AlreadyExist { key: key.clone() };
            return Err(key_error(|error| error.already_exist = Some(exists)));
        }
        (lock.op, lock.value) = match op {
            Op::Put | Op::Insert => (Op::Put, owned(&mutation.value)),
            Op::Del | Op::Lock => (op, Bytes::new()),
            Op::CheckNotExists | Op::Rollback | Op::PessimisticLock | Op::SharedLock => {
                return Ok(None);
            }
        };
        Ok(Some(Lock { key: owned(key), ..lock }))
    }
}

pub(super) fn conflict(
    lock: &Lock,
    key: &Bytes,
    (conflict_ts, conflict_commit_ts): (u64, u64),
) -> Box<KeyError> {
    let start_ts = lock.start_ts;
    let key = key.clone();
    let primary = lock.primary.clone();
    key_error(|error| {
        error.retryable = format!("Error(Txn(Error(Mvcc(Error(WriteConflict {{ {start_ts} }})))))");
        error.conflict =
            Some(WriteConflict { start_ts, conflict_ts, key, primary, conflict_commit_ts });
    })
}
