//! Stands between a feed and its server, and cuts connections so that only the feed notices.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{greet_without_tls, read_packet};
use crate::net::accept_each;

type Cuts = Arc<Mutex<Vec<&'static str>>>;

pub struct DisconnectProxy {
    pub uri: String,
    cuts: Cuts,
    _tasks: JoinSet<()>,
}

impl DisconnectProxy {
    /// Cuts once in place of a statement that begins with each of `cuts`.
    pub async fn before(server: SocketAddr, cuts: &[&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = super::uri(listener.local_addr().unwrap());
        let cuts = Arc::new(Mutex::new(cuts.to_vec()));
        let shared = cuts.clone();
        let _tasks = accept_each(listener, move |client| carry(client, server, shared.clone()));
        Self { uri, cuts, _tasks }
    }

    pub fn has_made_every_cut(&self) -> bool {
        self.cuts.lock().unwrap().is_empty()
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr, cuts: Cuts) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    greet_without_tls(&mut server, &mut client).await?;
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        loop {
            let packet = read_packet(&mut from_client).await?;
            let text = packet.get(5..).unwrap_or_default();
            if cuts.lock().unwrap().extract_if(.., |cut| text.starts_with(cut.as_bytes())).count()
                > 0
            {
                return io::Result::Ok(());
            }
            to_server.write_all(&packet).await?;
        }
    };
    tokio::select! {
        cut = requests => cut?,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => return ended.map(drop),
    }
    drop(client);
    server.read_u8().await.map(drop)
}
