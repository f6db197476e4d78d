//! The HTTP API, over HTTP/1 on the gRPC ports.

use std::net::SocketAddr;

use serde_json::{Value, json};
use spanfeed_sim::DEFAULT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::client::*;

async fn http(addr: SocketAddr, request: &str, body: Value) -> (u16, Value) {
    let (mut socket, body, mut response) =
        (TcpStream::connect(addr).await.unwrap(), body.to_string(), String::new());
    let request = format!(
        "{request} HTTP/1.1\r\nhost: pd\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut response).await.unwrap();
    (
        response[9..12].parse().unwrap(),
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap(),
    )
}

#[tokio::test]
async fn any_member_describes_the_cluster() {
    let cluster = start(|_| ()).await;
    let get = async |path| {
        http(cluster.pd_addrs()[2], &format!("GET /pd/api/v1/{path}"), Value::Null).await.1
    };
    cluster.freeze_store(4);
    let stores = get("stores").await;
    assert_eq!(
        [0, 1].map(|nth| &stores["stores"][nth]["store"]["state_name"]),
        ["Up", "Disconnected"]
    );
    assert_eq!(get("leader").await["client_urls"][0], format!("http://{}", cluster.pd_addrs()[0]));
    assert_eq!(get("members").await["header"]["cluster_id"], cluster.cluster_id());
    assert_eq!(get("health").await[2]["health"], true);
    assert_eq!(get("regions").await["regions"][1]["start_key"], "7200000000000000FB");
    assert_eq!(get("region/id/999").await["id"], 0);
    let ts = cluster.collect_garbage(QUIET);
    let held = json!([{"service_id": "gc_worker", "expired_at": i64::MAX, "safe_point": ts}]);
    assert_eq!(
        get("gc/safepoint").await,
        json!({"service_gc_safe_points": held, "gc_safe_point": ts})
    );
    assert_eq!(
        http(cluster.store_addr(1), "GET /config", Value::Null).await.1["storage"]["api-version"],
        2
    );
}

#[tokio::test]
async fn operators_split_move_and_merge() {
    let cluster = start(|_| ()).await;
    let operate =
        async |body| http(cluster.pd_addrs()[0], "POST /pd/api/v1/operators", body).await.0;
    let whole = cluster.region_of(DEFAULT, "a");
    let keys = ["p", "h"].map(|key| hex::encode(bound(key)));
    assert_eq!(
        operate(
            json!({"name": "split-region", "region_id": whole.id, "policy": "usekey", "keys": keys})
        )
        .await,
        200
    );
    let [a, h, p] = ["a", "h", "p"].map(|key| cluster.region_of(DEFAULT, key));
    assert_eq!((&h.start_key, &h.end_key, p.id), (&raw("h"), &raw("p"), whole.id));

    assert_eq!(
        operate(json!({"name": "transfer-leader", "region_id": h.id, "to_store_id": 7})).await,
        200
    );
    let shown =
        http(cluster.pd_addrs()[0], &format!("GET /pd/api/v1/region/id/{}", h.id), Value::Null)
            .await
            .1;
    assert_eq!(
        (&shown["leader"]["store_id"], &shown["epoch"]["version"]),
        (&json!(7), &json!(h.version))
    );

    assert_eq!(
        operate(
            json!({"name": "merge-region", "source_region_id": a.id, "target_region_id": p.id})
        )
        .await,
        500
    );
    assert_eq!(
        operate(
            json!({"name": "merge-region", "source_region_id": a.id, "target_region_id": h.id})
        )
        .await,
        200
    );
    assert_eq!(cluster.region_of(DEFAULT, "a").id, h.id);
    assert_eq!(
        operate(json!({"name": "transfer-leader", "region_id": a.id, "to_store_id": 7})).await,
        500
    );
    assert_eq!(operate(json!({"name": "transfer-leader"})).await, 400);
}
