//! The placement driver: finding its leader, and calling it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use spanfeed_core::{Backoff, Clock, Error, Result, Ts, causes};
use spanfeed_proto::keyspacepb::keyspace_client::KeyspaceClient;
use spanfeed_proto::pdpb::pd_client::PdClient;
use spanfeed_proto::{keyspacepb, metapb, pdpb};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::connect::{Connector, Server};
use crate::http::get_json;
use crate::store_error::describe;

/// A member that is silent for this long is given up for another.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to try at the start, when a wrong address is likelier than an outage.
const CONNECT_RETRY_TIMEOUT: Duration = Duration::from_secs(4);
/// Long enough for an election.
const CALL_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::from_millis(20, 500);
const RESPONSE_BYTES_MAX: usize = 256 << 20;

/// A connection to whichever PD member leads. Calls ride out an election; clones share state.
#[derive(Clone)]
pub struct Pd(Arc<Shared>);

struct Shared {
    connector: Arc<dyn Connector>,
    cluster_id: u64,
    /// The addresses that the user gave. They stay in use whatever the members say.
    seeds: Vec<String>,
    members: Mutex<Members>,
    clock: OnceCell<Clock>,
}

#[derive(Default)]
struct Members {
    addresses: Vec<String>,
    leader: Option<(String, Channel)>,
}

/// The lowest service safepoint in the cluster, which is what PD answers to any update.
#[derive(Debug)]
pub struct MinServiceSafePoint {
    pub service_id: String,
    pub safe_point: Ts,
}

/// What one member said.
struct Membership {
    cluster_id: u64,
    addresses: Vec<String>,
    leader: Option<String>,
}

/// Makes one unary call through [`Pd::call`], filling in the request's header.
macro_rules! unary {
    ($pd:expr, $client:ident.$method:ident, $request:expr) => {
        $pd.call(|channel, header| {
            let mut request = $request;
            request.header = Some(header);
            async move {
                let mut client =
                    $client::new(channel).max_decoding_message_size(RESPONSE_BYTES_MAX);
                let mut response = client.$method(request).await?.into_inner();
                Ok((response.header.take(), response))
            }
        })
    };
}

impl Pd {
    /// `addresses` are `host:port`, with or without a scheme.
    pub async fn connect(addresses: &[String], connector: Arc<dyn Connector>) -> Result<Self> {
        let seeds: Vec<_> = addresses
            .iter()
            .map(|address| check_address(address, connector.tls().is_some()))
            .collect::<Result<_>>()?;
        let membership =
            retry(CONNECT_RETRY_TIMEOUT, || get_members(&*connector, &seeds, None)).await?;
        let members = Mutex::new(Members { addresses: membership.addresses, leader: None });
        let cluster_id = membership.cluster_id;
        let clock = OnceCell::new();
        Ok(Self(Arc::new(Shared { connector, cluster_id, seeds, members, clock })))
    }

    pub fn cluster_id(&self) -> u64 {
        self.0.cluster_id
    }

    pub fn connector(&self) -> &Arc<dyn Connector> {
        &self.0.connector
    }

    /// Every member as last heard, and the addresses that the user gave.
    pub fn addresses(&self) -> Vec<String> {
        let mut addresses = [&self.members().addresses[..], &self.0.seeds[..]].concat();
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// This cluster's clock, which is set every second for as long as any clone of `self` lives.
    pub async fn clock(&self) -> Result<Clock> {
        let start = || async {
            let clock = Clock::new(self.now().await?);
            let shared = Arc::downgrade(&self.0);
            let ticking = clock.clone();
            tokio::spawn(async move {
                loop {
                    sleep(CLOCK_INTERVAL).await;
                    let Some(pd) = shared.upgrade().map(Self) else { return };
                    if let Ok(now) = pd.now().await {
                        ticking.set(now);
                    }
                }
            });
            Ok(clock)
        };
        self.0.clock.get_or_try_init(start).await.cloned()
    }

    pub async fn now(&self) -> Result<Ts> {
        self.call(|channel, header| async move {
            let request = pdpb::TsoRequest { header: Some(header), count: 1, ..Default::default() };
            let mut stream = PdClient::new(channel).tso(tokio_stream::once(request)).await?;
            let response = stream.get_mut().message().await?.unwrap_or_default();
            let stamp = response.timestamp.filter(|stamp| stamp.physical > 0 && stamp.logical >= 0);
            let stamp = stamp.ok_or_else(|| Status::unavailable("no timestamp in the reply"))?;
            Ok((response.header, Ts::from_parts(stamp.physical as u64, stamp.logical as u64)))
        })
        .await
    }

    /// Waits until PD's clock has passed `ts`. A snapshot ahead of it could still change.
    pub async fn wait_until(&self, ts: Ts) -> Result<()> {
        loop {
            match self.now().await? {
                now if now >= ts => return Ok(()),
                now => tokio::time::sleep(ts.since(now).min(Duration::from_secs(1))).await,
            }
        }
    }

    pub async fn gc_safe_point(&self) -> Result<Ts> {
        let call =
            unary!(self, PdClient.get_gc_safe_point, pdpb::GetGcSafePointRequest { header: None });
        Ok(Ts(call.await?.safe_point))
    }

    /// Asks that nothing above `safe_point` be collected for `ttl`; a zero `ttl` withdraws that.
    /// PD ignores, without an error, a value below the minimum that it returns.
    pub async fn set_service_safe_point(
        &self,
        id: &str,
        safe_point: Ts,
        ttl: Duration,
    ) -> Result<MinServiceSafePoint> {
        let request = pdpb::UpdateServiceGcSafePointRequest {
            header: None,
            service_id: Bytes::copy_from_slice(id.as_bytes()),
            ttl: i64::try_from(ttl.as_secs()).unwrap_or(i64::MAX),
            safe_point: safe_point.0,
        };
        let response = unary!(self, PdClient.update_service_gc_safe_point, request.clone()).await?;
        let service_id = String::from_utf8_lossy(&response.service_id).into_owned();
        Ok(MinServiceSafePoint { service_id, safe_point: Ts(response.min_safe_point) })
    }

    /// The service safepoints that have not expired, with their ids. Only PD's HTTP API lists them.
    pub async fn service_safe_points(&self) -> Result<Vec<(String, Ts)>> {
        #[derive(serde::Deserialize)]
        struct Listing {
            service_gc_safe_points: Option<Vec<ServiceSafePoint>>,
        }
        #[derive(serde::Deserialize)]
        struct ServiceSafePoint {
            service_id: String,
            expired_at: i64,
            safe_point: Ts,
        }
        let now = self.now().await?.unix_secs() as i64;
        let tls = self.connector().tls();
        let listing: Listing = retry(CALL_RETRY_TIMEOUT, || async {
            let (address, _) = self.leader().await?;
            let listing =
                get_json::<Listing>(tls, &address, "/pd/api/v1/gc/safepoint", CALL_TIMEOUT);
            listing.await.map_err(|error| self.forget_leader(&address, &causes(&error)))
        })
        .await?;
        let entries = listing.service_gc_safe_points.unwrap_or_default().into_iter();
        let live = entries.filter(|entry| entry.expired_at >= now);
        Ok(live.map(|entry| (entry.service_id, entry.safe_point)).collect())
    }

    pub async fn keyspace_id(&self, name: &str) -> Result<u32> {
        match self.keyspace(name).await? {
            None => Err(Error::invalid(format!("the keyspace {name:?} does not exist"))),
            Some(keyspace) if keyspace.state == keyspacepb::KeyspaceState::Enabled as i32 => {
                Ok(keyspace.id)
            }
            Some(_) => Err(Error::invalid(format!("the keyspace {name:?} is not enabled"))),
        }
    }

    pub(crate) async fn keyspace(&self, name: &str) -> Result<Option<keyspacepb::KeyspaceMeta>> {
        let request = keyspacepb::LoadKeyspaceRequest { header: None, name: name.to_owned() };
        Ok(unary!(self, KeyspaceClient.load_keyspace, request.clone()).await?.keyspace)
    }

    /// Regions from the one at `start_key` on. They need not be adjacent, nor current.
    pub(crate) async fn scan_regions(
        &self,
        start_key: Bytes,
        end_key: Bytes,
        limit: i32,
    ) -> Result<Vec<pdpb::Region>> {
        let request = pdpb::ScanRegionsRequest { header: None, start_key, end_key, limit };
        Ok(unary!(self, PdClient.scan_regions, request.clone()).await?.regions)
    }

    pub(crate) async fn region(&self, region_id: u64) -> Result<Option<metapb::Region>> {
        let request = pdpb::GetRegionByIdRequest { header: None, region_id };
        Ok(unary!(self, PdClient.get_region_by_id, request).await?.region)
    }

    pub(crate) async fn store(&self, store_id: u64) -> Result<metapb::Store> {
        let request = pdpb::GetStoreRequest { header: None, store_id };
        let store = unary!(self, PdClient.get_store, request).await?.store;
        store
            .filter(|store| store.state() != metapb::StoreState::Tombstone)
            .ok_or_else(|| Error::unavailable(format!("store {store_id} has left the cluster")))
    }

    /// Those that have not left the cluster.
    pub(crate) async fn stores(&self) -> Result<Vec<metapb::Store>> {
        let request = pdpb::GetAllStoresRequest { header: None, exclude_tombstone_stores: true };
        Ok(unary!(self, PdClient.get_all_stores, request).await?.stores)
    }

    /// Calls the leader until it answers. An error can come as the status or in the header.
    async fn call<T, F>(&self, send: impl Fn(Channel, pdpb::RequestHeader) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Option<pdpb::ResponseHeader>, T), Status>>,
    {
        let header = pdpb::RequestHeader { cluster_id: self.cluster_id(), sender_id: 0 };
        retry(CALL_RETRY_TIMEOUT, || async {
            let (address, channel) = self.leader().await?;
            let (header, response) = match timeout(CALL_TIMEOUT, send(channel, header)).await {
                Ok(Ok(answer)) => answer,
                Ok(Err(status)) if is_permanent(&status) => {
                    return Err(Error::invalid(format!("PD at {address}: {}", describe(&status))));
                }
                Ok(Err(status)) => return Err(self.forget_leader(&address, &describe(&status))),
                Err(_) => return Err(self.forget_leader(&address, "no answer in time")),
            };
            match header.and_then(|header| header.error) {
                Some(error) if !means_absent(&error) => {
                    Err(Error::unavailable(format!("PD at {address}: {}", error.message)))
                }
                _ => Ok(response),
            }
        })
        .await
    }

    async fn leader(&self) -> Result<(String, Channel)> {
        if let Some(leader) = self.members().leader.clone() {
            return Ok(leader);
        }
        let membership =
            get_members(&*self.0.connector, &self.addresses(), Some(self.cluster_id())).await?;
        let address = membership.leader.ok_or_else(|| Error::unavailable("PD has no leader"))?;
        let leader = (address.clone(), self.connector().channel(&address, Server::Pd)?);
        *self.members() = Members { addresses: membership.addresses, leader: Some(leader.clone()) };
        Ok(leader)
    }

    fn forget_leader(&self, address: &str, why: &str) -> Error {
        self.members().leader.take_if(|(leader, _)| leader == address);
        Error::unavailable(format!("PD at {address}: {why}"))
    }

    fn members(&self) -> std::sync::MutexGuard<'_, Members> {
        self.0.members.lock().expect("no panic under this lock")
    }
}

fn is_permanent(status: &Status) -> bool {
    status.code() == Code::Unimplemented || status.message().contains("mismatch cluster id")
}

/// Whether a header's error only says that the thing asked for is not there.
fn means_absent(error: &pdpb::Error) -> bool {
    error.r#type == pdpb::ErrorType::Ok as i32
        || error.r#type == pdpb::ErrorType::EntryNotFound as i32
        || error.message.contains("invalid store ID")
}

/// Repeats `attempt` while it is unavailable, for up to `retry_timeout`.
async fn retry<T, F: Future<Output = Result<T>>>(
    retry_timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let log = |error: &Error| tracing::debug!(%error, "retrying a call to PD");
    // Boxed, or the futures of callers nest deeper than the compiler will follow.
    Box::pin(spanfeed_core::retry(BACKOFF, retry_timeout, attempt, log)).await
}

/// Asks every address at once, and prefers the first answer that names a leader.
async fn get_members(
    connector: &dyn Connector,
    addresses: &[String],
    cluster_id: Option<u64>,
) -> Result<Membership> {
    let mut answers = FuturesUnordered::new();
    for address in addresses {
        let mut client = PdClient::new(connector.channel(address, Server::Pd)?);
        let request = pdpb::GetMembersRequest { header: Some(Default::default()) };
        answers.push(
            async move { (address, timeout(CALL_TIMEOUT, client.get_members(request)).await) },
        );
    }
    let mut leaderless = None;
    let mut failures = Vec::new();
    while let Some((address, answer)) = answers.next().await {
        let answer = answer.map(|answer| answer.map(|reply| Membership::new(reply.into_inner())));
        let why = match answer {
            Ok(Ok(membership)) if membership.cluster_id == 0 => "it has not started".to_owned(),
            Ok(Ok(membership)) if cluster_id.is_some_and(|id| id != membership.cluster_id) => {
                format!("it now belongs to another cluster, {}", membership.cluster_id)
            }
            Ok(Ok(membership)) if membership.leader.is_some() => return Ok(membership),
            Ok(Ok(membership)) => {
                leaderless = Some(membership);
                continue;
            }
            Ok(Err(status)) => describe(&status),
            Err(_) => "no answer in time".to_owned(),
        };
        failures.push(format!("{address} ({why})"));
    }
    leaderless.ok_or_else(|| {
        let tls = if connector.tls().is_some() {
            "the certificates, and that it uses TLS"
        } else {
            "whether it needs TLS"
        };
        Error::unavailable(format!(
            "cannot reach PD at {}; check the address and {tls}",
            failures.join(", ")
        ))
    })
}

impl Membership {
    fn new(response: pdpb::GetMembersResponse) -> Self {
        let address =
            |member: &pdpb::Member| Some(without_scheme(member.client_urls.first()?).to_owned());
        Self {
            cluster_id: response.header.map_or(0, |header| header.cluster_id),
            addresses: response.members.iter().filter_map(address).collect(),
            leader: response.leader.as_ref().and_then(address),
        }
    }
}

fn without_scheme(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, address)| address).trim_end_matches('/')
}

/// `host:port`, from that or from a URL whose scheme agrees with `tls`.
pub fn check_address(text: &str, tls: bool) -> Result<String> {
    let text = text.trim();
    let text = if text.contains("://") { text.to_owned() } else { format!("pd://{text}") };
    let refuse = |why: &str| Error::invalid(format!("invalid PD address: {why}"));
    let uri: spanfeed_core::Uri = text.parse().map_err(|_| refuse("expected host:port"))?;
    match (uri.scheme(), uri.addresses()) {
        ("https", _) if !tls => Err(refuse("https needs a CA certificate")),
        ("http", _) if tls => Err(refuse("http cannot be used with a CA certificate; use https")),
        ("pd" | "http" | "https", Ok([address])) if uri.path().is_empty() => Ok(address.clone()),
        _ => {
            Err(refuse(&format!("expected host:port, not {:?}", without_scheme(&uri.to_string()))))
        }
    }
}
