//! An etcd that speaks the calls we make, for the demo and the deterministic simulation.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::MethodRouter;
use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use prost::Message;
use spanfeed_proto::etcdserverpb::{self as pb, compare, operation, watch_request};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::{Request, Status, Streaming};

use crate::net::{Door, Port};
use crate::rpc;

const EXPIRY_CHECK: Duration = Duration::from_millis(100);
/// Older ones are compacted.
const REVISIONS_MAX: usize = 10_000;

/// Dropping it closes its socket.
pub struct Etcd {
    pub addr: SocketAddr,
    store: Shared,
    door: Door,
    _tasks: JoinSet<()>,
}

type Shared = Arc<Mutex<Store>>;
type Answer<T> = Result<T, Status>;
type Watcher = UnboundedSender<Answer<pb::WatchResponse>>;

#[derive(Default)]
struct Store {
    revision: i64,
    keys: BTreeMap<Bytes, pb::KeyValue>,
    /// What each revision changed.
    history: BTreeMap<i64, Vec<pb::Event>>,
    compacted: i64,
    /// The TTL of each in seconds, and when it was renewed.
    leases: BTreeMap<i64, (i64, Instant)>,
    last_lease: i64,
    watchers: Vec<(pb::StartWatch, Watcher)>,
    leaderless_until: Option<Instant>,
}

impl Etcd {
    /// Serves on a free loopback port, on the current Tokio runtime.
    pub fn start() -> io::Result<Self> {
        Port::open((Ipv4Addr::LOCALHOST, 0).into()).map(Self::serve)
    }

    /// It is reached only through [`Self::admit`].
    pub fn without_socket(addr: SocketAddr) -> Self {
        Self::serve(Port::without_socket(addr))
    }

    pub fn admit(&self, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> bool {
        self.door.admit(connection)
    }

    pub fn lose_leader(&self, length: Duration) {
        let mut store = self.store.lock();
        store.leaderless_until = Some(Instant::now() + length);
        store.watchers.drain(..).for_each(|(_, to)| _ = to.unbounded_send(Err(no_leader())));
    }

    /// Watches can no longer start in the past.
    pub fn compact(&self) {
        let mut store = self.store.lock();
        store.compacted = store.revision;
    }

    /// The next revision after this one, and what it changed.
    pub fn changes_after(&self, revision: i64) -> Option<(i64, Vec<pb::Event>)> {
        let store = self.store.lock();
        store.history.range(revision + 1..).next().map(|(next, events)| (*next, events.clone()))
    }

    fn serve(port: Port) -> Self {
        let store = Arc::new(Mutex::new(Store { revision: 1, ..Store::default() }));
        let routes = Router::new()
            .route("/etcdserverpb.KV/Range", unary(&store, Store::range))
            .route("/etcdserverpb.KV/Txn", unary(&store, Store::txn))
            .route("/etcdserverpb.Lease/LeaseGrant", unary(&store, Store::grant))
            .route("/etcdserverpb.Lease/LeaseRevoke", unary(&store, Store::revoke))
            .route("/etcdserverpb.Lease/LeaseKeepAlive", keep_alive(store.clone()))
            .route("/etcdserverpb.Watch/Watch", watch(store.clone()));
        let door = port.door(routes, None);
        let mut tasks = JoinSet::new();
        let timed = store.clone();
        tasks.spawn(port.serve(door.clone()));
        tasks.spawn(async move {
            loop {
                sleep(EXPIRY_CHECK).await;
                timed.lock().expire(Instant::now());
            }
        });
        Self { addr: door.addr, store, door, _tasks: tasks }
    }
}

impl Store {
    fn range(&mut self, request: pb::RangeRequest) -> Answer<pb::RangeResponse> {
        let kvs = self.within(&request.key, &request.range_end).cloned().collect();
        Ok(pb::RangeResponse { header: self.header(), kvs, more: false })
    }

    fn txn(&mut self, request: pb::TxnRequest) -> Answer<pb::TxnResponse> {
        let succeeded = request.compare.iter().all(|compare| {
            let found = self.keys.get(&compare.key).map_or(0, |pair| pair.mod_revision);
            compare.revision == Some(compare::Revision::ModRevision(found))
        });
        let mut events = Vec::new();
        let operations = if succeeded { request.success } else { Vec::new() };
        for write in operations.into_iter().filter_map(|it| it.request) {
            match write {
                operation::Request::Put(pb::Put { key, value, lease }) => {
                    if lease != 0 && !self.leases.contains_key(&lease) {
                        return Err(no_lease());
                    }
                    let pair = pb::KeyValue { key, value, lease, ..Default::default() };
                    events.push(pb::Event { deleted: false, kv: Some(pair) });
                }
                operation::Request::Delete(pb::Delete { key, range_end }) => {
                    events.extend(self.within(&key, &range_end).map(deletion));
                }
            }
        }
        self.commit(events);
        Ok(pb::TxnResponse { header: self.header(), succeeded })
    }

    fn grant(&mut self, request: pb::LeaseGrantRequest) -> Answer<pb::LeaseGrantResponse> {
        self.last_lease += 1;
        self.leases.insert(self.last_lease, (request.ttl, Instant::now()));
        Ok(pb::LeaseGrantResponse { id: self.last_lease, ttl: request.ttl })
    }

    fn renew(&mut self, request: pb::LeaseKeepAliveRequest) -> pb::LeaseKeepAliveResponse {
        let ttl = self.leases.get_mut(&request.id).map_or(0, |(ttl, renewed)| {
            *renewed = Instant::now();
            *ttl
        });
        pb::LeaseKeepAliveResponse { ttl }
    }

    fn revoke(&mut self, request: pb::LeaseRevokeRequest) -> Answer<pb::LeaseRevokeResponse> {
        self.leases.remove(&request.id).ok_or_else(no_lease)?;
        self.commit(self.keys.values().filter(|it| it.lease == request.id).map(deletion).collect());
        Ok(pb::LeaseRevokeResponse {})
    }

    fn expire(&mut self, now: Instant) {
        // A new leader starts every lease afresh.
        if self.leaderless_until.take_if(|until| *until <= now).is_some() {
            self.leases.values_mut().for_each(|(_, renewed)| *renewed = now);
        }
        let is_over = |(ttl, renewed): (i64, Instant)| (now - renewed).as_secs() as i64 >= ttl;
        while self.leaderless_until.is_none()
            && let Some((&id, _)) = self.leases.iter().find(|(_, lease)| is_over(**lease))
        {
            let _ = self.revoke(pb::LeaseRevokeRequest { id });
        }
    }

    fn watch(&mut self, request: pb::WatchRequest, watcher: &Watcher) {
        let mut answer = pb::WatchResponse::default();
        match request.request {
            Some(watch_request::Request::Start(start)) if start.start_revision < self.compacted => {
                answer.canceled = true;
                answer.compact_revision = self.compacted;
            }
            Some(watch_request::Request::Start(start)) => {
                let past = self.history.range(start.start_revision..).flat_map(|it| it.1);
                answer = seen_by(&start, past);
                self.watchers.push((start, watcher.clone()));
            }
            _ => {}
        }
        let _ = watcher.unbounded_send(Ok(answer));
    }

    /// Makes one revision, if there are any events.
    fn commit(&mut self, mut events: Vec<pb::Event>) {
        if events.is_empty() {
            return;
        }
        self.revision += 1;
        for event in &mut events {
            let pair = event.kv.as_mut().expect("an event has a key");
            pair.mod_revision = self.revision;
            let old = self.keys.remove(&pair.key);
            if !event.deleted {
                pair.create_revision = old.map_or(self.revision, |old| old.create_revision);
                self.keys.insert(pair.key.clone(), pair.clone());
            }
        }
        self.watchers.retain(|(watch, to)| to.unbounded_send(Ok(seen_by(watch, &events))).is_ok());
        self.history.insert(self.revision, events);
        if self.history.len() > REVISIONS_MAX
            && let Some((oldest, _)) = self.history.pop_first()
        {
            self.compacted = self.compacted.max(oldest + 1);
        }
    }

    fn within(&self, start: &[u8], end: &[u8]) -> impl Iterator<Item = &pb::KeyValue> {
        self.keys.values().filter(move |pair| covers(start, end, &pair.key))
    }

    fn led(&mut self) -> Answer<&mut Self> {
        if self.leaderless_until.is_none() { Ok(self) } else { Err(no_leader()) }
    }

    fn header(&self) -> Option<pb::Header> {
        Some(pb::Header { revision: self.revision })
    }
}

/// An empty `end` means the one key.
fn covers(start: &[u8], end: &[u8], key: &[u8]) -> bool {
    key == start || (start < key && key < end)
}

fn seen_by<'a>(
    watch: &pb::StartWatch,
    events: impl IntoIterator<Item = &'a pb::Event>,
) -> pb::WatchResponse {
    let is_seen = |pair: &pb::KeyValue| covers(&watch.key, &watch.range_end, &pair.key);
    let events = events.into_iter().filter(|event| event.kv.as_ref().is_some_and(is_seen));
    pb::WatchResponse { events: events.cloned().collect(), ..Default::default() }
}

fn deletion(pair: &pb::KeyValue) -> pb::Event {
    let kv = pb::KeyValue { key: pair.key.clone(), ..Default::default() };
    pb::Event { deleted: true, kv: Some(kv) }
}

fn no_leader() -> Status {
    Status::unavailable("etcdserver: no leader")
}

fn no_lease() -> Status {
    Status::not_found("etcdserver: requested lease not found")
}

fn unary<Q, A>(store: &Shared, call: fn(&mut Store, Q) -> Answer<A>) -> MethodRouter
where
    Q: Message + Default + 'static,
    A: Message + 'static,
{
    let store = store.clone();
    rpc::unary(move |request: Q| future::ready(store.lock().led().and_then(|it| call(it, request))))
}

fn keep_alive(store: Shared) -> MethodRouter {
    rpc::streaming(move |requests: Request<Streaming<pb::LeaseKeepAliveRequest>>| {
        let store = store.clone();
        Ok(requests.into_inner().map(move |request| Ok(store.lock().led()?.renew(request?))))
    })
}

fn watch(store: Shared) -> MethodRouter {
    rpc::streaming(move |requests: Request<Streaming<pb::WatchRequest>>| {
        let store = store.clone();
        let (watcher, answers) = unbounded();
        let failures = requests.into_inner().filter_map(move |request| {
            let taken = request.and_then(|it| store.lock().led().map(|to| to.watch(it, &watcher)));
            future::ready(taken.err().map(Err))
        });
        Ok(stream::select(failures, answers))
    })
}
