//! What a store makes of a feed's requests.

use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{ChangeDataRequest, Deregister, KvApi, NotifyTxnStatus};
use spanfeed_sim::{ApiVersion, DEFAULT, Version};
use tonic::Code;

use crate::client::*;

#[tokio::test]
async fn multiplexing_and_deregistering_start_with_7_5() {
    for version in Version::ALL {
        let cluster = start(|config| config.version = version).await;
        let route = Route::of(&cluster, "a").await;
        let mut feed = route.live_feed().await;
        feed.send(ChangeDataRequest {
            request: Some(Request::Deregister(Deregister {})),
            ..route.subscribe.clone()
        });
        let error = feed.error().await;
        let mut multiplexed =
            Feed::over(Duplex::open(route.addr, EVENT_FEED_V2, Some("stream-multiplexing")));
        if version < Version::V7_5 {
            assert!(error.duplicate_request.is_some(), "{version}");
            feed.resolved().await;
            assert_eq!(multiplexed.item().await, Item::End(Code::Unimplemented));
        } else {
            assert!(
                error.region_not_found.is_some() && cluster.stats().subscriptions == 0,
                "{version}"
            );
            multiplexed.send(route.subscribe.clone());
            multiplexed.scan().await;
            assert_eq!(multiplexed.resolved().await.request_id, route.subscribe.request_id);
        }
    }
}

#[tokio::test]
async fn another_request_id_is_a_duplicate_only_before_7_5() {
    for version in [Version::V7_1, Version::V7_5] {
        let cluster = start(|config| config.version = version).await;
        let route = Route::of(&cluster, "a").await;
        let mut feed = route.live_feed().await;
        feed.send(ChangeDataRequest { request_id: 999, ..route.subscribe.clone() });
        match version {
            Version::V7_1 => assert!(feed.error().await.duplicate_request.is_some()),
            _ => assert_eq!(feed.scan().await, []),
        }
    }
}

#[tokio::test]
async fn region_0_deregisters_everything_under_a_request_id() {
    let cluster =
        start(|config| (config.stores, config.split_keys) = (1, vec!["h".into(), "p".into()]))
            .await;
    let mut feed = Feed::open(cluster.store_addr(1));
    for (key, request_id) in [("a", 1), ("h", 1), ("p", 2)] {
        feed.send(ChangeDataRequest { request_id, ..Route::of(&cluster, key).await.subscribe });
        feed.scan().await;
    }
    feed.send(ChangeDataRequest {
        request_id: 1,
        request: Some(Request::Deregister(Deregister {})),
        ..Default::default()
    });
    assert!(
        feed.error().await.region_not_found.is_some()
            && feed.error().await.region_not_found.is_some()
    );
    assert_eq!(feed.resolved().await.regions, [cluster.region_of(DEFAULT, "p").id]);
}

#[tokio::test]
async fn a_6_5_store_refuses_a_change_of_client_version() {
    let cluster = start(|config| config.version = Version::V6_5).await;
    let mut route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    route.subscribe.header.as_mut().unwrap().ticdc_version = "7.5.1".into();
    feed.send(route.subscribe);
    assert!(feed.error().await.compatibility.is_some());
}

#[tokio::test]
async fn the_checks_come_in_order_and_conf_ver_is_ignored() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut request = ChangeDataRequest {
        region_id: 999,
        kv_api: KvApi::TxnKv.into(),
        ..route.subscribe.clone()
    };
    let mut feed = Feed::open(route.addr);
    request.header.as_mut().unwrap().cluster_id += 1;
    feed.send(request.clone());
    assert!(feed.error().await.cluster_id_mismatch.is_some());
    request.header = route.subscribe.header.clone();
    feed.send(request.clone());
    assert!(feed.error().await.compatibility.is_some());
    request.kv_api = KvApi::RawKv.into();
    feed.send(request.clone());
    assert!(feed.error().await.region_not_found.is_some());
    (request.region_id, request.checkpoint_ts) = (route.id, 77);
    request.region_epoch.as_mut().unwrap().conf_ver = 1000;
    feed.send(request);
    feed.scan().await;
    let seen = cluster.registrations().pop().unwrap();
    assert_eq!(
        (seen.region, seen.checkpoint_ts, seen.start_key, cluster.stats().registrations),
        (route.id, 77, raw(""), 4)
    );
}

#[tokio::test]
async fn what_would_crash_a_store_is_a_violation() {
    let cluster = start(|config| config.api_version = ApiVersion::V1).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.feed();
    assert!(feed.error().await.compatibility.is_some());
    feed.send(ChangeDataRequest { kv_api: KvApi::Tidb.into(), ..route.subscribe.clone() });
    feed.scan().await;
    assert_eq!(cluster.violations(), [""; 0]);
    cluster.put(DEFAULT, "a", "1");
    feed.send(ChangeDataRequest {
        request: Some(Request::NotifyTxnStatus(NotifyTxnStatus {})),
        ..route.subscribe
    });
    until("both are noted", async || cluster.violations().len() == 2).await;
    assert!(
        cluster.violations()[0].contains("V1 raw write")
            && cluster.violations()[1].contains("notify_txn_status")
    );
}

#[tokio::test]
async fn scans_wait_for_a_slot_in_silence_and_too_many_are_refused_from_8_1() {
    for version in [Version::V7_5, Version::V8_1] {
        let cluster = start(|config| (config.version, config.scans_max) = (version, 7)).await;
        let route = Route::of(&cluster, "a").await;
        cluster.pause_scans(true);
        let mut feed = Feed::open(route.addr);
        (1..=7).for_each(|request_id| {
            feed.send(ChangeDataRequest { request_id, ..route.subscribe.clone() })
        });
        until("all have arrived", async || cluster.stats().unfinished_scans == 7).await;
        tokio::time::sleep(QUIET).await;
        assert!(!feed.stream.has_headers());

        // Only those with a slot have their snapshot, and so get live rows.
        cluster.put(DEFAULT, "a", "1");
        for _ in 0..6 {
            assert_eq!(show(&feed.rows().await), "a=1");
        }
        feed.send(ChangeDataRequest { request_id: 8, ..route.subscribe.clone() });
        match version {
            Version::V8_1 => assert!(feed.error().await.server_is_busy.is_some()),
            _ => until("it is queued", async || cluster.stats().unfinished_scans_peak == 8).await,
        }
        cluster.pause_scans(false);
        let mut scanned = 0;
        for _ in 0..7 {
            scanned += feed.scan().await.len();
        }
        assert!((1..=2).contains(&scanned), "{scanned}");
    }
}

#[tokio::test]
async fn a_stale_registration_ends_others_unless_the_region_is_already_served() {
    let cluster = start(|config| {
        (config.stores, config.scan_slots, config.split_keys) = (1, 1, vec!["m".into()])
    })
    .await;
    let (route, other) = (Route::of(&cluster, "a").await, Route::of(&cluster, "z").await);
    let mut stale = route.clone();
    stale.subscribe.region_epoch.as_mut().unwrap().version -= 1;
    cluster.pause_scans(true);
    let mut feeds = Vec::new();
    for route in [&other, &stale, &route] {
        feeds.push(route.feed());
        until("it is queued", async || cluster.stats().unfinished_scans == feeds.len()).await;
    }
    cluster.pause_scans(false);
    assert!(feeds[2].error().await.epoch_not_match.is_some());

    let mut served = route.live_feed().await;
    assert_eq!(stale.feed().error().await.epoch_not_match.unwrap().current_regions.len(), 1);
    cluster.put(DEFAULT, "a", "1");
    assert_eq!(show(&served.rows().await), "a=1");
}
