//! One connection to one broker, which requests and producers share. It never reconnects.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use magnetar_proto::SUPPORTED_PROTOCOL_VERSION;
use magnetar_proto::pb::base_command::Type;
use magnetar_proto::pb::{
    AuthData, BaseCommand, CommandAuthResponse, CommandConnect, CommandConnected, CommandPong,
    FeatureFlags,
};
use parking_lot::Mutex;
use spanfeed_core::{Error, Fence, Result};
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::frames::{self, FrameReader, Outgoing, command};
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::socket::{self, Socket};

const CLIENT_VERSION: &str = concat!("spanfeed-", env!("CARGO_PKG_VERSION"));

/// Dropping it resets the socket, and abandons what has not been sent.
pub struct Connection {
    pub greeting: CommandConnected,
    shared: Arc<Shared>,
    next_id: AtomicU64,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// As `host:port`.
    pub address: String,
    /// If `address` is a proxy's, the broker behind it.
    pub proxied_broker: Option<String>,
}

/// Each is the sequence id of an entry that is stored. An error is the last.
pub type Receipts = mpsc::UnboundedReceiver<Result<u64>>;

/// What the connection's task has too.
struct Shared {
    address: String,
    settings: Arc<Settings>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
    /// An error once the connection has ended.
    waiting: Mutex<Result<Waiting>>,
}

/// Who waits for the broker, by id.
#[derive(Default)]
struct Waiting {
    requests: HashMap<u64, oneshot::Sender<Box<BaseCommand>>>,
    producers: HashMap<u64, mpsc::UnboundedSender<Result<u64>>>,
    greeting: Option<oneshot::Sender<CommandConnected>>,
}

impl Connection {
    /// Connects and logs in.
    pub async fn open(
        endpoint: &Endpoint,
        settings: &Arc<Settings>,
        fence: Option<Fence>,
    ) -> Result<Self> {
        let address = &endpoint.address;
        settings.check_secrecy(address)?;
        let limit = settings.connection_timeout;
        let late = || Error::unavailable(format!("no answer in {limit:?}"));
        let socket = timeout(limit, socket::connect(address, settings.tls.as_ref(), fence)).await;
        let socket = socket.unwrap_or_else(|_| Err(late()));
        let socket = socket.map_err(|error| at_broker(error, address))?;
        let hello = connect_command(endpoint, settings).await?;

        let (outgoing, queue) = mpsc::unbounded_channel();
        let (greet, greeted) = oneshot::channel();
        let shared = Arc::new(Shared {
            address: address.clone(),
            settings: settings.clone(),
            outgoing,
            waiting: Mutex::new(Ok(Waiting { greeting: Some(greet), ..Waiting::default() })),
        });
        shared.send(hello.into());
        let task = AbortOnDropHandle::new(tokio::spawn(shared.clone().serve(socket, queue)));
        match timeout(limit, greeted).await {
            Ok(Ok(greeting)) => Ok(Self { greeting, shared, next_id: AtomicU64::new(0), task }),
            Ok(Err(_)) => Err(shared.cause_of_end()),
            Err(_) => Err(at_broker(late(), address)),
        }
    }

    pub fn is_open(&self) -> bool {
        self.shared.waiting.lock().is_ok()
    }

    /// Ends it for all its users, and returns the error that they get.
    pub fn close(&self, why: String) -> Error {
        self.task.abort();
        self.shared.end(Error::unavailable(why));
        self.shared.cause_of_end()
    }

    /// For a request or a producer.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn send(&self, frame: Outgoing) {
        self.shared.send(frame);
    }

    /// Sends the command that `build` makes for a request id. The answer may hold a [`Refusal`].
    pub async fn request(
        &self,
        build: impl FnOnce(u64) -> BaseCommand,
    ) -> Result<Box<BaseCommand>> {
        let id = self.new_id();
        let (answer, answered) = oneshot::channel();
        self.shared.with_waiting(|waiting| waiting.requests.insert(id, answer))?;
        self.send(build(id).into());
        let limit = self.shared.settings.operation_timeout;
        match timeout(limit, answered).await {
            Ok(answer) => answer.map_err(|_| self.shared.cause_of_end()),
            Err(_) => Err(self.close(format!("no answer in {limit:?}"))),
        }
    }

    pub fn add_producer(&self, id: u64) -> Result<Receipts> {
        let (sender, receipts) = mpsc::unbounded_channel();
        self.shared.with_waiting(|waiting| waiting.producers.insert(id, sender))?;
        Ok(receipts)
    }

    pub fn remove_producer(&self, id: u64) {
        let _ = self.shared.with_waiting(|waiting| waiting.producers.remove(&id));
    }

    /// The most that the broker takes in one entry.
    pub fn entry_bytes_max(&self) -> usize {
        let told = self.greeting.max_message_size.and_then(|size| size.try_into().ok());
        told.unwrap_or(magnetar_proto::MAX_FRAME_SIZE)
    }
}

impl Shared {
    async fn serve(
        self: Arc<Self>,
        socket: Box<dyn Socket>,
        queue: mpsc::UnboundedReceiver<Outgoing>,
    ) {
        let (reader, writer) = tokio::io::split(socket);
        // What the broker said before it hung up tells more than the write that then failed.
        let result = tokio::select! {
            biased;
            result = self.read_all(FrameReader::new(reader)) => result,
            result = frames::write_all(writer, queue) => result,
        };
        if let Err(error) = result {
            self.end(error);
        }
    }

    async fn read_all(&self, mut reader: FrameReader<impl AsyncRead + Unpin>) -> Result<()> {
        loop {
            let received = reader.next().await?;
            if received.ping.is_some() {
                self.send(BaseCommand { pong: Some(CommandPong {}), ..command(Type::Pong) }.into());
            } else if received.auth_challenge.is_some() {
                self.send(login_command(&self.settings).await?.into());
            } else {
                self.with_waiting(|waiting| waiting.deliver(received))??;
            }
        }
    }

    /// After the end it is dropped, and whoever waits has been told.
    fn send(&self, frame: Outgoing) {
        let _ = self.outgoing.send(frame);
    }

    fn with_waiting<T>(&self, change: impl FnOnce(&mut Waiting) -> T) -> Result<T> {
        self.waiting.lock().as_mut().map(change).map_err(|error| error.clone())
    }

    fn end(&self, error: Error) {
        let mut state = self.waiting.lock();
        let Ok(waiting) = &*state else { return };
        let error = at_broker(error, &self.address);
        for producer in waiting.producers.values() {
            let _ = producer.send(Err(error.clone()));
        }
        *state = Err(error);
    }

    fn cause_of_end(&self) -> Error {
        self.with_waiting(|_| ()).expect_err("only the end leaves a request unanswered")
    }
}

impl Waiting {
    /// An error ends the connection.
    fn deliver(&mut self, received: BaseCommand) -> Result<()> {
        let refusal = Refusal::of(&received).map(|refusal| refusal.to_error());
        if let Some(receipt) = &received.send_receipt {
            self.tell_producer(receipt.producer_id, Ok(receipt.sequence_id));
        } else if let Some((failed, error)) = received.send_error.as_ref().zip(refusal.as_ref()) {
            self.tell_producer(failed.producer_id, Err(error.clone()));
        } else if let Some(closed) = &received.close_producer {
            let error = Error::unavailable("its broker has closed the producer");
            self.tell_producer(closed.producer_id, Err(error));
        } else if received.topic_migrated.is_some() {
            return Err(Error::invalid("a topic has migrated to another cluster: name that one"));
        } else if let Some(greeting) = received.connected {
            if let Some(greet) = self.greeting.take() {
                let _ = greet.send(greeting);
            }
        } else if let Some(request) = request_id(&received).and_then(|id| self.requests.remove(&id))
        {
            let _ = request.send(received.into());
        } else if let Some(error) = refusal {
            // It answers no request, so it is of the login.
            return Err(error);
        }
        Ok(())
    }

    fn tell_producer(&self, id: u64, news: Result<u64>) {
        if let Some(producer) = self.producers.get(&id) {
            let _ = producer.send(news);
        }
    }
}

fn request_id(answer: &BaseCommand) -> Option<u64> {
    let ids = [
        answer.success.as_ref().map(|it| it.request_id),
        answer.error.as_ref().map(|it| it.request_id),
        answer.producer_success.as_ref().map(|it| it.request_id),
        answer.lookup_topic_response.as_ref().map(|it| it.request_id),
        answer.partition_metadata_response.as_ref().map(|it| it.request_id),
    ];
    ids.into_iter().flatten().next()
}

fn at_broker(error: Error, address: &str) -> Error {
    error.context(format_args!("the broker at {address}"))
}

async fn connect_command(endpoint: &Endpoint, settings: &Settings) -> Result<BaseCommand> {
    let features = FeatureFlags { supports_auth_refresh: Some(true), ..FeatureFlags::default() };
    let connect = CommandConnect {
        client_version: CLIENT_VERSION.into(),
        protocol_version: Some(SUPPORTED_PROTOCOL_VERSION),
        auth_method_name: Some(settings.login.method().into()),
        auth_data: Some(settings.login.credentials().await?.into()),
        proxy_to_broker_url: endpoint.proxied_broker.clone(),
        feature_flags: Some(features),
        ..CommandConnect::default()
    };
    Ok(BaseCommand { connect: Some(connect), ..command(Type::Connect) })
}

/// The answer to a broker that finds the token expired.
async fn login_command(settings: &Settings) -> Result<BaseCommand> {
    let data = AuthData {
        auth_method_name: Some(settings.login.method().into()),
        auth_data: Some(settings.login.credentials().await?.into()),
    };
    let response = CommandAuthResponse {
        client_version: Some(CLIENT_VERSION.into()),
        protocol_version: Some(SUPPORTED_PROTOCOL_VERSION),
        response: Some(data),
    };
    Ok(BaseCommand { auth_response: Some(response), ..command(Type::AuthResponse) })
}
