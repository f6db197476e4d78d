//! Listening sockets that can be killed, frozen and brought back.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;

use crate::Tls;
use crate::config::invalid;

const BACKLOG: u32 = 1024;
const RETRY: Duration = Duration::from_millis(20);

/// The switch of one server process.
pub struct Node {
    pub addr: SocketAddr,
    /// When it last stopped answering, until it answers again.
    pub silent_since: Option<Instant>,
    power: watch::Sender<Power>,
}

/// The socket of one server process.
pub struct Port {
    addr: SocketAddr,
    listener: Option<TcpListener>,
    power: watch::Sender<Power>,
}

/// What one server process does with a connection.
#[derive(Clone)]
pub struct Door {
    pub addr: SocketAddr,
    power: watch::Sender<Power>,
    router: Router,
    tls: Option<TlsAcceptor>,
}

#[derive(Clone, Copy, Default)]
struct Power {
    dead: bool,
    frozen: bool,
    /// Counts kills, so that a connection notices one even if the restart follows at once.
    life: u64,
    /// How long the connections of the last life stay open.
    linger: Duration,
}

impl Node {
    pub fn is_up(&self) -> bool {
        self.silent_since.is_none()
    }

    pub fn is_dead(&self) -> bool {
        self.power.borrow().dead
    }

    pub fn kill(&mut self, linger: Duration) {
        self.silent_since.get_or_insert_with(Instant::now);
        self.power.send_modify(|power| {
            *power = Power { dead: true, frozen: false, life: power.life + 1, linger }
        });
    }

    pub fn freeze(&mut self) {
        self.silent_since.get_or_insert_with(Instant::now);
        self.power.send_modify(|power| power.frozen = true);
    }

    pub fn revive(&mut self) {
        self.silent_since = None;
        self.power.send_modify(|power| (power.dead, power.frozen) = (false, false));
    }
}

impl Port {
    pub fn open(addr: SocketAddr) -> io::Result<Self> {
        let listener = bind(addr).and_then(|socket| socket.listen(BACKLOG));
        let listener = listener.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {addr}: {error}"))
        })?;
        let addr = listener.local_addr()?;
        Ok(Self { listener: Some(listener), ..Self::without_socket(addr) })
    }

    pub fn without_socket(addr: SocketAddr) -> Self {
        Self { addr, listener: None, power: watch::Sender::default() }
    }

    pub fn node(&self) -> Node {
        let ip = if self.addr.ip().is_unspecified() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            self.addr.ip()
        };
        Node {
            addr: SocketAddr::new(ip, self.addr.port()),
            silent_since: None,
            power: self.power.clone(),
        }
    }

    pub fn door(&self, router: Router, tls: Option<TlsAcceptor>) -> Door {
        Door { addr: self.addr, power: self.power.clone(), router, tls }
    }

    pub async fn serve(self, door: Door) {
        let Self { addr, listener: Some(mut listener), power: switch } = self else { return };
        let mut power = switch.subscribe();
        loop {
            let accepted = tokio::select! {
                biased;
                _ = until(&mut power, |power| power.dead) => None,
                accepted = listener.accept() => Some(accepted),
            };
            match accepted {
                Some(Ok((socket, _))) => {
                    if socket.set_nodelay(true).is_ok() {
                        door.admit(socket);
                    }
                }
                Some(Err(_)) => sleep(RETRY).await,
                None => {
                    drop(listener);
                    listener = reopen(addr, &mut power).await;
                }
            }
        }
    }
}

impl Door {
    /// False if the server is dead.
    pub fn admit(&self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> bool {
        let Power { dead, life, .. } = *self.power.borrow();
        if !dead {
            let connection = converse(socket, self.router.clone(), self.tls.clone());
            tokio::spawn(while_powered(self.power.subscribe(), life, connection));
        }
        !dead
    }
}

pub fn acceptor(tls: &Tls) -> io::Result<TlsAcceptor> {
    fn bad<E: std::fmt::Display>(what: &'static str) -> impl Fn(E) -> io::Error {
        move |error| invalid(format!("bad TLS {what}: {error}"))
    }
    #[allow(
        deprecated,
        reason = "ring lacks only post-quantum key exchange, and builds with just a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&tls.ca).flatten());
    let clients =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let chain = CertificateDer::pem_slice_iter(&tls.cert)
        .collect::<Result<_, _>>()
        .map_err(bad("certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(&tls.key)
        .map_err(|_| invalid("bad TLS key: expected a PEM private key"))?;
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(clients.build().map_err(bad("CA"))?)
        .with_single_cert(chain, key)
        .map_err(bad("certificate or key"))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn bind(addr: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(addr)?;
    Ok(socket)
}

/// A socket that is bound but does not listen refuses connections, and keeps the port from other processes.
async fn reopen(addr: SocketAddr, power: &mut watch::Receiver<Power>) -> TcpListener {
    loop {
        if let Ok(socket) = bind(addr) {
            until(power, |power| !power.dead).await;
            if let Ok(listener) = socket.listen(BACKLOG) {
                return listener;
            }
        }
        sleep(RETRY).await;
    }
}

/// All of a connection's reading and writing happens in its future, so not polling that is a perfect freeze.
async fn while_powered(mut power: watch::Receiver<Power>, life: u64, connection: impl Future) {
    let mut connection = pin!(connection);
    loop {
        let now = until(&mut power, |power| !power.frozen || power.life != life).await;
        if now.life != life || now.dead {
            return sleep(now.linger).await;
        }
        tokio::select! {
            biased;
            _ = until(&mut power, |power| power.frozen || power.life != life) => {}
            _ = &mut connection => return,
        }
    }
}

async fn until(power: &mut watch::Receiver<Power>, wanted: impl FnMut(&Power) -> bool) -> Power {
    power.wait_for(wanted).await.map_or(Power { dead: true, ..Power::default() }, |power| *power)
}

/// Speaks HTTP/1 or HTTP/2, whichever the client does.
async fn converse(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    tls: Option<TlsAcceptor>,
) -> Result<(), axum::BoxError> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    // Clients that time out cancel many calls at once, which a real server does not take for an attack.
    http.http2()
        .max_concurrent_streams(1024)
        .initial_stream_window_size(2 << 20)
        .initial_connection_window_size(16 << 20)
        .max_pending_accept_reset_streams(usize::MAX);
    let service = TowerToHyperService::new(router);
    match tls {
        Some(tls) => http.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await,
        None => http.serve_connection(TokioIo::new(socket), service).await,
    }
}
