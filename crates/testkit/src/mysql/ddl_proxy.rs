//! Stands between a feed and its server, and holds the feed still just before and just after each DDL.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::{greet_without_tls, read_packet};
use crate::net::accept_each;

const QUERY: u8 = 3;
const VERBS: [&str; 5] = ["CREATE ", "ALTER ", "DROP ", "RENAME ", "TRUNCATE "];

/// A statement's first sending never reaches the server. Its second does, and is never answered.
pub struct DdlProxy {
    pub uri: String,
    trips: UnboundedReceiver<String>,
    _tasks: JoinSet<()>,
}

type Sendings = Arc<Mutex<HashMap<String, usize>>>;

impl DdlProxy {
    pub async fn before(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = super::uri(listener.local_addr().unwrap());
        let sendings = Sendings::default();
        let (trip, trips) = mpsc::unbounded_channel();
        let _tasks = accept_each(listener, move |client| {
            carry(client, server, sendings.clone(), trip.clone())
        });
        Self { uri, trips, _tasks }
    }

    /// The statement that a client is now held at, for as long as it lives.
    pub async fn trip(&mut self) -> String {
        self.trips.recv().await.unwrap()
    }
}

async fn carry(
    mut client: TcpStream,
    server: SocketAddr,
    sendings: Sendings,
    trip: UnboundedSender<String>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    greet_without_tls(&mut server, &mut client).await?;
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        loop {
            let packet = read_packet(&mut from_client).await?;
            let query = packet[4..].strip_prefix(&[QUERY]).unwrap_or_default();
            let text = String::from_utf8_lossy(query).into_owned();
            if VERBS.iter().any(|verb| text.starts_with(verb)) && !text.contains("tidb_cdc") {
                match *sendings
                    .lock()
                    .unwrap()
                    .entry(text.clone())
                    .and_modify(|count| *count += 1)
                    .or_default()
                {
                    0 => return io::Result::Ok((text, None)),
                    1 => return Ok((text, Some(packet))),
                    _ => {}
                }
            }
            to_server.write_all(&packet).await?;
        }
    };
    let (text, packet) = tokio::select! {
        tripped = requests => tripped?,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => return ended.map(drop),
    };
    if let Some(packet) = packet {
        to_server.write_all(&packet).await?;
        from_server.read_u8().await?;
    }
    let _ = trip.send(text);
    from_client.read_u8().await.map(drop)
}
