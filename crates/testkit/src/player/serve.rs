//! The player's gRPC services: what a change feed client needs of PD and a store, and nothing else.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use spanfeed_proto::cdcpb::change_data_server::{ChangeData, ChangeDataServer};
use spanfeed_proto::cdcpb::{ChangeDataEvent, ChangeDataRequest};
use spanfeed_proto::keyspacepb::keyspace_server::{Keyspace, KeyspaceServer};
use spanfeed_proto::keyspacepb::{KeyspaceMeta, LoadKeyspaceRequest, LoadKeyspaceResponse};
use spanfeed_proto::kvrpcpb as kv;
use spanfeed_proto::pdpb::pd_server::{Pd, PdServer};
use spanfeed_proto::pdpb::{self as pd, ResponseHeader};
use spanfeed_proto::tikvpb::tikv_server::{Tikv, TikvServer};
use tokio::net::TcpListener;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use super::playback::bounds;
use super::shared::Shared;

type Answer<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(super) struct Node {
    pub shared: Arc<Shared>,
    /// 0 for PD.
    pub store: u64,
}

impl Node {
    pub async fn serve(self, listener: TcpListener) {
        let router = match self.store {
            0 => Server::builder()
                .add_service(PdServer::new(self.clone()))
                .add_service(KeyspaceServer::new(self)),
            _ => Server::builder()
                .add_service(ChangeDataServer::new(self.clone()))
                .add_service(TikvServer::new(self)),
        };
        router
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
            .await
            .unwrap();
    }

    fn header(&self) -> Option<ResponseHeader> {
        Some(ResponseHeader {
            cluster_id: self.shared.playback().recording.cluster_id,
            error: None,
        })
    }

    fn find_region(&self, wanted: impl Fn(&pd::Region) -> bool) -> Answer<pd::GetRegionResponse> {
        let found = self.shared.playback().view().into_iter().find(wanted).unwrap_or_default();
        let pd::Region { region, leader, pending_peers } = found;
        Ok(Response::new(pd::GetRegionResponse {
            header: self.header(),
            region,
            leader,
            pending_peers,
        }))
    }
}

#[tonic::async_trait]
impl Pd for Node {
    type TsoStream = Stream<pd::TsoResponse>;

    async fn get_members(
        &self,
        _: Request<pd::GetMembersRequest>,
    ) -> Answer<pd::GetMembersResponse> {
        let client_urls = vec![format!("http://{}", self.shared.pd_addr)];
        let member =
            pd::Member { name: "pd".into(), member_id: 1, client_urls, ..Default::default() };
        let members = vec![member.clone()];
        let leader = Some(member);
        Ok(Response::new(pd::GetMembersResponse {
            header: self.header(),
            members,
            leader,
            etcd_leader: None,
        }))
    }

    async fn tso(&self, requests: Request<Streaming<pd::TsoRequest>>) -> Answer<Self::TsoStream> {
        let node = self.clone();
        let answers = requests.into_inner().map(move |request| {
            let count = request?.count;
            Ok(pd::TsoResponse {
                header: node.header(),
                count,
                timestamp: Some(node.shared.timestamp(count)),
            })
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn get_region(
        &self,
        request: Request<pd::GetRegionRequest>,
    ) -> Answer<pd::GetRegionResponse> {
        self.find_region(|known| bounds(known).contains(&request.get_ref().region_key))
    }

    async fn get_region_by_id(
        &self,
        request: Request<pd::GetRegionByIdRequest>,
    ) -> Answer<pd::GetRegionResponse> {
        self.find_region(|known| known.region.as_ref().unwrap().id == request.get_ref().region_id)
    }

    async fn scan_regions(
        &self,
        request: Request<pd::ScanRegionsRequest>,
    ) -> Answer<pd::ScanRegionsResponse> {
        let pd::ScanRegionsRequest { start_key, end_key, limit, .. } = request.into_inner();
        let mut regions = self.shared.playback().view();
        regions.retain(|known| {
            bounds(known).end > start_key && (end_key.is_empty() || bounds(known).start < end_key)
        });
        if limit > 0 {
            regions.truncate(limit as usize);
        }
        let (region_metas, leaders) = regions
            .iter()
            .map(|known| (known.region.clone().unwrap(), known.leader.unwrap_or_default()))
            .unzip();
        Ok(Response::new(pd::ScanRegionsResponse {
            header: self.header(),
            region_metas,
            leaders,
            regions,
        }))
    }

    async fn get_store(
        &self,
        request: Request<pd::GetStoreRequest>,
    ) -> Answer<pd::GetStoreResponse> {
        let store =
            self.shared.playback().recording.stores.get(&request.get_ref().store_id).cloned();
        Ok(Response::new(pd::GetStoreResponse { header: self.header(), store }))
    }

    async fn get_all_stores(
        &self,
        _: Request<pd::GetAllStoresRequest>,
    ) -> Answer<pd::GetAllStoresResponse> {
        let stores = self.shared.playback().recording.stores.values().cloned().collect();
        Ok(Response::new(pd::GetAllStoresResponse { header: self.header(), stores }))
    }

    // No garbage was collected during a recording, so every safepoint is 0.
    async fn update_service_gc_safe_point(
        &self,
        _: Request<pd::UpdateServiceGcSafePointRequest>,
    ) -> Answer<pd::UpdateServiceGcSafePointResponse> {
        let header = self.header();
        let service_id = "gc_worker".into();
        Ok(Response::new(pd::UpdateServiceGcSafePointResponse {
            header,
            service_id,
            ttl: i64::MAX,
            min_safe_point: 0,
        }))
    }

    async fn get_gc_safe_point(
        &self,
        _: Request<pd::GetGcSafePointRequest>,
    ) -> Answer<pd::GetGcSafePointResponse> {
        Ok(Response::new(pd::GetGcSafePointResponse { header: self.header(), safe_point: 0 }))
    }

    async fn update_gc_safe_point(
        &self,
        _: Request<pd::UpdateGcSafePointRequest>,
    ) -> Answer<pd::UpdateGcSafePointResponse> {
        unrecorded()
    }
}

#[tonic::async_trait]
impl Keyspace for Node {
    async fn load_keyspace(
        &self,
        request: Request<LoadKeyspaceRequest>,
    ) -> Answer<LoadKeyspaceResponse> {
        let header = self.header();
        let name = request.into_inner().name;
        let recording = &self.shared.playback().recording;
        if name != recording.keyspace {
            return unrecorded();
        }
        let keyspace = Some(KeyspaceMeta { id: recording.keyspace_id, name, ..Default::default() });
        Ok(Response::new(LoadKeyspaceResponse { header, keyspace }))
    }
}

#[tonic::async_trait]
impl ChangeData for Node {
    type EventFeedStream = Stream<ChangeDataEvent>;
    type EventFeedV2Stream = Stream<ChangeDataEvent>;

    async fn event_feed(
        &self,
        requests: Request<Streaming<ChangeDataRequest>>,
    ) -> Answer<Self::EventFeedStream> {
        let Self { shared, store } = self.clone();
        let mut requests = requests.into_inner();
        let (stream, events) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok(Some(request)) = requests.message().await {
                shared.playback().handle_request(store, &stream, &request);
            }
            shared.playback().handle_close(&stream);
        });
        Ok(Response::new(UnboundedReceiverStream::new(events).boxed()))
    }

    async fn event_feed_v2(
        &self,
        _: Request<Streaming<ChangeDataRequest>>,
    ) -> Answer<Self::EventFeedV2Stream> {
        unrecorded()
    }
}

#[tonic::async_trait]
impl Tikv for Node {
    async fn kv_scan(&self, request: Request<kv::ScanRequest>) -> Answer<kv::ScanResponse> {
        let kv::ScanRequest { start_key, end_key, version, limit, .. } = request.into_inner();
        let Some(pairs) =
            self.shared.playback().read(start_key.to_vec()..end_key.to_vec(), version)
        else {
            return unrecorded();
        };
        let pair = |(key, value): (Vec<u8>, Vec<u8>)| kv::KvPair {
            key: key.into(),
            value: value.into(),
            ..Default::default()
        };
        Ok(Response::new(kv::ScanResponse {
            pairs: pairs.into_iter().take(limit as usize).map(pair).collect(),
            ..Default::default()
        }))
    }

    async fn kv_batch_get(
        &self,
        request: Request<kv::BatchGetRequest>,
    ) -> Answer<kv::BatchGetResponse> {
        let kv::BatchGetRequest { keys, version, .. } = request.into_inner();
        let mut pairs = Vec::new();
        for key in keys {
            let just_it = key.to_vec()..[&key[..], &[0]].concat();
            let Some(found) = self.shared.playback().read(just_it, version) else {
                return unrecorded();
            };
            pairs.extend(found.into_values().map(|value| kv::KvPair {
                key: key.clone(),
                value: value.into(),
                ..Default::default()
            }));
        }
        Ok(Response::new(kv::BatchGetResponse { pairs, ..Default::default() }))
    }

    /// How a client learns which API the store speaks.
    async fn raw_get_key_ttl(
        &self,
        _: Request<kv::RawGetKeyTtlRequest>,
    ) -> Answer<kv::RawGetKeyTtlResponse> {
        let error = match self.shared.playback().recording.v1_range {
            Some(_) => {
                "Api version in request does not match with TiKV storage, storage: V1, request: V2"
            }
            None => "",
        };
        let error = error.to_owned();
        Ok(Response::new(kv::RawGetKeyTtlResponse { error, not_found: true, ..Default::default() }))
    }

    async fn raw_batch_put(
        &self,
        _: Request<kv::RawBatchPutRequest>,
    ) -> Answer<kv::RawBatchPutResponse> {
        unrecorded()
    }

    async fn raw_batch_delete(
        &self,
        _: Request<kv::RawBatchDeleteRequest>,
    ) -> Answer<kv::RawBatchDeleteResponse> {
        unrecorded()
    }

    async fn raw_batch_get(
        &self,
        _: Request<kv::RawBatchGetRequest>,
    ) -> Answer<kv::RawBatchGetResponse> {
        unrecorded()
    }

    async fn raw_scan(&self, _: Request<kv::RawScanRequest>) -> Answer<kv::RawScanResponse> {
        unrecorded()
    }

    async fn raw_checksum(
        &self,
        _: Request<kv::RawChecksumRequest>,
    ) -> Answer<kv::RawChecksumResponse> {
        unrecorded()
    }
}

fn unrecorded<T>() -> Answer<T> {
    Err(Status::unimplemented("the recording has no answer to this"))
}
