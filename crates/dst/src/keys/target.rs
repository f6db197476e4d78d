//! What a reader of the target sees.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::Ts;
use spanfeed_sim::Stored;

use super::history::{Shown, Version};
use super::scene::Scene;
use crate::fault::CLOCK_STEP_MS_MAX;
use crate::plan::key;
use crate::scenario::Verdict;

/// A TTL is whole seconds, and counts from when its write lands.
const EXPIRY_EARLY_SECS: i64 = 3 + CLOCK_STEP_MS_MAX / 1000;
/// On top of the write timeout.
const EXPIRY_LATE_SECS: i64 = 3 + EXPIRY_EARLY_SECS;

pub struct Contents(BTreeMap<Bytes, Stored>);

impl Contents {
    pub fn of(scene: &Scene, keyspace: &str) -> Self {
        if scene.plan.is_raw() {
            return Self(scene.target.dump(keyspace));
        }
        let pairs = scene.target.snapshot(keyspace, u64::MAX).into_iter();
        Self(pairs.map(|(key, value)| (key, Stored { value, expires_at: None })).collect())
    }

    /// Each key must be as the source had it at some moment from its floor to the ceiling.
    pub fn lie_between(
        &self,
        scene: &Scene,
        floor: impl Fn(usize) -> u64,
        ceiling: u64,
    ) -> Verdict {
        let Scene { plan, history, .. } = scene;
        let mut known = 0;
        let now_secs = Ts(scene.source.now()).unix_secs() as i64;
        for number in plan.range.clone() {
            let found = self.0.get(&key(number));
            let floor = floor(number);
            known += usize::from(found.is_some());
            let (before, after) = history.around(number, floor);
            let fits = |version: &Version| match (found, version.expires_at.map(|it| it as i64)) {
                (None, end) => {
                    version.value.is_none()
                        || end.is_some_and(|end| end - EXPIRY_EARLY_SECS <= now_secs)
                }
                (Some(found), _) if version.value.as_ref() != Some(&found.value) => false,
                (Some(found), None) => found.expires_at.is_none(),
                (Some(found), Some(end)) => found.expires_at.is_some_and(|at| {
                    (-EXPIRY_EARLY_SECS..=EXPIRY_LATE_SECS + plan.write_timeout_secs as i64)
                        .contains(&(at as i64 - plan.skew_secs - end))
                }),
            };
            let later = after.iter().take_while(|version| version.ts <= ceiling);
            if !(before.is_empty() && found.is_none()
                || before.last().into_iter().chain(later).any(fits))
            {
                let limit = if ceiling < u64::MAX {
                    format!(", and the log's cut is {ceiling}")
                } else {
                    String::new()
                };
                return Err(format!(
                    "the target has {} (expiry {:?}) where the checkpoint is {floor}{limit}; {}",
                    Shown(found.map(|it| &it.value)),
                    found.and_then(|it| it.expires_at),
                    history.describe(number, floor),
                ));
            }
        }
        match self.0.len() - known {
            0 => Ok(()),
            strays => Err(format!("the target has {strays} keys from outside the feed's range")),
        }
    }

    /// The first ts, from `since` on, at which the source was exactly like this.
    pub fn moment(&self, Scene { plan, history, .. }: &Scene, since: u64) -> Verdict<u64> {
        let mut ts = since;
        loop {
            let start = ts;
            for number in plan.range.clone() {
                let found = self.0.get(&key(number)).map(|it| &it.value);
                let (before, after) = history.around(number, ts);
                if before.last().and_then(|it| it.value.as_ref()) != found {
                    let next = after.iter().find(|it| it.value.as_ref() == found).ok_or_else(|| {
                        format!(
                            "the target is no state that the source had since {since}: it has {}, and \
                             other keys from {ts}; {}",
                            Shown(found),
                            history.describe(number, ts),
                        )
                    })?;
                    ts = next.ts;
                }
            }
            if ts == start {
                return Ok(ts);
            }
        }
    }
}
