//! Calls that are safe to repeat, retried until they reach the right region.

use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::{Backoff, Error, Result, Span};
use spanfeed_proto::kvrpcpb;
use spanfeed_proto::tikvpb::tikv_client::TikvClient;
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use crate::client::Reply;
use crate::{Client, Region, StoreError};

pub(crate) const POINT_TIMEOUT: Duration = Duration::from_secs(5);
/// A call about a range may pass over a whole region.
pub(crate) const RANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for a region to elect a leader.
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(40);
pub(crate) const BACKOFF: Backoff = Backoff::from_millis(2, 500);
const CACHED_REGIONS_MAX: usize = 4096;

/// A part of a request that belongs to one key.
pub(crate) trait Keyed {
    fn key(&self) -> &Bytes;
    fn size(&self) -> usize;
}

impl Client {
    /// The keys of the region that holds `key`, as last heard.
    pub async fn region_span(&self, key: &[u8]) -> Result<Span> {
        self.retry(key, |region| async move { Ok(region.span) }).await
    }

    /// Calls the region that holds `key`, and returns that region's span with the answer.
    pub(crate) async fn call_region<T, F>(
        &self,
        key: &[u8],
        timeout: Duration,
        send: impl Fn(TikvClient<Channel>, kvrpcpb::Context, &Span) -> F,
    ) -> Result<(Span, T)>
    where
        F: Future<Output = Result<Reply<T>, tonic::Status>>,
    {
        let send = &send;
        self.retry(key, |region| async move {
            let value = self
                .call(&region, timeout, |store, context| {
                    send(store.client(), context, &region.span)
                })
                .await?;
            Ok((region.span, value))
        })
        .await
    }

    /// Calls the region of the first of `items`, which are sorted, about as many as it holds.
    /// Returns their number with the answer.
    pub(crate) async fn call_region_batch<I: Keyed, T, F>(
        &self,
        items: &[I],
        timeout: Duration,
        send: impl Fn(TikvClient<Channel>, kvrpcpb::Context, &[I]) -> F,
    ) -> Result<(usize, T)>
    where
        F: Future<Output = Result<Reply<T>, tonic::Status>>,
    {
        let within = |region: &Span| items.partition_point(|item| region.ends_after(item.key()));
        let (region, answer) = self
            .call_region(items[0].key(), timeout, |store, context, region| {
                send(store, context, &items[..within(region)])
            })
            .await?;
        Ok((within(&region), answer))
    }

    async fn retry<T, F>(&self, key: &[u8], attempt: impl Fn(Region) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        let mut failures = 0;
        let mut region = self.cached_region(key);
        loop {
            let refusal = match region.take() {
                None => match self.load_region(key).await? {
                    None => StoreError::StaleRegion("PD knows of no region there".into()),
                    found => {
                        region = found;
                        continue;
                    }
                },
                Some(tried) => match attempt(tried.clone()).await {
                    Ok(value) => return Ok(value),
                    Err(StoreError::Permanent(error)) => return Err(error),
                    Err(refusal @ StoreError::TooLarge) => {
                        return Err(Error::invalid(refusal.to_string()));
                    }
                    Err(StoreError::NotLeader(leader)) => {
                        let moved = Region { leader: Some(leader), ..tried };
                        self.cache_regions([moved.clone()]);
                        region = Some(moved);
                        StoreError::NotLeader(leader)
                    }
                    Err(refusal) => refusal,
                },
            };
            if Instant::now() > deadline {
                return Err(Error::unavailable(format!(
                    "cannot reach the region of key \"{}\": {refusal}",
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
            for start in &covered {
                regions.remove(start);
            }
            regions.insert(region.span.start.clone(), region);
        }
    }
}

impl Keyed for Bytes {
    fn key(&self) -> &Bytes {
        self
    }

    fn size(&self) -> usize {
        self.len()
    }
}

impl Keyed for kvrpcpb::Mutation {
    fn key(&self) -> &Bytes {
        &self.key
    }

    fn size(&self) -> usize {
        self.key.len() + self.value.len()
    }
}
