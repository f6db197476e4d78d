//! The path of a transactional command: checked, perhaps delayed, worked out, and applied.

use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::errorpb;
use tokio::time::sleep;

use super::checks::check_key_size;
use super::failure::{Failure, lost_reply, stopping, timed_out};
use super::write::wait_for_turn;
use crate::state::call::Call;
use crate::state::mvcc::Effect;
use crate::txn::{Answer, Command};
use crate::world::{Shared, World};
use crate::{Refusal, WriteFault};

/// How long a command that has timed out takes to apply, unless its limit is shorter.
const LATE: Duration = Duration::from_secs(1);
/// Locks that a store resolves in one Raft entry.
const RESOLVE_BATCH: usize = 256;

pub struct TxnWrite<Q, A> {
    pub call: Call,
    pub request: Q,
    pub run: fn(&mut Command<'_>, &Q) -> Answer<A>,
    pub about: About,
}

/// What the store needs to know of a command before it runs.
#[derive(Default)]
pub struct About {
    pub keys: Vec<Bytes>,
    pub value_bytes: usize,
    /// Only commands that take new locks have their keys' mode and size checked.
    pub takes_locks: bool,
    /// The store chooses the commit ts, so it must know all that its predecessors have read.
    pub chooses_commit_ts: bool,
    /// Timestamps at which the command counts as a read.
    pub reads_at: Vec<u64>,
    /// It covers its region, in as many Raft entries as it takes.
    pub piecemeal: bool,
}

impl<Q: Send + Sync + 'static, A: Send + 'static> TxnWrite<Q, A> {
    pub async fn run(self, world: Shared) -> Result<A, Failure> {
        let (fault, wait) = {
            let mut world = world.lock();
            match world.admit_txn_write(&self.call, &self.about)? {
                (None, Duration::ZERO) => return self.execute(&mut world),
                plan => plan,
            }
        };
        // A task of its own, because a command goes on when its caller gives up.
        let outcome = tokio::spawn(self.run_slowly(world, fault, wait)).await;
        match fault {
            Some(WriteFault::NeverReply) => std::future::pending().await,
            _ => outcome.unwrap_or_else(|_| Err(stopping())),
        }
    }

    async fn run_slowly(
        self,
        world: Shared,
        fault: Option<WriteFault>,
        wait: Duration,
    ) -> Result<A, Failure> {
        wait_for_turn(&self.call, wait).await?;
        match fault {
            Some(WriteFault::Refuse(refusal)) => {
                if refusal == Refusal::Undetermined {
                    self.execute(&mut world.lock())?;
                }
                Err(refusal.of(&self.call))
            }
            Some(WriteFault::LoseReply) => self.execute(&mut world.lock()).and(Err(lost_reply())),
            Some(WriteFault::ApplyLate) => {
                let term = world.lock().check_region(&self.call)?.term;
                tokio::spawn(async move {
                    sleep(LATE.min(self.call.execution_limit().saturating_sub(wait) / 2)).await;
                    let mut world = world.lock();
                    if world.check_term(&self.call, term).is_ok()
                        && self.execute(&mut world).is_ok()
                    {
                        world.seen.stats.late_writes_applied += 1;
                    }
                });
                Err(timed_out())
            }
            Some(WriteFault::Overtaken(delay)) => {
                sleep(delay).await;
                self.execute(&mut world.lock())
            }
            Some(WriteFault::NeverReply) | None => self.execute(&mut world.lock()),
        }
    }

    fn execute(&self, world: &mut World) -> Result<A, Failure> {
        let Self { call, about, .. } = self;
        if world.store(call.store).node.is_dead() {
            return Err(stopping());
        }
        about.reads_at.iter().for_each(|ts| world.raise_max_ts(call, *ts));
        let now = world.pd.clock.allocate(1);
        let max_ts = world.store(call.store).max_ts;
        let region = world.check_region(call)?;
        let id = region.id();
        if about.chooses_commit_ts && !region.synced {
            return Err(Failure::region(
                format!("Timestamp is not synced, region_id: {id}"),
                |error| error.max_timestamp_not_synced = Some(errorpb::Present {}),
            ));
        }
        about.keys.iter().try_for_each(|key| world.check_txn_key_in(region, key))?;

        let mut command = Command {
            mvcc: &world.mvcc,
            region,
            now,
            max_ts,
            effects: Vec::new(),
            violations: Vec::new(),
        };
        let answer = (self.run)(&mut command, &self.request);
        let Command { effects, violations, .. } = command;
        violations.into_iter().for_each(|violation| world.seen.violation(violation));
        let answer = answer?;
        if about.piecemeal {
            let mut effects = effects.into_iter();
            while effects.len() > 0 {
                world.apply_effects(id, effects.by_ref().take(RESOLVE_BATCH).collect());
            }
        } else {
            world.check_entry_size(id, effects.iter().map(Effect::size).sum())?;
            world.apply_effects(id, effects);
        }
        Ok(answer)
    }
}

impl World {
    fn admit_txn_write(
        &mut self,
        call: &Call,
        about: &About,
    ) -> Result<(Option<WriteFault>, Duration), Failure> {
        self.seen.stats.write_requests += 1;
        self.seen.stats.write_keys += about.keys.len() as u64;
        self.check_cluster(call)?;
        if about.takes_locks {
            self.check_txn_keys(call, about.keys.iter())?;
            // The limit applies to the key as it is stored.
            about.keys.iter().try_for_each(|key| check_key_size(crate::keys::encoded_len(key)))?;
        }
        self.check_region(call)?;
        let bytes = about.value_bytes + about.keys.iter().map(Bytes::len).sum::<usize>();
        Ok(self.plan_write(call, bytes))
    }
}
