//! Locks that a transaction takes before it knows what it will write.

use spanfeed_proto::kvrpcpb::*;

use super::command::{Answer, Command, abort, owned};
use super::prewrite::conflict;
use crate::state::mvcc::{Effect, Lock, Outcome};

impl Command<'_> {
    pub fn lock(&mut self, request: &PessimisticLockRequest) -> Answer<PessimisticLockResponse> {
        let start_ts = request.start_version;
        let mut response = PessimisticLockResponse::default();
        let template = Lock {
            op: Op::PessimisticLock,
            primary: owned(&request.primary_lock),
            start_ts,
            ttl_ms: request.lock_ttl,
            for_update_ts: request.for_update_ts,
            min_commit_ts: request.min_commit_ts,
            ..Default::default()
        };
        let failure = |name| abort(format_args!("Mvcc(Error({name} {{ {start_ts} }}))"));
        for Mutation { key, .. } in &request.mutations {
            let newest = self.mvcc.newest_record(key).unwrap_or_default();
            match self.mvcc.locks.get(key) {
                Some(other) if other.start_ts != start_ts => return Err(other.error()),
                Some(own) if !own.is_pessimistic() => return Err(failure("LockTypeNotMatch")),
                Some(own) if own.for_update_ts >= request.for_update_ts => {}
                None if newest.1 > request.for_update_ts => {
                    return Err(conflict(&template, key, newest));
                }
                None if self.mvcc.outcome(key, start_ts) == Some(Outcome::RolledBack) => {
                    return Err(failure("PessimisticLockRolledBack"));
                }
                _ => self.effects.push(Effect::Lock(Lock { key: owned(key), ..template.clone() })),
            }
            let value = self.mvcc.value_at(key, request.for_update_ts);
            if request.return_values || request.check_existence {
                response.not_founds.push(value.is_none());
            }
            if request.return_values {
                response.values.push(value.unwrap_or_default());
            }
        }
        Ok(response)
    }

    /// No keys means all of the region.
    pub fn unlock(
        &mut self,
        request: &PessimisticRollbackRequest,
    ) -> Answer<PessimisticRollbackResponse> {
        let locks: Vec<&Lock> = if request.keys.is_empty() {
            self.mvcc.locks.range(&self.region.start, &self.region.end).collect()
        } else {
            request.keys.iter().filter_map(|key| self.mvcc.locks.get(key)).collect()
        };
        let own = locks.into_iter().filter(|lock| {
            lock.is_pessimistic()
                && lock.start_ts == request.start_version
                && lock.for_update_ts <= request.for_update_ts
        });
        self.effects.extend(own.map(|lock| Effect::Unlock(lock.key.clone())));
        Ok(PessimisticRollbackResponse::default())
    }
}
