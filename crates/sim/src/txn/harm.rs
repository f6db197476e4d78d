//! What a store lets a client do, although it kills or tears somebody's transaction.

use std::collections::HashSet;

use super::command::Command;
use crate::state::mvcc::{Effect, Lock, Outcome};

impl Command<'_> {
    /// Whether a transaction has locks, and none that has expired.
    pub(super) fn is_alive(&self, start_ts: u64) -> bool {
        let locks = self.mvcc.locks.range(b"", b"");
        let mut own = locks.filter(|lock| lock.start_ts == start_ts).peekable();
        own.peek().is_some() && own.all(|lock| !lock.is_expired(self.now))
    }

    pub(super) fn killed(&mut self, start_ts: u64, by: &str) {
        self.violations.push(format!("{by} killed the live transaction {start_ts}"));
    }

    /// Every key must end as its transaction's primary does. An owner may give up at any time before it has
    /// committed, but a `resolver` must know the outcome.
    pub(super) fn check_outcomes(&mut self, resolver: bool) {
        let keys: HashSet<_> = self.effects.iter().map(Effect::key).collect();
        let mut checked = HashSet::new();
        for effect in &self.effects {
            let (lock, outcome) = match effect {
                Effect::Commit(lock, commit_ts) => (Some(lock), Outcome::Committed(*commit_ts)),
                Effect::Rollback { key, start_ts, .. } => {
                    (self.mvcc.lock_of(key, *start_ts), Outcome::RolledBack)
                }
                _ => continue,
            };
            let Some(lock) = lock.filter(|lock| !lock.is_pessimistic()) else { continue };
            if !checked.insert(lock.start_ts) {
                continue;
            }
            let primary = self.mvcc.lock_of(&lock.primary, lock.start_ts);
            let sound = match (self.mvcc.outcome(&lock.primary, lock.start_ts), outcome) {
                (Some(decided), _) => decided == outcome,
                (None, Outcome::RolledBack) => {
                    !resolver || primary.is_some_and(|primary| self.lacks_a_secondary(primary))
                }
                (None, Outcome::Committed(_)) => primary.is_some_and(|primary| {
                    if primary.is_async() {
                        !self.lacks_a_secondary(primary)
                    } else {
                        !resolver && keys.contains(&primary.key)
                    }
                }),
            };
            if !sound {
                let key = lock.key.escape_ascii();
                let start_ts = lock.start_ts;
                let verb = if outcome == Outcome::RolledBack { "rolled back" } else { "committed" };
                self.violations.push(format!(
                    "{key} of transaction {start_ts} was {verb}, which its primary does not say"
                ));
            }
        }
    }

    fn lacks_a_secondary(&self, primary: &Lock) -> bool {
        let mut secondaries = primary.secondaries.iter().flatten();
        secondaries.any(|key| self.mvcc.outcome(key, primary.start_ts) == Some(Outcome::RolledBack))
    }
}
