//! A feed of raw or transactional keys into TiKV.

mod history;
mod log;
mod scene;
mod target;
mod workload;

use fastrand::Rng;
use spanfeed_cluster::View;
use spanfeed_core::Ts;
use spanfeed_redo::{Log, Manifest};
use spanfeed_sim::DEFAULT;

use self::scene::Scene;
use self::target::Contents;
use self::workload::Workload;
use crate::plan::{Delivery, FEED, Plan, key};
use crate::process::{Process, SERVERS};
use crate::scenario::{Claims, Scenario, Verdict};
use crate::world::World;

pub struct KeyScenario {
    workload: Workload,
    /// By the number of the key.
    checkpoints: Vec<u64>,
    /// The source's moment that a transactional target was last seen at.
    target_ts: u64,
    log_reader: Process,
}

impl KeyScenario {
    pub fn new(plan: &Plan, rng: Rng) -> Self {
        Self {
            workload: Workload::new(plan, rng),
            checkpoints: vec![0; plan.keys],
            target_ts: 0,
            log_reader: Process::new(SERVERS, 1000),
        }
    }

    /// The ts up to which the target must have the key's changes.
    fn floor(&self, claims: &Claims, number: usize) -> u64 {
        match &claims.manifest {
            Some(manifest) if claims.is_replaying => manifest.checkpoint().0,
            Some(manifest) => {
                let applied = manifest.applied.at(&key(number)).unwrap_or_default();
                self.checkpoints[number].max(applied.0)
            }
            None => self.checkpoints[number],
        }
    }

    fn check_whole_transactions(
        &mut self,
        world: &mut World,
        view: &View,
        contents: &Contents,
    ) -> Verdict {
        let is_copying = self.checkpoints[world.plan.range.clone()].contains(&0);
        let needed_ts = view.feed(FEED).map_or(0, |feed| view.needed_ts(feed).0);
        if is_copying && world.source.gc_safepoint() < needed_ts {
            world.may_have_gaps = false;
        }
        self.target_ts = match is_copying || world.may_have_gaps {
            true => 0,
            false => contents.moment(&Scene::new(world, &self.workload.history), self.target_ts)?,
        };
        Ok(())
    }
}

impl Scenario for KeyScenario {
    fn prepare(&mut self, World { plan, source, .. }: &World) {
        if plan.copies {
            for _ in 0..2 * plan.keys {
                self.workload.write(plan, source);
            }
        }
    }

    fn tick(&mut self, world: &World, writes: bool) {
        self.workload.tick(&world.plan, &world.source, writes);
    }

    fn final_ts(&self) -> Option<Ts> {
        self.workload.is_done().then(|| Ts(self.workload.history.newest_ts()))
    }

    fn note_checkpoints(&mut self, world: &World, view: &View) -> Verdict<bool> {
        let Some(feed) = view.feed(FEED) else { return Ok(false) };
        let states = Vec::from_iter(feed.slots.iter().map(|slot| view.state(feed, slot)));
        let shown = view.checkpoint(feed);
        let before = self.checkpoints.clone();
        for number in world.plan.range.clone() {
            let key = key(number);
            let ts = states.iter().find_map(|state| state.progress.at(&key));
            let ts = ts.ok_or_else(|| format!("no span has {key:?}"))?.max(shown);
            // Only a resync takes a checkpoint back.
            if ts != Ts::ZERO && ts.0 < before[number] {
                return Err(format!(
                    "the checkpoint of {key:?} went back from {} to {ts}",
                    before[number]
                ));
            }
            self.checkpoints[number] = ts.0;
        }
        Ok(self.checkpoints != before)
    }

    fn check_log(&mut self, world: &World, log: &Log, manifest: &Manifest, cut: Ts) -> Verdict {
        let values = self.log_reader.run(log::read(log, manifest, cut));
        let values = values.map_err(|error| format!("the log cannot be read: {error}"))?;
        log::compare(&Scene::new(world, &self.workload.history), manifest, cut, &values)
    }

    fn check_target(&mut self, world: &mut World, claims: &Claims, is_due: bool) -> Verdict {
        if !is_due {
            return Ok(());
        }
        let scene = Scene::new(world, &self.workload.history);
        let contents = Contents::of(&scene, DEFAULT);
        let ceiling = match world.plan.log {
            Some(_) => claims.log_gate(world.plan.is_raw()),
            None => Ts::MAX,
        };
        contents.lie_between(&scene, |number| self.floor(claims, number), ceiling.0)?;
        if world.plan.delivery == Delivery::Transactions {
            self.check_whole_transactions(world, &claims.view, &contents)?;
        }
        Ok(())
    }

    fn check_equal(&self, world: &World, keyspace: &str, ts: Ts) -> Verdict {
        let scene = Scene::new(world, &self.workload.history);
        Contents::of(&scene, keyspace).lie_between(&scene, |_| ts.0, ts.0)
    }
}
