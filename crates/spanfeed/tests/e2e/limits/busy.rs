//! A request that gets no turn, because others hold them all.

use spanfeed_testkit::{Nodes, Options};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::MIB;
use crate::common::BINARY;

const LARGE_BODIES_MAX: usize = 4;

#[tokio::test]
async fn a_large_request_that_gets_no_turn_is_told_to_try_again() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    let head = format!(
        "POST /api/v1/log HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MIB}\r\n\
         Expect: 100-continue\r\n\r\n"
    );
    let mut slow_clients = Vec::new();
    for _ in 0..LARGE_BODIES_MAX {
        let mut client = TcpStream::connect(nodes[0].addr).await.unwrap();
        client.write_all(head.as_bytes()).await.unwrap();
        // The node asks for a body once it has its turn.
        let mut status = [0; 12];
        client.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
        slow_clients.push(client);
    }

    let body = format!(r#"{}{{"log_level":"info"}}"#, " ".repeat(MIB - 20));
    let answer = nodes[0].request("POST", "/api/v1/log", &body).await;
    assert!(answer.assert_status(429).body.contains("try again"), "{}", answer.body);

    drop(slow_clients);
    nodes[0].request("POST", "/api/v1/log", &body).await.assert_status(200);
}
