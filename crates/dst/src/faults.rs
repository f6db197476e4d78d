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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    Signal,
    Freeze,
    Partition,
    NoReplies,
    Delay,
    Reset,
    DiskFull,
    DiskDamage,
    ClockStep,
    EtcdElection,
    EtcdCompaction,
    BucketFlaky,
    BucketFull,
    TargetFull,
    TargetSlow,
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

impl Fault {
    pub const ALL: [Self; 25] = {
        use Fault::*;
        [
            Crash,
            Signal,
            Freeze,
            Partition,
            NoReplies,
            Delay,
            Reset,
            DiskFull,
            DiskDamage,
            ClockStep,
            EtcdElection,
            EtcdCompaction,
            BucketFlaky,
            BucketFull,
            TargetFull,
            TargetSlow,
            LateWrites,
            CrashAmidLateWrites,
            SlowScans,
            StalledScans,
            CarelessGc,
            Pause,
            Move,
            Resign,
            Resync,
        ]
    };
}

type Cure = fn(&mut Trial);

/// The faults that wait for their time, or for their end.
#[derive(Default)]
pub struct Storm {
    next_ms: u64,
    cures: Vec<(u64, Cure)>,
    clock_ms: i64,
    /// Whether a collector has ignored the feed's hold.
    pub was_careless: bool,
}

impl Trial {
    pub fn rage(&mut self) {
        let now = now_ms();
        let cures: Vec<_> = self.storm.cures.extract_if(.., |(due, _)| *due <= now).collect();
        cures.into_iter().for_each(|(_, cure)| cure(self));
        if self.storm.next_ms <= now {
            self.storm.next_ms = now + self.rng.u64(..self.plan.fault_gap_ms);
            if let Some(&fault) = self.rng.choice(&self.plan.faults) {
                self.strike(fault);
            }
        }
    }

    /// Ends every fault. Dead nodes are left to whoever wants them back.
    pub fn calm(&mut self) {
        std::mem::take(&mut self.storm.cures).into_iter().for_each(|(_, cure)| cure(self));
        [&self.source, &self.target].into_iter().for_each(|cluster| cluster.set_chaos(false));
        // Chaos ends a fault by putting back what it found, which may be one of ours.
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

    fn strike(&mut self, fault: Fault) {
        let Self { rng, nodes, storm, source, target, .. } = self;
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
            Fault::DiskFull => node.fill_disk(pick(rng, [0, 100 << 10, 300 << 10]), until_ms),
            Fault::DiskDamage => {
                for (path, length) in node.spill_files().into_iter().filter(|file| file.1 > 0) {
                    let file = std::fs::File::options().write(true).open(path);
                    let damaged = file.and_then(|file| match rng.bool() {
                        true => file.set_len(rng.u64(..length)),
                        false => (0..rng.u8(1..20))
                            .try_for_each(|_| file.write_all_at(&[rng.u8(..)], rng.u64(..length))),
                    });
                    damaged.expect("the scratch folder can be written");
                }
            }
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
                storm.cures.push((until_ms, |trial| trial.target.refuse_writes(None)));
            }
            Fault::TargetSlow => {
                target.slow_writes(Duration::from_millis(rng.u64(..2000)), Some(20_000));
                storm
                    .cures
                    .push((until_ms, |trial| trial.target.slow_writes(Duration::ZERO, None)));
            }
            Fault::LateWrites => {
                let fault = pick(
                    rng,
                    [WriteFault::ApplyLate, WriteFault::ApplyLate, WriteFault::NeverReply],
                );
                target.fail_next_writes(rng.usize(1..4), fault);
            }
            Fault::CrashAmidLateWrites => {
                target.fail_next_writes(30, WriteFault::ApplyLate);
                storm.cures.push((now_ms() + rng.u64(..2000), |trial| {
                    trial.target.spare_next_writes();
                    trial.nodes.iter_mut().for_each(Node::crash);
                }));
            }
            Fault::StalledScans => {
                source.pause_scans(true);
                source.regions().iter().for_each(|region| source.fail_subscriptions(region.id));
                let until_ms = now_ms() + length_ms / 4;
                storm.cures.push((until_ms, |trial| trial.source.pause_scans(false)));
            }
            Fault::SlowScans => {
                source.slow_scans(Some(rng.u64(2000..50_000)));
                storm.cures.push((until_ms, |trial| trial.source.slow_scans(None)));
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
