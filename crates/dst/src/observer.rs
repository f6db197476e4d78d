//! Follows every checkpoint and manifest that is ever stored, and has the scenario judge each.

use std::sync::atomic::Ordering::Relaxed;

use spanfeed_core::Result;
use spanfeed_redo::{Log, Manifest};
use spanfeed_storage::Storage;

use crate::bucket;
use crate::process::{Process, SERVERS};
use crate::scenario::{Claims, Scenario, Verdict};
use crate::world::World;

pub struct Observer {
    pub claims: Claims,
    /// How many checkpoints have been judged.
    pub judged: u64,
    revision: i64,
    process: Process,
    storage: Storage,
    bucket_writes: u64,
    /// How many files the log's folder had.
    log_files: usize,
}

impl Observer {
    pub fn new() -> Self {
        let storage = bucket::DIRECT_URI.parse().and_then(|uri| Storage::open(&uri));
        Self {
            claims: Claims::default(),
            judged: 0,
            revision: 0,
            process: Process::new(SERVERS, 1000),
            storage: storage.expect("it is a URI"),
            bucket_writes: 0,
            log_files: 0,
        }
    }

    /// Judges whatever has been stored since the last call, and with `anyway` the target even if
    /// nothing has.
    pub fn check(
        &mut self,
        world: &mut World,
        scenario: &mut dyn Scenario,
        anyway: bool,
    ) -> Verdict {
        let judged = self.judged;
        self.follow_etcd(world, scenario)?;
        let writes = bucket::WRITES.load(Relaxed);
        if std::mem::replace(&mut self.bucket_writes, writes) != writes {
            self.follow_log(world, scenario)?;
        }
        scenario.check_target(world, &self.claims, anyway || self.judged > judged)
    }

    fn follow_etcd(&mut self, world: &World, scenario: &mut dyn Scenario) -> Verdict {
        while let Some((revision, events)) = world.etcd.changes_after(self.revision) {
            self.revision = revision;
            for event in &events {
                let Some(pair) = &event.kv else { continue };
                let key = String::from_utf8_lossy(&pair.key);
                let name = key.splitn(4, '/').last().unwrap_or_default();
                self.claims.view.apply(name, (!event.deleted).then_some(&pair.value), revision);
            }
            self.judged += u64::from(scenario.note_checkpoints(world, &self.claims.view)?);
        }
        Ok(())
    }

    fn follow_log(&mut self, world: &World, scenario: &mut dyn Scenario) -> Verdict {
        let found = self.process.run(read_log(&self.storage));
        let found = found.map_err(|error| format!("the log cannot be read: {error}"))?;
        let Some((log, manifest, files)) = found else { return Ok(()) };
        let last = self.claims.manifest.as_ref();
        if manifest.cut() < last.and_then(Manifest::cut) {
            return Err(format!("the log's cut went back to {:?}", manifest.cut()));
        }
        let is_new = last != Some(&manifest);
        let has_lost_files = files < std::mem::replace(&mut self.log_files, files);
        if (is_new || has_lost_files)
            && let Some(cut) = manifest.cut()
        {
            scenario.check_log(world, &log, &manifest, cut)?;
        }
        self.judged += u64::from(is_new);
        self.claims.manifest = Some(manifest);
        Ok(())
    }
}

/// With the number of its files. `None` if there is no log yet.
async fn read_log(storage: &Storage) -> Result<Option<(Log, Manifest, usize)>> {
    let Ok(log) = Log::find(storage, None).await else { return Ok(None) };
    let manifest = log.manifest().await?;
    let files = storage.folder(log.name()).folder("files").list().await?.objects.len();
    Ok(Some((log, manifest, files)))
}
