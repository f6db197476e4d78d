//! One seed, from the first write to the last check.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_cluster::{FeedState, View};
use spanfeed_core::Ts;
use spanfeed_redo::Manifest;
use spanfeed_sim::DEFAULT;

use crate::ambient::{self, TICK_MS, now_ms};
use crate::injector::{self, FaultInjector};
use crate::keys::KeyScenario;
use crate::observer::Observer;
use crate::operator::Command;
use crate::plan::{FEED, SPARE, pick};
use crate::scenario::{Scenario, Verdict};
use crate::tables::TableScenario;
use crate::world::World;

/// The target is judged at every checkpoint, and this often in between.
const CHECK_MS: u64 = 200;
const GC_MS: u64 = 1000;
/// A failing span waits up to a minute for its next try. Then come a lease, the wait for late
/// writes, and the lag of the resolved ts.
const RECOVERY_MS: u64 = 100_000;
/// What counts as having caught up: a raw resolved ts trails by 6 s, and a log adds its flushes.
const LAG_MAX: Duration = Duration::from_secs(13);

pub struct Trial {
    pub observer: Observer,
    scenario: Box<dyn Scenario>,
    injector: FaultInjector,
    pub world: World,
    scratch: PathBuf,
    /// Whether clients write and faults strike.
    is_under_load: bool,
    /// Whether garbage is collected, as closely behind the feed as its hold allows.
    collects: bool,
}

impl Trial {
    pub fn new(seed: u64, scratch: PathBuf) -> Self {
        let mut world = World::new(seed, &scratch);
        let rng = world.rng.fork();
        Self {
            scenario: match world.plan.has_tables() {
                true => Box::new(TableScenario::new(rng)),
                false => Box::new(KeyScenario::new(&world.plan, rng)),
            },
            observer: Observer::new(),
            injector: FaultInjector::default(),
            world,
            scratch,
            is_under_load: false,
            collects: false,
        }
    }

    pub fn run(&mut self) -> Verdict {
        // What happens between the steps of the processes happens on the servers' clock.
        let servers = self.world.servers.runtime.handle().clone();
        let _entered = servers.enter();
        tracing::info!("{:?}", self.world.plan);
        self.scenario.prepare(&self.world);
        self.command("the feed's creation", Command::Create(self.world.plan.request().into()))?;

        self.is_under_load = true;
        self.collects = true;
        self.world.source.set_chaos(self.world.plan.chaos[0]);
        self.world.target.set_chaos(self.world.plan.chaos[1]);
        self.injector.ends_ms = now_ms() + self.world.plan.storm_ms;
        while now_ms() < self.injector.ends_ms {
            self.tick()?;
        }
        self.is_under_load = false;
        injector::end_faults(&mut self.world);
        tracing::warn!("the faults have stopped");
        if self.world.plan.disaster { self.recover_from_log() } else { self.recover() }?;

        let violations = [self.world.source.violations(), self.world.target.violations()].concat();
        violations.first().map_or(Ok(()), |what| Err(format!("a store was harmed: {what}")))
    }

    /// The feed must catch up by itself, and leave nothing behind when it is removed.
    fn recover(&mut self) -> Verdict {
        for node in &mut self.world.nodes {
            node.down_until_ms = 0;
        }
        self.wait_for("the feed to catch up", |trial| {
            let World { source, operator, .. } = &trial.world;
            let checkpoint = trial.checkpoint();
            trial.scenario.final_ts().is_some_and(|final_ts| checkpoint >= final_ts)
                && operator.is_idle()
                && Ts(source.now()).since(checkpoint) <= LAG_MAX
                && checkpoint.since(Ts(source.gc_safepoint())) <= LAG_MAX
        })?;
        let equal = self.scenario.check_equal(&self.world, DEFAULT, self.checkpoint());
        equal.map_err(|why| format!("the target does not end as the source: {why}"))?;
        self.collects = false;
        self.command("the feed's removal", Command::Remove)?;
        self.wait_for("the end of the feed's streams, holds and spill files", |trial| {
            let World { source, nodes, .. } = &trial.world;
            let holds = source.service_safepoints();
            source.stats().streams == 0
                && holds.iter().all(|hold| hold.safe_point > source.now())
                && nodes.iter().all(|node| node.spill_files().is_empty())
        })
    }

    /// Every node dies, with writes on their way. The log must bring the target to one moment of
    /// the source, and if it is an archive an empty keyspace too.
    fn recover_from_log(&mut self) -> Verdict {
        self.world.nodes.clear();
        self.collects = false;
        if self.cut().is_none() {
            return self.pass(10_000);
        }
        self.observer.claims.is_replaying = true;
        self.apply_log(DEFAULT, false)?;
        self.world.note_seen("repaired");
        if self.world.plan.copies && self.world.plan.log.is_some_and(|log| log.retains) {
            self.apply_log(SPARE, true)?;
            self.world.note_seen("restored");
        }
        Ok(())
    }

    /// The first `redo apply` dies, and a second goes on.
    fn apply_log(&mut self, keyspace: &str, restores: bool) -> Verdict {
        let sink_uri = self.world.plan.sink_uri(keyspace);
        let apply = Command::apply(&sink_uri, &self.scratch.join(keyspace), restores);
        self.world.operator.crash();
        self.world.operator.give(apply.clone());
        let first_try_ms = pick(&mut self.world.rng, [0, 200, 8400]) + self.world.rng.u64(..300);
        self.pass(first_try_ms)?;
        self.world.operator.crash();
        self.command("redo apply", apply)?;
        let cut = self.cut().expect("there was a cut to go to");
        let equal = self.scenario.check_equal(&self.world, keyspace, cut);
        equal.map_err(|why| format!("the recovery of {keyspace} is not the source at {cut}: {why}"))
    }

    fn command(&mut self, what: &str, command: Command) -> Verdict {
        self.world.operator.give(command);
        self.wait_for(what, |trial| trial.world.operator.is_idle())
    }

    fn wait_for(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Verdict {
        let deadline = now_ms() + RECOVERY_MS;
        while !holds(self) {
            if now_ms() >= deadline {
                let feed =
                    self.view().feed(FEED).map(|feed| (feed.state, self.checkpoint(), &feed.error));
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
        self.scenario.tick(&self.world, self.is_under_load);
        if self.is_under_load {
            self.injector.tick(&mut self.world, &self.observer.claims.view);
        }
        self.world.step();
        self.observer.check(
            &mut self.world,
            &mut *self.scenario,
            now_ms().is_multiple_of(CHECK_MS),
        )?;
        if now_ms().is_multiple_of(GC_MS) {
            if self.collects {
                self.world.source.collect_garbage(Duration::from_secs(7));
            }
            self.check_spill_files()?;
            self.check_feed()?;
        }
        Ok(())
    }

    fn check_spill_files(&mut self) -> Verdict {
        for node in &self.world.nodes {
            let spilled: u64 = node.spill_files().iter().map(|(_, length)| length).sum();
            if spilled > 0 {
                self.world.seen.insert("spilled".into());
            }
            if spilled > node.counted_bytes() as u64 {
                return Err(format!(
                    "{spilled} bytes are spilled, and only {} counted",
                    node.counted_bytes()
                ));
            }
        }
        Ok(())
    }

    fn check_feed(&mut self) -> Verdict {
        let claims = &self.observer.claims;
        let Some(feed) = claims.view.feed(FEED) else { return Ok(()) };
        if feed.slots.len() > 1 {
            self.world.note_seen("spread");
        }
        if claims.manifest.as_ref().is_some_and(|manifest| manifest.base.is_some()) {
            self.world.note_seen("compacted");
        }
        if feed.state == FeedState::Failed {
            if !self.injector.was_careless {
                return Err(format!(
                    "the feed failed although its hold was honoured: {:?}",
                    feed.error
                ));
            }
            self.world.note_seen("overtaken");
            self.world.operator.give(Command::Resync);
        }
        Ok(())
    }

    fn view(&self) -> &View {
        &self.observer.claims.view
    }

    fn checkpoint(&self) -> Ts {
        self.view().feed(FEED).map_or(Ts::ZERO, |feed| self.view().checkpoint(feed))
    }

    fn cut(&self) -> Option<Ts> {
        self.observer.claims.manifest.as_ref().and_then(Manifest::cut)
    }
}
