//! Keys with revisions, conditional writes and leases.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::View;
use crate::txn::Txn;

#[derive(Default)]
pub(super) struct Etcd {
    pub view: Arc<View>,
    /// What a watcher can have heard, oldest first.
    pub history: Vec<Arc<View>>,
    /// The tick at which each ends.
    pub leases: BTreeMap<i64, u64>,
    /// Each key's revision and lease.
    keys: BTreeMap<String, (i64, i64)>,
}

impl Etcd {
    pub fn commit(&mut self, txn: &Txn) -> bool {
        let holds = txn.expects.iter().all(|(key, revision)| self.revision_of(key) == *revision)
            && (txn.lease == 0 || self.leases.contains_key(&txn.lease));
        if holds && !txn.writes.is_empty() {
            let revision = self.view.revision + 1;
            for (key, value) in &txn.writes {
                self.keys.remove(key);
                if value.is_some() {
                    self.keys.insert(key.clone(), (revision, txn.lease));
                }
                Arc::make_mut(&mut self.view).apply(key, value.as_deref(), revision);
            }
            self.history.push(self.view.clone());
        }
        holds
    }

    pub fn revision_of(&self, key: &str) -> i64 {
        self.keys.get(key).map_or(0, |(revision, _)| *revision)
    }

    pub fn expire(&mut self, tick: u64) {
        let ended = self.leases.iter().filter(|(_, end)| **end <= tick);
        let ended: Vec<_> = ended.map(|(lease, _)| *lease).collect();
        for lease in ended {
            self.revoke(lease);
        }
    }

    pub fn revoke(&mut self, lease: i64) {
        self.leases.remove(&lease);
        let keys = self.keys.iter().filter(|(_, (_, its))| *its == lease);
        self.commit(&Txn {
            writes: keys.map(|(key, _)| (key.clone(), None)).collect(),
            ..Txn::default()
        });
    }
}
