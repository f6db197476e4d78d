//! One address that leads to one server after another, as a name or a load balancer does.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Dropping it ends its connections.
pub struct Relay {
    pub addr: SocketAddr,
    server: watch::Sender<SocketAddr>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let (server, servers) = watch::channel(server);
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, servers.clone()));
            }
        });
        Self { addr, server, _task: task }
    }

    /// Also ends the connections to the server before.
    pub fn switch(&self, server: SocketAddr) {
        self.server.send_replace(server);
    }
}

async fn carry(mut client: TcpStream, mut servers: watch::Receiver<SocketAddr>) {
    let addr = *servers.borrow_and_update();
    let Ok(mut server) = TcpStream::connect(addr).await else { return };
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut server) => {}
        _ = servers.changed() => {}
    }
}
