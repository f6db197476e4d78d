//! PD's gRPC methods.

use std::future::ready;

use axum::Router;
use axum::routing::MethodRouter;
use futures::StreamExt;
use prost::Message;
use spanfeed_proto::keyspacepb::{KeyspaceMeta, LoadKeyspaceRequest, LoadKeyspaceResponse};
use spanfeed_proto::pdpb::*;
use tonic::{Status, Streaming};

use crate::keys::before;
use crate::state::clock::LOGICAL_BITS;
use crate::state::view::ReportedRegion;
use crate::world::{Shared, World};
use crate::{PdFault, rpc};

/// PD fails through two channels.
enum Failure {
    Call(Status),
    Header(ErrorType, String),
}

type Answer<A> = Result<A, Failure>;

pub fn routes(world: &Shared, member: usize) -> Router {
    /// A method that only the leader serves. Its handler leaves the response's header to this.
    macro_rules! led {
        ($handler:path) => {
            method(world, move |world, request| {
                let answer = world
                    .admit(member, Headed::header(&request))
                    .and_then(|()| $handler(world, request));
                let (mut response, error) = match answer {
                    Ok(response) => (response, None),
                    Err(Failure::Header(kind, message)) => {
                        (Default::default(), Some(Error { r#type: kind.into(), message }))
                    }
                    Err(Failure::Call(status)) => return Err(status),
                };
                response.header = Some(ResponseHeader { cluster_id: world.cluster_id, error });
                Ok(response)
            })
        };
    }
    let router = Router::new()
        .route("/pdpb.PD/GetMembers", method(world, |world, ()| Ok(world.get_members())))
        .route("/pdpb.PD/GetClusterInfo", method(world, |world, ()| Ok(world.get_cluster_info())))
        .route("/pdpb.PD/Tso", tso(world.clone(), member))
        .route("/pdpb.PD/GetRegion", led!(get_region))
        .route("/pdpb.PD/GetPrevRegion", led!(get_previous_region))
        .route("/pdpb.PD/GetRegionByID", led!(get_region_by_id))
        .route("/pdpb.PD/ScanRegions", led!(scan_regions))
        .route("/pdpb.PD/GetStore", led!(get_store))
        .route("/pdpb.PD/GetAllStores", led!(get_all_stores))
        .route("/pdpb.PD/UpdateServiceGCSafePoint", led!(update_service_safepoint))
        .route("/pdpb.PD/GetGCSafePoint", led!(get_safepoint))
        .route("/pdpb.PD/UpdateGCSafePoint", led!(update_safepoint))
        .route("/keyspacepb.Keyspace/LoadKeyspace", led!(load_keyspace));
    let batch_scans = world.lock().config.version.batch_scans_regions();
    if batch_scans {
        router.route("/pdpb.PD/BatchScanRegions", led!(batch_scan_regions))
    } else {
        router
    }
}

trait Headed {
    fn header(&self) -> RequestHeader;
}

macro_rules! headed {
    ($($request:ty),*) => {
        $(impl Headed for $request {
            fn header(&self) -> RequestHeader {
                self.header.unwrap_or_default()
            }
        })*
    };
}

headed!(
    GetRegionRequest,
    GetRegionByIdRequest,
    ScanRegionsRequest,
    BatchScanRegionsRequest,
    GetStoreRequest
);
headed!(
    GetAllStoresRequest,
    UpdateServiceGcSafePointRequest,
    GetGcSafePointRequest,
    UpdateGcSafePointRequest
);
headed!(LoadKeyspaceRequest);

fn method<Q: Message + Default + 'static, A: Message + 'static>(
    world: &Shared,
    handle: impl Fn(&mut World, Q) -> Result<A, Status> + Clone + Send + Sync + 'static,
) -> MethodRouter {
    let world = world.clone();
    rpc::unary(move |request| ready(handle(&mut world.lock(), request)))
}

fn tso(world: Shared, member: usize) -> MethodRouter {
    rpc::streaming(move |requests: tonic::Request<Streaming<TsoRequest>>| {
        let world = world.clone();
        let generation = world.lock().pd.tso_generation;
        Ok(requests
            .into_inner()
            .map(move |request| world.lock().tso(member, generation, &request?)))
    })
}

impl World {
    fn admit(&self, member: usize, header: RequestHeader) -> Answer<()> {
        if self.pd.leader() != Some(member) {
            return Err(Failure::Call(Status::unavailable("not leader")));
        }
        self.check_cluster_id(header).map_err(Failure::Call)?;
        match self.pd.fault {
            None => Ok(()),
            Some(PdFault::NotStarted) => {
                Err(Failure::Call(Status::unavailable("server not started")))
            }
            Some(PdFault::NotBootstrapped) => Err(Failure::Header(
                ErrorType::NotBootstrapped,
                "cluster is not bootstrapped".into(),
            )),
            Some(PdFault::RateLimited) => {
                Err(Failure::Header(ErrorType::Unknown, "rate limit exceeded".into()))
            }
        }
    }

    fn check_cluster_id(&self, header: RequestHeader) -> Result<(), Status> {
        let need = self.cluster_id;
        let got = header.cluster_id;
        if need == got {
            Ok(())
        } else {
            Err(Status::failed_precondition(format!(
                "mismatch cluster id, need {need} but got {got}"
            )))
        }
    }

    fn header(&self) -> Option<ResponseHeader> {
        Some(ResponseHeader { cluster_id: self.cluster_id, error: None })
    }

    fn get_members(&self) -> GetMembersResponse {
        let leader = self.pd.leader().map(|leader| self.member(leader));
        let members = (0..self.pd.members.len()).map(|index| self.member(index)).collect();
        GetMembersResponse { header: self.header(), members, etcd_leader: leader.clone(), leader }
    }

    fn get_cluster_info(&self) -> GetClusterInfoResponse {
        GetClusterInfoResponse {
            header: self.header(),
            service_modes: vec![ServiceMode::PdSvcMode.into()],
        }
    }

    fn tso(
        &mut self,
        member: usize,
        generation: u64,
        request: &TsoRequest,
    ) -> Result<TsoResponse, Status> {
        let failed = |why| {
            Err(Status::unknown(format!(
                "[PD:tso:ErrGenerateTimestamp]generate timestamp failed, {why}"
            )))
        };
        if self.pd.fault == Some(PdFault::NotStarted) {
            return Err(Status::unknown("server not started"));
        }
        self.check_cluster_id(request.header.unwrap_or_default())?;
        match request.count {
            _ if self.pd.leader() != Some(member) => {
                failed("requested pd is not leader of cluster")
            }
            _ if self.pd.tso_generation != generation => {
                failed("timestamp in memory isn't initialized")
            }
            0 => failed("tso count should be positive"),
            count if count >> LOGICAL_BITS != 0 => {
                failed("generate global tso maximum number of retries exceeded")
            }
            count => {
                let last = self.pd.clock.allocate(count.into()) as i64;
                let timestamp = Timestamp {
                    physical: last >> LOGICAL_BITS,
                    logical: last % (1 << LOGICAL_BITS),
                    suffix_bits: 0,
                };
                Ok(TsoResponse { header: self.header(), count, timestamp: Some(timestamp) })
            }
        }
    }
}

fn found(known: Option<&ReportedRegion>) -> Answer<GetRegionResponse> {
    let region = known.map(|known| known.meta.clone());
    let leader = known.and_then(|known| known.leader);
    Ok(GetRegionResponse { region, leader, ..Default::default() })
}

fn get_region(world: &mut World, request: GetRegionRequest) -> Answer<GetRegionResponse> {
    found(world.pd.view.by_key(&request.region_key))
}

fn get_previous_region(world: &mut World, request: GetRegionRequest) -> Answer<GetRegionResponse> {
    let start = world
        .pd
        .view
        .by_key(&request.region_key)
        .map(|known| &known.meta.start_key)
        .filter(|start| !start.is_empty());
    found(
        start.and_then(|start| {
            world.pd.view.scan(b"", start).find(|known| known.meta.end_key == start)
        }),
    )
}

fn get_region_by_id(world: &mut World, request: GetRegionByIdRequest) -> Answer<GetRegionResponse> {
    found(world.pd.view.by_id(request.region_id))
}

fn limit(limit: i32) -> usize {
    if limit > 0 { limit as usize } else { usize::MAX }
}

fn scan_regions(world: &mut World, request: ScanRegionsRequest) -> Answer<ScanRegionsResponse> {
    let known = world.pd.view.scan(&request.start_key, &request.end_key).take(limit(request.limit));
    let regions: Vec<_> = known.map(ReportedRegion::listed).collect();
    let region_metas = regions.iter().filter_map(|listed| listed.region.clone()).collect();
    let leaders = regions.iter().filter_map(|listed| listed.leader).collect();
    Ok(ScanRegionsResponse { header: None, region_metas, leaders, regions })
}

fn batch_scan_regions(
    world: &mut World,
    request: BatchScanRegionsRequest,
) -> Answer<BatchScanRegionsResponse> {
    if request.ranges.windows(2).any(|pair| before(&pair[1].start_key, &pair[0].end_key)) {
        return Err(Failure::Header(
            ErrorType::Unknown,
            "invalid key range, ranges overlapped".into(),
        ));
    }
    let mut regions: Vec<&ReportedRegion> = Vec::new();
    for KeyRange { start_key, end_key } in &request.ranges {
        // The first key of the range that no region has covered yet.
        let mut uncovered = Some(start_key);
        for known in world.pd.view.scan(start_key, end_key) {
            if uncovered.is_some_and(|key| known.meta.start_key <= key) {
                uncovered =
                    Some(&known.meta.end_key).filter(|end| !end.is_empty() && before(end, end_key));
            }
            if regions.last().is_none_or(|last| last.meta.id != known.meta.id) {
                regions.push(known);
            }
        }
        if request.contain_all_key_range && uncovered.is_some() {
            return Err(Failure::Header(
                ErrorType::RegionsNotContainAllKeyRange,
                "regions are not adjacent".into(),
            ));
        }
    }
    Ok(BatchScanRegionsResponse {
        header: None,
        regions: regions
            .into_iter()
            .take(limit(request.limit))
            .map(ReportedRegion::listed)
            .collect(),
    })
}

fn get_store(
    world: &mut World,
    GetStoreRequest { store_id, .. }: GetStoreRequest,
) -> Answer<GetStoreResponse> {
    let unknown =
        || Failure::Header(ErrorType::Unknown, format!("invalid store ID {store_id}, not found"));
    Ok(GetStoreResponse {
        header: None,
        store: Some(world.store_meta(store_id).ok_or_else(unknown)?),
    })
}

fn get_all_stores(world: &mut World, _: GetAllStoresRequest) -> Answer<GetAllStoresResponse> {
    Ok(GetAllStoresResponse {
        header: None,
        stores: world.stores.keys().filter_map(|&id| world.store_meta(id)).collect(),
    })
}

fn update_service_safepoint(
    world: &mut World,
    request: UpdateServiceGcSafePointRequest,
) -> Answer<UpdateServiceGcSafePointResponse> {
    let id = String::from_utf8_lossy(&request.service_id);
    let now = world.pd.clock.unix_secs();
    let lowest = world.pd.safepoints.update(&id, request.ttl, request.safe_point, now);
    let lowest = lowest.map_err(|why| Failure::Call(Status::unknown(why)))?;
    Ok(UpdateServiceGcSafePointResponse {
        header: None,
        service_id: lowest.service_id.clone().into(),
        ttl: lowest.expires_at - now as i64,
        min_safe_point: lowest.safe_point,
    })
}

fn get_safepoint(world: &mut World, _: GetGcSafePointRequest) -> Answer<GetGcSafePointResponse> {
    Ok(GetGcSafePointResponse { header: None, safe_point: world.pd.safepoints.gc })
}

fn update_safepoint(
    world: &mut World,
    request: UpdateGcSafePointRequest,
) -> Answer<UpdateGcSafePointResponse> {
    Ok(UpdateGcSafePointResponse {
        header: None,
        new_safe_point: world.collect_garbage(request.safe_point),
    })
}

fn load_keyspace(
    world: &mut World,
    LoadKeyspaceRequest { name, .. }: LoadKeyspaceRequest,
) -> Answer<LoadKeyspaceResponse> {
    let unknown = || Failure::Header(ErrorType::EntryNotFound, "keyspace does not exist".into());
    let id = world.config.keyspace_id(&name).ok_or_else(unknown)?;
    let settings = world.config.keyspace_settings.iter();
    let config = settings
        .filter(|[keyspace, ..]| *keyspace == name)
        .map(|[_, key, value]| (key.clone(), value.clone()))
        .collect();
    Ok(LoadKeyspaceResponse {
        header: None,
        keyspace: Some(KeyspaceMeta { id, name, config, ..Default::default() }),
    })
}
