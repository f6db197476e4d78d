//! The last step of every write: it is stored, and sent to the subscribers of its region.

use crate::state::data::{Mutation, RawVersion};
use crate::state::mvcc::Effect;
use crate::world::World;

impl World {
    /// Stores one write and sends it to the region's subscribers.
    pub fn apply(&mut self, region: u64, ts: u64, mutations: &[Mutation]) {
        let now = self.pd.clock.unix_secs();
        let entries: Vec<_> =
            mutations.iter().map(|mutation| RawVersion::new(mutation, ts, now)).collect();
        self.publish(region, &entries);
        for entry in entries {
            let noted = self
                .config
                .history
                .then(|| (entry.shared_key(), (!entry.deleted).then(|| entry.shared_value())));
            if self.data.insert(entry)
                && let Some((key, value)) = noted
            {
                self.history.entry(key).or_default().push(value);
            }
        }
    }

    /// Stores the effects of one command, and sends them to the region's subscribers.
    pub fn apply_effects(&mut self, region: u64, effects: Vec<Effect>) {
        if effects.is_empty() {
            return;
        }
        self.publish_effects(region, &effects);
        effects.into_iter().for_each(|effect| self.mvcc.apply(effect));
    }
}
