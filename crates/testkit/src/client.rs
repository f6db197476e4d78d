//! A plain RawKV client that retries until the deadline. Keys are user keys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb::{self, ApiVersion, Context, KvPair};
use spanfeed_proto::metapb::{Peer, Region};
use spanfeed_proto::tikvpb::tikv_client::TikvClient;
use tonic::Status;
use tonic::codec::CompressionEncoding;
use tonic::transport::Channel;

use crate::{Api, DEADLINE, Pd};

const TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const REQUEST_BYTES_MAX: usize = 512 * 1024;
const PAGE: u32 = 1024;

/// One pair to write. A TTL of 0 seconds never expires.
#[derive(Clone, Debug)]
pub struct Put {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub ttl: u64,
}

/// How a write came to be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ack {
    Clean,
    /// An earlier attempt went unanswered, and may yet land on top of a later write.
    Repeated,
}

#[derive(Clone)]
pub struct Client {
    pub(crate) pd: Pd,
    api: Api,
    /// Region bounds are in the memcomparable form.
    encoded: bool,
    /// Empty before API V2.
    prefix: Vec<u8>,
    routes: Arc<Mutex<Vec<Route>>>,
}

#[derive(Clone)]
struct Route {
    region: Region,
    leader: Peer,
    addr: String,
}

impl Put {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self { key: key.as_ref().to_vec(), value: value.as_ref().to_vec(), ttl: 0 }
    }
}

impl Client {
    pub fn new(pd: Pd, api: Api, keyspace_id: u32) -> Self {
        let [_, high, middle, low] = keyspace_id.to_be_bytes();
        let prefix = if api == Api::V2 { vec![b'r', high, middle, low] } else { Vec::new() };
        Self { pd, api, encoded: api == Api::V2, prefix, routes: Arc::default() }
    }

    /// Only for finding the regions of transactional keys.
    pub(crate) fn transactional(pd: Pd, api: Api, keyspace_id: u32) -> Self {
        let mut client = Self { encoded: true, ..Self::new(pd, api, keyspace_id) };
        client.prefix.first_mut().into_iter().for_each(|mode| *mode = b'x');
        client
    }

    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Ack {
        self.put_all([Put::new(key, value)]).await
    }

    pub async fn put_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: u64,
    ) -> Ack {
        self.put_all([Put { ttl, ..Put::new(key, value) }]).await
    }

    /// Writes in order. Neighbours in one region share a request, and so a timestamp.
    pub async fn put_all(&self, puts: impl IntoIterator<Item = Put>) -> Ack {
        let mut puts = VecDeque::from_iter(puts);
        let mut worst = Ack::Clean;
        while let Some(first) = puts.front() {
            let (count, ack) = self
                .call(&first.key, |mut store, context, region| {
                    let mut request = kvrpcpb::RawBatchPutRequest { context, ..Default::default() };
                    let mut bytes = 0;
                    for put in
                        puts.iter().take_while(|put| holds(region, &self.region_key(&put.key)))
                    {
                        let key = self.full(&put.key).into();
                        let value = put.value.clone().into();
                        request.pairs.push(KvPair { error: None, key, value });
                        request.ttls.push(put.ttl);
                        bytes += put.key.len() + put.value.len();
                        if bytes > REQUEST_BYTES_MAX {
                            break;
                        }
                    }
                    async move {
                        let count = request.pairs.len();
                        let answer = store.raw_batch_put(request).await?.into_inner();
                        Ok((answer.region_error, answer.error, count))
                    }
                })
                .await;
            puts.drain(..count);
            worst = worst.max(ack);
        }
        worst
    }

    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Ack {
        self.delete_all(&[key.as_ref()]).await
    }

    /// Neighbours in one region share a request, however many they are.
    pub async fn delete_all(&self, mut keys: &[impl AsRef<[u8]>]) -> Ack {
        let mut worst = Ack::Clean;
        while let Some(first) = keys.first() {
            let delete = |mut store: TikvClient<Channel>, context, region: &Region| {
                let held =
                    keys.iter().take_while(|key| holds(region, &self.region_key(key.as_ref())));
                let keys = Vec::from_iter(held.map(|key| self.full(key.as_ref()).into()));
                async move {
                    let count = keys.len();
                    let request =
                        kvrpcpb::RawBatchDeleteRequest { context, keys, ..Default::default() };
                    let answer = store.raw_batch_delete(request).await?.into_inner();
                    Ok((answer.region_error, answer.error, count))
                }
            };
            let (count, ack) = self.call(first.as_ref(), delete).await;
            keys = &keys[count..];
            worst = worst.max(ack);
        }
        worst
    }

    pub async fn get(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let key = key.as_ref();
        let get = |mut store: TikvClient<Channel>, context, _: &Region| async move {
            let keys = vec![self.full(key).into()];
            let request = kvrpcpb::RawBatchGetRequest { context, keys, ..Default::default() };
            let answer = store.raw_batch_get(request).await?.into_inner();
            let value = answer.pairs.first().map(|pair| pair.value.to_vec());
            Ok((answer.region_error, pair_error(&answer.pairs), value))
        };
        self.call(key, get).await.0
    }

    /// The seconds that a key has left: 0 if it never expires, and `None` if it has expired.
    pub async fn ttl(&self, key: impl AsRef<[u8]>) -> Option<u64> {
        if self.api == Api::V1 {
            return Some(0);
        }
        let key = key.as_ref();
        let ttl = |mut store: TikvClient<Channel>, context, _: &Region| async move {
            let request = kvrpcpb::RawGetKeyTtlRequest {
                context,
                key: self.full(key).into(),
                ..Default::default()
            };
            let answer = store.raw_get_key_ttl(request).await?.into_inner();
            Ok((answer.region_error, answer.error, (!answer.not_found).then_some(answer.ttl)))
        };
        self.call(key, ttl).await.0
    }

    /// Every live pair.
    pub async fn scan(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let mut end = self.prefix.clone();
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        let mut pairs = BTreeMap::new();
        let mut cursor = Some(Vec::new());
        while let Some(from) = cursor {
            let scan = |mut store: TikvClient<Channel>, context, region: &Region| {
                let start_key = self.full(&from).into();
                let end_key = end.clone().into();
                let request = kvrpcpb::RawScanRequest {
                    context,
                    start_key,
                    end_key,
                    limit: PAGE,
                    ..Default::default()
                };
                let next_region = self.user_key(&region.end_key);
                async move {
                    let answer = store.raw_scan(request).await?.into_inner();
                    Ok((answer.region_error, pair_error(&answer.kvs), (answer.kvs, next_region)))
                }
            };
            let ((page, next_region), _) = self.call(&from, scan).await;
            let user = |pair: &KvPair| pair.key[self.prefix.len()..].to_vec();
            cursor = page
                .get(PAGE as usize - 1)
                .map(|last| [user(last), vec![0]].concat())
                .or(next_region);
            pairs.extend(page.iter().map(|pair| (user(pair), pair.value.to_vec())));
        }
        pairs
    }

    /// A key in the form of PD's region bounds.
    pub fn region_key(&self, key: &[u8]) -> Vec<u8> {
        if self.encoded { encode(&self.full(key)) } else { key.to_vec() }
    }

    /// The user key at a region's end, unless the keyspace ends first.
    fn user_key(&self, bound: &[u8]) -> Option<Vec<u8>> {
        let plain = if self.encoded { decode(bound) } else { bound.to_vec() };
        plain.strip_prefix(&*self.prefix).filter(|_| !bound.is_empty()).map(<[u8]>::to_vec)
    }

    pub(crate) fn full(&self, key: &[u8]) -> Vec<u8> {
        [&self.prefix, key].concat()
    }

    /// Calls the leader of a key's region. `call` answers with the region error, the other error and the result.
    async fn call<T, F>(
        &self,
        key: &[u8],
        call: impl Fn(TikvClient<Channel>, Option<Context>, &Region) -> F,
    ) -> (T, Ack)
    where
        F: Future<Output = Result<(Option<errorpb::Error>, String, T), Status>>,
    {
        self.call_at(self.region_key(key), call).await
    }

    /// The same for a key in the form of region bounds.
    pub(crate) async fn call_at<T, F>(
        &self,
        key: Vec<u8>,
        call: impl Fn(TikvClient<Channel>, Option<Context>, &Region) -> F,
    ) -> (T, Ack)
    where
        F: Future<Output = Result<(Option<errorpb::Error>, String, T), Status>>,
    {
        let start = Instant::now();
        let mut ack = Ack::Clean;
        loop {
            let Route { region, leader, addr } = self.route(&key).await;
            let context = Context {
                region_id: region.id,
                region_epoch: region.region_epoch,
                peer: Some(leader),
                api_version: if self.api == Api::V2 { ApiVersion::V2 } else { ApiVersion::V1 }
                    .into(),
                ..Default::default()
            };
            let store = TikvClient::new(self.pd.channel(&addr))
                .accept_compressed(CompressionEncoding::Gzip)
                .accept_compressed(CompressionEncoding::Deflate)
                .max_decoding_message_size(usize::MAX);
            let (failure, refused) =
                match tokio::time::timeout(TIMEOUT, call(store, Some(context), &region)).await {
                    Ok(Ok((None, error, value))) if error.is_empty() => return (value, ack),
                    Ok(Ok((None, error, _))) => (error, true),
                    Ok(Ok((Some(error), ..))) => {
                        (format!("{error:?}"), error.undetermined_result.is_none())
                    }
                    Ok(Err(status)) => (status.to_string(), false),
                    Err(elapsed) => (elapsed.to_string(), false),
                };
            assert!(start.elapsed() < DEADLINE, "the store at {addr} keeps failing: {failure}");
            if !refused {
                ack = Ack::Repeated;
                self.pd.disconnect(&addr);
            }
            self.routes.lock().unwrap().retain(|route| !holds(&route.region, &key));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn route(&self, key: &[u8]) -> Route {
        if let Some(route) =
            self.routes.lock().unwrap().iter().find(|route| holds(&route.region, key))
        {
            return route.clone();
        }
        let (region, leader) = self.pd.region(key).await;
        let addr = self
            .pd
            .stores()
            .await
            .into_iter()
            .find(|store| store.id == leader.store_id)
            .unwrap()
            .address;
        let route = Route { region, leader, addr };
        self.routes.lock().unwrap().push(route.clone());
        route
    }
}

/// The memcomparable form.
pub(crate) fn encode(key: &[u8]) -> Vec<u8> {
    let (full, rest) = key.as_chunks::<8>();
    let mut encoded: Vec<u8> =
        full.iter().flat_map(|group| group.iter().copied().chain([0xff])).collect();
    encoded.extend(rest);
    encoded.resize(encoded.len() + 8 - rest.len(), 0);
    encoded.push(0xf7 + rest.len() as u8);
    encoded
}

pub(crate) fn decode(encoded: &[u8]) -> Vec<u8> {
    let groups = encoded.as_chunks::<9>().0.iter();
    groups.flat_map(|group| &group[..usize::from(group[8] - 0xf7)]).copied().collect()
}

pub(crate) fn holds(region: &Region, key: &[u8]) -> bool {
    *region.start_key <= *key && (region.end_key.is_empty() || *key < *region.end_key)
}

fn pair_error(pairs: &[KvPair]) -> String {
    pairs
        .iter()
        .find_map(|pair| pair.error.as_ref())
        .map(|error| format!("{error:?}"))
        .unwrap_or_default()
}
