//! An etcd that speaks the calls we make. All its members share one store.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use spanfeed_proto::etcdserverpb::kv_server::{Kv, KvServer};
use spanfeed_proto::etcdserverpb::lease_server::{Lease, LeaseServer};
use spanfeed_proto::etcdserverpb::watch_server::{Watch, WatchServer};
use spanfeed_proto::etcdserverpb::{self as pb, compare, operation, watch_request};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::ambient::now_ms;
use crate::net::{End, Service};

const MEMBERS: u16 = 3;

type Answer<T> = Result<Response<T>, Status>;
type Watcher = UnboundedSender<Result<pb::WatchResponse, Status>>;

#[derive(Clone)]
pub struct Etcd(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    keys: BTreeMap<Bytes, pb::KeyValue>,
    /// What each revision changed, from the first on.
    revisions: Vec<Vec<pb::Event>>,
    compacted: i64,
    /// The TTL of each in seconds, and its end.
    leases: BTreeMap<i64, (i64, u64)>,
    leases_granted: i64,
    /// They all watch the one prefix that is in use.
    watchers: Vec<Watcher>,
    leaderless_until_ms: Option<u64>,
}

impl Etcd {
    /// An empty etcd is at revision 1.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Store { revisions: vec![Vec::new()], ..Store::default() })))
    }

    pub fn addresses() -> Vec<String> {
        (1..=MEMBERS).map(|port| format!("{}:{port}", Service::Etcd.addr().ip())).collect()
    }

    pub fn admit(&self, connection: End) {
        let routes = Routes::new(KvServer::new(self.clone()))
            .add_service(WatchServer::new(self.clone()))
            .add_service(LeaseServer::new(self.clone()));
        tokio::spawn(async {
            let http = auto::Builder::new(TokioExecutor::new());
            let _ = http
                .serve_connection(TokioIo::new(connection), TowerToHyperService::new(routes))
                .await;
        });
    }

    pub fn tick(&self) {
        let (store, now) = (&mut *self.0.lock(), now_ms());
        // A new leader starts every lease afresh.
        if store.leaderless_until_ms.take_if(|until| *until <= now).is_some() {
            store.leases.values_mut().for_each(|(ttl, end)| *end = now + *ttl as u64 * 1000);
        }
        while store.leaderless_until_ms.is_none()
            && let Some((&id, _)) = store.leases.iter().find(|(_, (_, end))| *end <= now)
        {
            store.revoke(id);
        }
    }

    pub fn lose_leader(&self, until_ms: u64) {
        let mut store = self.0.lock();
        store.leaderless_until_ms = Some(until_ms);
        store.watchers.drain(..).for_each(|watcher| _ = watcher.send(Err(no_leader())));
    }

    pub fn compact(&self) {
        let mut store = self.0.lock();
        store.compacted = store.revision();
    }

    /// What the revision changed, if there is one yet.
    pub fn changes(&self, revision: i64) -> Option<Vec<pb::Event>> {
        self.0.lock().revisions.get(revision as usize - 1).cloned()
    }

    fn led(&self) -> Result<MappedMutexGuard<'_, Store>, Status> {
        let led = MutexGuard::try_map(self.0.lock(), |store| {
            store.leaderless_until_ms.is_none().then_some(store)
        });
        led.map_err(|_| no_leader())
    }

    async fn follow(
        self,
        mut requests: Streaming<pb::WatchRequest>,
        watcher: Watcher,
    ) -> Result<(), Status> {
        while let Some(request) = requests.message().await? {
            let mut store = self.led()?;
            let mut response = pb::WatchResponse::default();
            match request.request {
                Some(watch_request::Request::Start(start))
                    if start.start_revision < store.compacted =>
                {
                    (response.canceled, response.compact_revision) = (true, store.compacted);
                }
                Some(watch_request::Request::Start(start)) => {
                    response.events = store.revisions[start.start_revision as usize - 1..].concat();
                    store.watchers.push(watcher.clone());
                }
                _ => {}
            }
            let _ = watcher.send(Ok(response));
        }
        Ok(())
    }
}

impl Store {
    fn revision(&self) -> i64 {
        self.revisions.len() as i64
    }

    fn header(&self) -> Option<pb::Header> {
        Some(pb::Header { revision: self.revision() })
    }

    fn range(&self, key: &Bytes, end: &Bytes) -> Vec<pb::KeyValue> {
        let holds = |other: &Bytes| other == key || other < end;
        self.keys
            .range(key.clone()..)
            .take_while(|(key, _)| holds(key))
            .map(|it| it.1.clone())
            .collect()
    }

    /// Makes one revision, if there are any events.
    fn commit(&mut self, mut events: Vec<pb::Event>) {
        if events.is_empty() {
            return;
        }
        for event in &mut events {
            let pair = event.kv.as_mut().expect("an event has a key");
            pair.mod_revision = self.revision() + 1;
            let old = self.keys.remove(&pair.key);
            if !event.deleted {
                pair.create_revision = old.map_or(pair.mod_revision, |old| old.create_revision);
                self.keys.insert(pair.key.clone(), pair.clone());
            }
        }
        let response = pb::WatchResponse { events: events.clone(), ..Default::default() };
        self.watchers.retain(|watcher| watcher.send(Ok(response.clone())).is_ok());
        self.revisions.push(events);
    }

    fn revoke(&mut self, id: i64) -> bool {
        self.commit(self.keys.values().filter(|pair| pair.lease == id).map(deletion).collect());
        self.leases.remove(&id).is_some()
    }
}

#[tonic::async_trait]
impl Kv for Etcd {
    async fn range(&self, request: Request<pb::RangeRequest>) -> Answer<pb::RangeResponse> {
        let (store, request) = (self.led()?, request.into_inner());
        let kvs = store.range(&request.key, &request.range_end);
        Ok(Response::new(pb::RangeResponse { header: store.header(), kvs, more: false }))
    }

    async fn txn(&self, request: Request<pb::TxnRequest>) -> Answer<pb::TxnResponse> {
        let (mut store, request) = (self.led()?, request.into_inner());
        let succeeded = request.compare.iter().all(|compare| {
            let found = store.keys.get(&compare.key).map_or(0, |pair| pair.mod_revision);
            compare.revision == Some(compare::Revision::ModRevision(found))
        });
        let mut events = Vec::new();
        for write in request.success.into_iter().filter(|_| succeeded).flat_map(|it| it.request) {
            match write {
                operation::Request::Put(pb::Put { key, value, lease }) => {
                    if lease != 0 && !store.leases.contains_key(&lease) {
                        return Err(no_lease());
                    }
                    let pair = pb::KeyValue { key, value, lease, ..Default::default() };
                    events.push(pb::Event { deleted: false, kv: Some(pair) });
                }
                operation::Request::Delete(pb::Delete { key, range_end }) => {
                    events.extend(store.range(&key, &range_end).iter().map(deletion));
                }
            }
        }
        store.commit(events);
        Ok(Response::new(pb::TxnResponse { header: store.header(), succeeded }))
    }
}

#[tonic::async_trait]
impl Watch for Etcd {
    type WatchStream = BoxStream<'static, Result<pb::WatchResponse, Status>>;

    async fn watch(
        &self,
        requests: Request<Streaming<pb::WatchRequest>>,
    ) -> Answer<Self::WatchStream> {
        drop(self.led()?);
        let (watcher, responses) = unbounded_channel();
        tokio::spawn(self.clone().follow(requests.into_inner(), watcher));
        Ok(Response::new(UnboundedReceiverStream::new(responses).boxed()))
    }
}

#[tonic::async_trait]
impl Lease for Etcd {
    type LeaseKeepAliveStream = BoxStream<'static, Result<pb::LeaseKeepAliveResponse, Status>>;

    async fn lease_grant(
        &self,
        request: Request<pb::LeaseGrantRequest>,
    ) -> Answer<pb::LeaseGrantResponse> {
        let (mut store, ttl) = (self.led()?, request.get_ref().ttl);
        store.leases_granted += 1;
        let id = store.leases_granted;
        store.leases.insert(id, (ttl, now_ms() + ttl as u64 * 1000));
        Ok(Response::new(pb::LeaseGrantResponse { id, ttl }))
    }

    async fn lease_revoke(
        &self,
        request: Request<pb::LeaseRevokeRequest>,
    ) -> Answer<pb::LeaseRevokeResponse> {
        let revoked = self.led()?.revoke(request.get_ref().id);
        revoked.then(|| Response::new(pb::LeaseRevokeResponse {})).ok_or_else(no_lease)
    }

    async fn lease_keep_alive(
        &self,
        requests: Request<Streaming<pb::LeaseKeepAliveRequest>>,
    ) -> Answer<Self::LeaseKeepAliveStream> {
        let etcd = self.clone();
        let renew = move |request: Result<pb::LeaseKeepAliveRequest, Status>| {
            let ttl = etcd.led()?.leases.get_mut(&request?.id).map_or(0, |(ttl, end)| {
                *end = now_ms() + *ttl as u64 * 1000;
                *ttl
            });
            Ok(pb::LeaseKeepAliveResponse { ttl })
        };
        Ok(Response::new(requests.into_inner().map(renew).boxed()))
    }
}

fn deletion(pair: &pb::KeyValue) -> pb::Event {
    pb::Event {
        deleted: true,
        kv: Some(pb::KeyValue { key: pair.key.clone(), ..Default::default() }),
    }
}

fn no_leader() -> Status {
    Status::unavailable("etcdserver: no leader")
}

fn no_lease() -> Status {
    Status::not_found("etcdserver: requested lease not found")
}
