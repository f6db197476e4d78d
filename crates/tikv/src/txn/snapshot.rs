//! Reads at one timestamp.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Result, Span, Ts};
use spanfeed_proto::kvrpcpb::{BatchGetRequest, KeyError, KvPair, ScanRequest};
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::{Lock, is_reserved};
use crate::keys::prefixed;
use crate::read::{GET_KEYS_MAX, PAGE_BYTES_MAX};
use crate::route::{BACKOFF, POINT_TIMEOUT, RANGE_TIMEOUT, RETRY_TIMEOUT};
use crate::{Client, Page};

#[derive(Debug)]
pub enum Scanned {
    Page(Page),
    /// A live transaction may yet commit below the snapshot. Ask again later.
    Locked(Lock),
}

/// Waits for live transactions to end.
pub(super) struct LockBackoff {
    deadline: Instant,
    waits: u32,
}

impl Client {
    /// A client whose transactional reads all see the snapshot at `ts`, which PD must have reached.
    #[must_use]
    pub fn at(&self, ts: Ts) -> Self {
        let mut client = self.clone();
        client.read_ts = Some(ts);
        client
    }

    /// Up to `limit` pairs from the start of `span`, and fewer if they take more than `bytes_max`.
    pub async fn try_scan(
        &self,
        span: &Span,
        mut limit: u32,
        bytes_max: usize,
        key_only: bool,
    ) -> Result<Scanned> {
        let version = self.version().await?;
        loop {
            let (region, answer) = self
                .call_region(&span.start, RANGE_TIMEOUT, |mut store, context, region| {
                    let (start_key, end_key) = self.bounds_within(span, region);
                    let request = ScanRequest {
                        context: Some(context),
                        start_key,
                        end_key,
                        limit,
                        version,
                        key_only,
                        reverse: false,
                    };
                    // A store cuts a page only by count.
                    if limit > 1 {
                        store = store.max_decoding_message_size(bytes_max);
                    }
                    async move {
                        match store.kv_scan(request).await.map(tonic::Response::into_inner) {
                            Ok(r) => Ok((r.region_error, String::new(), Some((r.error, r.pairs)))),
                            Err(status) if status.code() == Code::OutOfRange && limit > 1 => {
                                Ok((None, String::new(), None))
                            }
                            Err(status) => Err(status),
                        }
                    }
                })
                .await?;
            let Some((error, mut pairs)) = answer else {
                limit = limit.div_ceil(8);
                continue;
            };
            let errors = take_errors(error, &mut pairs);
            if errors.is_empty() {
                let mut page = Page::new(self.user_pairs(pairs), limit, span, &region);
                if !is_reserved(self.keyspace(), &span.start) {
                    page.pairs.retain(|(key, _)| !is_reserved(self.keyspace(), key));
                }
                return Ok(Scanned::Page(page));
            }
            if let Some(lock) = self.resolve_errors(errors).await? {
                return Ok(Scanned::Locked(lock));
            }
        }
    }

    pub(crate) async fn scan_snapshot(
        &self,
        span: &Span,
        limit: u32,
        key_only: bool,
    ) -> Result<Page> {
        // With a new ts for each try, a busy key could be locked every time.
        let snapshot = self.at(Ts(self.version().await?));
        let mut backoff = LockBackoff::new();
        loop {
            match snapshot.try_scan(span, limit, PAGE_BYTES_MAX, key_only).await? {
                Scanned::Page(page) => return Ok(page),
                Scanned::Locked(lock) => backoff.wait_for(&lock).await?,
            }
        }
    }

    pub(crate) async fn get_snapshot(&self, mut keys: &[Bytes]) -> Result<BTreeMap<Bytes, Bytes>> {
        let version = self.version().await?;
        let mut backoff = LockBackoff::new();
        let mut values = BTreeMap::new();
        while !keys.is_empty() {
            let some = &keys[..keys.len().min(GET_KEYS_MAX)];
            let (asked, (error, mut pairs)) = self
                .call_region_batch(some, POINT_TIMEOUT, |mut store, context, keys| {
                    let keys = keys.iter().map(|key| prefixed(self.keyspace(), key)).collect();
                    let request = BatchGetRequest { context: Some(context), keys, version };
                    async move {
                        let response = store.kv_batch_get(request).await?.into_inner();
                        Ok((response.region_error, String::new(), (response.error, response.pairs)))
                    }
                })
                .await?;
            let errors = take_errors(error, &mut pairs);
            if errors.is_empty() {
                values.extend(self.user_pairs(pairs));
                keys = &keys[asked..];
            } else if let Some(lock) = self.resolve_errors(errors).await? {
                backoff.wait_for(&lock).await?;
            }
        }
        Ok(values)
    }

    async fn version(&self) -> Result<u64> {
        match self.read_ts {
            Some(ts) => Ok(ts.0),
            None => Ok(self.pd().now().await?.0),
        }
    }
}

impl LockBackoff {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + RETRY_TIMEOUT, waits: 0 }
    }

    pub async fn wait_for(&mut self, lock: &Lock) -> Result<()> {
        if Instant::now() > self.deadline {
            return Err(locked(lock));
        }
        sleep(BACKOFF.delay(self.waits, lock.start_ts.0)).await;
        self.waits += 1;
        Ok(())
    }
}

pub(super) fn locked(Lock { key, start_ts }: &Lock) -> Error {
    Error::unavailable(format!(
        "key \"{}\" is locked by the live transaction that started at ts {}",
        Readable(key),
        start_ts.described()
    ))
}

fn take_errors(error: Option<KeyError>, pairs: &mut [KvPair]) -> Vec<KeyError> {
    pairs.iter_mut().filter_map(|pair| Some(*pair.error.take()?)).chain(error).collect()
}
