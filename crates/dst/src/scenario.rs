//! What differs between a trial of keys and one of tables: the source's clients, and the checks of
//! what they wrote.

use spanfeed_cluster::View;
use spanfeed_core::Ts;
use spanfeed_redo::{Log, Manifest};

use crate::world::World;

/// A broken promise, in words.
pub type Verdict<T = ()> = Result<T, String>;

/// What the product has stored of its own progress.
#[derive(Default)]
pub struct Claims {
    /// What etcd holds.
    pub view: View,
    pub manifest: Option<Manifest>,
    /// `redo apply` takes every key from the log's one checkpoint, whatever its own was.
    pub is_replaying: bool,
}

pub trait Scenario {
    /// Writes what the source holds before the feed is created.
    fn prepare(&mut self, world: &World);

    /// Takes what is under way a step further, and if `writes` perhaps begins something new.
    fn tick(&mut self, world: &World, writes: bool);

    /// The ts of the last write. `None` while something is under way.
    fn final_ts(&self) -> Option<Ts>;

    /// Follows each change in etcd. Returns whether a checkpoint has moved.
    fn note_checkpoints(&mut self, world: &World, view: &View) -> Verdict<bool>;

    /// Follows each change of the log.
    fn check_log(&mut self, world: &World, log: &Log, manifest: &Manifest, cut: Ts) -> Verdict;

    /// Follows each tick. `is_due` asks for the whole target to be judged.
    fn check_target(&mut self, world: &mut World, claims: &Claims, is_due: bool) -> Verdict;

    /// The keyspace must be the source at `ts`, and nothing else.
    fn check_equal(&self, world: &World, keyspace: &str, ts: Ts) -> Verdict;
}

impl Claims {
    /// With a redo log, the target may have nothing newer than this.
    pub fn log_gate(&self, is_raw: bool) -> Ts {
        let Some(manifest) = &self.manifest else { return Ts::ZERO };
        // A snapshot is a part of every cut.
        let snapshot_ts = if is_raw { Ts::ZERO } else { manifest.feed.copy_ts };
        manifest.cut().unwrap_or(snapshot_ts)
    }
}
