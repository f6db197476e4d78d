//! Changes flow over mutual TLS, and through an HTTP proxy.

use std::sync::{Arc, Mutex};

use serde_json::json;
use spanfeed_testkit::Certs;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;

#[tokio::test]
async fn over_mutual_tls_the_api_creates_moves_pauses_and_removes_feeds_that_replicate() {
    let secured = || Options { tls: Some(Certs::generate()), ..Options::default() };
    let mut nodes = Nodes::new(BINARY, secured()).await.config(LONG_LEASE);
    nodes.start(2).await;
    let rig = Rig::around(nodes, Cluster::start(secured()).await, &[TIKV, KAFKA]).await;
    let (nodes, broker) = (&rig.nodes, rig.broker);
    let Certs { ca, cert, key, .. } = &broker.certs;
    let kafka = rig.uri(KAFKA).replace(&broker.addr.to_string(), &broker.tls.to_string());
    let kafka = format!("{kafka}&ca={ca}&cert={cert}&key={key}");
    let follower = &nodes[1 - nodes.owner().await];
    for (feed, uri) in [(TIKV, rig.uri(TIKV)), (KAFKA, kafka)] {
        let body = json!({"changefeed_id": feed, "sink_uri": uri}).to_string();
        follower.request("POST", "/api/v1/changefeeds", &body).await.assert_status(202);
    }
    let workload = Workload::start(nodes.source.client(), 13);
    for feed in rig.feeds {
        workload.advance(40).await;
        place(nodes, feed, 1 - only_span(nodes, feed).await.node).await;
        nodes.post(&format!("changefeeds/{feed}/keyspans/rebalance_keyspan"), "").await;
        for (job, state) in [(1, "stopped"), (2, "normal")] {
            let form = format!("cf-id={feed}&admin-job={job}");
            let owner = &nodes[nodes.owner().await];
            owner.request("POST", "/capture/owner/admin", &form).await.assert_status(200);
            nodes.wait_for_state(feed, state).await;
        }
    }
    rig.finish(workload).await;
    rig.each("remove", &[]).await;
    assert_eq!(nodes.api("changefeeds?state=all").await, json!([]));
}

/// Tunnels `CONNECT`s to loopback, and notes where each went.
async fn proxy(listener: TcpListener, seen: Arc<Mutex<BTreeSet<String>>>) {
    while let Ok((client, _)) = listener.accept().await {
        let seen = seen.clone();
        tokio::spawn(async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            let to = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
            let to = to.filter(|to| to.starts_with("127.0.0.1:")).expect("a tunnel to loopback");
            seen.lock().unwrap().insert(to.to_owned());
            let mut server = TcpStream::connect(to).await?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

#[tokio::test]
async fn pd_and_the_stores_of_both_sides_are_reached_through_the_proxy_in_the_environment() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
    tokio::spawn(proxy(listener, Arc::clone(&seen)));
    let mut nodes = Nodes::new(BINARY, Options::default()).await.config(LONG_LEASE);
    let node = nodes.add();
    node.command.envs([("HTTP_PROXY", &*url), ("HTTPS_PROXY", &url), ("NO_PROXY", "<-loopback>")]);
    node.start().await;
    let rig = Rig::start(nodes, &[TIKV]).await;
    rig.create(&[]).await;
    let workload = Workload::start(rig.nodes.source.client(), 14);
    workload.advance(40).await;
    rig.finish(workload).await;
    for cluster in [&rig.nodes.source, &rig.target] {
        let (pd, leader) = (cluster.pd().leader().await, cluster.leader_of("").await);
        let store = cluster.pd().stores().await.into_iter().find(|it| it.id == leader).unwrap();
        let seen = seen.lock().unwrap();
        assert!(seen.contains(&pd) && seen.contains(&store.address), "{seen:?}");
    }
}
