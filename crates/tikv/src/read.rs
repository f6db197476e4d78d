//! Raw reads, retried until they reach the right region.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::{Backoff, Error, Result, Span};
use spanfeed_proto::kvrpcpb::{self, KvPair};
use spanfeed_proto::tikvpb::tikv_client::TikvClient;
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use crate::client::Reply;
use crate::keys::{prefixed, prefixed_bounds};
use crate::{Client, Refusal, Region};

const POINT_LIMIT: Duration = Duration::from_secs(5);
/// A range read may pass over a whole region.
const RANGE_LIMIT: Duration = Duration::from_secs(60);
/// Long enough for a region to elect a leader.
const PATIENCE: Duration = Duration::from_secs(40);
const BACKOFF: Backoff = Backoff::from_millis(2, 500);
const GET_KEYS_MAX: usize = 256;
const CACHED_REGIONS_MAX: usize = 4096;

/// The start of a span's live pairs, in key order.
#[derive(Debug)]
pub struct Page {
    pub pairs: Vec<(Bytes, Bytes)>,
    /// What is left to read.
    pub rest: Option<Span>,
}

/// A digest of live pairs. It covers the keyspace prefix, and not TTLs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub crc: u64,
    pub keys: u64,
    pub bytes: u64,
}

impl Client {
    /// Up to `limit` pairs from the start of `span`. A page may be empty and yet not the last.
    pub async fn scan(&self, span: &Span, limit: u32, key_only: bool) -> Result<Page> {
        let (region, pairs) = self
            .read(&span.start, RANGE_LIMIT, |mut store, context, region| {
                let (start_key, end_key) = self.bounds_within(span, region);
                let context = Some(context);
                let request = kvrpcpb::RawScanRequest {
                    context,
                    start_key,
                    end_key,
                    limit,
                    key_only,
                    ..Default::default()
                };
                async move {
                    let response = store.raw_scan(request).await?.into_inner();
                    Ok((response.region_error, failure_in(&response.kvs), response.kvs))
                }
            })
            .await?;
        let pairs = self.user_pairs(pairs);
        let rest = match pairs.last() {
            Some((last, _)) if pairs.len() >= limit as usize => {
                span.intersect(&Span { start: [last, &[0][..]].concat().into(), end: None })
            }
            _ => span.after(&region),
        };
        Ok(Page { pairs, rest })
    }

    /// The values of `keys`, which must be sorted. Absent keys are left out.
    pub async fn get(&self, mut keys: &[Bytes]) -> Result<BTreeMap<Bytes, Bytes>> {
        let mut values = BTreeMap::new();
        while let Some(first) = keys.first() {
            let within = |region: &Span| {
                keys.partition_point(|key| region.ends_after(key)).min(GET_KEYS_MAX)
            };
            let (region, pairs) = self
                .read(first, POINT_LIMIT, |mut store, context, region| {
                    let keys = keys[..within(region)]
                        .iter()
                        .map(|key| prefixed(self.keyspace(), key))
                        .collect();
                    let request = kvrpcpb::RawBatchGetRequest {
                        context: Some(context),
                        keys,
                        ..Default::default()
                    };
                    async move {
                        let response = store.raw_batch_get(request).await?.into_inner();
                        Ok((response.region_error, failure_in(&response.pairs), response.pairs))
                    }
                })
                .await?;
            values.extend(self.user_pairs(pairs));
            keys = &keys[within(&region)..];
        }
        Ok(values)
    }

    /// The seconds that a key has left. `None` if it never expires, or is not there: on API V2
    /// a deleted key reads like one without a TTL.
    pub async fn ttl(&self, key: &[u8]) -> Result<Option<u64>> {
        if !self.has_ttl {
            return Ok(None);
        }
        let (_, ttl) = self
            .read(key, POINT_LIMIT, |mut store, context, _| {
                let key = prefixed(self.keyspace(), key);
                let request = kvrpcpb::RawGetKeyTtlRequest {
                    context: Some(context),
                    key,
                    ..Default::default()
                };
                async move {
                    let response = store.raw_get_key_ttl(request).await?.into_inner();
                    Ok((response.region_error, response.error, response.ttl))
                }
            })
            .await?;
        Ok(Some(ttl).filter(|&ttl| ttl > 0))
    }

    pub async fn checksum(&self, span: &Span) -> Result<Checksum> {
        let (mut sum, mut rest) = (Checksum::default(), Some(span.clone()));
        while let Some(span) = rest {
            let (region, (crc, keys, bytes)) = self
                .read(&span.start, RANGE_LIMIT, |mut store, context, region| {
                    let (start_key, end_key) = self.bounds_within(&span, region);
                    let mut request = kvrpcpb::RawChecksumRequest::default();
                    (request.context, request.ranges) =
                        (Some(context), vec![kvrpcpb::KeyRange { start_key, end_key }]);
                    async move {
                        let r = store.raw_checksum(request).await?.into_inner();
                        Ok((r.region_error, r.error, (r.checksum, r.total_kvs, r.total_bytes)))
                    }
                })
                .await?;
            sum = Checksum { crc: sum.crc ^ crc, keys: sum.keys + keys, bytes: sum.bytes + bytes };
            rest = span.after(&region);
        }
        Ok(sum)
    }

    /// The keys of the region that holds `key`, as last heard.
    pub async fn region_span(&self, key: &[u8]) -> Result<Span> {
        self.retry(key, |region| async move { Ok(region.span) }).await
    }

    /// Calls the region that holds `key`, and returns that region's span with the answer.
    async fn read<T, F>(
        &self,
        key: &[u8],
        limit: Duration,
        send: impl Fn(TikvClient<Channel>, kvrpcpb::Context, &Span) -> F,
    ) -> Result<(Span, T)>
    where
        F: Future<Output = Result<Reply<T>, tonic::Status>>,
    {
        let send = &send;
        self.retry(key, |region| async move {
            let value = self
                .call(&region, limit, |store, context| send(store, context, &region.span))
                .await?;
            Ok((region.span, value))
        })
        .await
    }

    async fn retry<T, F>(&self, key: &[u8], attempt: impl Fn(Region) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        let deadline = Instant::now() + PATIENCE;
        let (mut failures, mut region) = (0, self.cached_region(key));
        loop {
            let refusal = match region.take() {
                None => match self.load_region(key).await? {
                    None => Refusal::Stale("PD knows of no region there".into()),
                    found => {
                        region = found;
                        continue;
                    }
                },
                Some(tried) => match attempt(tried.clone()).await {
                    Ok(value) => return Ok(value),
                    Err(Refusal::Permanent(error)) => return Err(error),
                    Err(Refusal::Moved(leader)) => {
                        region = Some(Region { leader: Some(leader), ..tried });
                        self.cache_regions(region.clone());
                        Refusal::Moved(leader)
                    }
                    Err(refusal) => refusal,
                },
            };
            if Instant::now() > deadline {
                return Err(Error::unavailable(format!(
                    "cannot read at key \"{}\": {refusal}",
                    Readable(key)
                )));
            }
            sleep(BACKOFF.delay(failures, 0)).await;
            failures += 1;
        }
    }

    fn cached_region(&self, key: &[u8]) -> Option<Region> {
        let regions = self.regions.lock().expect("no panic under this lock");
        let up_to = (std::ops::Bound::Unbounded, std::ops::Bound::Included(key));
        let (_, region) = regions.range::<[u8], _>(up_to).next_back()?;
        region.span.contains(key).then(|| region.clone())
    }

    async fn load_region(&self, key: &[u8]) -> Result<Option<Region>> {
        let found =
            self.locate(&Span { start: Bytes::copy_from_slice(key), end: None }, 16).await?;
        let first = found.first().cloned();
        self.cache_regions(found);
        Ok(first)
    }

    fn cache_regions(&self, found: impl IntoIterator<Item = Region>) {
        let mut regions = self.regions.lock().expect("no panic under this lock");
        if regions.len() > CACHED_REGIONS_MAX {
            regions.clear();
        }
        for region in found {
            let later = regions.range(region.span.start.clone()..).map(|(start, _)| start.clone());
            let covered: Vec<_> = later.take_while(|start| region.span.ends_after(start)).collect();
            covered.iter().for_each(|start| drop(regions.remove(start)));
            regions.insert(region.span.start.clone(), region);
        }
    }

    fn bounds_within(&self, span: &Span, region: &Span) -> (Bytes, Bytes) {
        prefixed_bounds(self.keyspace(), &span.intersect(region).unwrap_or_else(|| span.clone()))
    }

    fn user_pairs(&self, pairs: Vec<KvPair>) -> Vec<(Bytes, Bytes)> {
        let keyspace = self.keyspace();
        let ours = pairs.into_iter().filter(|pair| pair.key.starts_with(keyspace.prefix()));
        ours.map(|pair| (pair.key.slice(keyspace.prefix().len()..), pair.value)).collect()
    }
}

/// Scans and batch gets have no field for an error, and send it as a pair.
fn failure_in(pairs: &[KvPair]) -> String {
    let error = pairs.iter().find_map(|pair| pair.error.as_ref());
    error
        .map(|error| format!("the read failed: {}{}", error.abort, error.retryable))
        .unwrap_or_default()
}
