//! Holds every checkpoint that is ever stored against what the source did and the target has.

mod log;
mod target;

use std::sync::atomic::Ordering::Relaxed;

use spanfeed_cluster::View;
use spanfeed_core::Ts;
use spanfeed_redo::Manifest;
use spanfeed_sim::{Cluster, DEFAULT, Etcd};

use self::log::Auditor;
use self::target::Contents;
use crate::bucket;
use crate::history::History;
use crate::plan::{Delivery, FEED, Plan, key};

/// A broken promise, in words.
pub type Verdict<T = ()> = Result<T, String>;

pub struct Checker {
    view: View,
    revision: i64,
    /// By the number of the key.
    checkpoints: Vec<u64>,
    auditor: Auditor,
    bucket_writes: u64,
    pub manifest: Option<Manifest>,
    /// The source's moment that a transactional target was last seen at.
    target_ts: u64,
    /// `redo apply` takes every key from the log's one checkpoint, whatever its own was.
    pub is_replaying: bool,
    /// A collector has ignored the hold, so until a resync a scan may leave gaps in transactions.
    pub may_have_gaps: bool,
    /// How many checkpoints have been judged.
    pub judged: u64,
}

/// What is judged.
pub struct Scene<'a> {
    pub plan: &'a Plan,
    pub history: &'a History,
    pub source: &'a Cluster,
    pub target: &'a Cluster,
}

impl Checker {
    pub fn new(plan: &Plan) -> Self {
        Self {
            view: View::default(),
            revision: 0,
            checkpoints: vec![0; plan.keys],
            auditor: Auditor::new(),
            bucket_writes: 0,
            manifest: None,
            target_ts: 0,
            is_replaying: false,
            may_have_gaps: false,
            judged: 0,
        }
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Judges whatever has been stored since the last call, and with `anyway` the target even if
    /// nothing has.
    pub fn check(&mut self, scene: &Scene, etcd: &Etcd, anyway: bool) -> Verdict {
        let judged = self.judged;
        while let Some((revision, events)) = etcd.changes_after(self.revision) {
            self.revision = revision;
            for (pair, deleted) in events.iter().flat_map(|it| Some((it.kv.as_ref()?, it.deleted)))
            {
                let key = String::from_utf8_lossy(&pair.key);
                let name = key.splitn(4, '/').last().unwrap_or_default();
                self.view.apply(name, (!deleted).then_some(&pair.value), self.revision);
            }
            self.note_checkpoints(scene)?;
        }
        let writes = bucket::WRITES.load(Relaxed);
        if std::mem::replace(&mut self.bucket_writes, writes) != writes {
            let manifest = self.auditor.check(scene, self.manifest.as_ref())?;
            self.judged += u64::from(manifest != self.manifest);
            self.manifest = manifest;
        }
        if anyway || self.judged > judged { self.check_target(scene) } else { Ok(()) }
    }

    /// After a recovery, the keyspace must be the source at the log's cut and nothing else.
    pub fn check_recovery(&self, scene: &Scene, keyspace: &str) -> Verdict {
        let cut = self.manifest.as_ref().and_then(Manifest::cut).expect("there was a cut to go to");
        Contents::of(scene, keyspace)
            .lie_between(scene, |_| cut.0, cut.0)
            .map_err(|why| format!("the recovery of {keyspace} is not the source at {cut}: {why}"))
    }

    fn needs(&self) -> u64 {
        self.view.feed(FEED).map_or(0, |feed| self.view.needs(feed).0)
    }

    fn note_checkpoints(&mut self, scene: &Scene) -> Verdict {
        let Some(feed) = self.view.feed(FEED) else { return Ok(()) };
        let states: Vec<_> = feed.slots.iter().map(|slot| self.view.state(feed, slot)).collect();
        let (shown, before) = (self.view.checkpoint(feed), self.checkpoints.clone());
        for number in scene.plan.range.clone() {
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
        self.judged += u64::from(self.checkpoints != before);
        Ok(())
    }

    fn check_target(&mut self, scene: &Scene) -> Verdict {
        let contents = Contents::of(scene, DEFAULT);
        let applied = |number| self.manifest.as_ref().and_then(|it| it.applied.at(&key(number)));
        let floor = |number: usize| match &self.manifest {
            Some(manifest) if self.is_replaying => manifest.checkpoint().0,
            _ => self.checkpoints[number].max(applied(number).unwrap_or_default().0),
        };
        // A snapshot is a part of every cut.
        let snapshot = |it: &Manifest| if scene.plan.is_raw() { Ts::ZERO } else { it.feed.copy_ts };
        let gate = self.manifest.as_ref().map_or(Ts::ZERO, |it| it.cut().unwrap_or(snapshot(it)));
        let ceiling = if scene.plan.log.is_some() { gate } else { Ts::MAX };
        contents.lie_between(scene, floor, ceiling.0)?;
        if scene.plan.delivery == Delivery::Transactions {
            let is_copying = self.checkpoints[scene.plan.range.clone()].contains(&0);
            self.may_have_gaps &= !is_copying || scene.source.gc_safepoint() >= self.needs();
            let is_whole = !is_copying && !self.may_have_gaps;
            self.target_ts = if is_whole { contents.moment(scene, self.target_ts)? } else { 0 };
        }
        Ok(())
    }
}
