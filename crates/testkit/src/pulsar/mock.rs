//! A broker of one topic without partitions, which fails as a real one does not on demand.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use magnetar_proto::pb::base_command::Type;
use magnetar_proto::pb::command_lookup_topic_response::LookupType;
use magnetar_proto::pb::{self, BaseCommand, ServerError};
use magnetar_proto::{Frame, Payload};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::frames;
use crate::net::accept_each;

pub struct Mock {
    pub addr: SocketAddr,
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

/// What happens to one entry in place of its storing. Its producer then stores no later one.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The bookies have failed.
    StorageError,
    /// The topic moves to another broker.
    CloseProducer,
    Silence,
    /// The topic takes no more, for good.
    Terminated,
}

#[derive(Default)]
struct State {
    /// For the entries to come. `None` lets one be stored.
    script: VecDeque<Option<Fault>>,
    keys: Vec<Vec<u8>>,
    last_credentials: Vec<u8>,
}

struct Connection {
    addr: SocketAddr,
    state: Arc<Mutex<State>>,
    failed_producers: HashSet<u64>,
}

impl Mock {
    /// Once `script` has run out, every entry is stored.
    pub async fn start(script: impl IntoIterator<Item = Option<Fault>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let script = script.into_iter().collect();
        let state = Arc::new(Mutex::new(State { script, ..State::default() }));
        let shared = state.clone();
        let serve = move |socket| {
            Connection { addr, state: shared.clone(), failed_producers: HashSet::new() }
                .serve(socket)
        };
        Self { addr, state, _task: accept_each(listener, serve) }
    }

    /// The key of each stored entry, in order.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.state.lock().unwrap().keys.clone()
    }

    /// What the latest connection logged in with.
    pub fn last_credentials(&self) -> Vec<u8> {
        self.state.lock().unwrap().last_credentials.clone()
    }
}

impl Connection {
    async fn serve(mut self, mut socket: TcpStream) -> io::Result<()> {
        loop {
            if let Some(answer) = self.answer(frames::read(&mut socket).await?) {
                frames::write(&mut socket, &answer).await?;
            }
        }
    }

    fn answer(&mut self, Frame { command, payload }: Frame) -> Option<BaseCommand> {
        let mut answer = BaseCommand::default();
        match command.r#type() {
            Type::Connect => {
                self.state.lock().unwrap().last_credentials = command.connect?.auth_data().into();
                answer.set_type(Type::Connected);
                answer.connected = Some(pb::CommandConnected::default());
            }
            Type::PartitionedMetadata => {
                answer.set_type(Type::PartitionedMetadataResponse);
                let body = answer.partition_metadata_response.insert(Default::default());
                body.request_id = command.partition_metadata?.request_id;
            }
            Type::Lookup => {
                let lookup = command.lookup_topic?;
                answer.set_type(Type::LookupResponse);
                let body = answer.lookup_topic_response.insert(Default::default());
                body.request_id = lookup.request_id;
                body.broker_service_url = Some(format!("pulsar://{}", self.addr));
                body.authoritative = Some(true);
                // As in a cluster, the first answer only says whom to ask.
                let is_first = !lookup.authoritative();
                body.set_response(if is_first {
                    LookupType::Redirect
                } else {
                    LookupType::Connect
                });
            }
            Type::Producer => {
                answer.set_type(Type::ProducerSuccess);
                let body = answer.producer_success.insert(Default::default());
                body.request_id = command.producer?.request_id;
            }
            Type::Send => return self.store(&command.send?, &payload?),
            _ => return None,
        }
        Some(answer)
    }

    fn store(&mut self, send: &pb::CommandSend, payload: &Payload) -> Option<BaseCommand> {
        let &pb::CommandSend { producer_id, sequence_id, .. } = send;
        if self.failed_producers.contains(&producer_id) {
            return None;
        }
        let mut state = self.state.lock().unwrap();
        let mut answer = BaseCommand::default();
        let Some(fault) = state.script.pop_front().flatten() else {
            let key = payload.metadata.partition_key();
            state.keys.push(match payload.metadata.partition_key_b64_encoded() {
                true => base64_simd::STANDARD.decode_to_vec(key).unwrap(),
                false => key.into(),
            });
            answer.set_type(Type::SendReceipt);
            answer.send_receipt =
                Some(pb::CommandSendReceipt { producer_id, sequence_id, ..Default::default() });
            return Some(answer);
        };
        self.failed_producers.insert(producer_id);
        let error = match fault {
            Fault::Silence => return None,
            Fault::CloseProducer => {
                answer.set_type(Type::CloseProducer);
                answer.close_producer.insert(Default::default()).producer_id = producer_id;
                return Some(answer);
            }
            Fault::StorageError => ServerError::PersistenceError.into(),
            Fault::Terminated => ServerError::TopicTerminatedError.into(),
        };
        answer.set_type(Type::SendError);
        answer.send_error = Some(pb::CommandSendError {
            producer_id,
            sequence_id,
            error,
            message: "staged".into(),
        });
        Some(answer)
    }
}
