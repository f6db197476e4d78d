//! An optimistic two-phase commit, whose writes need not fit in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use spanfeed_core::key::Readable;
use spanfeed_core::{Change, Error, ErrorKind, Op, Result, Span, Ts};
use spanfeed_proto::kvrpcpb::{
    self, BatchRollbackRequest, CommitRequest, PrewriteRequest, TxnHeartBeatRequest,
};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::key_error::check_key_error;
use super::snapshot::{LockBackoff, locked};
use crate::Client;
use crate::route::{Keyed, POINT_TIMEOUT};

/// Marks a write as a feed's, so that a feed in the other direction can leave it out.
const TXN_SOURCE: u64 = 1;
/// For how long the locks of a process that died stay in others' way.
const LOCK_TTL: Duration = Duration::from_secs(6);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A store works through one request on one thread.
const REQUEST_BYTES: usize = 64 << 10;

/// Call [`Transaction::prewrite`] once or more, and then [`Transaction::commit`]. After an error,
/// call [`Transaction::roll_back`]. Whoever meets the locks of one that is dropped resolves them.
pub struct Transaction {
    cluster: Client,
    start_ts: Ts,
    began: Instant,
    requests_max: usize,
    primary: Option<Bytes>,
    /// Every key, while there has been only one prewrite.
    keys: Option<Vec<Bytes>>,
    /// The end of each region written to, by its start.
    regions: BTreeMap<Bytes, Option<Bytes>>,
    heartbeat: JoinSet<()>,
}

/// A put or a delete of one key, in any keyspace of the cluster.
#[derive(Clone, Debug)]
pub struct Mutation {
    stored: kvrpcpb::Mutation,
    prefix_len: usize,
}

impl Client {
    /// `requests_max` is how many of its requests can be in flight.
    pub async fn begin(&self, requests_max: usize) -> Result<Transaction> {
        Ok(Transaction {
            cluster: self.unprefixed(),
            began: Instant::now(),
            start_ts: self.pd().now().await?,
            requests_max,
            primary: None,
            keys: None,
            regions: BTreeMap::new(),
            heartbeat: JoinSet::new(),
        })
    }

    /// Copies the change into `buffer`, so that the change's own batch can be freed.
    pub fn mutation(&self, change: &Change, buffer: &mut BytesMut) -> Mutation {
        let keyspace = self.keyspace();
        buffer.reserve(keyspace.prefix().len() + change.key().len() + change.value().len());
        buffer.extend_from_slice(keyspace.prefix());
        buffer.extend_from_slice(change.key());
        let key = buffer.split().freeze();
        buffer.extend_from_slice(change.value());
        let op = if change.op() == Op::Put { kvrpcpb::Op::Put } else { kvrpcpb::Op::Del };
        let stored = kvrpcpb::Mutation { op: op.into(), key, value: buffer.split().freeze() };
        Mutation { stored, prefix_len: keyspace.prefix().len() }
    }

    pub fn put_mutation(&self, key: &[u8], value: Bytes) -> Mutation {
        let key = crate::keys::prefixed(self.keyspace(), key);
        let stored = kvrpcpb::Mutation { op: kvrpcpb::Op::Put.into(), key, value };
        Mutation { stored, prefix_len: self.keyspace().prefix().len() }
    }
}

impl Mutation {
    /// The user key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.stored.key[self.prefix_len..]
    }

    /// The length of the user key and the value.
    pub fn size(&self) -> usize {
        self.stored.size() - self.prefix_len
    }
}

impl Transaction {
    pub fn start_ts(&self) -> Ts {
        self.start_ts
    }

    /// Locks and writes the keys, which must all differ. A key that an earlier call wrote keeps that
    /// value. The lowest key of the first call is the primary.
    pub async fn prewrite(&mut self, mutations: Vec<Mutation>) -> Result<()> {
        let mut mutations: Vec<_> = mutations.into_iter().map(|one| one.stored).collect();
        mutations.sort_by(|one, other| one.key.cmp(&other.key));
        let Some(first) = mutations.first() else { return Ok(()) };
        if self.primary.is_some() {
            self.keys = None;
        } else {
            self.keys = Some(mutations.iter().map(|one| one.key.clone()).collect());
            // A slice would keep its whole buffer alive.
            let primary = Bytes::copy_from_slice(&first.key);
            self.heartbeat.spawn(send_heartbeats(
                self.cluster.clone(),
                primary.clone(),
                self.start_ts,
                self.began,
            ));
            self.primary = Some(primary);
        }
        let batches = self.batches(&mutations).await?;
        for (region, _) in &batches {
            let end =
                self.regions.entry(region.start.clone()).or_insert_with(|| region.end.clone());
            *end = end.take().zip(region.end.clone()).map(|(one, other)| one.max(other));
        }
        let calls = batches.iter().map(|(_, batch)| self.prewrite_batch(batch)).collect();
        self.run_all(calls).await
    }

    /// After an error it may have committed all the same.
    pub async fn commit(&mut self) -> Result<()> {
        let Some(primary) = self.primary.clone() else { return Ok(()) };
        let commit_ts = loop {
            let commit_ts = self.cluster.pd().now().await?;
            let (_, error) = self.commit_some(std::slice::from_ref(&primary), commit_ts).await?;
            // A reader has passed over the locks, on the promise that they commit after it.
            if error.as_ref().is_none_or(|error| error.commit_ts_expired.is_none()) {
                check_key_error(error.as_ref())?;
                break commit_ts;
            }
        };
        self.heartbeat.abort_all();
        let finished = match self.keys.take() {
            Some(keys) => self.commit_keys(&keys[1..], commit_ts).await,
            None => self.resolve_regions(commit_ts).await,
        };
        if let Err(error) = finished {
            tracing::debug!(%error, "a committed transaction's locks are left for others to resolve");
        }
        Ok(())
    }

    /// Does nothing to a transaction that has committed. What it cannot reach expires.
    pub async fn roll_back(mut self) {
        self.heartbeat.abort_all();
        let Some(primary) = &self.primary else { return };
        let asked = self.cluster.call_region(primary, POINT_TIMEOUT, |mut store, context, _| {
            let request = BatchRollbackRequest {
                context: Some(context),
                start_version: self.start_ts.0,
                keys: vec![primary.clone()],
            };
            async move {
                let response = store.kv_batch_rollback(request).await?.into_inner();
                Ok((response.region_error, String::new(), response.error))
            }
        });
        let rolled_back = async {
            let (_, error) = asked.await?;
            check_key_error(error.as_ref())?;
            self.resolve_regions(Ts::ZERO).await
        };
        if let Err(error) = rolled_back.await {
            tracing::debug!(%error, "a transaction's locks are left for others to resolve");
        }
    }

    /// Cuts sorted items into requests, each with its region's keys as last heard.
    async fn batches<'a, I: Keyed>(&self, mut items: &'a [I]) -> Result<Vec<(Span, &'a [I])>> {
        let mut batches = Vec::new();
        while let Some(first) = items.first() {
            let region = self.cluster.region_span(first.key()).await?;
            let mut bytes = 0;
            let fits = |item: &&I| {
                bytes += item.size();
                bytes <= REQUEST_BYTES && region.ends_after(item.key())
            };
            let (batch, rest) = items.split_at(items.iter().take_while(fits).count().max(1));
            batches.push((region, batch));
            items = rest;
        }
        Ok(batches)
    }

    async fn run_all(&self, calls: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
        stream::iter(calls).buffer_unordered(self.requests_max).try_collect().await
    }

    async fn prewrite_batch(&self, mut batch: &[kvrpcpb::Mutation]) -> Result<()> {
        let mut backoff = LockBackoff::new();
        while !batch.is_empty() {
            let asked = self.cluster.call_region_batch(
                batch,
                POINT_TIMEOUT,
                |mut store, context, mutations| {
                    let request = PrewriteRequest {
                        context: Some(kvrpcpb::Context { txn_source: TXN_SOURCE, ..context }),
                        mutations: mutations.to_vec(),
                        primary_lock: self.primary.clone().unwrap_or_default(),
                        start_version: self.start_ts.0,
                        lock_ttl: lock_ttl(self.began),
                        // A reader resolves the locks of a small transaction key by key.
                        txn_size: self
                            .keys
                            .as_ref()
                            .map_or(u32::MAX.into(), |keys| keys.len() as u64),
                        // Lets readers pass over the locks instead of waiting for them.
                        min_commit_ts: self.start_ts.0 + 1,
                        ..Default::default()
                    };
                    async move {
                        let response = store.kv_prewrite(request).await?.into_inner();
                        Ok((response.region_error, String::new(), response.errors))
                    }
                },
            );
            let (written, errors) = asked.await.map_err(|error| name_longest_key(error, batch))?;
            if errors.is_empty() {
                batch = &batch[written..];
                continue;
            }
            match self
                .cluster
                .resolve_errors(errors)
                .await
                .map_err(|error| name_longest_key(error, batch))?
            {
                // Only the younger of two transactions waits, so no two wait for each other.
                Some(lock) if lock.start_ts > self.start_ts => return Err(locked(&lock)),
                Some(lock) => backoff.wait_for(&lock).await?,
                None => {}
            }
        }
        Ok(())
    }

    async fn commit_keys(&self, keys: &[Bytes], commit_ts: Ts) -> Result<()> {
        let batches = self.batches(keys).await?;
        let calls = batches.iter().map(|(_, batch)| self.commit_batch(batch, commit_ts)).collect();
        self.run_all(calls).await
    }

    async fn commit_batch(&self, mut keys: &[Bytes], commit_ts: Ts) -> Result<()> {
        while !keys.is_empty() {
            let (committed, error) = self.commit_some(keys, commit_ts).await?;
            check_key_error(error.as_ref())?;
            keys = &keys[committed..];
        }
        Ok(())
    }

    async fn commit_some(
        &self,
        keys: &[Bytes],
        commit_ts: Ts,
    ) -> Result<(usize, Option<kvrpcpb::KeyError>)> {
        self.cluster
            .call_region_batch(keys, POINT_TIMEOUT, |mut store, context, keys| {
                let request = CommitRequest {
                    context: Some(context),
                    start_version: self.start_ts.0,
                    keys: keys.to_vec(),
                    commit_version: commit_ts.0,
                };
                async move {
                    let response = store.kv_commit(request).await?.into_inner();
                    Ok((response.region_error, String::new(), response.error))
                }
            })
            .await
    }

    async fn resolve_regions(&self, commit_ts: Ts) -> Result<()> {
        let spans =
            self.regions.iter().map(|(start, end)| Span { start: start.clone(), end: end.clone() });
        let calls = spans.map(|span| self.resolve_span(span, commit_ts)).collect();
        self.run_all(calls).await
    }

    async fn resolve_span(&self, span: Span, commit_ts: Ts) -> Result<()> {
        let mut rest = Some(span);
        while let Some(span) = rest {
            let region = self.cluster.resolve_region(&span.start, self.start_ts, commit_ts).await?;
            rest = span.after(&region);
        }
        Ok(())
    }
}

/// Keeps the primary lock alive. If that fails, the commit will say so.
async fn send_heartbeats(cluster: Client, primary: Bytes, start_ts: Ts, began: Instant) {
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        let asked = cluster.call_region(&primary, HEARTBEAT_INTERVAL, |mut store, context, _| {
            let request = TxnHeartBeatRequest {
                context: Some(context),
                primary_lock: primary.clone(),
                start_version: start_ts.0,
                advise_lock_ttl: lock_ttl(began),
            };
            async move {
                let response = store.kv_txn_heart_beat(request).await?.into_inner();
                Ok((response.region_error, String::new(), ()))
            }
        });
        let _ = asked.await;
    }
}

/// A store counts it from the start ts.
fn lock_ttl(began: Instant) -> u64 {
    (began.elapsed() + LOCK_TTL).as_millis() as u64
}

/// Names the likeliest culprit of a permanent error, since a store refuses a request as a whole.
fn name_longest_key(error: Error, batch: &[kvrpcpb::Mutation]) -> Error {
    if error.kind() != ErrorKind::Invalid {
        return error;
    }
    let longest = batch.iter().map(|one| &one.key[..]).max_by_key(|key| key.len());
    let Some(key) = longest else { return error };
    error.context(format_args!("key \"{}\"", Readable(&key[..key.len().min(256)])))
}
