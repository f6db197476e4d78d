//! What goes wrong, beyond the chaos that each simulated cluster makes for itself.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spanfeed_sim::{Refusal, WriteFault};

use crate::ambient::now_ms;
use crate::bucket;
use crate::net::{self, Harm, Service, Trouble};
use crate::node::Node;
use crate::operator::Command;
use crate::plan::{FEED, pick};
use crate::trial::Trial;

/// The source's clock stays within this of the true time.
pub const CLOCK_STEP_MS_MAX: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    Crash,
    Signal,
    Freeze,
    Partition,
    NoReplies,
    Delay,
    Reset,
    /// A node loses everyone, and finds the target again long before it hears that its lease is over.
    Zombie,
    DiskFull,
    DiskDamage,
    ClockStep,
    EtcdElection,
    EtcdCompaction,
    BucketFlaky,
    BucketFull,
    TargetFull,
    TargetSlow,
    TargetRollsBack,
    LateWrites,
    CrashAmidLateWrites,
    SlowScans,
    StalledScans,
    CarelessGc,
    Pause,
    Move,
    Resign,
    Resync,
}

type Deed = Box<dyn FnOnce(&mut Trial)>;

/// The faults that wait for their time, or for their end.
#[derive(Default)]
pub struct Storm {
    next_ms: u64,
    /// What is still to be done, and when.
    deeds: Vec<(u64, Deed)>,
    clock_ms: i64,
    /// The first spill files to exist before then are damaged.
    damage_until_ms: u64,
    rollbacks_until_ms: u64,
    had_zombie: bool,
    /// A fault that takes its time keeps the storm going.
    pub ends_ms: u64,
    /// Whether a collector has ignored the feed's hold.
    pub was_careless: bool,
}

impl Storm {
    fn at(&mut self, due_ms: u64, deed: impl FnOnce(&mut Trial) + 'static) {
        self.deeds.push((due_ms, Box::new(deed)));
    }
}

impl Trial {
    pub fn rage(&mut self) {
        let now = now_ms();
        let deeds: Vec<_> = self.storm.deeds.extract_if(.., |(due, _)| *due <= now).collect();
        deeds.into_iter().for_each(|(_, deed)| deed(self));
        if now < self.storm.damage_until_ms && self.damage_spill_files() {
            self.storm.damage_until_ms = 0;
        }
        if now < self.storm.rollbacks_until_ms {
            self.target.roll_back_primaries();
        }
        if self.storm.next_ms <= now {
            self.storm.next_ms = now + self.rng.u64(..self.plan.fault_gap_ms);
            if let Some(&fault) = self.rng.choice(&self.plan.faults) {
                self.strike(fault);
            }
        }
    }

    /// Ends every fault. Dead nodes are left to whoever wants them back.
    pub fn calm(&mut self) {
        [&self.source, &self.target].into_iter().for_each(|cluster| cluster.set_chaos(false));
        // After chaos, which ends a fault by putting back what it found, and that may be one of ours.
        self.source.pause_scans(false);
        self.source.slow_scans(None);
        self.target.refuse_writes(None);
        self.target.slow_writes(Duration::ZERO, None);
        self.target.spare_next_writes();
        net::heal();
        [&bucket::FLAKY_UNTIL_MS, &bucket::FULL_UNTIL_MS]
            .iter()
            .for_each(|it| it.store(0, Relaxed));
        for node in &mut self.nodes {
            (node.frozen_until_ms, node.hog) = (node.frozen_until_ms.and(Some(0)), None);
        }
    }

    /// Returns whether there were any.
    fn damage_spill_files(&mut self) -> bool {
        let files = self.nodes.iter().flat_map(Node::spill_files);
        let (files, rng) = (Vec::from_iter(files.filter(|file| file.1 > 0)), &mut self.rng);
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

    fn strike(&mut self, fault: Fault) {
        let Self { plan, rng, nodes, storm, source, target, .. } = self;
        // From a blink to longer than a lease and the wait for late writes together.
        let most_ms = pick(rng, [1000, 8000, 8000, 30_000]);
        let (host, length_ms) = (rng.usize(..nodes.len()), rng.u64(..most_ms));
        let (node, until_ms) = (&mut nodes[host], now_ms() + length_ms);
        tracing::warn!(host, length_ms, "fault: {fault:?}");
        self.seen.insert(format!("{fault:?}"));
        let mut trouble = |harm| {
            let service = rng.choice(Service::ALL).filter(|_| rng.u8(..3) > 0);
            let port = Some(rng.u16(1..=6)).filter(|_| rng.u8(..4) == 0);
            let until_ms = if harm == Harm::Reset { now_ms() + length_ms / 8 } else { until_ms };
            net::cause(Trouble { host, service, port, harm, until_ms });
        };
        match fault {
            Fault::Crash => {
                node.crash();
                node.down_until_ms = until_ms;
            }
            Fault::Signal => {
                node.signal();
                node.down_until_ms = until_ms;
            }
            Fault::Freeze => node.frozen_until_ms = Some(until_ms),
            Fault::Partition => trouble(Harm::Partition),
            Fault::NoReplies => trouble(Harm::NoReplies),
            Fault::Delay => trouble(Harm::Delay(1 + length_ms % 2500)),
            Fault::Reset => trouble(Harm::Reset),
            // One is enough, or the storm might never end.
            Fault::Zombie if std::mem::replace(&mut storm.had_zombie, true) => {}
            Fault::Zombie => {
                let cut = move |service, until_ms| {
                    let (service, harm) = (Some(service), Harm::Partition);
                    net::cause(Trouble { host, service, port: None, harm, until_ms });
                };
                // By then a successor has waited out late writes.
                let back_ms = now_ms() + 1000 * (plan.lease_secs + plan.write_timeout_secs + 10);
                cut(Service::Target, back_ms);
                storm.at(now_ms() + 2000, move |_| {
                    cut(Service::Source, back_ms + 4000);
                    cut(Service::Etcd, back_ms + 4000);
                });
                storm.ends_ms = storm.ends_ms.max(back_ms + 4000);
            }
            Fault::DiskFull => node.fill_disk(pick(rng, [0, 100 << 10, 300 << 10]), until_ms),
            Fault::DiskDamage => storm.damage_until_ms = until_ms,
            Fault::ClockStep => {
                let to_ms = rng.i64(0..=CLOCK_STEP_MS_MAX);
                source.step_clock(to_ms - std::mem::replace(&mut storm.clock_ms, to_ms));
            }
            Fault::EtcdElection => self.etcd.lose_leader(Duration::from_millis(length_ms / 2)),
            Fault::EtcdCompaction => self.etcd.compact(),
            Fault::BucketFlaky => bucket::FLAKY_UNTIL_MS.store(until_ms, Relaxed),
            Fault::BucketFull => bucket::FULL_UNTIL_MS.store(until_ms, Relaxed),
            Fault::TargetFull => {
                target.refuse_writes(Some(Refusal::DiskFull));
                storm.at(until_ms, |trial| trial.target.refuse_writes(None));
            }
            Fault::TargetSlow => {
                target.slow_writes(Duration::from_millis(rng.u64(..2000)), Some(20_000));
                storm.at(until_ms, |trial| trial.target.slow_writes(Duration::ZERO, None));
            }
            Fault::TargetRollsBack => storm.rollbacks_until_ms = now_ms() + length_ms / 4,
            Fault::LateWrites => {
                let fault = pick(
                    rng,
                    [WriteFault::ApplyLate, WriteFault::ApplyLate, WriteFault::NeverReply],
                );
                target.fail_next_writes(rng.usize(1..12), fault);
            }
            Fault::CrashAmidLateWrites => {
                target.fail_next_writes(30, WriteFault::ApplyLate);
                storm.at(now_ms() + rng.u64(..2000), |trial| {
                    trial.target.spare_next_writes();
                    trial.nodes.iter_mut().for_each(Node::crash);
                });
            }
            Fault::StalledScans => {
                source.pause_scans(true);
                source.regions().iter().for_each(|region| source.fail_subscriptions(region.id));
                let until_ms = now_ms() + length_ms / 4;
                storm.at(until_ms, |trial| trial.source.pause_scans(false));
            }
            Fault::SlowScans => {
                source.slow_scans(Some(rng.u64(2000..50_000)));
                storm.at(until_ms, |trial| trial.source.slow_scans(None));
            }
            Fault::CarelessGc => {
                source.collect_garbage_carelessly();
                (storm.was_careless, self.checker.may_have_gaps) = (true, true);
            }
            Fault::Pause => {
                self.operator.give(Command::Pause(Duration::from_millis(length_ms / 2)))
            }
            Fault::Move => {
                let view = self.checker.view();
                let writers = view
                    .feed(FEED)
                    .iter()
                    .flat_map(|feed| &feed.slots)
                    .flat_map(|slot| &slot.writer)
                    .collect::<Vec<_>>();
                let moved = rng.choice(writers).zip(rng.choice(view.nodes().collect::<Vec<_>>()));
                self.operator.give(match moved.filter(|_| rng.u8(..4) > 0) {
                    Some((writer, (node, _))) => {
                        Command::Move { span: writer.id, node: node.into() }
                    }
                    None => Command::Rebalance,
                });
            }
            Fault::Resign => self.operator.give(Command::Resign),
            Fault::Resync => self.operator.give(Command::Resync),
        }
    }
}
