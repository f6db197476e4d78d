//! A network between clients and a broker that loses what it is told to.

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::task::JoinSet;

use super::Broker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Nothing,
    /// The broker hears nothing.
    Requests,
    /// The broker writes the records, and its acknowledgements vanish.
    Answers,
}

pub struct Proxy {
    pub addr: SocketAddr,
    /// The loss, and how many times it has ended.
    state: watch::Sender<(Loss, u32)>,
    _tasks: JoinSet<()>,
    _turn: MutexGuard<'static, ()>,
}

impl Proxy {
    /// A broker has one listener for this, so tests take turns.
    pub async fn start(broker: &Broker) -> Self {
        static TURN: Mutex<()> = Mutex::const_new(());
        let (_turn, (addr, back)) = (TURN.lock().await, broker.proxied);
        let listener = crate::eventually("the proxy's port", || TcpListener::bind(addr)).await;
        let ((state, watched), mut _tasks) = (watch::channel((Loss::Nothing, 0)), JoinSet::new());
        _tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, back, watched.clone()));
            }
        });
        Self { addr, state, _tasks, _turn }
    }

    /// [`Loss::Nothing`] also breaks every connection, since each has a hole in it by now.
    pub fn lose(&self, loss: Loss) {
        self.state.send_modify(|state| *state = (loss, state.1 + u32::from(loss == Loss::Nothing)));
    }
}

async fn carry(mut client: TcpStream, back: SocketAddr, state: watch::Receiver<(Loss, u32)>) {
    let (era, mut changes) = (state.borrow().1, state.clone());
    let Ok(mut broker) = TcpStream::connect(back).await else { return };
    let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
    tokio::select! {
        biased;
        _ = changes.wait_for(|state| state.1 != era) => {}
        () = copy(from_client, to_broker, || state.borrow().0 == Loss::Requests) => {}
        () = copy(from_broker, to_client, || state.borrow().0 == Loss::Answers) => {}
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    lost: impl Fn() -> bool,
) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        if !lost() && to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}
