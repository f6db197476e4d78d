//! Makes any etcd watch as newer releases do: they answer no request for progress while a watch
//! starts above their revision.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use spanfeed_proto::etcdserverpb::kv_client::KvClient;
use spanfeed_proto::etcdserverpb::watch_client::WatchClient;
use spanfeed_proto::etcdserverpb::watch_server::{Watch, WatchServer};
use spanfeed_proto::etcdserverpb::{RangeRequest, WatchRequest, WatchResponse, watch_request};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codegen::Service;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};

use crate::{Etcd, net};

pub struct NewerEtcd {
    pub url: String,
    front: Front,
    _server: JoinSet<()>,
}

#[derive(Clone)]
struct Front {
    etcd: Channel,
    watches: Arc<AtomicUsize>,
    pings: Arc<AtomicUsize>,
}

impl NewerEtcd {
    pub async fn before(etcd: &Etcd) -> Self {
        let mut etcd = Endpoint::from_shared(etcd.url()).unwrap().connect_lazy();
        let front = Front { etcd: etcd.clone(), watches: Arc::default(), pings: Arc::default() };
        let forward = move |request: axum::extract::Request| async move {
            poll_fn(|cx| etcd.poll_ready(cx)).await.unwrap();
            match etcd.call(request.map(tonic::body::Body::new)).await {
                Ok(response) => response.map(Body::new),
                Err(error) => Status::unavailable(error.to_string()).into_http(),
            }
        };
        let routes = Router::new()
            .route_service("/etcdserverpb.Watch/Watch", WatchServer::new(front.clone()));
        let (url, _server) = net::serve(routes.fallback(forward)).await;
        Self { url, front, _server }
    }

    /// How many have been opened.
    pub fn watches(&self) -> usize {
        self.front.watches.load(SeqCst)
    }

    /// Requests for progress, answered or not.
    pub fn pings(&self) -> usize {
        self.front.pings.load(SeqCst)
    }
}

#[tonic::async_trait]
impl Watch for Front {
    type WatchStream = Streaming<WatchResponse>;

    async fn watch(
        &self,
        request: Request<Streaming<WatchRequest>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        self.watches.fetch_add(1, SeqCst);
        let mut requests = request.into_inner();
        let (passed, upstream) = mpsc::unbounded_channel();
        let mut keys = KvClient::new(self.etcd.clone());
        let pings = self.pings.clone();
        tokio::spawn(async move {
            let mut start_revision = 0;
            while let Some(request) = requests.message().await? {
                if let Some(watch_request::Request::Start(start)) = &request.request {
                    start_revision = start.start_revision;
                } else {
                    pings.fetch_add(1, SeqCst);
                    let any = keys.range(RangeRequest { key: "/".into(), ..Default::default() });
                    if any.await?.get_ref().header.unwrap().revision < start_revision {
                        continue;
                    }
                }
                let _ = passed.send(request);
            }
            Ok::<_, Status>(())
        });
        WatchClient::new(self.etcd.clone()).watch(UnboundedReceiverStream::new(upstream)).await
    }
}
