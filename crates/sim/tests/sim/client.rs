//! A client that does exactly what it is told, and never retries.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use prost::Message;
use spanfeed_proto::cdcpb::{self, ChangeDataEvent, ChangeDataRequest, KvApi, Row, RowType, event};
use spanfeed_proto::kvrpcpb::{self, Context, KvPair, RawBatchPutRequest, RawWriteResponse};
use spanfeed_proto::pdpb::{self, GetRegionByIdRequest, GetRegionResponse};
use spanfeed_sim::{Cluster, Config, DEFAULT};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Several resolved intervals: long enough for what should not come to have come.
pub const QUIET: Duration = Duration::from_millis(200);
pub const EVENT_FEED: &str = "/cdcpb.ChangeData/EventFeed";
pub const EVENT_FEED_V2: &str = "/cdcpb.ChangeData/EventFeedV2";

/// Starts a cluster whose resolved timestamps and elections come quickly.
pub async fn start(change: impl FnOnce(&mut Config)) -> Cluster {
    let (resolved_interval, election) = (Duration::from_millis(40), Duration::from_millis(100));
    let mut config = Config { resolved_interval, election, history: true, ..Config::default() };
    change(&mut config);
    Cluster::start(config).await.unwrap()
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

pub fn millis(ts: u64) -> u64 {
    ts >> 18
}

/// A key of the keyspace `DEFAULT` as requests carry it.
pub fn raw(key: &str) -> Bytes {
    [b"r\0\0\0", key.as_bytes()].concat().into()
}

/// The same as PD shows it. Only for user keys of under four bytes.
pub fn bound(key: &str) -> Bytes {
    let mut encoded = raw(key).to_vec();
    encoded.resize(8, 0);
    encoded.push(0xfb + key.len() as u8);
    encoded.into()
}

pub fn channel(addr: SocketAddr) -> Channel {
    // A small window, so that a reader that stops is soon felt.
    Endpoint::from_shared(format!("http://{addr}"))
        .unwrap()
        .initial_stream_window_size(64 << 10)
        .connect_lazy()
}

pub async fn call<A: Message + Default + 'static>(
    addr: SocketAddr,
    path: &str,
    request: impl Message + 'static,
) -> Result<A, Status> {
    call_on(channel(addr), path, request).await
}

pub async fn call_on<A: Message + Default + 'static>(
    channel: Channel,
    path: &str,
    request: impl Message + 'static,
) -> Result<A, Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let response = grpc
        .unary(tonic::Request::new(request), path.parse().unwrap(), ProstCodec::default())
        .await?;
    Ok(response.into_inner())
}

pub fn header(cluster: &Cluster) -> Option<pdpb::RequestHeader> {
    Some(pdpb::RequestHeader { cluster_id: cluster.cluster_id(), sender_id: 0 })
}

pub async fn ask_pd<A: Message + Default + 'static>(
    cluster: &Cluster,
    method: &str,
    request: impl Message + 'static,
) -> A {
    call(cluster.pd_leader().unwrap(), &format!("/pdpb.PD/{method}"), request).await.unwrap()
}

/// A call that streams both ways. It does not wait for response headers.
pub struct Duplex<Q, A> {
    requests: Option<mpsc::UnboundedSender<Q>>,
    opening: Option<tokio::task::JoinHandle<Result<Streaming<A>, Status>>>,
    answers: Option<Streaming<A>>,
}

impl<Q: Message + 'static, A: Message + Default + 'static> Duplex<Q, A> {
    pub fn open(addr: SocketAddr, path: &str, features: Option<&str>) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let (mut request, path) =
            (tonic::Request::new(UnboundedReceiverStream::new(queue)), path.parse().unwrap());
        if let Some(features) = features {
            request.metadata_mut().insert("features", features.parse().unwrap());
        }
        let opening: BoxFuture<_> = Box::pin(async move {
            let mut grpc = Grpc::new(channel(addr)).max_decoding_message_size(usize::MAX);
            grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            Ok(grpc.streaming(request, path, ProstCodec::default()).await?.into_inner())
        });
        Self { requests: Some(requests), opening: Some(tokio::spawn(opening)), answers: None }
    }

    pub fn send(&self, request: Q) {
        // A stream that has failed says why when it is read.
        let _ = self.requests.as_ref().unwrap().send(request);
    }

    pub fn half_close(&mut self) {
        self.requests = None;
    }

    pub fn has_headers(&self) -> bool {
        self.opening.as_ref().is_none_or(|opening| opening.is_finished())
    }

    pub async fn next(&mut self) -> Result<Option<A>, Status> {
        let next = async {
            if let Some(opening) = &mut self.opening {
                let opened = opening.await.unwrap();
                self.opening = None;
                self.answers = Some(opened?);
            }
            self.answers.as_mut().unwrap().message().await
        };
        timeout(TIMEOUT, next).await.expect("the stream stayed silent")
    }
}

/// A region, and its leader's address.
#[derive(Clone)]
pub struct Route {
    pub addr: SocketAddr,
    pub store: u64,
    pub id: u64,
    pub context: Option<Context>,
    pub subscribe: ChangeDataRequest,
}

impl Route {
    pub async fn of(cluster: &Cluster, key: &str) -> Self {
        let id = cluster.region_of(DEFAULT, key).id;
        let found: GetRegionResponse = ask_pd(
            cluster,
            "GetRegionByID",
            GetRegionByIdRequest { header: header(cluster), region_id: id },
        )
        .await;
        let (region, peer) = (found.region.unwrap(), found.leader);
        let (region_epoch, store) = (region.region_epoch, peer.unwrap().store_id);
        let api_version = kvrpcpb::ApiVersion::V2.into();
        let subscribe = ChangeDataRequest {
            header: Some(cdcpb::Header {
                cluster_id: cluster.cluster_id(),
                ticdc_version: "7.5.0".into(),
            }),
            region_id: id,
            region_epoch,
            start_key: region.start_key,
            end_key: region.end_key,
            request_id: id,
            kv_api: KvApi::RawKv.into(),
            ..Default::default()
        };
        let context =
            Some(Context { region_id: id, region_epoch, peer, api_version, ..Default::default() });
        Self { addr: cluster.store_addr(store), store, id, context, subscribe }
    }

    pub fn with(&self, change: impl FnOnce(&mut Context)) -> Self {
        let mut route = self.clone();
        change(route.context.as_mut().unwrap());
        route
    }

    pub async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, Status> {
        call(self.addr, &format!("/tikvpb.Tikv/{method}"), request).await
    }

    pub fn batch(&self, pairs: &[(Bytes, &str)]) -> RawBatchPutRequest {
        let pairs = pairs.iter().map(|(key, value)| KvPair {
            error: None,
            key: key.clone(),
            value: value.to_string().into(),
        });
        RawBatchPutRequest {
            context: self.context.clone(),
            pairs: pairs.collect(),
            ..Default::default()
        }
    }

    pub async fn write(&self, request: RawBatchPutRequest) -> Result<RawWriteResponse, Status> {
        self.call("RawBatchPut", request).await
    }

    pub async fn put(&self, key: &str, value: &str) -> Result<RawWriteResponse, Status> {
        self.write(self.batch(&[(raw(key), value)])).await
    }

    pub fn feed(&self) -> Feed {
        let feed = Feed::open(self.addr);
        feed.send(self.subscribe.clone());
        feed
    }

    /// A subscription whose scan is over.
    pub async fn live_feed(&self) -> Feed {
        let mut feed = self.feed();
        feed.scan().await;
        feed
    }
}

#[derive(Debug, PartialEq)]
pub enum Item {
    Event(cdcpb::Event),
    Resolved(cdcpb::ResolvedTs),
    End(tonic::Code),
}

/// A feed stream, read an event at a time.
pub struct Feed {
    pub stream: Duplex<ChangeDataRequest, ChangeDataEvent>,
    events: VecDeque<cdcpb::Event>,
    /// Resolved timestamps never stop, so a loop that waits for something else needs an end.
    deadline: Instant,
}

impl Feed {
    pub fn open(addr: SocketAddr) -> Self {
        Self::over(Duplex::open(addr, EVENT_FEED, None))
    }

    pub fn over(stream: Duplex<ChangeDataRequest, ChangeDataEvent>) -> Self {
        Self { stream, events: VecDeque::new(), deadline: Instant::now() + TIMEOUT * 4 }
    }

    pub fn send(&self, request: ChangeDataRequest) {
        self.stream.send(request);
    }

    pub async fn item(&mut self) -> Item {
        assert!(Instant::now() < self.deadline, "what the test waits for never came");
        while self.events.is_empty() {
            match self.stream.next().await {
                Ok(Some(ChangeDataEvent { events, resolved_ts: Some(resolved) }))
                    if events.is_empty() =>
                {
                    return Item::Resolved(resolved);
                }
                Ok(Some(ChangeDataEvent { events, resolved_ts })) => {
                    assert!(resolved_ts.is_none() && (1..=64).contains(&events.len()));
                    self.events = events.into();
                }
                Ok(None) => return Item::End(tonic::Code::Ok),
                Err(status) => return Item::End(status.code()),
            }
        }
        Item::Event(self.events.pop_front().unwrap())
    }

    /// The next item that is not a resolved timestamp.
    pub async fn news(&mut self) -> Item {
        let news = async {
            loop {
                match self.item().await {
                    Item::Resolved(_) => {}
                    news => return news,
                }
            }
        };
        timeout(TIMEOUT, news).await.expect("only resolved timestamps came")
    }

    pub async fn rows(&mut self) -> Vec<Row> {
        match self.news().await {
            Item::Event(cdcpb::Event { event: Some(event::Event::Entries(rows)), .. }) => {
                rows.entries
            }
            other => panic!("expected rows, got {other:?}"),
        }
    }

    /// The rows before `INITIALIZED`.
    pub async fn scan(&mut self) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        while rows.pop_if(|row| row.r#type() == RowType::Initialized).is_none() {
            rows.extend(self.rows().await);
        }
        rows
    }

    pub async fn error(&mut self) -> cdcpb::Error {
        match self.news().await {
            Item::Event(cdcpb::Event { event: Some(event::Event::Error(error)), .. }) => error,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    pub async fn resolved(&mut self) -> cdcpb::ResolvedTs {
        match self.item().await {
            Item::Resolved(resolved) => resolved,
            other => panic!("expected a resolved timestamp, got {other:?}"),
        }
    }

    /// Skips the resolved timestamps already on their way, then expects nothing at all.
    pub async fn falls_silent(&mut self) {
        let silence = async {
            while let Ok(item) = timeout(QUIET, self.item()).await {
                assert!(matches!(item, Item::Resolved(_)), "{item:?}");
            }
        };
        timeout(TIMEOUT, silence).await.expect("resolved timestamps kept coming");
    }
}

/// Rows of the keyspace `DEFAULT` as `key=value`, or `key-` for a delete.
pub fn show(rows: &[Row]) -> String {
    let show = |row: &Row| match (row.key[4..].escape_ascii(), row.op_type()) {
        (key, cdcpb::OpType::Put) => format!("{key}={}", row.value.escape_ascii()),
        (key, _) => format!("{key}-"),
    };
    rows.iter().map(show).collect::<Vec<_>>().join(" ")
}

/// Loads keys of 1 KiB from `k00000` on.
pub fn load(cluster: &Cluster, count: usize) {
    cluster.batch_put(DEFAULT, (0..count).map(|n| (format!("k{n:05}"), [b'v'; 1024])));
}
