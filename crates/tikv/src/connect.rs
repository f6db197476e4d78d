//! Connections: through a proxy or not, with TLS or not.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use spanfeed_core::{Error, Fence, Result, causes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::codegen::{Service, StdError};
use tonic::transport::{Channel, Endpoint, Uri};

use crate::Tls;
use crate::coalesce::ReadCoalescer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Without it the kernel goes on sending a write for minutes after we have given it up, or have
/// died, and a network that heals delivers it on top of its successor.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);
/// What a peer may send on one stream before we read it.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;

/// Each frame costs a read and a wake-up. A connection keeps a buffer of the largest that it has had.
const FRAME_BYTES_MAX: u32 = 128 << 10;

/// Stands in for TCP, if it is set.
static SIMULATED_DIAL: OnceLock<Dial> = OnceLock::new();

/// Connects to `host:port`. Bytes that it has not delivered within the duration end the connection.
pub type Dial = fn(&str, Option<Duration>) -> BoxFuture<'static, io::Result<Box<dyn ByteStream>>>;

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// Makes connections.
pub trait Connector: Send + Sync {
    /// A channel to `host:port` that connects on first use, and again after a failure.
    fn channel(&self, address: &str, server: Server) -> Result<Channel>;

    fn tls(&self) -> Option<&Tls>;
}

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Pd,
    Store,
    /// A store, for its streams of changes alone.
    Events,
}

/// Real sockets.
#[derive(Clone)]
pub struct Network {
    tls: Option<Tls>,
    fence: Option<Fence>,
}

/// Dials one kind of server for tonic.
#[derive(Clone)]
struct Dialer {
    network: Network,
    server: Server,
}

/// Refuses to send once its fence has closed. This is the last step before the kernel, so that
/// not even a request that was already queued leaves a process that wakes from a freeze.
pub struct Socket {
    stream: Box<dyn ByteStream>,
    fence: Option<Fence>,
    coalescer: Option<ReadCoalescer>,
}

type Stream = TokioIo<Either<Socket, tokio_rustls::client::TlsStream<Socket>>>;

impl Network {
    pub fn shared(tls: Option<Tls>) -> Arc<dyn Connector> {
        Self::fenced(tls, None)
    }

    pub fn fenced(tls: Option<Tls>, fence: Option<Fence>) -> Arc<dyn Connector> {
        crate::tls::install_provider();
        Arc::new(Self { tls, fence })
    }

    /// Puts a simulated network under every connection that this process makes from now on.
    pub fn simulate(dial: Dial) {
        SIMULATED_DIAL.get_or_init(|| dial);
    }

    async fn connect(self, uri: Uri, server: Server) -> Result<Stream, StdError> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let delivery = matches!(server, Server::Store | Server::Events).then_some(DELIVERY_TIMEOUT);
        let stream = match SIMULATED_DIAL.get().zip(uri.authority()) {
            Some((dial, address)) => dial(address.as_str(), delivery).await?,
            None => Box::new(tcp(uri, &host, delivery).await?),
        };
        let coalescer = matches!(server, Server::Events).then(ReadCoalescer::new);
        let socket = Socket { stream, fence: self.fence, coalescer };
        let Some(tls) = self.tls else { return Ok(TokioIo::new(Either::Left(socket))) };
        let mut config = tls.client_config();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let handshake =
            TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(host)?, socket);
        Ok(TokioIo::new(Either::Right(handshake.await?)))
    }
}

impl Connector for Network {
    fn channel(&self, address: &str, server: Server) -> Result<Channel> {
        let invalid = |error: &dyn std::error::Error| {
            Error::invalid(format!("cannot use the address {address:?}: {}", causes(error)))
        };
        // Pings are the only way to notice a frozen server. PD hangs up on frequent ones.
        let ping_interval = Duration::from_secs(match server {
            Server::Pd => 10,
            Server::Store | Server::Events => 2,
        });
        let origin = format!("{}://{address}", scheme(self.tls()));
        // Plain to tonic, since the handshake is ours.
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|error| invalid(&error))?
            .origin(origin.parse::<Uri>().map_err(|error| invalid(&error))?)
            .http2_keep_alive_interval(ping_interval)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_frame_size(FRAME_BYTES_MAX)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            // Far above any one stream's window, so that a paused stream holds up no other.
            .initial_connection_window_size(STREAM_WINDOW_BYTES * 512);
        Ok(endpoint.connect_with_connector_lazy(Dialer { network: self.clone(), server }))
    }

    fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = StdError;
    type Future = BoxFuture<'static, Result<Stream, StdError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = self.network.clone().connect(uri, self.server);
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, connecting);
        Box::pin(async { connecting.await.unwrap_or_else(|_| Err("no connection in time".into())) })
    }
}

impl Socket {
    fn writer(&mut self, cx: &Context<'_>) -> io::Result<Pin<&mut Box<dyn ByteStream>>> {
        if let Some(coalescer) = &mut self.coalescer {
            coalescer.on_write(cx);
        }
        match &self.fence {
            Some(fence) if !fence.is_open() => {
                Err(io::Error::other("the node's lease has run out"))
            }
            _ => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, coalescer, .. } = &mut *self;
        let Some(coalescer) = coalescer else { return Pin::new(stream).poll_read(cx, buffer) };
        let before = buffer.filled().len();
        let read = |cx: &mut Context<'_>| {
            Pin::new(stream).poll_read(cx, buffer).map_ok(|()| buffer.filled().len() - before)
        };
        coalescer.poll_read(cx, read).map_ok(drop)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

async fn tcp(uri: Uri, host: &str, delivery: Option<Duration>) -> Result<TcpStream, StdError> {
    let mut direct = HttpConnector::new();
    direct.set_nodelay(true);
    direct.set_tcp_user_timeout(delivery);
    let connected = match proxy_for(&uri, host) {
        None => direct.call(uri).await?,
        Some(proxy) => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
            if let Some(auth) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(auth.clone());
            }
            tunnel.call(uri).await?
        }
    };
    Ok(connected.into_inner())
}

pub(crate) fn scheme(tls: Option<&Tls>) -> &'static str {
    if tls.is_some() { "https" } else { "http" }
}

/// As in Go's gRPC, which the peers use: `https_proxy` serves plain connections too, and loopback
/// is exempt. `<-loopback>` in `no_proxy` lifts that exemption, as it does in browsers.
fn proxy_for(uri: &Uri, host: &str) -> Option<Intercept> {
    static PROXIES: LazyLock<(Matcher, bool)> = LazyLock::new(|| {
        let read = |name: &str| {
            std::env::var(name.to_uppercase()).or_else(|_| std::env::var(name)).unwrap_or_default()
        };
        let exempt = read("no_proxy");
        let proxies_loopback = exempt.contains("<-loopback>");
        (Matcher::builder().all(read("https_proxy")).no(exempt).build(), proxies_loopback)
    });
    let (matcher, proxies_loopback) = &*PROXIES;
    let loopback =
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if loopback && !proxies_loopback {
        return None;
    }
    matcher.intercept(uri)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn nothing_is_sent_through_a_closed_fence() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let fence = Fence::until(Instant::now() + Duration::from_secs(3600));
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut socket =
            Socket { stream: Box::new(tcp), fence: Some(fence.clone()), coalescer: None };
        socket.write_all(b"in time").await.unwrap();
        fence.set(Instant::now());
        assert!(socket.write_all(b", too late").await.is_err());
        assert!(socket.write_vectored(&[io::IoSlice::new(b", too late")]).await.is_err());
        drop(socket);
        let mut received = String::new();
        listener.accept().await.unwrap().0.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "in time");
    }
}
