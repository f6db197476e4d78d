//! PD's members, timestamps, view of the regions, and safepoints.

use std::time::Duration;

use spanfeed_proto::keyspacepb::{LoadKeyspaceRequest, LoadKeyspaceResponse};
use spanfeed_proto::pdpb::*;
use spanfeed_sim::{ApiVersion, Cluster, DEFAULT, PdFault, Version};
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::client::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn safepoint_on(cluster: &Cluster, member: usize) -> Result<GetGcSafePointResponse, Status> {
    call(
        cluster.pd_addrs()[member],
        "/pdpb.PD/GetGCSafePoint",
        GetGcSafePointRequest { header: header(cluster) },
    )
    .await
}

async fn members_on(cluster: &Cluster, member: usize) -> Result<GetMembersResponse, Status> {
    call(cluster.pd_addrs()[member], "/pdpb.PD/GetMembers", GetMembersRequest::default()).await
}

fn tso_on(cluster: &Cluster, member: usize) -> Duplex<TsoRequest, TsoResponse> {
    Duplex::open(cluster.pd_addrs()[member], "/pdpb.PD/Tso", None)
}

async fn take(
    cluster: &Cluster,
    stream: &mut Duplex<TsoRequest, TsoResponse>,
    count: u32,
) -> Result<u64, Status> {
    stream.send(TsoRequest { header: header(cluster), count, ..Default::default() });
    let ts = stream.next().await?.unwrap().timestamp.unwrap();
    Ok((ts.physical << 18 | ts.logical) as u64)
}

/// The regions that PD lists for the keyspace `DEFAULT`.
async fn listed(cluster: &Cluster) -> Vec<Region> {
    let request = ScanRegionsRequest {
        header: header(cluster),
        start_key: bound(""),
        end_key: bound("\x7f"),
        limit: 0,
    };
    ask_pd::<ScanRegionsResponse>(cluster, "ScanRegions", request).await.regions
}

async fn hold(cluster: &Cluster, id: &'static str, ttl: i64, safe_point: u64) -> (String, u64) {
    let request = UpdateServiceGcSafePointRequest {
        header: header(cluster),
        service_id: id.into(),
        ttl,
        safe_point,
    };
    let lowest: UpdateServiceGcSafePointResponse =
        ask_pd(cluster, "UpdateServiceGCSafePoint", request).await;
    (lowest.service_id.escape_ascii().to_string(), lowest.min_safe_point)
}

#[tokio::test]
async fn a_follower_names_the_leader_and_refuses_the_rest() {
    let cluster = start(|_| ()).await;
    let members = members_on(&cluster, 1).await.unwrap();
    assert_eq!(members.members.len(), 3);
    assert_eq!(members.leader.unwrap().client_urls, [format!("http://{}", cluster.pd_addrs()[0])]);
    let refused = safepoint_on(&cluster, 1).await.unwrap_err();
    assert_eq!((refused.code(), refused.message()), (Code::Unavailable, "not leader"));
    let refused = take(&cluster, &mut tso_on(&cluster, 1), 1).await.unwrap_err();
    assert!(
        refused.code() == Code::Unknown && refused.message().contains("is not leader"),
        "{refused}"
    );
}

#[tokio::test]
async fn there_is_no_leader_during_an_election() {
    let cluster = start(|config| config.election = HOUR).await;
    cluster.depose_pd_leader();
    assert_eq!(members_on(&cluster, 1).await.unwrap().leader, None);
    assert_eq!(safepoint_on(&cluster, 0).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn a_dead_or_frozen_leader_is_replaced_and_timestamps_keep_rising() {
    let cluster = start(|_| ()).await;
    let before = take(&cluster, &mut tso_on(&cluster, 0), 1).await.unwrap();
    cluster.kill_pd_leader();
    until("the second member leads", async || safepoint_on(&cluster, 1).await.is_ok()).await;
    assert!(members_on(&cluster, 0).await.is_err());
    assert!(take(&cluster, &mut tso_on(&cluster, 1), 1).await.unwrap() > before);

    cluster.freeze_pd_leader();
    assert!(timeout(QUIET, members_on(&cluster, 1)).await.is_err());
    until("the third member leads", async || safepoint_on(&cluster, 2).await.is_ok()).await;
    cluster.restore_pd();
    until("both are back", async || {
        members_on(&cluster, 0).await.is_ok() && members_on(&cluster, 1).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn the_leader_refuses_through_the_status_or_the_header() {
    let cluster = start(|_| ()).await;
    for (fault, kind) in [
        (PdFault::NotBootstrapped, ErrorType::NotBootstrapped),
        (PdFault::RateLimited, ErrorType::Unknown),
    ] {
        cluster.set_pd_fault(Some(fault));
        assert_eq!(
            safepoint_on(&cluster, 0).await.unwrap().header.unwrap().error.unwrap().r#type(),
            kind
        );
    }
    cluster.set_pd_fault(Some(PdFault::NotStarted));
    assert_eq!(safepoint_on(&cluster, 0).await.unwrap_err().message(), "server not started");
    assert_eq!(
        take(&cluster, &mut tso_on(&cluster, 0), 1).await.unwrap_err().code(),
        Code::Unknown
    );
}

#[tokio::test]
async fn tso_gives_the_last_of_a_batch_until_its_stream_breaks() {
    let cluster = start(|config| config.clock_skew_ms = -86_400_000).await;
    let mut stream = tso_on(&cluster, 0);
    let mut last = take(&cluster, &mut stream, 1).await.unwrap();
    // Three such batches overflow the logical part.
    for _ in 0..3 {
        let next = take(&cluster, &mut stream, 100_000).await.unwrap();
        assert!(next - 99_999 > last && millis(next - 99_999) == millis(next));
        last = next;
    }
    let behind_ms = millis(start(|_| ()).await.now()) - millis(last);
    assert!(behind_ms.abs_diff(86_400_000) < 30_000, "{behind_ms}");
    cluster.break_tso_streams();
    assert_eq!(take(&cluster, &mut stream, 1).await.unwrap_err().code(), Code::Unknown);
    assert!(take(&cluster, &mut tso_on(&cluster, 0), 1).await.unwrap() > last);
}

#[tokio::test]
async fn the_view_lags_behind_splits_and_leaders() {
    let cluster = start(|_| ()).await;
    let before = listed(&cluster).await;
    cluster.set_pd_lag(HOUR * 1000);
    let left = cluster.split(DEFAULT, "m").unwrap();
    let store = cluster.move_leader(left).unwrap();
    assert_eq!(listed(&cluster).await, before);

    // Only the left half reports, and displaces the entry that covered both.
    cluster.hide_region(left, Duration::ZERO);
    until("the left half reports", async || listed(&cluster).await != before).await;
    let [only] = &listed(&cluster).await[..] else { panic!("the right half should be a hole") };
    assert_eq!(
        (&only.region.as_ref().unwrap().end_key, only.leader.unwrap().store_id),
        (&bound("m"), store)
    );
    cluster.set_pd_lag(Duration::ZERO);
    assert_eq!(listed(&cluster).await.len(), 2);
}

#[tokio::test]
async fn the_view_has_holes_anywhere_and_unknown_leaders() {
    let cluster = start(|config| config.split_keys = vec!["h".into(), "p".into()]).await;
    let [a, h, p] = ["a", "h", "p"].map(|key| cluster.region_of(DEFAULT, key).id);
    let region_at = async |key| -> GetRegionResponse {
        ask_pd(
            &cluster,
            "GetRegion",
            GetRegionRequest { header: header(&cluster), region_key: bound(key) },
        )
        .await
    };
    cluster.hide_leader(a, HOUR);
    assert_eq!(listed(&cluster).await[0].leader, Some(Default::default()));
    assert!(matches!(
        region_at("a").await,
        GetRegionResponse { region: Some(_), leader: None, .. }
    ));
    for (hidden, left) in [(h, vec![a, p]), (a, vec![p]), (p, vec![])] {
        cluster.hide_region(hidden, HOUR);
        assert_eq!(
            listed(&cluster)
                .await
                .into_iter()
                .map(|listed| listed.region.unwrap().id)
                .collect::<Vec<_>>(),
            left
        );
    }
    assert_eq!(region_at("i").await.region, None);
}

#[tokio::test]
async fn only_8_5_scans_batches_of_ranges() {
    for version in [Version::V8_1, Version::V8_5] {
        let cluster = start(|config| {
            (config.version, config.split_keys) = (version, vec!["h".into(), "p".into()])
        })
        .await;
        let ranges = [("a", "b"), ("c", "q")]
            .map(|(start, end)| KeyRange { start_key: bound(start), end_key: bound(end) })
            .into();
        let request = BatchScanRegionsRequest {
            header: header(&cluster),
            ranges,
            limit: 0,
            contain_all_key_range: true,
        };
        let scan = async || {
            call::<BatchScanRegionsResponse>(
                cluster.pd_addrs()[0],
                "/pdpb.PD/BatchScanRegions",
                request.clone(),
            )
            .await
        };
        if version == Version::V8_1 {
            assert_eq!(scan().await.unwrap_err().code(), Code::Unimplemented);
            continue;
        }
        assert_eq!(scan().await.unwrap().regions.len(), 3);
        cluster.hide_region(cluster.region_of(DEFAULT, "h").id, HOUR);
        assert_eq!(
            scan().await.unwrap().header.unwrap().error.unwrap().r#type(),
            ErrorType::RegionsNotContainAllKeyRange
        );
    }
}

#[tokio::test]
async fn bounds_are_plain_on_api_v1() {
    let cluster = start(|config| (config.api_version, config.regions) = (ApiVersion::V1, 2)).await;
    let request = ScanRegionsRequest { header: header(&cluster), limit: 1, ..Default::default() };
    let found: ScanRegionsResponse = ask_pd(&cluster, "ScanRegions", request).await;
    assert_eq!(
        found.region_metas.iter().map(|region| &region.end_key[..]).collect::<Vec<_>>(),
        [b"\x80\0\0\0"]
    );
}

#[tokio::test]
async fn keyspaces_are_numbered_in_order_and_keep_their_keys_apart() {
    let cluster = start(|config| config.keyspaces = vec!["a".into(), "b".into()]).await;
    let request = LoadKeyspaceRequest { header: header(&cluster), name: "b".into() };
    let found: LoadKeyspaceResponse =
        call(cluster.pd_addrs()[0], "/keyspacepb.Keyspace/LoadKeyspace", request).await.unwrap();
    assert_eq!(found.keyspace.unwrap().id, 2);
    cluster.put("a", "k", "v");
    assert_eq!([DEFAULT, "a", "b"].map(|keyspace| cluster.dump(keyspace).len()), [0, 1, 0]);
}

#[tokio::test]
async fn a_service_safepoint_below_the_minimum_is_ignored_and_others_expire() {
    let cluster = start(|_| ()).await;
    hold(&cluster, "brief", 1, 100).await;
    assert_eq!(hold(&cluster, "gc_worker", i64::MAX, 300).await, ("brief".into(), 100));
    hold(&cluster, "lasting", 600, 200).await;
    until("the brief one expires", async || {
        hold(&cluster, "low", 600, 50).await == ("lasting".into(), 200)
    })
    .await;
    assert_eq!(
        cluster.service_safepoints().iter().map(|held| &held.service_id).collect::<Vec<_>>(),
        ["lasting"]
    );
    cluster.expire_service_safepoints();
    assert_eq!(hold(&cluster, "low", 600, 50).await, ("gc_worker".into(), 300));
}

#[tokio::test]
async fn garbage_collection_loses_tombstones_below_the_safepoint_in_silence() {
    let cluster = start(|_| ()).await;
    cluster.put(DEFAULT, "a", "kept");
    cluster.delete(DEFAULT, "b");
    let held = cluster.delete(DEFAULT, "c");
    hold(&cluster, "feed", 600, held).await;
    let route = Route::of(&cluster, "a").await;

    assert_eq!(cluster.collect_garbage(Duration::ZERO), held);
    assert_eq!(show(&route.feed().scan().await), "a=kept c-");
    assert!(cluster.collect_garbage_carelessly() > held);
    assert_eq!(show(&route.feed().scan().await), "a=kept");
    assert_eq!(safepoint_on(&cluster, 0).await.unwrap().safe_point, cluster.gc_safepoint());

    let safe_point = cluster.delete(DEFAULT, "d").max(cluster.now());
    let _: UpdateGcSafePointResponse = ask_pd(
        &cluster,
        "UpdateGCSafePoint",
        UpdateGcSafePointRequest { header: header(&cluster), safe_point },
    )
    .await;
    assert_eq!(show(&route.feed().scan().await), "a=kept");
}
