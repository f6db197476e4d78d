//! A producer's connections, carried only while its node may write.
//!
//! librdkafka sends from threads of its own, which cannot be made to ask the fence. After a freeze
//! they would send what is queued before we could purge it, on top of a successor's records. So
//! they get one end of a socket pair, and a task that does ask carries the bytes on.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;

use spanfeed_core::Fence;
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Relay {
    fence: Fence,
    cut: CancellationToken,
    runtime: Handle,
}

impl Relay {
    pub fn new(fence: Fence) -> Self {
        Self { fence, cut: CancellationToken::new(), runtime: Handle::current() }
    }

    /// A socket that leads to `broker`, and is closed if that cannot be reached. For any thread.
    pub fn connect(&self, broker: String) -> io::Result<std::os::unix::net::UnixStream> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        near.set_nonblocking(true)?;
        far.set_nonblocking(true)?;
        let Self { fence, cut, .. } = self.clone();
        self.runtime.spawn(async move {
            let mut work = pin!(carry(far, &broker));
            let fenced = poll_fn(|cx| match fence.is_open() {
                true => work.as_mut().poll(cx),
                false => Poll::Ready(Ok(())),
            });
            if let Some(Err(error)) = cut.run_until_cancelled(fenced).await {
                tracing::debug!(broker, %error, "a connection to Kafka failed");
            }
        });
        Ok(near)
    }

    /// Ends every connection, now and from now on.
    pub fn cut(&self) {
        self.cut.cancel();
    }
}

async fn carry(far: std::os::unix::net::UnixStream, broker: &str) -> io::Result<()> {
    let mut far = UnixStream::from_std(far)?;
    let mut broker = TcpStream::connect(broker).await?;
    broker.set_nodelay(true)?;
    // Otherwise the kernel goes on sending for minutes after the close, once the network is back.
    broker.set_zero_linger()?;
    let (from_producer, mut to_producer) = far.split();
    let (from_broker, mut to_broker) = broker.split();
    let mut requests = tokio::io::BufReader::with_capacity(BUFFER_BYTES, from_producer);
    let mut answers = tokio::io::BufReader::new(from_broker);
    tokio::select! {
        copied = tokio::io::copy_buf(&mut requests, &mut to_broker) => copied.map(drop),
        copied = tokio::io::copy_buf(&mut answers, &mut to_producer) => copied.map(drop),
    }
}
