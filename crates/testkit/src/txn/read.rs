//! Snapshot reads. Like any client's, they resolve the expired locks that they meet, and wait for the others.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;
use spanfeed_proto::metapb::Region;

use super::TxnClient;
use crate::client::decode;
use crate::{Contents, StoredValue, eventually, ms_of_ts};

const PAGE: u32 = 1024;
/// On API V1, where keys have no keyspace, a feed keeps its own records from here on.
const V1_END: &[u8] = b"\xff\xff\xff";

impl TxnClient {
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.get_at(key.as_ref(), self.now().await).await
    }

    pub async fn get_at(&self, key: &[u8], version: u64) -> Option<Vec<u8>> {
        let key = self.full(key);
        eventually("a key to be unlocked", || async {
            let answer =
                self.ask(&key, GetRequest { context: None, key: key.clone(), version }).await;
            self.pass(answer.error.into_iter().collect()).await?;
            Ok::<_, String>((!answer.not_found).then(|| answer.value.to_vec()))
        })
        .await
    }

    /// Every pair now.
    pub async fn scan(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.snapshot(self.now().await).await
    }

    /// Every pair at a timestamp, which must not lie ahead of PD.
    pub async fn snapshot(&self, version: u64) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.read(self.full(b""), self.end(), version).await
    }

    /// The same for the keys from `start` to just before `end`.
    pub async fn range(&self, start: &[u8], end: &[u8], ts: u64) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.read(self.full(start), self.full(end), ts).await
    }

    async fn read(&self, start: Bytes, limit: Bytes, version: u64) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let prefix = self.full(b"").len();
        let mut pairs = BTreeMap::new();
        let mut cursor = start;
        while cursor != limit {
            let (page, end) = eventually("a range to be unlocked", || async {
                let (answer, end) = self
                    .ask_region(&cursor, |region| {
                        let end_key = self.end_in(region).min(limit.clone());
                        let request = ScanRequest {
                            start_key: cursor.clone(),
                            end_key: end_key.clone(),
                            limit: PAGE,
                            version,
                            ..Default::default()
                        };
                        (request, end_key)
                    })
                    .await;
                let errors = answer.pairs.iter().filter_map(|pair| pair.error.as_deref().cloned());
                self.pass(errors.chain(answer.error).collect()).await?;
                Ok::<_, String>((answer.pairs, end))
            })
            .await;
            let last = page.get(PAGE as usize - 1);
            cursor = last.map_or(end, |last| [&last.key[..], &[0]].concat().into());
            pairs
                .extend(page.iter().map(|pair| (pair.key[prefix..].to_vec(), pair.value.to_vec())));
        }
        pairs
    }

    pub async fn contents(&self) -> Contents {
        let pairs = self.scan().await.into_iter();
        Contents(pairs.map(|(key, value)| (key, StoredValue::new(value, 0))).collect())
    }

    /// Waits until the keyspace holds `expected`.
    pub async fn wait_for(&self, expected: &Contents) {
        expected.wait_until_read(|| self.contents()).await;
    }

    /// The keyspace's locks, which this leaves as they are. Their keys have the keyspace prefix.
    pub async fn locks(&self) -> Vec<LockInfo> {
        let mut locks = Vec::new();
        let mut cursor = self.full(b"");
        let max_version = self.now().await;
        while cursor != self.end() {
            let (found, end) = eventually("a scan of locks", || async {
                let (answer, end) = self
                    .ask_region(&cursor, |region| {
                        let start_key = cursor.clone();
                        let end_key = self.end_in(region);
                        let request = ScanLockRequest {
                            max_version,
                            start_key,
                            end_key: end_key.clone(),
                            ..Default::default()
                        };
                        (request, end_key)
                    })
                    .await;
                answer.error.map_or(Ok((answer.locks, end)), |error| Err(format!("{error:?}")))
            })
            .await;
            locks.extend(found);
            cursor = end;
        }
        locks
    }

    /// Resolves what it can of the locks among `errors`, and fails if there were any errors.
    pub(super) async fn pass(&self, errors: Vec<KeyError>) -> Result<(), String> {
        let locks = errors.iter().filter_map(|error| error.locked.as_ref());
        let by_txn: BTreeMap<u64, &LockInfo> =
            locks.map(|lock| (lock.lock_version, lock)).collect();
        for (start_version, lock) in by_txn {
            if let Some(commit_version) = self.outcome(lock).await {
                let request =
                    ResolveLockRequest { start_version, commit_version, ..Default::default() };
                // The caller meets the lock again if this fails.
                self.ask(&lock.key, request).await;
            }
        }
        errors.first().map_or(Ok(()), |error| Err(format!("{error:?}")))
    }

    /// The commit ts of a lock's transaction, 0 if it is rolled back, or `None` while it lives.
    async fn outcome(&self, lock: &LockInfo) -> Option<u64> {
        let start_ts = lock.lock_version;
        let current_ts = self.now().await;
        let expired = |ttl| ms_of_ts(start_ts) + ttl < ms_of_ts(current_ts);
        let request = CheckTxnStatusRequest {
            primary_key: lock.primary_lock.clone(),
            lock_ts: start_ts,
            current_ts,
            rollback_if_not_exist: expired(lock.lock_ttl),
            verify_is_primary: true,
            ..Default::default()
        };
        let status = Some(self.ask(&lock.primary_lock, request).await)
            .filter(|status| status.error.is_none())?;
        let Some(primary) = status.lock_info else { return Some(status.commit_version) };
        if !(primary.use_async_commit && expired(primary.lock_ttl)) {
            return None;
        }
        let mut commit_ts = primary.min_commit_ts;
        for key in &primary.secondaries {
            let keys = vec![key.clone()];
            let request =
                CheckSecondaryLocksRequest { context: None, keys, start_version: start_ts };
            let answer =
                Some(self.ask(key, request).await).filter(|answer| answer.error.is_none())?;
            match answer.locks.first() {
                Some(secondary) => commit_ts = commit_ts.max(secondary.min_commit_ts),
                None => return Some(answer.commit_ts),
            }
        }
        Some(commit_ts)
    }

    fn end(&self) -> Bytes {
        let mut end = self.routes.full(b"");
        match end.last_mut() {
            Some(last) => *last += 1,
            None => end = V1_END.to_vec(),
        }
        end.into()
    }

    fn end_in(&self, region: &Region) -> Bytes {
        if region.end_key.is_empty() {
            self.end()
        } else {
            self.end().min(decode(&region.end_key).into())
        }
    }
}
