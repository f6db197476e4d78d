//! One keyspace of one cluster, and the way to its stores.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::{Error, Keyspace, Mode, Result, Span, Ts};
use spanfeed_proto::tikvpb::tikv_client::TikvClient;
use spanfeed_proto::{kvrpcpb, metapb};
use tonic::codec::CompressionEncoding;
use tonic::transport::Channel;

use crate::{Leader, Pd, Region, Server, StoreError, keys, region};

const DEFAULT_KEYSPACE: &str = "DEFAULT";
/// Also for a compressed response, once it is inflated.
const RESPONSE_BYTES_MAX: usize = 1 << 30;

/// Clones share connections and what they know of regions.
#[derive(Clone)]
pub struct Client {
    pd: Pd,
    keyspace: Keyspace,
    pub(crate) keyspace_name: Arc<str>,
    api_version: kvrpcpb::ApiVersion,
    /// The snapshot that transactional reads see. Without one, each takes the latest.
    pub(crate) read_ts: Option<Ts>,
    /// False on API V1 without `enable-ttl`, where asking for a TTL crashes the store.
    pub(crate) has_ttl: bool,
    stores: Arc<Mutex<HashMap<u64, CachedStore>>>,
    /// By start key.
    pub(crate) regions: Arc<Mutex<BTreeMap<Bytes, Region>>>,
    /// The same for [`Client::unprefixed`].
    unprefixed_regions: Arc<Mutex<BTreeMap<Bytes, Region>>>,
}

#[derive(Clone)]
pub struct Store {
    pub address: String,
    /// Major and minor.
    pub version: (u32, u32),
    pub(crate) channel: Channel,
    pub(crate) events: Channel,
}

struct CachedStore {
    store: Store,
    /// A call has failed since PD last confirmed the address and version.
    is_stale: bool,
}

/// The parts of a response that can refuse it, and the rest.
pub(crate) type Reply<T> = (Option<spanfeed_proto::errorpb::Error>, String, T);

impl Client {
    /// Finds out the cluster's API version, and on V2 looks up the keyspace.
    pub async fn open(pd: Pd, mode: Mode, keyspace_name: Option<&str>) -> Result<Self> {
        let name = keyspace_name.filter(|&name| name != DEFAULT_KEYSPACE);
        let probe = Self::new(pd.clone(), Keyspace::raw(0), name.unwrap_or(DEFAULT_KEYSPACE));
        // No PD call tells the API version, but a store refuses a request in the wrong one.
        let answer = probe.ttl(b"").await;
        let has_ttl = answer
            .as_ref()
            .err()
            .is_none_or(|error| error.to_string().to_lowercase().contains("storage: v1ttl"));
        let keyspace = match (answer, name) {
            // A TiDB that is bound to no keyspace writes its keys bare, whatever the API version.
            (Ok(_), None) if mode == Mode::Table => {
                return Ok(Self {
                    api_version: kvrpcpb::ApiVersion::V1,
                    has_ttl: false,
                    ..probe.in_keyspace(Keyspace::V1Txn)
                });
            }
            (Ok(_), None) => Keyspace::raw(0),
            (Ok(_), Some(name)) => Keyspace::raw(pd.keyspace_id(name).await?),
            (Err(error), _)
                if !error.to_string().contains("Api version in request does not match") =>
            {
                return Err(error);
            }
            (Err(_), None) => Keyspace::V1,
            (Err(_), Some(name)) => {
                return Err(Error::invalid(format!(
                    "the keyspace {name:?} does not exist: the cluster is not API V2, so it has none"
                )));
            }
        };
        if !mode.is_raw() && keyspace == Keyspace::V1 && has_ttl {
            return Err(Error::invalid(format!(
                "the cluster is API V1 with storage.enable-ttl, which holds only raw keys, so --mode {mode} \
                 cannot be used with it",
            )));
        }
        let api_version = match keyspace {
            Keyspace::V2(_) => kvrpcpb::ApiVersion::V2,
            _ => kvrpcpb::ApiVersion::V1,
        };
        let has_ttl = has_ttl && mode == Mode::Raw;
        Ok(Self { api_version, has_ttl, ..probe.in_keyspace(keyspace.in_mode(mode)) })
    }

    fn new(pd: Pd, keyspace: Keyspace, keyspace_name: &str) -> Self {
        Self {
            pd,
            keyspace,
            keyspace_name: keyspace_name.into(),
            api_version: kvrpcpb::ApiVersion::V2,
            read_ts: None,
            has_ttl: true,
            stores: Arc::default(),
            regions: Arc::default(),
            unprefixed_regions: Arc::default(),
        }
    }

    pub(crate) fn in_keyspace(&self, keyspace: Keyspace) -> Self {
        Self { keyspace, regions: Arc::default(), ..self.clone() }
    }

    /// The whole cluster, with each key's prefix left on it. A region's locks, and a transaction's
    /// keys, can lie in any keyspace.
    pub(crate) fn unprefixed(&self) -> Self {
        Self { keyspace: Keyspace::V1Txn, regions: self.unprefixed_regions.clone(), ..self.clone() }
    }

    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    pub fn keyspace(&self) -> Keyspace {
        self.keyspace
    }

    /// Whether its raw keys can have a TTL.
    pub fn has_ttl(&self) -> bool {
        self.has_ttl
    }

    /// Up to `limit` adjacent regions, the first holding the start of `span`. None at all means
    /// that PD has a hole there for now.
    pub async fn locate(&self, span: &Span, limit: u16) -> Result<Vec<Region>> {
        let (start, end) = keys::encoded_bounds(self.keyspace, span);
        let listed = self.pd.scan_regions(start, end, limit.into()).await?;
        Ok(region::gapless(self.keyspace, span, listed))
    }

    pub async fn store(&self, id: u64) -> Result<Store> {
        let earlier = match self.stores().get(&id) {
            Some(cached) if !cached.is_stale => return Ok(cached.store.clone()),
            cached => cached.map(|cached| cached.store.clone()),
        };
        let meta = self.pd.store(id).await?;
        let connect = |server| self.pd.connector().channel(&meta.address, server);
        let (channel, events) = match earlier {
            Some(earlier) if earlier.address == meta.address => (earlier.channel, earlier.events),
            _ => (connect(Server::Store)?, connect(Server::Events)?),
        };
        let version = parse_version(&meta.version);
        let store = Store { version, address: meta.address, channel, events };
        self.stores().insert(id, CachedStore { store: store.clone(), is_stale: false });
        Ok(store)
    }

    /// Makes the next use of a store ask PD first: it may have moved, or been upgraded.
    pub fn invalidate_store(&self, id: u64) {
        if let Some(cached) = self.stores().get_mut(&id) {
            cached.is_stale = true;
        }
    }

    /// Makes one call to a region's leader, which has `timeout` to start on it. We wait a little
    /// longer than that, so that a store that is merely slow refuses before we give up.
    pub(crate) async fn call<T, F>(
        &self,
        region: &Region,
        timeout: Duration,
        send: impl FnOnce(Store, kvrpcpb::Context) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<Reply<T>, tonic::Status>>,
    {
        let leader = region
            .leader
            .ok_or_else(|| StoreError::StaleRegion("the region has no leader".into()))?;
        let store = self
            .store(leader.store_id)
            .await
            .map_err(|error| StoreError::StaleRegion(error.to_string()))?;
        let call = send(store, self.context(region, leader, timeout));
        let refusal = match tokio::time::timeout(timeout + timeout / 2, call).await {
            Ok(Ok((None, message, value))) if message.is_empty() => return Ok(value),
            Ok(Ok((None, message, _))) => return Err(StoreError::from_message(message)),
            Ok(Ok((Some(error), ..))) if error.store_not_match.is_none() => {
                return Err(StoreError::from_region_error(error));
            }
            Ok(Ok((Some(error), ..))) => StoreError::from_region_error(error),
            Ok(Err(status)) => StoreError::from_status(&status),
            Err(_) => StoreError::Undetermined("no answer in time".into()),
        };
        self.invalidate_store(leader.store_id);
        Err(refusal)
    }

    fn context(&self, region: &Region, leader: Leader, timeout: Duration) -> kvrpcpb::Context {
        kvrpcpb::Context {
            region_id: region.id,
            region_epoch: Some(region.epoch),
            peer: Some(metapb::Peer {
                id: leader.peer_id,
                store_id: leader.store_id,
                ..Default::default()
            }),
            max_execution_duration_ms: timeout.as_millis() as u64,
            api_version: self.api_version.into(),
            keyspace_id: self.keyspace.id(),
            // Otherwise a store of another cluster that took over the address would accept writes.
            cluster_id: self.pd.cluster_id(),
            ..Default::default()
        }
    }

    fn stores(&self) -> std::sync::MutexGuard<'_, HashMap<u64, CachedStore>> {
        self.stores.lock().expect("no panic under this lock")
    }
}

impl Store {
    pub(crate) fn client(self) -> TikvClient<Channel> {
        TikvClient::new(self.channel)
            .accept_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Deflate)
            .max_decoding_message_size(RESPONSE_BYTES_MAX)
    }
}

/// What cannot be read counts as the oldest version, whose features every store has.
pub(crate) fn parse_version(text: &str) -> (u32, u32) {
    let mut numbers = text.trim_start_matches('v').split('.').map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
