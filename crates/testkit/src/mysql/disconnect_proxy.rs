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

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Statement,
    Answer,
}

pub struct DisconnectProxy {
    pub uri: String,
    cuts: Cuts,
    _tasks: JoinSet<()>,
}

impl DisconnectProxy {
    /// Cuts once in place of a statement that begins with each of `cuts`.
    pub async fn before(server: SocketAddr, cuts: &[&'static str]) -> Self {
        Self::start(server, cuts, Loss::Statement).await
    }

    /// The same, but the server gets the statement, and only its answer is lost.
    pub async fn after(server: SocketAddr, cuts: &[&'static str]) -> Self {
        Self::start(server, cuts, Loss::Answer).await
    }

    async fn start(server: SocketAddr, cuts: &[&'static str], loss: Loss) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = super::uri(listener.local_addr().unwrap());
        let cuts = Arc::new(Mutex::new(cuts.to_vec()));
        let shared = cuts.clone();
        let _tasks =
            accept_each(listener, move |client| carry(client, server, shared.clone(), loss));
        Self { uri, cuts, _tasks }
    }

    pub fn has_made_every_cut(&self) -> bool {
        self.cuts.lock().unwrap().is_empty()
    }
}

async fn carry(
    mut client: TcpStream,
    server: SocketAddr,
    cuts: Cuts,
    loss: Loss,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    greet_without_tls(&mut server, &mut client).await?;
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        loop {
            let packet = read_packet(&mut from_client).await?;
            let text = packet.get(5..).unwrap_or_default();
            let is_cut = {
                let mut cuts = cuts.lock().unwrap();
                let found = cuts.iter().position(|cut| text.starts_with(cut.as_bytes()));
                found.map(|at| cuts.remove(at)).is_some()
            };
            if is_cut {
                return io::Result::Ok(packet);
            }
            to_server.write_all(&packet).await?;
        }
    };
    let packet = tokio::select! {
        cut = requests => cut?,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => return ended.map(drop),
    };
    drop(client);
    if loss == Loss::Answer {
        server.write_all(&packet).await?;
    }
    server.read_u8().await.map(drop)
}
