//! What a recovery would find in the redo log, were the source lost now.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::{Op, Result, Ts};
use spanfeed_redo::{Log, Manifest, Merge};

use super::history::Shown;
use super::scene::Scene;
use crate::plan::key;
use crate::scenario::Verdict;

type Values = BTreeMap<Bytes, Option<Bytes>>;

pub async fn read(log: &Log, manifest: &Manifest, cut: Ts) -> Result<Values> {
    let base = log.base(manifest).await?;
    let changes = log.catalog(manifest, manifest.floor, cut).await?;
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

pub fn compare(scene: &Scene, manifest: &Manifest, cut: Ts, values: &Values) -> Verdict {
    let now_secs = Ts(scene.source.now()).unix_secs();
    // Older changes are in the target already, or in the copy or the base if their key lives.
    let oldest = manifest.floor.max(manifest.feed.copy_ts);
    for number in scene.plan.range.clone() {
        let found = values.get(&key(number));
        let version = scene.history.around(number, cut.0).0.last();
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
