//! The plainest subscriber, with nothing but tonic and prost. It sets the limit on what a feed can
//! cost, and shows when a feed could have heard of a resolved ts.

use std::sync::Arc;

use spanfeed_proto::cdcpb::change_data_client::ChangeDataClient;
use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{
    ChangeDataEvent, ChangeDataRequest, Header, KvApi, Register, Row, RowType, event,
};
use spanfeed_testkit::Cluster;
use tokio_stream::StreamExt;
use tonic::Streaming;
use tonic::transport::Endpoint;

use crate::usage::thread_cpu_seconds;

const WINDOW_BYTES: u32 = 2 << 20;

/// What to ask of a source's only store.
pub struct Subscriber {
    addr: String,
    requests: Vec<ChangeDataRequest>,
}

impl Subscriber {
    pub async fn new(source: &Cluster, checkpoint_ts: u64) -> Self {
        let header =
            Header { cluster_id: source.pd().cluster_id().await, ticdc_version: "7.5.0".into() };
        let mut requests = Vec::new();
        let mut key = source.client().region_key(b"");
        let end = source.client().region_key(&[0xff; 32]);
        while key < end {
            let (region, _) = source.pd().region(&key).await;
            let next = Some(region.end_key.to_vec()).filter(|it| !it.is_empty() && *it < end);
            let start_key = std::mem::replace(&mut key, next.unwrap_or(end.clone())).into();
            requests.push(ChangeDataRequest {
                header: Some(header.clone()),
                region_id: region.id,
                region_epoch: region.region_epoch,
                checkpoint_ts,
                start_key,
                end_key: key.clone().into(),
                request_id: region.id,
                kv_api: KvApi::RawKv.into(),
                request: Some(Request::Register(Register {})),
                ..Default::default()
            });
        }
        Self { addr: source.pd().stores().await.remove(0).address, requests }
    }

    pub async fn open(&self) -> Streaming<ChangeDataEvent> {
        let endpoint = Endpoint::new(format!("http://{}", self.addr)).unwrap();
        let endpoint = endpoint
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        let mut client = ChangeDataClient::new(endpoint.connect().await.unwrap())
            .max_decoding_message_size(usize::MAX);
        let requests = tokio_stream::iter(self.requests.clone()).chain(tokio_stream::pending());
        client.event_feed(requests).await.unwrap().into_inner()
    }

    /// The CPU-seconds that one thread takes to receive and decode the scans, which must give `count` rows.
    pub async fn time_scans(self: &Arc<Self>, count: usize) -> f64 {
        let this = self.clone();
        let receive = async move {
            let before = thread_cpu_seconds();
            let mut stream = this.open().await;
            let mut scanning = this.requests.len();
            let mut received = 0;
            while scanning > 0 {
                for row in rows(&stream.message().await.unwrap().expect("the stream lasts")) {
                    match row.r#type() {
                        RowType::Initialized => scanning -= 1,
                        _ => received += 1,
                    }
                }
            }
            assert_eq!(received, count);
            thread_cpu_seconds() - before
        };
        let alone = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        tokio::task::spawn_blocking(move || alone().block_on(receive)).await.unwrap()
    }
}

/// # Panics
/// If a subscription has ended.
pub fn rows(message: &ChangeDataEvent) -> impl Iterator<Item = &Row> {
    message.events.iter().flat_map(|one| match &one.event {
        Some(event::Event::Entries(rows)) => &rows.entries[..],
        Some(event::Event::Error(error)) => panic!("the store ended a subscription: {error:?}"),
        _ => &[],
    })
}
