//! What the HTTP API does beyond the recorded session.

use serde_json::json;
use spanfeed_testkit::{Process, free_addr};

use super::*;

#[tokio::test]
async fn w19_errors_are_shown_requests_hop_once_and_answered_commands_outlive_the_owner() {
    let mut nodes = nodes(2).await;
    let broken = format!("tikv://{}", free_addr());
    let body = json!({"changefeed_id": "broken", "sink_uri": broken, "no_check": true, "start_key": "61", "colour": 1});
    send(&nodes, "POST", "", body).await.assert_status(202);
    let detail = nodes.wait_for_state("broken", "error").await;
    assert!(detail["error"]["message"].as_str().unwrap().contains(&broken[7..]), "{detail}");
    assert!(detail["start_key"] == "61" && detail["error_history"].is_array(), "{detail}");
    let listed = &nodes.api("changefeeds").await[0];
    assert_eq!(
        (&listed["state"], &listed["error"]["code"]),
        (&json!("error"), &json!("CDC:ErrProcessorUnknown"))
    );
    assert!(query(&nodes, "broken").await["info"]["error"].is_object());

    let other = &nodes[1];
    let again =
        other.build("GET", "/api/v1/captures").header("TiCDC-ForwardFromCapture", "someone");
    assert_eq!(
        other.send(again).await.assert_status(500).json()["error_code"],
        "ErrRequestForwardErr"
    );
    let forwarded =
        other.request("PUT", "/api/v1/changefeeds/broken", r#"{"target_ts": "soon"}"#).await;
    assert_mistake(&forwarded, "ErrAPIInvalidParam", "target_ts");
    assert_eq!(forwarded.headers["TiCDC-ForwardFromCapture"], other.id().await);

    send(&nodes, "POST", "/broken/pause", json!({})).await.assert_status(202);
    nodes[0].kill();
    assert_eq!(query(&nodes, "broken").await["info"]["state"], "stopped");
    nodes.wait_for_members().await;
    assert_eq!(nodes.detail("broken").await["state"], "stopped");

    // An update that has waited at its question does not undo one that came meanwhile.
    let dir = tempfile::tempdir().unwrap();
    let mut slow = Command::new("sh");
    slow.args([
        "-c",
        r#"(until [ -e go ]; do [ -d "$PWD" ] || exit; sleep 0.1; done; echo y) | "$@""#,
        "sh",
        BINARY,
    ]);
    slow.args("cli changefeed update -c broken --sink-uri blackhole://slow".split(' '))
        .args(nodes.flags());
    let slow = Process::spawn(slow.current_dir(dir.path()));
    slow.wait_for_output("[Y/N]").await;
    let quick = json!({"sink_uri": "blackhole://quick"});
    send(&nodes, "PUT", "/broken", quick.clone()).await.assert_status(202);
    assert_mistake(
        &send(&nodes, "PUT", "/broken", quick).await,
        "ErrChangefeedUpdateRefused",
        "the same",
    );
    std::fs::write(dir.path().join("go"), "").unwrap();
    assert_failed(&slow.exit().await, "meanwhile");
    assert_eq!(nodes.detail("broken").await["sink_uri"], "blackhole://quick");
}

#[tokio::test]
async fn w15_the_older_routes_take_any_input_and_every_documented_route_exists() {
    let nodes = nodes(1).await;
    let (node, id) = (&nodes[0], nodes[0].id().await);
    nodes.create("idle", BLACKHOLE, &[]).await;
    for (route, form, status, state) in [
        ("admin", "cf-id=idle&admin-job=0".into(), 400, "normal"),
        ("admin", "cf-id=idle&admin-job=4".into(), 400, "normal"),
        ("admin", "cf-id=idle&admin-job=3&force-remove=maybe".into(), 400, "normal"),
        ("admin", "cf-id=nothing&admin-job=1".into(), 200, "normal"),
        ("admin", "cf-id=idle&admin-job=1".into(), 200, "stopped"),
        ("rebalance_trigger", "cf-id=idle".into(), 200, "stopped"),
        ("rebalance_trigger", "cf-id=bad_id".into(), 400, "stopped"),
        (
            "move_keyspan",
            format!("cf-id=idle&target-cp-id={id}&keyspan-id={}", u64::MAX),
            200,
            "stopped",
        ),
        ("move_keyspan", format!("cf-id=idle&target-cp-id={id}&keyspan-id=-1"), 400, "stopped"),
        ("admin", "cf-id=idle&admin-job=2".into(), 200, "normal"),
        ("admin", "cf-id=idle&admin-job=3&force-remove=true".into(), 200, ""),
        ("resign", String::new(), 200, ""),
    ] {
        node.request("POST", &format!("/capture/owner/{route}"), &form).await.assert_status(status);
        let summary = node.request("POST", "/capture/owner/changefeed/query", "cf-id=idle").await;
        assert_eq!(summary.json()["state"], state, "after {form}");
    }

    let document = node.get("/swagger/index.html").await;
    assert_eq!(document.body, std::fs::read_to_string(testdata("../docs/openapi.json")).unwrap());
    for (path, methods) in document.json()["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            // The mode keeps a stream from starting.
            let url = format!("{}?mode=none", path.replace(['{', '}'], ""));
            let answer = node.request(&method.to_uppercase(), &url, "").await;
            assert!(![404, 405].contains(&answer.status), "{method} {path}: {answer:?}");
        }
    }
}

#[tokio::test]
async fn a_restarted_owner_does_not_forward_to_itself_while_its_old_lease_lasts() {
    let nodes = Nodes::new(BINARY, Options::default()).await;
    let mut nodes = nodes.config("capture-session-ttl = 600");
    nodes.start(1).await;
    nodes[0].kill();
    nodes[0].start().await;

    // A node handles one large body at a time.
    let body =
        json!({"changefeed_id": "a", "sink_uri": "blackhole://", "pad": "x".repeat(100_000)});
    let answer = nodes[0].request("POST", "/api/v1/changefeeds", &body.to_string()).await;
    assert_eq!(answer.assert_status(500).json()["error_code"], "CDC:ErrOwnerNotFound");
}
