//! Passes a client's HTTP requests on, and keeps each with its answer.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use spanfeed_testkit::http;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub struct Wiretap {
    pub addr: SocketAddr,
    exchanges: Arc<Mutex<Vec<Value>>>,
}

impl Wiretap {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let wiretap = Self { addr: listener.local_addr().unwrap(), exchanges: Arc::default() };
        let exchanges = wiretap.exchanges.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                pass_on(client, server, &exchanges).await;
            }
        });
        wiretap
    }

    pub fn exchanges(&self) -> Vec<Value> {
        self.exchanges.lock().unwrap().clone()
    }
}

/// One request, and then the connection ends.
async fn pass_on(client: TcpStream, server: SocketAddr, exchanges: &Mutex<Vec<Value>>) {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(client.read_line(&mut head).await.unwrap() > 0, "a request broke off");
    }
    let words = Vec::from_iter(head.split_whitespace());
    let length = words.iter().position(|word| word.eq_ignore_ascii_case("content-length:"));
    let mut body = vec![0; length.map_or(0, |at| words[at + 1].parse().unwrap())];
    client.read_exact(&mut body).await.unwrap();

    let request = http().request(words[0].parse().unwrap(), format!("http://{server}{}", words[1]));
    let answer = request.body(body.clone()).send().await.unwrap();
    let status = answer.status().as_u16();
    let reply = answer.text().await.unwrap();
    exchanges.lock().unwrap().push(json!({
        "method": words[0],
        "path": words[1],
        "body": serde_json::from_slice::<Value>(&body).unwrap_or_default(),
        "status": status,
        "reply": reply.parse::<Value>().unwrap(),
    }));
    let head =
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", reply.len());
    client.write_all(format!("{head}\r\n\r\n{reply}").as_bytes()).await.unwrap();
}
