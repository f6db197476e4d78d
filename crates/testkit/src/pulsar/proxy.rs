//! Stands between producers and a broker, and loses their traffic on demand.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::frames;
use crate::net::accept_each;

/// As Pulsar's own proxy does, it answers each lookup so that the client stays with it.
pub struct Proxy {
    pub addr: SocketAddr,
    loss: watch::Sender<Loss>,
    _task: JoinSet<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Nothing,
    Requests,
    /// The broker stores messages, and their producer does not learn of it.
    Answers,
}

impl Proxy {
    pub async fn start(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let loss = watch::Sender::new(Loss::Nothing);
        let losses = loss.clone();
        let _task = accept_each(listener, move |client| carry(client, broker, losses.subscribe()));
        Self { addr, loss, _task }
    }

    /// The end of a loss ends all connections, since they lack bytes.
    pub fn lose(&self, loss: Loss) {
        self.loss.send_if_modified(|current| std::mem::replace(current, loss) != loss);
    }
}

async fn carry(client: TcpStream, broker: SocketAddr, loss: watch::Receiver<Loss>) {
    let Ok(broker) = TcpStream::connect(broker).await else { return };
    let (from_client, to_client) = client.into_split();
    let (from_broker, to_broker) = broker.into_split();
    let mut changes = loss.clone();
    let loss_ends = async {
        while changes.changed().await.is_ok() && *changes.borrow_and_update() != Loss::Nothing {}
    };
    tokio::select! {
        biased;
        () = loss_ends => {}
        _ = carry_requests(from_client, to_broker, &loss) => {}
        _ = carry_answers(from_broker, to_client, &loss) => {}
    }
}

async fn carry_requests(
    mut client: OwnedReadHalf,
    mut broker: OwnedWriteHalf,
    loss: &watch::Receiver<Loss>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let mut is_cut = false;
    loop {
        let count = client.read(&mut buffer).await?;
        if count == 0 {
            return Ok(());
        }
        is_cut |= *loss.borrow() == Loss::Requests;
        if !is_cut {
            broker.write_all(&buffer[..count]).await?;
        }
    }
}

async fn carry_answers(
    mut broker: OwnedReadHalf,
    mut client: OwnedWriteHalf,
    loss: &watch::Receiver<Loss>,
) -> io::Result<()> {
    loop {
        let mut command = frames::read(&mut broker).await?.command;
        if let Some(answer) = &mut command.lookup_topic_response {
            answer.proxy_through_service_url = Some(true);
        }
        if *loss.borrow() != Loss::Answers {
            frames::write(&mut client, &command).await?;
        }
    }
}
