//! Connections in memory that behave as TCP does: bytes arrive in order, late, or not at all.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use spanfeed_tikv::ByteStream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use crate::ambient::now_ms;
use crate::process::{Host, running};

static NET: LazyLock<Mutex<Net>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Source = 1,
    Target,
    Etcd,
    Bucket,
}

/// What is wrong between one machine and some servers.
#[derive(Clone, Copy, Debug)]
pub struct NetworkFault {
    pub host: Host,
    /// `None` for all.
    pub service: Option<Service>,
    /// `None` for every server of the service.
    pub port: Option<u16>,
    pub disruption: Disruption,
    pub until_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    Partition,
    /// Requests arrive, and nothing comes back.
    NoReplies,
    /// Each packet takes up to so many milliseconds.
    Delay(u64),
    /// Connections break as their next reply is on its way.
    Reset,
}

/// One end of a connection.
pub struct End {
    link: u64,
    side: usize,
}

const CLIENT: usize = 0;
const SERVER: usize = 1;

#[derive(Default)]
struct Net {
    links: BTreeMap<u64, Link>,
    links_made: u64,
    faults: Vec<NetworkFault>,
    digest: u64,
}

struct Link {
    host: Host,
    addr: SocketAddr,
    delivery_ms: Option<u64>,
    connecting: Option<oneshot::Sender<bool>>,
    /// What each side is to read.
    pipes: [Pipe; 2],
    is_reset: bool,
}

#[derive(Default)]
struct Pipe {
    flying: VecDeque<Packet>,
    /// Here, and in a packet, nothing stands for the end of the stream.
    arrived: VecDeque<Bytes>,
    reader: Option<Waker>,
    is_abandoned: bool,
}

struct Packet {
    sent_ms: u64,
    due_ms: u64,
    bytes: Bytes,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::Source, Self::Target, Self::Etcd, Self::Bucket];

    /// Of its first server. The others have the next ports.
    pub fn addr(self) -> SocketAddr {
        (Ipv4Addr::new(127, 0, self as u8, 1), 1).into()
    }

    pub fn at(addr: SocketAddr) -> Self {
        let found = Self::ALL.into_iter().find(|service| service.addr().ip() == addr.ip());
        found.unwrap_or_else(|| panic!("nobody was told of {addr}"))
    }
}

pub fn dial(
    address: &str,
    within: Option<Duration>,
) -> BoxFuture<'static, io::Result<Box<dyn ByteStream>>> {
    let net = &mut *NET.lock();
    let (connecting, answer) = oneshot::channel();
    net.links_made += 1;
    let link = Link {
        host: running(),
        addr: address.parse().expect("servers are known by number"),
        delivery_ms: within.map(|within| within.as_millis() as u64),
        connecting: Some(connecting),
        pipes: Default::default(),
        is_reset: false,
    };
    net.links.insert(net.links_made, link);
    let end = End { link: net.links_made, side: CLIENT };
    Box::pin(async {
        match answer.await {
            Ok(true) => Ok(Box::new(end) as Box<dyn ByteStream>),
            _ => Err(ErrorKind::ConnectionRefused.into()),
        }
    })
}

/// Offers each new connection that gets through to `admit`, which says whether it was taken.
pub fn accept(mut admit: impl FnMut(SocketAddr, End) -> bool) {
    let mut through = Vec::new();
    let mut net = NET.lock();
    let Net { links, faults, .. } = &mut *net;
    for (id, link) in links.iter_mut().filter(|(_, link)| link.connecting.is_some()) {
        let disruption = disruption_in(faults, link.host, link.addr);
        if !matches!(disruption, Some(Disruption::Partition | Disruption::NoReplies)) {
            through.extend(link.connecting.take().map(|answer| (*id, link.addr, answer)));
        }
    }
    drop(net);
    for (link, addr, answer) in through {
        let _ = answer.send(admit(addr, End { link, side: SERVER }));
    }
}

/// Hands over all that is due.
pub fn deliver() {
    let Net { links, faults, digest, .. } = &mut *NET.lock();
    let now = now_ms();
    faults.retain(|fault| fault.until_ms > now);
    links.retain(|id, link| {
        if link.pipes.iter().any(|pipe| !pipe.flying.is_empty()) {
            link.deliver(disruption_in(faults, link.host, link.addr), |bytes| {
                let sum = checksum(CrcAlgorithm::Crc32Iscsi, bytes) ^ now << 32 ^ id << 52;
                *digest = (digest.rotate_left(7) ^ sum).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            });
        }
        link.pipes.iter().any(|pipe| !pipe.is_abandoned)
    });
}

pub fn inject(fault: NetworkFault) {
    NET.lock().faults.push(fault);
}

pub fn heal() {
    NET.lock().faults.clear();
}

pub fn disruption(host: Host, addr: SocketAddr) -> Option<Disruption> {
    disruption_in(&NET.lock().faults, host, addr)
}

/// Of every byte delivered so far, with its connection and its time.
pub fn digest() -> u64 {
    NET.lock().digest
}

fn disruption_in(faults: &[NetworkFault], host: Host, addr: SocketAddr) -> Option<Disruption> {
    let strikes = |fault: &&NetworkFault| {
        fault.host == host
            && fault.service.is_none_or(|service| service == Service::at(addr))
            && fault.port.is_none_or(|port| port == addr.port())
    };
    faults.iter().rfind(strikes).map(|fault| fault.disruption)
}

impl Link {
    fn deliver(&mut self, disruption: Option<Disruption>, mut note: impl FnMut(&[u8])) {
        let now = now_ms();
        let waited = self.pipes[SERVER].flying.front().map(|packet| now - packet.sent_ms);
        let is_overdue = waited.zip(self.delivery_ms).is_some_and(|(waited, most)| waited >= most);
        if is_overdue
            || disruption == Some(Disruption::Reset) && !self.pipes[CLIENT].flying.is_empty()
        {
            return self.reset();
        }
        let sides: &[usize] = match disruption {
            Some(Disruption::Partition) => &[],
            Some(Disruption::NoReplies) => &[SERVER],
            _ => &[CLIENT, SERVER],
        };
        for &side in sides {
            let pipe = &mut self.pipes[side];
            while let Some(packet) = pipe.flying.pop_front_if(|packet| packet.due_ms <= now) {
                note(&packet.bytes);
                if !pipe.is_abandoned {
                    pipe.arrived.push_back(packet.bytes);
                }
                if let Some(reader) = pipe.reader.take() {
                    reader.wake();
                }
            }
        }
    }

    /// What has arrived can still be read.
    fn reset(&mut self) {
        self.is_reset = true;
        for pipe in &mut self.pipes {
            pipe.flying.clear();
            if let Some(reader) = pipe.reader.take() {
                reader.wake();
            }
        }
    }
}

impl End {
    fn send(&self, bytes: Bytes) -> io::Result<()> {
        let Net { links, faults, .. } = &mut *NET.lock();
        let link = links.get_mut(&self.link).filter(|link| !link.is_reset);
        let link = link.ok_or(ErrorKind::BrokenPipe)?;
        let delay_ms = match disruption_in(faults, link.host, link.addr) {
            Some(Disruption::Delay(most)) => fastrand::u64(..most),
            _ => 0,
        };
        let packet = Packet { sent_ms: now_ms(), due_ms: now_ms() + delay_ms, bytes };
        link.pipes[1 - self.side].flying.push_back(packet);
        Ok(())
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let _ = self.send(Bytes::new());
        if let Some(link) = NET.lock().links.get_mut(&self.link) {
            link.pipes[self.side].is_abandoned = true;
        }
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut net = NET.lock();
        let link = net.links.get_mut(&self.link).expect("a link outlives its ends");
        let pipe = &mut link.pipes[self.side];
        match pipe.arrived.front_mut() {
            None if link.is_reset => return Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            None => {
                pipe.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Some(bytes) if bytes.is_empty() => {}
            Some(bytes) => {
                buffer.put_slice(&bytes.split_to(bytes.len().min(buffer.remaining())));
                pipe.arrived.pop_front_if(|bytes| bytes.is_empty());
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut bytes = Vec::with_capacity(slices.iter().map(|slice| slice.len()).sum());
        slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
        Poll::Ready(match bytes.len() {
            0 => Ok(0),
            length => self.send(bytes.into()).map(|()| length),
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.send(Bytes::new()))
    }
}
