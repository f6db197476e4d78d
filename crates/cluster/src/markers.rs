//! Shows feeds of tables to `IMPORT INTO`, Lightning and BR.
//!
//! Those tools load files straight into the stores, which tell no feed of the rows. They refuse to
//! start while the etcd of the source's PD has the key of a TiCDC changefeed, so each feed keeps one.

use std::collections::BTreeSet;
use std::time::Duration;

use spanfeed_core::Result;
use spanfeed_tikv::Pd;

use crate::Etcd;
use crate::txn::{Txn, WRITES_MAX};

/// TiCDC reserves the cluster name `task`: no server may take it, its client does not count it as
/// a second cluster, and its upgrade deletes only `position`, `status` and `workload` below it.
const ROOT: &str = "/tidb/cdc/task";
/// BR overlooks a feed that is past the backup's ts, although the restored rows would be missed too.
const VALUE: &[u8] = br#"{"state":"normal","start-ts":0}"#;
/// Within what etcd grants.
const TTL_MAX: Duration = Duration::from_secs(u32::MAX as u64);

/// The markers of the feeds under one GC hold. They are on a lease with the hold's TTL.
pub(crate) struct Markers {
    etcd: Etcd,
    prefix: String,
    ttl: Duration,
    lease: Option<i64>,
    is_known_empty: bool,
}

impl Markers {
    /// The tools print `service_id`, that of the hold, as the namespace of its feeds.
    pub fn new(pd: &Pd, service_id: &str, ttl: Duration) -> Self {
        Self {
            etcd: Etcd::inside(pd),
            prefix: format!("{ROOT}/{service_id}/changefeed/info/"),
            ttl: ttl.min(TTL_MAX),
            lease: None,
            is_known_empty: false,
        }
    }

    /// Leaves markers for exactly `feeds`, for one TTL from now. It writes only what differs.
    pub async fn set(&mut self, feeds: &BTreeSet<&str>) -> Result<()> {
        if feeds.is_empty() && self.is_known_empty {
            return Ok(());
        }
        self.is_known_empty = false;
        self.write(feeds).await?;
        self.is_known_empty = feeds.is_empty();
        Ok(())
    }

    pub async fn clear(&mut self) -> Result<()> {
        self.set(&BTreeSet::new()).await
    }

    async fn write(&mut self, feeds: &BTreeSet<&str>) -> Result<()> {
        // Without an etcd there is no TiDB.
        let Some(stored) = self.etcd.list_if_served(&self.prefix).await? else { return Ok(()) };
        let lease = if feeds.is_empty() { 0 } else { self.renew_lease().await? };

        let mut missing = feeds.clone();
        let mut writes = Vec::new();
        let mut old_leases = BTreeSet::new();
        for pair in &stored {
            let id = String::from_utf8_lossy(&pair.key[self.prefix.len()..]);
            if !feeds.contains(&*id) {
                writes.push((id.to_string(), None));
            } else if pair.lease == lease {
                missing.remove(&*id);
            }
            if pair.lease != lease && pair.lease != 0 {
                old_leases.insert(pair.lease);
            }
        }
        writes.extend(missing.into_iter().map(|id| (id.to_owned(), Some(VALUE.to_vec()))));
        for writes in writes.chunks(WRITES_MAX) {
            let txn = Txn { expects: Vec::new(), writes: writes.to_vec(), lease };
            self.etcd.commit(&self.prefix, &txn).await?;
        }
        // Only now that the keys have left them, so that no feed is ever unmarked.
        for old in old_leases {
            self.etcd.revoke(old).await?;
        }
        Ok(())
    }

    async fn renew_lease(&mut self) -> Result<i64> {
        if let Some(lease) = self.lease
            && self.etcd.keep_alive(lease).await?.is_some()
        {
            return Ok(lease);
        }
        let lease = self.etcd.grant(self.ttl).await?;
        self.lease = Some(lease);
        Ok(lease)
    }
}
