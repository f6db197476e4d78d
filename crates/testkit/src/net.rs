//! Loopback ports and plain HTTP.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use axum::Router;
use tokio::task::JoinSet;

/// Below the ports that the kernel hands out, so that no outgoing connection takes one of ours.
const PORTS: Range<u16> = 12_000..30_000;

/// An address for a child to listen on, which no other test of any process is given.
pub fn free_addr() -> SocketAddr {
    // The UDP port of the same number stands for the claim, and ends with the process.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    loop {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS)));
        if let Ok(claim) = UdpSocket::bind(addr)
            && !is_listening(addr)
        {
            CLAIMS.lock().unwrap().push(claim);
            return addr;
        }
    }
}

/// A loopback address that accepts connections and never says anything, for as long as the listener lives.
pub fn silent_addr() -> (TcpListener, SocketAddr) {
    let addr = free_addr();
    (TcpListener::bind(addr).unwrap(), addr)
}

fn is_listening(addr: SocketAddr) -> bool {
    // Binding without listening leaves nothing behind that could refuse the child's own bind.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(addr).is_err()
}

/// A client without a pool, so that tests with runtimes of their own can share it.
pub fn http() -> &'static reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> =
        LazyLock::new(|| http_builder().tls_certs_only([]).build().unwrap());
    &CLIENT
}

pub(crate) fn http_builder() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(20))
}

/// Gives each connection to `carry`. Dropping the set ends them all.
pub(crate) fn accept_each<F: Future<Output: Send + 'static> + Send + 'static>(
    listener: tokio::net::TcpListener,
    carry: impl Fn(tokio::net::TcpStream) -> F + Send + 'static,
) -> JoinSet<()> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(carry(client));
        }
    });
    task
}

/// Serves at the URL that it returns, until the set is dropped.
pub(crate) async fn serve(router: Router) -> (String, JoinSet<()>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut server = JoinSet::new();
    let url = format!("http://{}", listener.local_addr().unwrap());
    server.spawn(async { axum::serve(listener, router).await.unwrap() });
    (url, server)
}
