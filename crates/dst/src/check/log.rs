//! What a recovery would find in the redo log, were the source lost now.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::{Op, Result, Ts};
use spanfeed_redo::{Log, Manifest, Merge};
use spanfeed_storage::Storage;

use super::{Scene, Verdict};
use crate::bucket;
use crate::history::Shown;
use crate::plan::key;
use crate::process::{Process, SERVERS};

pub struct Auditor {
    process: Process,
    storage: Storage,
    /// How many files the log's folder had.
    files: usize,
}

type Values = BTreeMap<Bytes, Option<Bytes>>;

impl Auditor {
    pub fn new() -> Self {
        let storage = bucket::DIRECT_URI.parse().and_then(|uri| Storage::open(&uri));
        Self {
            process: Process::new(SERVERS, 1000),
            storage: storage.expect("it is a URI"),
            files: 0,
        }
    }

    /// Returns the manifest, if there is one yet. `last` is the one that it returned before.
    pub fn check(&mut self, scene: &Scene, last: Option<&Manifest>) -> Verdict<Option<Manifest>> {
        let Self { process, storage, files } = self;
        let audit = async {
            let Ok(log) = Log::find(storage, None).await else { return Ok(None) };
            let manifest = log.manifest().await?;
            let listed = storage.folder(log.name()).folder("files").list().await?.objects.len();
            let lost_files = listed < std::mem::replace(files, listed);
            let cut = manifest.cut().filter(|_| lost_files || last != Some(&manifest));
            let values = match cut {
                Some(cut) => Some(read(&log, &manifest, cut).await?),
                None => None,
            };
            Result::<_>::Ok(Some((manifest, cut.zip(values))))
        };
        let found =
            process.run(audit).map_err(|error| format!("the log cannot be read: {error}"))?;
        let Some((manifest, values)) = found else { return Ok(None) };
        if manifest.cut() < last.and_then(Manifest::cut) {
            return Err(format!("the log's cut went back to {:?}", manifest.cut()));
        }
        values.iter().try_for_each(|(cut, values)| compare(scene, &manifest, *cut, values))?;
        Ok(Some(manifest))
    }
}

async fn read(log: &Log, manifest: &Manifest, cut: Ts) -> Result<Values> {
    let (base, changes) =
        (log.base(manifest).await?, log.catalog(manifest, manifest.floor, cut).await?);
    let mut values = Values::new();
    for files in [base, changes.files] {
        let mut merge = Merge::new(log, files, manifest.floor, cut, 1 << 20);
        while merge.advance().await? {
            let change = merge.change();
            let value = (change.op == Op::Put).then(|| Bytes::copy_from_slice(change.value));
            values.insert(Bytes::copy_from_slice(change.key), value);
        }
    }
    Ok(values)
}

fn compare(scene: &Scene, manifest: &Manifest, cut: Ts, values: &Values) -> Verdict {
    let now_secs = Ts(scene.source.now()).unix_secs();
    // Older changes are in the target already, or in the copy or the base if their key lives.
    let oldest = manifest.floor.max(manifest.feed.copy_ts);
    for number in scene.plan.range.clone() {
        let (found, version) =
            (values.get(&key(number)), scene.history.around(number, cut.0).0.last());
        let value = version.and_then(|it| it.value.as_ref());
        let lives = value.is_some()
            && version.and_then(|it| it.expires_at).is_none_or(|end| end > now_secs + 2);
        let is_right = match found {
            Some(Some(found)) => Some(found) == value,
            Some(None) => !lives,
            None => version.is_none_or(|it| it.ts <= oldest.0) && !(lives && manifest.is_whole()),
        };
        if !is_right {
            return Err(format!(
                "the log gives {} at its cut {cut} (floor {}); {}",
                found.map_or("no change".into(), |value| Shown(value.as_ref()).to_string()),
                manifest.floor,
                scene.history.describe(number, cut.0),
            ));
        }
    }
    Ok(())
}
