//! Random faults that heal by themselves.
//!
//! Small faults come a few times a second. Outages, which stop a server or every write for a while, come one at a time
//! with calm between them, so that the cluster is usable most of the time.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::state::chaos::{Chaos, Cure};
use crate::world::World;
use crate::{PdFault, Refusal, ResolvedFault, StreamEnd, WriteFault};

const PD_LAG: Duration = Duration::from_millis(150);
/// Splits and merges keep the number of regions within this many of where it started.
const EXTRA_REGIONS_MAX: usize = 24;

impl World {
    pub fn set_chaos(&mut self, on: bool) {
        if on && self.chaos.is_none() {
            let mut rng = self.rng.fork();
            let now = Instant::now();
            let next_fault = now + millis(&mut rng, 100..500);
            let next_outage = now + millis(&mut rng, 1500..4000);
            let regions_max = self.regions.iter().len() + EXTRA_REGIONS_MAX;
            self.chaos = Some(Chaos {
                outage_rng: rng.fork(),
                rng,
                next_fault,
                next_outage,
                cures: Vec::new(),
                regions_max,
            });
            self.set_pd_lag(PD_LAG);
        } else if !on && let Some(chaos) = self.chaos.take() {
            chaos.cures.into_iter().for_each(|(_, cure)| self.cure(cure));
            self.writes.next.clear();
            self.writes.late.clear();
            self.set_pd_lag(Duration::ZERO);
        }
    }

    pub fn tick_chaos(&mut self, now: Instant) {
        let Some(mut chaos) = self.chaos.take() else { return };
        chaos.cures.extract_if(.., |(due, _)| *due <= now).for_each(|(_, cure)| self.cure(cure));
        if chaos.next_fault <= now {
            chaos.next_fault = now + millis(&mut chaos.rng, 100..500);
            chaos.fault(self, now);
            self.seen.stats.chaos_faults += 1;
        }
        if chaos.next_outage <= now {
            let length = millis(&mut chaos.outage_rng, 300..2500);
            chaos.next_outage = now + length + millis(&mut chaos.outage_rng, 4000..8000);
            let cure = chaos.outage(self, length);
            chaos.cures.push((now + length, cure));
            self.seen.stats.chaos_faults += 1;
        }
        self.chaos = Some(chaos);
    }

    fn cure(&mut self, cure: Cure) {
        match cure {
            Cure::ReviveStore(store) => self.revive_store(store),
            Cure::RestorePd => self.pd.restore(),
            Cure::ClearPdFault => self.pd.fault = None,
            Cure::ClearResolvedFaults => self.clear_resolved_faults(),
            Cure::SetScansPaused(paused) => _ = self.scans_paused.send_replace(paused),
            Cure::SetWriteLatency(latency) => self.writes.latency = latency,
        }
    }
}

impl Chaos {
    fn fault(&mut self, world: &mut World, now: Instant) {
        // A fork, because how much is drawn below depends on the data.
        let rng = &mut self.rng.fork();
        let kind = rng.u8(..20);
        // Faults go where the data is.
        let keys = [world.data.random_key(rng), world.mvcc.histories.random_key(rng)];
        let key = rng
            .choice(keys.into_iter().flatten().collect::<Vec<_>>())
            .unwrap_or_else(|| world.region_key(crate::DEFAULT, &[rng.u8(..)]));
        world.rewrite_a_lock(rng);
        let region = world.regions.of_plain(&key);
        let leader = region.leader;
        let end = region.end.clone();
        let region = region.id();
        match kind {
            0..4 if world.regions.iter().len() < self.regions_max => drop(world.split(key)),
            0..7 => {
                let neighbour = world.regions.of_plain(&end).id();
                let (source, target) =
                    if rng.bool() { (region, neighbour) } else { (neighbour, region) };
                world.merge(source, target);
            }
            7..11 => {
                if let Some(store) = world.successor(region) {
                    world.elect(region, store);
                }
            }
            11 => world.fail_subscriptions(region),
            12 => {
                let late = StreamEnd::Late(millis(rng, 200..1500));
                world.end_streams(leader, [StreamEnd::Error, StreamEnd::Ok, late][rng.usize(..3)]);
            }
            13 => {
                let fault = [ResolvedFault::Silent, ResolvedFault::Stuck, ResolvedFault::Zero]
                    [rng.usize(..3)];
                world.set_resolved_fault(region, Some(fault));
                // By then the fault may have been handed down to the halves of a split.
                self.cures.push((now + millis(rng, 500..2500), Cure::ClearResolvedFaults));
            }
            14 if rng.bool() => world.hide_region(region, millis(rng, 50..500)),
            14 => world.hide_leader(region, millis(rng, 50..500)),
            15 => world.pd.tso_generation += 1,
            // Faults must not pile up while nobody writes.
            _ if !world.writes.next.is_empty() => {}
            _ => world.writes.next.push_back((1, write_fault(rng))),
        }
    }

    fn outage(&mut self, world: &mut World, length: Duration) -> Cure {
        let store =
            self.outage_rng.choice(world.stores.keys().copied()).expect("a cluster has a store");
        match self.outage_rng.u8(..10) {
            0 | 1 => {
                world.kill_store(store, Duration::ZERO);
                Cure::ReviveStore(store)
            }
            2 => {
                world.store(store).node.freeze();
                Cure::ReviveStore(store)
            }
            3 => {
                world.kill_store(store, length);
                world.revive_store(store);
                Cure::ReviveStore(store)
            }
            4 => {
                world.pd.stop_leader(|node| node.kill(Duration::ZERO));
                Cure::RestorePd
            }
            5 => {
                world.pd.stop_leader(|node| node.freeze());
                Cure::RestorePd
            }
            6 => {
                world.pd.stop_leader(|_| ());
                Cure::RestorePd
            }
            7 => {
                world.pd.fault = self.outage_rng.choice([
                    PdFault::NotStarted,
                    PdFault::NotBootstrapped,
                    PdFault::RateLimited,
                ]);
                Cure::ClearPdFault
            }
            8 => {
                let before = world.scans_paused.send_replace(true);
                Cure::SetScansPaused(before)
            }
            _ => {
                let before = std::mem::replace(
                    &mut world.writes.latency,
                    millis(&mut self.outage_rng, 20..200),
                );
                Cure::SetWriteLatency(before)
            }
        }
    }
}

fn write_fault(rng: &mut fastrand::Rng) -> WriteFault {
    // An entry that is too large stays so, and a client may rightly give up on it.
    let retryable: Vec<_> =
        Refusal::ALL.into_iter().filter(|refusal| *refusal != Refusal::RaftEntryTooLarge).collect();
    match rng.u8(..12) {
        0 => WriteFault::LoseReply,
        1 => WriteFault::ApplyLate,
        2..5 => WriteFault::Overtaken(millis(rng, 1..100)),
        _ => WriteFault::Refuse(retryable[rng.usize(..retryable.len())]),
    }
}

fn millis(rng: &mut fastrand::Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
