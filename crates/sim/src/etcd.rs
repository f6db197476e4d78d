//! As much of etcd as one node needs, so that the demo runs with nothing installed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::routing::MethodRouter;
use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use prost::Message;
use spanfeed_proto::etcdserverpb::{self as pb, compare, operation, watch_request};
use tokio::task::JoinSet;
use tonic::{Request, Streaming};

use crate::rpc;

/// It keeps no history, so a watch starts only from the present, and a lease lasts until it is
/// revoked. Dropping it closes its socket.
pub struct Etcd {
    pub addr: SocketAddr,
    _server: JoinSet<()>,
}

type Shared = Arc<Mutex<Store>>;

#[derive(Default)]
struct Store {
    revision: i64,
    keys: BTreeMap<Bytes, pb::KeyValue>,
    leases: BTreeMap<i64, i64>,
    last_lease: i64,
    watchers: Vec<(pb::StartWatch, UnboundedSender<pb::WatchResponse>)>,
}

impl Etcd {
    /// Serves on a free loopback port, on the current Tokio runtime.
    pub fn start() -> io::Result<Self> {
        let store = Shared::default();
        let routes = Router::new()
            .route("/etcdserverpb.KV/Range", unary(&store, Store::range))
            .route("/etcdserverpb.KV/Txn", unary(&store, Store::txn))
            .route("/etcdserverpb.Lease/LeaseGrant", unary(&store, Store::grant))
            .route("/etcdserverpb.Lease/LeaseRevoke", unary(&store, Store::revoke))
            .route("/etcdserverpb.Lease/LeaseKeepAlive", keep_alive(store.clone()))
            .route("/etcdserverpb.Watch/Watch", watch(store));
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        let (addr, socket) = (socket.local_addr()?, tokio::net::TcpListener::from_std(socket)?);
        let mut server = JoinSet::new();
        server.spawn(async { drop(axum::serve(socket, routes).await) });
        Ok(Self { addr, _server: server })
    }
}

impl Store {
    fn range(&mut self, request: pb::RangeRequest) -> pb::RangeResponse {
        let kvs = self.within(&request.key, &request.range_end).cloned().collect();
        pb::RangeResponse { header: self.header(), kvs, more: false }
    }

    fn txn(&mut self, request: pb::TxnRequest) -> pb::TxnResponse {
        let succeeded = request.compare.iter().all(|compare| {
            let found = self.keys.get(&compare.key).map_or(0, |pair| pair.mod_revision);
            compare.revision == Some(compare::Revision::ModRevision(found))
        });
        let (mut puts, mut deletes) = (Vec::new(), BTreeSet::new());
        for write in request.success.into_iter().filter(|_| succeeded).filter_map(|it| it.request) {
            match write {
                operation::Request::Put(put) => puts.push(put),
                operation::Request::Delete(pb::Delete { key, range_end }) => {
                    deletes.extend(self.within(&key, &range_end).map(|pair| pair.key.clone()));
                }
            }
        }
        self.commit(puts, deletes);
        pb::TxnResponse { header: self.header(), succeeded }
    }

    fn grant(&mut self, request: pb::LeaseGrantRequest) -> pb::LeaseGrantResponse {
        self.last_lease += 1;
        self.leases.insert(self.last_lease, request.ttl);
        pb::LeaseGrantResponse { id: self.last_lease, ttl: request.ttl }
    }

    fn revoke(&mut self, request: pb::LeaseRevokeRequest) -> pb::LeaseRevokeResponse {
        self.leases.remove(&request.id);
        let leased = self.keys.values().filter(|pair| pair.lease == request.id);
        let deletes = leased.map(|pair| pair.key.clone()).collect();
        self.commit(Vec::new(), deletes);
        pb::LeaseRevokeResponse {}
    }

    /// Makes one revision, if anything changes.
    fn commit(&mut self, puts: Vec<pb::Put>, deletes: BTreeSet<Bytes>) {
        if puts.is_empty() && deletes.is_empty() {
            return;
        }
        self.revision += 1;
        let (blank, mut events) =
            (pb::KeyValue { mod_revision: self.revision, ..Default::default() }, Vec::new());
        for key in deletes {
            self.keys.remove(&key);
            events.push((true, pb::KeyValue { key, ..blank.clone() }));
        }
        for pb::Put { key, value, lease } in puts {
            let pair = pb::KeyValue { key: key.clone(), value, lease, ..blank.clone() };
            self.keys.insert(key, pair.clone());
            events.push((false, pair));
        }
        self.watchers.retain(|(watch, watcher)| {
            let seen = events.iter().filter(|it| covers(&watch.key, &watch.range_end, &it.1.key));
            let events = seen.cloned().map(|(deleted, pair)| pb::Event { deleted, kv: Some(pair) });
            let response = pb::WatchResponse { events: events.collect(), ..Default::default() };
            watcher.unbounded_send(response).is_ok()
        });
    }

    fn within(&self, start: &[u8], end: &[u8]) -> impl Iterator<Item = &pb::KeyValue> {
        self.keys.values().filter(move |pair| covers(start, end, &pair.key))
    }

    fn header(&self) -> Option<pb::Header> {
        Some(pb::Header { revision: self.revision })
    }
}

/// An empty `end` means the one key.
fn covers(start: &[u8], end: &[u8], key: &[u8]) -> bool {
    key == start || (start < key && key < end)
}

fn unary<Q, A>(store: &Shared, call: fn(&mut Store, Q) -> A) -> MethodRouter
where
    Q: Message + Default + 'static,
    A: Message + 'static,
{
    let store = store.clone();
    rpc::unary(move |request: Q| future::ok(call(&mut store.lock(), request)))
}

fn keep_alive(store: Shared) -> MethodRouter {
    rpc::streaming(move |requests: Request<Streaming<pb::LeaseKeepAliveRequest>>| {
        let store = store.clone();
        Ok(requests.into_inner().map_ok(move |request| pb::LeaseKeepAliveResponse {
            ttl: store.lock().leases.get(&request.id).copied().unwrap_or(0),
        }))
    })
}

fn watch(store: Shared) -> MethodRouter {
    rpc::streaming(move |requests: Request<Streaming<pb::WatchRequest>>| {
        let (store, (watcher, changes)) = (store.clone(), unbounded::<pb::WatchResponse>());
        let answers = requests.into_inner().map_ok(move |request| {
            let (mut store, mut answer) = (store.lock(), pb::WatchResponse::default());
            match request.request {
                Some(watch_request::Request::Start(start))
                    if start.start_revision > store.revision =>
                {
                    store.watchers.push((start, watcher.clone()));
                }
                Some(watch_request::Request::Start(_)) => answer.compact_revision = store.revision,
                _ => {}
            }
            answer
        });
        Ok(stream::select(answers, changes.map(Ok)))
    })
}
