//! The cluster as a target.

use std::collections::BTreeSet;
use std::time::Duration;

use spanfeed_proto::kvrpcpb::{
    self, RawBatchPutRequest, RawCasRequest, RawCasResponse, RawDeleteRangeRequest, RawGetRequest,
};
use spanfeed_proto::kvrpcpb::{RawPutRequest, RawWriteResponse};
use spanfeed_proto::tikvpb::batched_request::Command;
use spanfeed_proto::tikvpb::batched_response::Answer;
use spanfeed_proto::tikvpb::{BatchCommandsRequest, BatchCommandsResponse, BatchedRequest};
use spanfeed_sim::{ApiVersion, Cluster, DEFAULT, Refusal, Version, WriteFault};
use tokio::time::{Instant, timeout};
use tonic::Code;

use crate::client::*;

fn history(cluster: &Cluster, key: &str) -> String {
    let values = cluster.history(DEFAULT, key);
    values
        .iter()
        .map(|value| value.as_deref().unwrap_or(b"-").escape_ascii().to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
async fn every_region_error_can_be_asked_for_and_only_an_undetermined_write_applies() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut errors = BTreeSet::new();
    for refusal in Refusal::ALL {
        cluster.refuse_writes(Some(refusal));
        let mut error =
            route.put("a", &format!("{refusal:?}")).await.unwrap().region_error.unwrap();
        error.message.clear();
        errors.insert(format!("{error:?}"));
    }
    assert_eq!(errors.len(), Refusal::ALL.len());
    cluster.refuse_writes(None);
    cluster.fail_next_writes(2, WriteFault::Refuse(Refusal::DiskFull));
    for value in ["1", "2", "3"] {
        route.put("a", value).await.unwrap();
    }
    assert_eq!(history(&cluster, "a"), "Undetermined 3");
}

#[tokio::test]
async fn a_write_can_apply_without_a_reply() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    cluster.fail_next_writes(1, WriteFault::LoseReply);
    cluster.fail_next_writes(1, WriteFault::NeverReply);
    assert_eq!(route.put("a", "1").await.unwrap_err().code(), Code::Unavailable);
    let unanswered = tokio::spawn(async move { route.put("a", "2").await });
    until("it applies", async || history(&cluster, "a") == "1 2").await;
    assert!(timeout(QUIET, unanswered).await.is_err());
}

#[tokio::test]
async fn a_timed_out_write_applies_after_its_successor_or_before_its_limit() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    cluster.fail_next_writes(1, WriteFault::ApplyLate);
    assert_eq!(route.put("a", "old").await.unwrap_err().code(), Code::DeadlineExceeded);
    route.put("a", "old").await.unwrap();
    route.put("a", "new").await.unwrap();
    assert_eq!(
        (history(&cluster, "a").as_str(), cluster.stats().late_writes_applied),
        ("old new old", 1)
    );

    cluster.fail_next_writes(1, WriteFault::ApplyLate);
    route
        .with(|context| context.max_execution_duration_ms = 8000)
        .put("b", "late")
        .await
        .unwrap_err();
    assert_eq!(history(&cluster, "b"), "");
    until("it applies", async || history(&cluster, "b") == "late").await;
}

#[tokio::test]
async fn a_slow_target_delays_writes_and_refuses_those_past_their_limit() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    cluster.slow_writes(Duration::from_millis(100), None);
    let hurried =
        route.with(|context| context.max_execution_duration_ms = 10).put("a", "1").await.unwrap();
    assert_eq!(
        hurried.region_error.unwrap().server_is_busy.unwrap().reason,
        "deadline is exceeded"
    );
    let abandoned = tokio::spawn({
        let route = route.clone();
        async move { route.put("a", "2").await }
    });
    until("it has arrived", async || cluster.stats().write_requests == 2).await;
    abandoned.abort();
    until("it applies all the same", async || history(&cluster, "a") == "2").await;

    cluster.slow_writes(Duration::ZERO, Some(10_000));
    let began = Instant::now();
    for _ in 0..3 {
        route.put("b", &"v".repeat(1000)).await.unwrap();
    }
    assert!(began.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn a_new_leader_refuses_writes_until_it_has_fresh_timestamps() {
    let cluster = start(|config| config.pd_members = 1).await;
    let before = cluster.now();
    cluster.move_leader(cluster.region_of(DEFAULT, "a").id).unwrap();
    let route = Route::of(&cluster, "a").await;
    // A second election, with PD away, keeps the refusal up for as long as the test needs.
    cluster.kill_pd_leader();
    cluster.restart_store(route.store);
    assert!(
        route.put("a", "1").await.unwrap().region_error.unwrap().max_timestamp_not_synced.is_some()
    );
    cluster.restore_pd();
    until("it takes writes", async || route.put("a", "1").await.unwrap().region_error.is_none())
        .await;
    assert!(route.feed().scan().await[0].commit_ts > before);
}

#[tokio::test]
async fn the_entry_size_the_peer_and_the_cluster_id_are_checked() {
    for version in [Version::V7_5, Version::V8_1] {
        let cluster = start(|config| config.version = version).await;
        let route = Route::of(&cluster, "a").await;
        assert_eq!(
            route.put("a", &"v".repeat((8 << 20) - 100)).await.unwrap(),
            RawWriteResponse::default()
        );
        assert!(
            route
                .put("a", &"v".repeat(8 << 20))
                .await
                .unwrap()
                .region_error
                .unwrap()
                .raft_entry_too_large
                .is_some()
        );
        let stranger =
            route.with(|context| context.peer.as_mut().unwrap().id += 1000).put("a", "1").await;
        assert!(stranger.unwrap().region_error.unwrap().mismatch_peer_id.is_some());
        let misled = route.with(|context| context.cluster_id = 1).put("a", "1").await;
        assert_eq!(
            misled.err().map(|status| status.code()),
            (version == Version::V8_1).then_some(Code::InvalidArgument)
        );
    }
}

#[tokio::test]
async fn api_v1_takes_plain_keys_and_ttls_only_if_enabled() {
    for api in [ApiVersion::V1, ApiVersion::V1Ttl] {
        let cluster = start(|config| config.api_version = api).await;
        let v2 = Route::of(&cluster, "a").await;
        let [v1, v1ttl] = [kvrpcpb::ApiVersion::V1, kvrpcpb::ApiVersion::V1ttl]
            .map(|api| v2.with(|context| context.set_api_version(api)));
        for wrong in [v2, v1ttl] {
            assert!(
                wrong
                    .put("a", "1")
                    .await
                    .unwrap()
                    .error
                    .starts_with("Api version in request does not match")
            );
        }
        let request = RawBatchPutRequest {
            ttls: vec![60],
            for_cas: true,
            ..v1.batch(&[("a".into(), "1"), ("b".into(), "1")])
        };
        assert_eq!(
            v1.write(request).await.unwrap().error.starts_with("ttl is not enabled"),
            api == ApiVersion::V1
        );
        assert_eq!(
            cluster.dump(DEFAULT).values().filter(|stored| stored.expires_at.is_some()).count(),
            if api == ApiVersion::V1 { 0 } else { 2 }
        );
        v1.write(v1.batch(&[("c".into(), "1")])).await.unwrap();
        assert_eq!(cluster.get(DEFAULT, "c").unwrap().value, "1");
        let stats = cluster.stats();
        assert_eq!(
            (stats.write_requests, stats.write_requests_for_cas, stats.write_keys),
            (4, 1, 5)
        );
    }
}

#[tokio::test]
async fn compare_and_swap_and_delete_range() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    for (from, to, succeeds, found) in
        [(None, "1", true, ""), (None, "2", false, "1"), (Some("1"), "3", true, "1")]
    {
        let (previous_not_exist, previous_value) =
            (from.is_none(), from.unwrap_or_default().into());
        let request = RawCasRequest {
            context: route.context.clone(),
            key: raw("a"),
            value: to.into(),
            previous_not_exist,
            previous_value,
            ..Default::default()
        };
        let swap: RawCasResponse = route.call("RawCompareAndSwap", request).await.unwrap();
        assert_eq!(
            (swap.succeed, swap.previous_not_exist, swap.previous_value),
            (succeeds, found.is_empty(), found.into())
        );
    }
    assert_eq!(history(&cluster, "a"), "1 3");
    load(&cluster, 1000);
    let request = RawDeleteRangeRequest {
        context: route.context.clone(),
        start_key: raw("k00001"),
        end_key: raw("k00999"),
        cf: "".into(),
    };
    assert_eq!(
        route.call::<RawWriteResponse>("RawDeleteRange", request).await.unwrap(),
        RawWriteResponse::default()
    );
    assert_eq!(Vec::from_iter(cluster.dump(DEFAULT).into_keys()), ["a", "k00000", "k00999"]);
}

#[tokio::test]
async fn batched_commands_are_answered_under_their_ids() {
    let cluster = start(|_| ()).await;
    let Route { addr, context, .. } = Route::of(&cluster, "a").await;
    let mut stream =
        Duplex::<_, BatchCommandsResponse>::open(addr, "/tikvpb.Tikv/BatchCommands", None);
    let put = Command::Put(RawPutRequest {
        context: context.clone(),
        key: raw("a"),
        value: "1".into(),
        ..Default::default()
    });
    let get = Command::Get(RawGetRequest { context, key: raw("a"), cf: "".into() });
    let mut answers = Vec::new();
    for (id, command) in [(7, put), (9, get)] {
        stream.send(BatchCommandsRequest {
            requests: vec![BatchedRequest { command: Some(command) }],
            request_ids: vec![id],
        });
        let mut response = stream.next().await.unwrap().unwrap();
        assert_eq!(response.request_ids, [id]);
        answers.extend(response.responses.remove(0).answer);
    }
    assert!(
        matches!(&answers[..], [Answer::Put(_), Answer::Get(got)] if got.value == "1"),
        "{answers:?}"
    );
}
