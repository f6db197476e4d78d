//! A network between clients and a broker that loses what it is told to.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::select_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::task::JoinSet;

use super::broker::ProxiedListener;
use super::tokens::unsigned_token;
use super::{Broker, PASSWORD};
use crate::net::accept_each;

const SASL_HANDSHAKE: [u8; 2] = [0, 17];
const CREATE_TOPICS: [u8; 2] = [0, 19];
const END_TRANSACTION: [u8; 2] = [0, 26];
const SASL_AUTHENTICATE: [u8; 2] = [0, 36];
const NOT_CONTROLLER: [u8; 2] = [0, 41];
const POLICY_VIOLATION: [u8; 2] = [0, 44];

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
    _turn: OwnedMutexGuard<(SocketAddr, SocketAddr)>,
}

impl Proxy {
    pub async fn start(broker: &Broker) -> Self {
        Self::carrying(&broker.proxied, carry).await
    }

    /// Loses nothing, and answers the first `count` requests to create a topic as a broker does that
    /// has just ceased to be the controller.
    pub async fn without_controller(broker: &Broker, count: usize) -> Self {
        let left = Arc::new(AtomicUsize::new(count));
        let refusal = move |_: &[u8]| {
            let fewer = left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
            fewer.is_ok().then_some(NOT_CONTROLLER)
        };
        let carry = move |client, back, _| refuse_topics(client, back, refusal.clone());
        Self::carrying(&broker.proxied, carry).await
    }

    /// Refuses to create a topic that has `setting`, as the policy of a hosted service does.
    pub async fn with_policy_against(broker: &Broker, setting: &'static str) -> Self {
        let refusal = move |request: &[u8]| {
            let has_it = request.windows(setting.len()).any(|it| it == setting.as_bytes());
            has_it.then_some(POLICY_VIOLATION)
        };
        Self::carrying(&broker.proxied, move |client, back, _| refuse_topics(client, back, refusal))
            .await
    }

    /// Asks for a PLAIN login, and breaks the connection during the first. Later it breaks the
    /// connection at the first commit, and has the broker refuse the login that follows.
    pub async fn with_failing_logins(broker: &Broker) -> Self {
        let done = Arc::default();
        let carry = move |client, back, _| fail_logins(client, back, Arc::clone(&done));
        Self::carrying(&broker.proxied_sasl, carry).await
    }

    /// Stands in for Amazon MSK: takes any bearer token, adds it to `tokens`, and gives the broker one
    /// of its own kind.
    pub async fn with_any_token(broker: &Broker, tokens: Arc<Mutex<Vec<String>>>) -> Self {
        let carry = move |client, back, _| exchange_tokens(client, back, tokens.clone());
        Self::carrying(&broker.proxied_sasl, carry).await
    }

    /// A broker has only a few listeners for this, so tests take turns.
    async fn carrying<F: Future<Output: Send + 'static> + Send + 'static>(
        listeners: &[ProxiedListener],
        carry: impl Fn(TcpStream, SocketAddr, watch::Receiver<(Loss, u32)>) -> F + Send + 'static,
    ) -> Self {
        let turns = listeners.iter().map(|listener| Box::pin(listener.clone().lock_owned()));
        let _turn = select_all(turns).await.0;
        let (addr, back) = *_turn;
        let listener = crate::eventually("the proxy's port", || TcpListener::bind(addr)).await;
        let (state, watched) = watch::channel((Loss::Nothing, 0));
        let _tasks = accept_each(listener, move |client| carry(client, back, watched.clone()));
        Self { addr, state, _tasks, _turn }
    }

    /// [`Loss::Nothing`] also breaks every connection, since each has a hole in it by now.
    pub fn lose(&self, loss: Loss) {
        self.state.send_modify(|state| *state = (loss, state.1 + u32::from(loss == Loss::Nothing)));
    }
}

async fn carry(mut client: TcpStream, back: SocketAddr, state: watch::Receiver<(Loss, u32)>) {
    let era = state.borrow().1;
    let mut changes = state.clone();
    let Ok(mut broker) = TcpStream::connect(back).await else { return };
    let (from_client, to_client) = client.split();
    let (from_broker, to_broker) = broker.split();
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

/// A broker answers one request of a connection at a time, and so does this.
async fn refuse_topics(
    mut client: TcpStream,
    back: SocketAddr,
    refusal: impl Fn(&[u8]) -> Option<[u8; 2]>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(back).await?;
    loop {
        let request = read_frame(&mut client).await?;
        let answer = if request.starts_with(&CREATE_TOPICS)
            && let Some(code) = refusal(&request)
        {
            refused(&request, code)
        } else {
            write_frame(&mut broker, &request).await?;
            read_frame(&mut broker).await?
        };
        write_frame(&mut client, &answer).await?;
    }
}

/// `done` counts the three faults.
async fn fail_logins(
    mut client: TcpStream,
    back: SocketAddr,
    done: Arc<AtomicUsize>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(back).await?;
    let is_due = |fault| done.compare_exchange(fault, fault + 1, SeqCst, SeqCst).is_ok();
    loop {
        let mut request = read_frame(&mut client).await?;
        if (request.starts_with(&SASL_HANDSHAKE) && is_due(0))
            || (request.starts_with(&END_TRANSACTION) && is_due(1))
        {
            return Ok(());
        }
        let password = request.windows(PASSWORD.len()).position(|it| it == PASSWORD.as_bytes());
        if let Some(at) = password.filter(|_| is_due(2)) {
            request[at] ^= 1;
            // Long enough for the commit to be tried again, and to wait behind the login.
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        write_frame(&mut broker, &request).await?;
        write_frame(&mut client, &read_frame(&mut broker).await?).await?;
    }
}

/// For versions 0 and 1 of the request, where a length of four bytes precedes the login.
async fn exchange_tokens(
    mut client: TcpStream,
    back: SocketAddr,
    tokens: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    const OPENING: &str = "n,,\x01auth=Bearer ";
    let mut broker = TcpStream::connect(back).await?;
    loop {
        let mut request = read_frame(&mut client).await?;
        let login = request.windows(OPENING.len()).position(|it| it == OPENING.as_bytes());
        if let Some(at) = login.filter(|_| request.starts_with(&SASL_AUTHENTICATE)) {
            let token = String::from_utf8_lossy(&request[at + OPENING.len()..]);
            tokens.lock().unwrap().push(token.trim_end_matches('\x01').into());
            let login = format!("{OPENING}{}\x01\x01", unsigned_token(900));
            request.truncate(at - 4);
            request.extend((login.len() as u32).to_be_bytes());
            request.extend(login.bytes());
        }
        write_frame(&mut broker, &request).await?;
        write_frame(&mut client, &read_frame(&mut broker).await?).await?;
    }
}

/// The answer to a request for one topic, in versions 2 to 4.
fn refused(request: &[u8], code: [u8; 2]) -> Vec<u8> {
    let string_at = |at: usize| {
        let length = u16::from_be_bytes([request[at], request[at + 1]]);
        &request[at..at + 2 + usize::from(length)]
    };
    let correlation_id = &request[4..8];
    let client_id = string_at(8);
    let topic = string_at(8 + client_id.len() + 4);
    let throttle_ms = [0; 4];
    let count = 1u32.to_be_bytes();
    let no_message = [0xff; 2];
    [correlation_id, &throttle_ms, &count, topic, &code, &no_message].concat()
}

async fn read_frame(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(to: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes()[..], frame].concat()).await
}
