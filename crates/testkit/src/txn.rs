//! A plain transactional client that retries until the deadline. Keys are user keys.

#[cfg(test)]
mod answers;
mod bank;
mod commit;
mod history;
mod read;
mod rpc;

use std::collections::BTreeMap;

pub use self::bank::Bank;
pub use self::commit::{CommitMode, Orphan, Txn};
pub use self::history::Version;
use crate::{Api, Client, Pd};

#[derive(Clone)]
pub struct TxnClient {
    routes: Client,
    source: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub key: Vec<u8>,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Committed {
    pub commit_ts: u64,
    pub start_ts: u64,
    pub changes: Vec<Change>,
}

impl TxnClient {
    pub fn new(pd: Pd, api: Api, keyspace_id: u32) -> Self {
        Self { routes: Client::transactional(pd, api, keyspace_id), source: 0 }
    }

    /// A client whose writes carry this transaction source.
    #[must_use]
    pub fn marked(&self, source: u64) -> Self {
        Self { source, ..self.clone() }
    }

    /// A key in the form of PD's region bounds.
    pub fn region_key(&self, key: &[u8]) -> Vec<u8> {
        self.routes.region_key(key)
    }

    async fn now(&self) -> u64 {
        self.routes.pd.now().await
    }
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Change {
    Change { key: key.as_ref().to_vec(), value: Some(value.as_ref().to_vec()) }
}

pub fn delete(key: impl AsRef<[u8]>) -> Change {
    Change { key: key.as_ref().to_vec(), value: None }
}

/// What transactions, given in commit order, add up to at `ts`.
pub fn state_at(history: &[Committed], ts: u64) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let committed = history.iter().take_while(|txn| txn.commit_ts <= ts);
    let newest: BTreeMap<_, _> =
        committed.flat_map(|txn| &txn.changes).map(|change| (&change.key, &change.value)).collect();
    newest.into_iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
}
