//! One seed, from the first write to the last check.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use spanfeed_cluster::FeedState;
use spanfeed_core::Ts;
use spanfeed_redo::Manifest;
use spanfeed_sim::{Cluster, DEFAULT, Etcd};
use spanfeed_tikv::Network;

use crate::ambient::{self, now_ms};
use crate::bucket;
use crate::check::{Checker, Scene, Verdict};
use crate::faults::Storm;
use crate::net::{self, Service};
use crate::node::Node;
use crate::operator::{Command, Operator};
use crate::plan::{FEED, Plan, SPARE, pick};
use crate::process::{Process, SERVERS};
use crate::workload::Workload;

/// Also the time for a request and its answer, on a sound network.
pub const TICK_MS: u64 = 10;
/// The target is judged at every checkpoint, and this often in between.
const CHECK_MS: u64 = 200;
const GC_MS: u64 = 1000;
/// A failing span waits up to a minute for its next try. Then come a lease, the wait for late
/// writes, and the lag of the resolved ts.
const RECOVERY_MS: u64 = 100_000;
/// What counts as having caught up: a raw resolved ts trails by 6 s, and a log adds its flushes.
const LAG_MAX: Duration = Duration::from_secs(13);

pub struct Trial {
    pub plan: Plan,
    pub rng: Rng,
    pub source: Cluster,
    pub target: Cluster,
    pub etcd: Etcd,
    pub nodes: Vec<Node>,
    pub operator: Operator,
    pub storm: Storm,
    pub checker: Checker,
    /// The faults that struck, and the rarer paths that the product took.
    pub seen: BTreeSet<String>,
    workload: Workload,
    servers: Process,
    scratch: PathBuf,
    /// Whether clients write and faults strike.
    is_raging: bool,
    /// Whether garbage is collected, as closely behind the feed as its hold allows.
    collects: bool,
}

impl Trial {
    pub fn new(seed: u64, scratch: PathBuf) -> Self {
        let (mut rng, servers) = (Rng::with_seed(seed), Process::new(SERVERS, 1000));
        let plan = Plan::new(&mut rng);
        Network::simulate(net::dial);
        bucket::serve(servers.runtime.handle().clone());
        let [source, target] = [Service::Source, Service::Target].map(|service| {
            servers.run(Cluster::start(plan.cluster(service, &mut rng))).expect("the plan is sound")
        });
        Self {
            nodes: (0..plan.nodes)
                .map(|host| Node::new(host, scratch.join(host.to_string())))
                .collect(),
            workload: Workload::new(&plan, rng.fork()),
            checker: Checker::new(&plan),
            plan,
            rng,
            source,
            target,
            etcd: servers.run(async { Etcd::without_socket(Service::Etcd.addr()) }),
            operator: Operator::new(),
            storm: Storm::default(),
            seen: BTreeSet::new(),
            servers,
            scratch,
            is_raging: false,
            collects: false,
        }
    }

    pub fn run(&mut self) -> Verdict {
        // What happens between the steps of the processes happens on the servers' clock.
        let servers = self.servers.runtime.handle().clone();
        let _entered = servers.enter();
        tracing::info!("{:?}", self.plan);
        for _ in 0..if self.plan.copies { 2 * self.plan.keys } else { 0 } {
            self.workload.write(&self.plan, &self.source);
        }
        self.command("the feed's creation", Command::Create(self.plan.request().into()))?;

        (self.is_raging, self.collects) = (true, true);
        self.source.set_chaos(self.plan.chaos[0]);
        self.target.set_chaos(self.plan.chaos[1]);
        self.storm.ends_ms = now_ms() + self.plan.storm_ms;
        while now_ms() < self.storm.ends_ms {
            self.tick()?;
        }
        self.is_raging = false;
        self.calm();
        tracing::warn!("the faults have stopped");
        if self.plan.disaster { self.recover_from_log() } else { self.recover() }?;

        let violations = [self.source.violations(), self.target.violations()].concat();
        violations.first().map_or(Ok(()), |what| Err(format!("a store was harmed: {what}")))
    }

    /// The feed must catch up by itself, and leave nothing behind when it is removed.
    fn recover(&mut self) -> Verdict {
        self.nodes.iter_mut().for_each(|node| node.down_until_ms = 0);
        self.wait_for("the feed to catch up", |trial| {
            let view = trial.checker.view();
            let checkpoint = view.feed(FEED).map_or(Ts::ZERO, |feed| view.checkpoint(feed));
            let held = trial.source.gc_safepoint();
            trial.workload.is_done()
                && trial.operator.is_idle()
                && checkpoint.0 >= trial.workload.history.newest_ts()
                && Ts(trial.source.now()).since(checkpoint) <= LAG_MAX
                && checkpoint.since(Ts(held)) <= LAG_MAX
        })?;
        self.collects = false;
        self.command("the feed's removal", Command::Remove)?;
        self.wait_for("the end of the feed's streams, holds and spill files", |trial| {
            let holds = trial.source.service_safepoints();
            trial.source.stats().streams == 0
                && holds.iter().all(|hold| hold.safe_point > trial.source.now())
                && trial.nodes.iter().all(|node| node.spill_files().is_empty())
        })
    }

    /// Every node dies, with writes on their way. The log must bring the target to one moment of
    /// the source, and if it is an archive an empty keyspace too.
    fn recover_from_log(&mut self) -> Verdict {
        self.nodes.clear();
        self.collects = false;
        if self.checker.manifest.as_ref().and_then(Manifest::cut).is_none() {
            return self.pass(10_000);
        }
        self.checker.is_replaying = true;
        for (keyspace, restores) in [(DEFAULT, false), (SPARE, true)] {
            if restores && !(self.plan.copies && self.plan.log.is_some_and(|log| log.retains)) {
                continue;
            }
            let apply = Command::apply(
                &self.plan.sink_uri(keyspace),
                &self.scratch.join(keyspace),
                restores,
            );
            self.operator.crash();
            self.operator.give(apply.clone());
            let first_try_ms = pick(&mut self.rng, [0, 200, 8400]) + self.rng.u64(..300);
            self.pass(first_try_ms)?;
            self.operator.crash();
            self.command("redo apply", apply)?;
            self.checker.check_recovery(&self.scene(), keyspace)?;
            self.seen.insert(if restores { "restored" } else { "mended" }.into());
        }
        Ok(())
    }

    fn command(&mut self, what: &str, command: Command) -> Verdict {
        self.operator.give(command);
        self.wait_for(what, |trial| trial.operator.is_idle())
    }

    fn wait_for(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Verdict {
        let deadline = now_ms() + RECOVERY_MS;
        while !holds(self) {
            if now_ms() >= deadline {
                let view = self.checker.view();
                let feed =
                    view.feed(FEED).map(|feed| (feed.state, view.checkpoint(feed), &feed.error));
                return Err(format!("waited {RECOVERY_MS} ms without faults for {what}: {feed:?}"));
            }
            self.pass(5 * TICK_MS)?;
        }
        Ok(())
    }

    fn pass(&mut self, ms: u64) -> Verdict {
        (0..ms / TICK_MS).try_for_each(|_| self.tick())
    }

    fn tick(&mut self) -> Verdict {
        ambient::advance(TICK_MS);
        self.workload.tick(&self.plan, &self.source, self.is_raging);
        if self.is_raging {
            self.rage();
        }
        self.nodes.iter_mut().for_each(|node| node.step(&self.plan, &mut self.rng));
        self.operator.process.step();
        net::accept(|addr, connection| match Service::at(addr) {
            Service::Source => self.source.admit(addr, connection),
            Service::Target => self.target.admit(addr, connection),
            _ => self.etcd.admit(connection),
        });
        net::deliver();
        self.servers.step();
        net::deliver();

        let Self { plan, workload, source, target, checker, etcd, .. } = self;
        let scene = Scene { plan, history: &workload.history, source, target };
        checker.check(&scene, etcd, now_ms().is_multiple_of(CHECK_MS))?;
        if now_ms().is_multiple_of(GC_MS) { self.patrol() } else { Ok(()) }
    }

    /// Collects garbage, and checks the promises that are not about changes.
    fn patrol(&mut self) -> Verdict {
        if self.collects {
            self.source.collect_garbage(Duration::from_secs(7));
        }
        for node in &self.nodes {
            let spilled: u64 = node.spill_files().iter().map(|(_, length)| length).sum();
            self.seen.extend((spilled > 0).then(|| "spilled".into()));
            if spilled > node.counted_bytes() as u64 {
                return Err(format!(
                    "{spilled} bytes are spilled, and only {} counted",
                    node.counted_bytes()
                ));
            }
        }
        let Some(feed) = self.checker.view().feed(FEED) else { return Ok(()) };
        self.seen.extend((feed.slots.len() > 1).then(|| "spread".into()));
        let based = self.checker.manifest.as_ref().is_some_and(|manifest| manifest.base.is_some());
        self.seen.extend(based.then(|| "compacted".into()));
        if feed.state == FeedState::Failed {
            if !self.storm.was_careless {
                return Err(format!(
                    "the feed failed although its hold was honoured: {:?}",
                    feed.error
                ));
            }
            self.seen.insert("overtaken".into());
            self.operator.give(Command::Resync);
        }
        Ok(())
    }

    fn scene(&self) -> Scene<'_> {
        let Self { plan, workload, source, target, .. } = self;
        Scene { plan, history: &workload.history, source, target }
    }
}
