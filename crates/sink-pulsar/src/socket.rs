//! A stream to a broker that writes only while its node may.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use rustls::pki_types::ServerName;
use spanfeed_core::{Error, Fence, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::settings::host_of;
use crate::tls::TlsFiles;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// It lies below TLS, which has a buffer of its own.
struct Fenced {
    stream: TcpStream,
    fence: Option<Fence>,
}

pub async fn connect(
    address: &str,
    tls: Option<&TlsFiles>,
    fence: Option<Fence>,
) -> Result<Box<dyn Socket>> {
    let stream = TcpStream::connect(address).await.map_err(failure)?;
    stream.set_nodelay(true).map_err(failure)?;
    // Otherwise the kernel would go on sending what was abandoned, perhaps after a successor's writes.
    stream.set_zero_linger().map_err(failure)?;
    let stream = Fenced { stream, fence };
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let name = ServerName::try_from(host_of(address).to_owned())
        .map_err(|_| Error::invalid("no certificate can have this name"))?;
    Ok(Box::new(tls.connector()?.connect(name, stream).await.map_err(failure)?))
}

pub fn failure(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(cause @ rustls::Error::InvalidCertificate(_)) => {
            Error::invalid(format!("{cause}. Check tls-trust-certs-file-path and the host's name"))
        }
        _ => Error::unavailable(error.to_string()),
    }
}

impl AsyncRead for Fenced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Fenced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Poll::Ready(Err(io::Error::other("this node has lost its lease")));
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn nothing_is_written_once_the_fence_has_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let fence = Fence::until(Instant::now() + Duration::from_secs(3600));
        let mut socket = connect(&address, None, Some(fence.clone())).await.unwrap();
        socket.write_all(b"early").await.unwrap();
        fence.set(Instant::now());
        let error = socket.write_all(b"late").await.unwrap_err();
        assert_eq!(error.to_string(), "this node has lost its lease");
    }
}
