//! Strikes a world with the faults of its plan, and ends them.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spanfeed_cluster::View;
use spanfeed_sim::{Refusal, WriteFault};

use crate::ambient::now_ms;
use crate::bucket;
use crate::copy_crashes::CopyCrashes;
use crate::fault::{CLOCK_STEP_MS_MAX, Fault};
use crate::net::{self, Disruption, NetworkFault, Service};
use crate::node::Node;
use crate::operator::Command;
use crate::plan::{FEED, pick};
use crate::process::Host;
use crate::world::World;

/// By then a span that was given to a node has read what it needs from etcd.
const SPAN_START_MS: u64 = 500;
/// Once a dead node's lease is over, its successor takes about so long to go on.
const RESUME_MS: u64 = 4000;

type Action = Box<dyn FnOnce(&mut World)>;

/// The faults that wait for their time, or for their end.
#[derive(Default)]
pub struct FaultInjector {
    next_ms: u64,
    /// What is still to be done, and when.
    scheduled: Vec<(u64, Action)>,
    clock_ms: i64,
    /// The first spill files to exist before then are damaged.
    damage_until_ms: u64,
    rollbacks_until_ms: u64,
    /// The node that dies at the next DDL, and the last DDL before that.
    ddl_victim: Option<(Host, (u64, u32))>,
    awaits_ddl_pause: bool,
    /// The nodes lose etcd once one has begun the next resync, so that it cannot report its end.
    awaits_resync: bool,
    copy_crashes: CopyCrashes,
    had_zombie: bool,
    /// A fault that takes its time keeps the storm going.
    pub ends_ms: u64,
    /// Whether a collector has ignored the feed's hold.
    pub was_careless: bool,
}

impl FaultInjector {
    fn at(&mut self, due_ms: u64, action: impl FnOnce(&mut World) + 'static) {
        self.scheduled.push((due_ms, Box::new(action)));
    }

    /// `view` is what etcd holds.
    pub fn tick(&mut self, world: &mut World, view: &View) {
        let now = now_ms();
        let scheduled: Vec<_> = self.scheduled.extract_if(.., |(due, _)| *due <= now).collect();
        for (_, action) in scheduled {
            action(world);
        }
        if now < self.damage_until_ms && damage_spill_files(world) {
            self.damage_until_ms = 0;
        }
        if now < self.rollbacks_until_ms {
            world.target.roll_back_primaries();
        }
        let has_run_ddl =
            |(_, last_ddl): &mut (Host, _)| world.table_target.database().last_ddl != *last_ddl;
        if let Some((host, _)) = self.ddl_victim.take_if(has_run_ddl) {
            world.nodes[host].crash();
        }
        if self.awaits_ddl_pause && is_in_ddl_pause(view) {
            self.awaits_ddl_pause = false;
            world.nodes.iter_mut().for_each(Node::crash);
        }
        if self.awaits_resync && is_resyncing(view) {
            self.awaits_resync = false;
            self.at(now + SPAN_START_MS, cut_off_etcd);
        }
        if self.copy_crashes.tick(world, view) {
            self.ends_ms = self.ends_ms.max(now + 1000 * world.plan.lease_secs + RESUME_MS);
        }
        if self.next_ms <= now {
            self.next_ms = now + world.rng.u64(..world.plan.fault_gap_ms);
            if let Some(&fault) = world.rng.choice(&world.plan.faults) {
                self.strike(fault, world, view);
            }
        }
    }

    fn strike(&mut self, fault: Fault, world: &mut World, view: &View) {
        let World { plan, rng, nodes, source, target, .. } = world;
        // From a blink to longer than a lease and the wait for late writes together.
        let most_ms = pick(rng, [1000, 8000, 8000, 30_000]);
        let host = rng.usize(..nodes.len());
        let length_ms = rng.u64(..most_ms);
        let node = &mut nodes[host];
        let until_ms = now_ms() + length_ms;
        tracing::warn!(host, length_ms, "fault: {fault:?}");
        world.seen.insert(format!("{fault:?}"));
        let mut disrupt = |disruption| {
            let service = rng.choice(Service::ALL);
            let service = if rng.u8(..3) > 0 { service } else { None };
            let port = rng.u16(1..=6);
            let port = (rng.u8(..4) == 0).then_some(port);
            let until_ms =
                if disruption == Disruption::Reset { now_ms() + length_ms / 8 } else { until_ms };
            net::inject(NetworkFault { host, service, port, disruption, until_ms });
        };
        match fault {
            Fault::Crash => {
                node.crash();
                node.down_until_ms = until_ms;
            }
            Fault::CrashAtDdl => {
                self.ddl_victim = Some((host, world.table_target.database().last_ddl))
            }
            Fault::CrashInDdlPause => self.awaits_ddl_pause = true,
            Fault::Signal => {
                node.signal();
                node.down_until_ms = until_ms;
            }
            Fault::Freeze => node.frozen_until_ms = Some(until_ms),
            Fault::Partition => disrupt(Disruption::Partition),
            Fault::NoReplies => disrupt(Disruption::NoReplies),
            Fault::Delay => disrupt(Disruption::Delay(1 + length_ms % 2500)),
            Fault::Reset => disrupt(Disruption::Reset),
            // One is enough, or the storm might never end.
            Fault::Zombie if std::mem::replace(&mut self.had_zombie, true) => {}
            Fault::Zombie => {
                let cut = move |service, until_ms| {
                    let service = Some(service);
                    let disruption = Disruption::Partition;
                    net::inject(NetworkFault { host, service, port: None, disruption, until_ms });
                };
                // By then a successor has waited out late writes.
                let back_ms = now_ms() + 1000 * (plan.lease_secs + plan.write_timeout_secs + 10);
                cut(Service::Target, back_ms);
                self.at(now_ms() + 2000, move |_| {
                    cut(Service::Source, back_ms + 4000);
                    cut(Service::Etcd, back_ms + 4000);
                });
                self.ends_ms = self.ends_ms.max(back_ms + 4000);
            }
            Fault::DiskFull => node.fill_disk(pick(rng, [0, 100 << 10, 300 << 10]), until_ms),
            Fault::DiskDamage => self.damage_until_ms = until_ms,
            Fault::ClockStep => {
                let to_ms = rng.i64(0..=CLOCK_STEP_MS_MAX);
                source.step_clock(to_ms - std::mem::replace(&mut self.clock_ms, to_ms));
            }
            Fault::EtcdElection => world.etcd.lose_leader(Duration::from_millis(length_ms / 2)),
            Fault::EtcdCompaction => world.etcd.compact(),
            Fault::BucketFlaky => bucket::FLAKY_UNTIL_MS.store(until_ms, Relaxed),
            Fault::BucketFull => bucket::FULL_UNTIL_MS.store(until_ms, Relaxed),
            Fault::TargetFull => {
                target.refuse_writes(Some(Refusal::DiskFull));
                world.table_target.stall_until(until_ms);
                self.at(until_ms, |world| world.target.refuse_writes(None));
            }
            Fault::TargetSlow => {
                target.slow_writes(Duration::from_millis(rng.u64(..2000)), Some(20_000));
                world.table_target.slow_until(until_ms);
                self.at(until_ms, |world| world.target.slow_writes(Duration::ZERO, None));
            }
            Fault::TargetRollsBack => {
                self.rollbacks_until_ms = now_ms() + length_ms / 4;
                world.table_target.roll_back_until(now_ms() + length_ms / 2);
            }
            Fault::LateWrites => {
                let fault = pick(
                    rng,
                    [WriteFault::ApplyLate, WriteFault::ApplyLate, WriteFault::NeverReply],
                );
                target.fail_next_writes(rng.usize(1..12), fault);
            }
            Fault::CrashAmidLateWrites => {
                target.fail_next_writes(30, WriteFault::ApplyLate);
                self.at(now_ms() + rng.u64(..2000), |world| {
                    world.target.spare_next_writes();
                    world.nodes.iter_mut().for_each(Node::crash);
                });
            }
            Fault::StalledScans => {
                source.pause_scans(true);
                source.regions().iter().for_each(|region| source.fail_subscriptions(region.id));
                let until_ms = now_ms() + length_ms / 4;
                self.at(until_ms, |world| world.source.pause_scans(false));
            }
            Fault::SlowScans => {
                source.slow_scans(Some(rng.u64(2000..50_000)));
                self.at(until_ms, |world| world.source.slow_scans(None));
            }
            Fault::CarelessGc => {
                source.collect_garbage_carelessly();
                self.was_careless = true;
                world.may_have_gaps = true;
            }
            Fault::Pause => {
                world.operator.give(Command::Pause(Duration::from_millis(length_ms / 2)))
            }
            Fault::Move => {
                let writers = view
                    .feed(FEED)
                    .iter()
                    .flat_map(|feed| &feed.slots)
                    .flat_map(|slot| &slot.writer)
                    .collect::<Vec<_>>();
                let moved = rng.choice(writers).zip(rng.choice(view.nodes().collect::<Vec<_>>()));
                world.operator.give(match moved {
                    Some((writer, (node, _))) if rng.u8(..4) > 0 => {
                        Command::Move { span: writer.id, node: node.into() }
                    }
                    _ => Command::Rebalance,
                });
            }
            Fault::Resign => world.operator.give(Command::Resign),
            Fault::CrashInCopy => {
                self.copy_crashes.arm(rng);
                world.operator.give(Command::ResyncTable);
            }
            Fault::Resync if plan.has_tables() => world.operator.give(Command::ResyncTable),
            Fault::Resync => {
                world.operator.give(Command::Resync);
                self.awaits_resync = length_ms.is_multiple_of(2);
            }
        }
    }
}

/// Ends every fault. Dead nodes are left to whoever wants them back.
pub fn end_faults(world: &mut World) {
    world.source.set_chaos(false);
    world.target.set_chaos(false);
    // After chaos, which ends a fault by putting back what it found, and that may be one of ours.
    world.source.pause_scans(false);
    world.source.slow_scans(None);
    world.target.refuse_writes(None);
    world.target.slow_writes(Duration::ZERO, None);
    world.target.spare_next_writes();
    net::heal();
    bucket::FLAKY_UNTIL_MS.store(0, Relaxed);
    bucket::FULL_UNTIL_MS.store(0, Relaxed);
    world.table_target.heal();
    for node in &mut world.nodes {
        node.frozen_until_ms = node.frozen_until_ms.and(Some(0));
        node.disk_filler = None;
    }
}

/// Returns whether there were any.
fn damage_spill_files(world: &mut World) -> bool {
    let files = world.nodes.iter().flat_map(Node::spill_files);
    let files = Vec::from_iter(files.filter(|file| file.1 > 0));
    let rng = &mut world.rng;
    for (path, length) in &files {
        let file = std::fs::File::options().write(true).open(path);
        let damaged = file.and_then(|file| match rng.bool() {
            true => file.set_len(rng.u64(..*length)),
            false => (0..rng.u8(1..20))
                .try_for_each(|_| file.write_all_at(&[rng.u8(..)], rng.u64(..*length))),
        });
        damaged.expect("the scratch folder can be written");
    }
    !files.is_empty()
}

/// Whether the first span stands just before a DDL, and another one at it.
fn is_in_ddl_pause(view: &View) -> bool {
    let Some(feed) = view.feed(FEED) else { return false };
    let mut checkpoints = feed.slots.iter().map(|slot| view.state(feed, slot).progress.min());
    let first = checkpoints.next();
    checkpoints.any(|other| Some(other.previous()) == first)
}

fn is_resyncing(view: &View) -> bool {
    let Some(feed) = view.feed(FEED) else { return false };
    feed.slots.iter().any(|slot| slot.prune.is_some() && slot.writer.is_some())
}

/// For long enough that every lease ends.
fn cut_off_etcd(world: &mut World) {
    tracing::warn!("every node loses etcd");
    let until_ms = now_ms() + 1000 * (world.plan.lease_secs + 1);
    for host in 0..world.nodes.len() {
        let service = Some(Service::Etcd);
        let disruption = Disruption::Partition;
        net::inject(NetworkFault { host, service, port: None, disruption, until_ms });
    }
}
