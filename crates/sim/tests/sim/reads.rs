//! Raw reads.

use std::collections::BTreeMap;

use spanfeed_proto::kvrpcpb::*;
use spanfeed_sim::DEFAULT;

use crate::client::*;

async fn scan(route: &Route, start: &str, end: &str, limit: u32) -> RawScanResponse {
    let (context, reverse) = (route.context.clone(), start > end);
    let request = RawScanRequest {
        context,
        start_key: raw(start),
        end_key: raw(end),
        limit,
        reverse,
        ..Default::default()
    };
    route.call("RawScan", request).await.unwrap()
}

fn keys(response: RawScanResponse) -> Vec<String> {
    assert_eq!(response.region_error, None);
    response.kvs.iter().map(|pair| pair.key[4..].escape_ascii().to_string()).collect()
}

#[tokio::test]
async fn a_scan_stops_at_its_limit_and_at_the_end_of_the_region() {
    let cluster = start(|config| config.split_keys = vec!["m".into()]).await;
    cluster.batch_put(DEFAULT, ["a", "b", "c", "d", "n"].map(|key| (key, "v")));
    cluster.delete(DEFAULT, "b");
    let route = Route::of(&cluster, "a").await;
    assert_eq!(keys(scan(&route, "a", "z", 10).await), ["a", "c", "d"]);
    assert_eq!(keys(scan(&route, "a", "z", 2).await), ["a", "c"]);
    assert_eq!(keys(scan(&route, "a", "z", 0).await), [""; 0]);
    assert_eq!(keys(scan(&route, "d", "a", 10).await), ["c", "a"]);
}

#[tokio::test]
async fn a_read_without_an_error_field_fails_inside_a_pair() {
    let cluster = start(|_| ()).await;
    cluster.put(DEFAULT, "a", "1");
    let route = Route::of(&cluster, "a").await;
    cluster.fail_next_reads(3);
    let request =
        RawBatchGetRequest { context: route.context.clone(), keys: vec![raw("a")], cf: "".into() };
    let got: RawBatchGetResponse = route.call("RawBatchGet", request).await.unwrap();
    for pairs in [got.pairs, scan(&route, "a", "z", 10).await.kvs] {
        assert!(
            matches!(&pairs[..], [KvPair { error: Some(_), key, .. }] if key.is_empty()),
            "{pairs:?}"
        );
    }
    let request =
        RawGetKeyTtlRequest { context: route.context.clone(), key: raw("a"), cf: "".into() };
    assert_ne!(
        route.call::<RawGetKeyTtlResponse>("RawGetKeyTTL", request).await.unwrap().error,
        ""
    );
    assert_eq!(keys(scan(&route, "a", "z", 10).await), ["a"]);
}

#[tokio::test]
async fn random_writes_and_erasures_read_back_like_a_sorted_map() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    for round in 0..40 {
        let mut key = || rng.u32(..5000).to_string();
        for _ in 0..200 {
            let (put, deleted) = (key(), key());
            cluster.put(DEFAULT, &put, &put);
            model.insert(put, ());
            cluster.delete(DEFAULT, &deleted);
            model.remove(&deleted);
        }
        let mut bounds = [key(), key()];
        bounds.sort();
        let [start, end] = bounds;
        let expected: Vec<_> =
            model.range(start.clone()..end.clone()).map(|(key, _)| key.clone()).collect();
        assert_eq!(keys(scan(&route, &start, &end, u32::MAX).await), expected);
        if round % 10 == 9 {
            cluster.collect_garbage_carelessly();
            cluster.delete_range(DEFAULT, &start, &end);
            model.retain(|key, _| !expected.contains(key));
        }
    }
    assert!(cluster.dump(DEFAULT).keys().eq(model.keys()) && model.len() > 300);
}

#[tokio::test]
async fn a_key_outside_the_region_is_an_error_unless_it_is_the_regions_end() {
    let cluster = start(|config| config.split_keys = vec!["m".into()]).await;
    cluster.batch_put(DEFAULT, ["a", "m", "z"].map(|key| (key, "v")));
    let route = Route::of(&cluster, "a").await;
    let request = RawBatchGetRequest {
        context: route.context.clone(),
        keys: ["a", "m", "z"].map(raw).into(),
        cf: "".into(),
    };
    let got: RawBatchGetResponse = route.call("RawBatchGet", request).await.unwrap();
    assert_eq!(
        got.pairs.iter().map(|pair| pair.error.is_some()).collect::<Vec<_>>(),
        [false, true]
    );
    assert_eq!(keys(scan(&route, "m", "z", 10).await), [""; 0]);
    assert_eq!(
        scan(&route, "n", "z", 10).await.region_error.unwrap().key_not_in_region.unwrap().key,
        bound("n")
    );
}

#[tokio::test]
async fn asking_for_a_ttl_as_v1_would_crash_a_store_without_ttls() {
    for (api, crashes) in
        [(spanfeed_sim::ApiVersion::V1, true), (spanfeed_sim::ApiVersion::V1Ttl, false)]
    {
        let cluster = start(|config| config.api_version = api).await;
        let route = Route::of(&cluster, "a").await;
        let ask = async |api| {
            let context = route.with(|context| context.set_api_version(api)).context;
            route
                .call::<RawGetKeyTtlResponse>(
                    "RawGetKeyTTL",
                    RawGetKeyTtlRequest { context, key: raw("a"), cf: "".into() },
                )
                .await
        };
        assert!(
            ask(ApiVersion::V2)
                .await
                .unwrap()
                .error
                .contains("Api version in request does not match")
        );
        assert_eq!(cluster.violations(), [""; 0]);
        assert_eq!(ask(ApiVersion::V1).await.is_err(), crashes);
        assert_eq!(cluster.violations().len(), usize::from(crashes));
    }
}
