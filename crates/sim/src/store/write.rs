//! The path of a raw write: checked, perhaps delayed, stamped, and applied.

use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::errorpb;
use tokio::time::{Instant, sleep};

use super::checks::check_key_size;
use super::failure::{Failure, lost_reply, stopping, timed_out};
use super::refusal::busy;
use crate::state::call::{Call, EXECUTION_DEFAULT};
use crate::state::data::Mutation;
use crate::state::writes::{Late, Write};
use crate::world::{Shared, World};
use crate::{ApiVersion, Refusal, WriteFault, keys};

/// For a compare-and-swap, the value that the key had.
pub type Outcome = Result<Option<Bytes>, Failure>;

impl Write {
    pub async fn run(self, world: Shared) -> Outcome {
        let (fault, wait) = {
            let mut world = world.lock();
            match world.admit_write(&self)? {
                (None, Duration::ZERO) => return world.commit(&self, None),
                plan => plan,
            }
        };
        // A task of its own, because a write goes on when its caller gives up.
        let outcome = tokio::spawn(self.run_slowly(world, fault, wait)).await;
        match fault {
            Some(WriteFault::NeverReply) => std::future::pending().await,
            _ => outcome.unwrap_or_else(|_| Err(stopping())),
        }
    }

    async fn run_slowly(self, world: Shared, fault: Option<WriteFault>, wait: Duration) -> Outcome {
        let limit = self.call.execution_limit();
        let deadline = Instant::now() + limit;
        wait_for_turn(&self.call, wait).await?;
        match fault {
            Some(WriteFault::Refuse(refusal)) => {
                if refusal == Refusal::Undetermined {
                    world.lock().commit(&self, None)?;
                }
                Err(refusal.of(&self.call))
            }
            Some(WriteFault::LoseReply) => {
                world.lock().commit(&self, None)?;
                Err(lost_reply())
            }
            Some(WriteFault::ApplyLate) => {
                let mut world = world.lock();
                let term = world.check_region(&self.call)?.term;
                let values = self
                    .mutations
                    .iter()
                    .map(|mutation| (mutation.key.clone(), mutation.value.clone()))
                    .collect();
                world.writes.late.push(Late {
                    due: deadline - limit / 10,
                    deadline,
                    term,
                    write: self,
                    values,
                });
                Err(timed_out())
            }
            Some(WriteFault::Overtaken(delay)) if !self.for_cas => {
                let (term, ts) = {
                    let mut world = world.lock();
                    let term = world.check_region(&self.call)?.term;
                    let ts = world.stamp(self.call.store);
                    world.store(self.call.store).stamps.in_flight.insert(ts);
                    (term, ts)
                };
                sleep(delay).await;
                let mut world = world.lock();
                world.store(self.call.store).stamps.in_flight.remove(&ts);
                world.check_term(&self.call, term)?;
                world.commit(&self, Some(ts))
            }
            Some(WriteFault::Overtaken(_) | WriteFault::NeverReply) | None => {
                world.lock().commit(&self, None)
            }
        }
    }

    /// The size of its Raft entry, give or take the framing.
    fn entry_size(&self, api: ApiVersion) -> usize {
        const FRAMING: usize = 8;
        let growth = |mutation: &Mutation| match api {
            ApiVersion::V1 => 0,
            ApiVersion::V1Ttl => 8,
            ApiVersion::V2 => {
                keys::encoded_len(&mutation.key) - mutation.key.len()
                    + if mutation.ttl_secs == 0 { 9 } else { 17 }
            }
        };
        self.mutations.iter().map(|mutation| mutation.size() + growth(mutation) + FRAMING).sum()
    }
}

impl World {
    pub fn apply_late_writes(&mut self, ready: impl Fn(&Late) -> bool) {
        let ready: Vec<_> = self.writes.late.extract_if(.., |late| ready(late)).collect();
        for Late { deadline, term, write, .. } in ready {
            if Instant::now() < deadline
                && self.check_term(&write.call, term).is_ok()
                && self.commit(&write, None).is_ok()
            {
                self.seen.stats.late_writes_applied += 1;
            }
        }
    }

    pub(super) fn delete_range(
        &mut self,
        call: &Call,
        start: &Bytes,
        end: &Bytes,
    ) -> Result<(), Failure> {
        self.seen.stats.write_requests += 1;
        self.check_range(call, start, end)?;
        let region = self.check_region(call)?;
        self.check_key_in(region, start, None)?;
        self.check_bound_in(region, end)?;
        self.data.erase(start, end, |_| true);
        Ok(())
    }

    fn admit_write(&mut self, write: &Write) -> Result<(Option<WriteFault>, Duration), Failure> {
        let Write { call, mutations, .. } = write;
        let stats = &mut self.seen.stats;
        stats.write_requests += 1;
        stats.write_requests_for_cas += u64::from(write.for_cas);
        stats.write_keys += mutations.len() as u64;

        self.check_keys(call, mutations.iter().map(|mutation| &mutation.key))?;
        mutations.iter().try_for_each(|mutation| check_key_size(mutation.key.len()))?;
        if write.miscounted_ttls {
            return Err(Failure::request(
                "The length of ttls does not equal to the length of pairs",
            ));
        }
        if self.config.api_version == ApiVersion::V1
            && mutations.iter().any(|mutation| mutation.ttl_secs != 0)
        {
            return Err(Failure::request("ttl is not enabled, but get put request with ttl"));
        }
        if mutations.is_empty() {
            return Err(Failure::request("an empty request"));
        }
        let region = self.check_region(call)?;
        if !region.synced && self.config.api_version == ApiVersion::V2 {
            let message = format!("Timestamp is not synced, region_id: {}", region.id());
            return Err(Failure::region(message, |error| {
                error.max_timestamp_not_synced = Some(errorpb::Present {})
            }));
        }
        self.check_entry_size(region.id(), write.entry_size(self.config.api_version))?;
        Ok(self.plan_write(call, mutations.iter().map(Mutation::size).sum()))
    }

    /// Decides on a request's fault, and on how long it waits.
    pub(super) fn plan_write(
        &mut self,
        call: &Call,
        bytes: usize,
    ) -> (Option<WriteFault>, Duration) {
        let wait = self.writes.latency + self.writes.pace.backlog();
        if wait <= call.execution_limit() {
            self.writes.pace.book(bytes);
        }
        let mut fault =
            self.writes.refusal.map(WriteFault::Refuse).or_else(|| self.writes.take_fault());
        if self.chaos.is_some() {
            fault = match fault {
                None if self.rng.u8(..16) == 0 => {
                    Some(WriteFault::Overtaken(Duration::from_millis(1)))
                }
                // Only a client that sets a limit of its own can wait a late write out.
                Some(WriteFault::ApplyLate) if call.execution_limit() >= EXECUTION_DEFAULT => {
                    Some(WriteFault::LoseReply)
                }
                other => other,
            };
        }
        (fault, wait)
    }

    /// Applies a write if its region is still as the request says.
    fn commit(&mut self, write: &Write, stamped: Option<u64>) -> Outcome {
        let Write { call, mutations, expected, .. } = write;
        if self.store(call.store).node.is_dead() {
            return Err(stopping());
        }
        let ts = stamped.unwrap_or_else(|| self.stamp(call.store));
        let region = self.check_region(call)?;
        mutations
            .iter()
            .try_for_each(|mutation| self.check_key_in(region, &mutation.key, Some(ts)))?;
        if let Some(expected) = expected {
            let found = self
                .data
                .get(&mutations[0].key)
                .and_then(|entry| entry.stored(self.pd.clock.unix_secs()));
            let found = found.map(|stored| stored.value);
            if found != *expected {
                return Ok(found);
            }
        }
        self.apply(call.context.region_id, ts, mutations);
        self.apply_late_writes(|late| {
            mutations
                .iter()
                .any(|next| late.values.get(&next.key).is_some_and(|value| *value != next.value))
        });
        Ok(expected.clone().flatten())
    }

    pub(super) fn check_term(&self, call: &Call, term: u64) -> Result<(), Failure> {
        if self.check_region(call)?.term == term {
            Ok(())
        } else {
            Err(Refusal::StaleCommand.of(call))
        }
    }
}

/// Refuses a request whose limit runs out first.
pub(super) async fn wait_for_turn(call: &Call, wait: Duration) -> Result<(), Failure> {
    let limit = call.execution_limit();
    let reason = "deadline is exceeded";
    sleep(wait.min(limit)).await;
    if wait > limit {
        return Err(Failure::region(reason.into(), |error| {
            error.server_is_busy = Some(busy(reason))
        }));
    }
    Ok(())
}
