//! A client for the few calls that we make of etcd. A member that is silent is given up for another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use spanfeed_core::{Backoff, Error, Result, Span};
use spanfeed_proto::etcdserverpb::kv_client::KvClient;
use spanfeed_proto::etcdserverpb::lease_client::LeaseClient;
use spanfeed_proto::etcdserverpb::watch_client::WatchClient;
use spanfeed_proto::etcdserverpb::{self as pb, compare, operation, watch_request};
use spanfeed_tikv::{Pd, Server, check_address, describe};
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::txn::Txn;

/// Several of these fit in the shortest lease.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for an election, and short of the time that the API gives a request.
const RETRY_TIMEOUT: Duration = Duration::from_secs(6);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::from_millis(20, 300);
const PAGE_KEYS: i64 = 256;
const RESPONSE_BYTES_MAX: usize = 256 << 20;

/// Clones share connections.
#[derive(Clone)]
pub struct Etcd(Arc<Shared>);

/// Is told of each request that etcd has answered.
pub type Observer = Box<dyn Fn(Request) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// `Get`, `Txn`, `Grant`, `KeepAlive` or `Revoke`.
    pub kind: &'static str,
    /// Of the values written.
    pub bytes: usize,
    pub took: Duration,
}

struct Shared {
    pd: Pd,
    /// Empty for the etcd inside PD, whose members come and go with PD's.
    addresses: Vec<String>,
    members: Mutex<Members>,
    observer: Option<Observer>,
}

#[derive(Default)]
struct Members {
    /// Counts the members given up, and so picks the one in use.
    failovers: usize,
    channels: HashMap<String, Channel>,
}

pub(crate) struct Watch {
    etcd: Etcd,
    failovers: usize,
    /// The caller has all changes up to it.
    revision: i64,
    responses: Streaming<pb::WatchResponse>,
}

impl Etcd {
    /// With no `addresses`, the etcd inside `pd`. Either way it uses `pd`'s certificates.
    pub fn new(pd: &Pd, addresses: &[String], observer: Option<Observer>) -> Result<Self> {
        let tls = pd.connector().tls().is_some();
        let check =
            |address: &String| check_address(address, tls).map_err(|error| error.context("--etcd"));
        let addresses = addresses.iter().map(check).collect::<Result<_>>()?;
        Ok(Self(Arc::new(Shared {
            pd: pd.clone(),
            addresses,
            members: Mutex::default(),
            observer,
        })))
    }

    pub(crate) fn inside(pd: &Pd) -> Self {
        Self::new(pd, &[], None).expect("only an address can be refused")
    }

    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// The keys under `prefix` with their values, all at one revision.
    pub async fn read(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        let (_, pairs) = self.list(prefix).await?;
        Ok(pairs
            .into_iter()
            .map(|pair| (String::from_utf8_lossy(&pair.key).into(), pair.value))
            .collect())
    }

    /// The same, with the revision.
    pub(crate) async fn list(&self, prefix: &str) -> Result<(i64, Vec<pb::KeyValue>)> {
        let (key, range_end) = bounds(prefix);
        let mut request = pb::RangeRequest { key, range_end, limit: PAGE_KEYS, revision: 0 };
        let mut pairs = Vec::new();
        loop {
            let page = self.range(&request).await?;
            if request.revision == 0 {
                request.revision = page.header.unwrap_or_default().revision;
            }
            let next = page.kvs.last().map(|last| [&last.key[..], b"\0"].concat());
            pairs.extend(page.kvs);
            match next {
                Some(next) if page.more => request.key = next.into(),
                _ => return Ok((request.revision, pairs)),
            }
        }
    }

    /// The few keys under `prefix`. `None` if the server has no etcd, as a simulated PD may not.
    pub(crate) async fn list_if_served(&self, prefix: &str) -> Result<Option<Vec<pb::KeyValue>>> {
        let (key, range_end) = bounds(prefix);
        let request = pb::RangeRequest { key, range_end, ..Default::default() };
        let send = |channel| async {
            let mut client = KvClient::new(channel).max_decoding_message_size(RESPONSE_BYTES_MAX);
            match client.range(require_leader(request.clone())).await {
                Ok(response) => Ok(Some(response.into_inner().kvs)),
                Err(status) if status.code() == Code::Unimplemented => Ok(None),
                Err(status) => Err(status),
            }
        };
        self.call("Get", 0, send).await
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Option<pb::KeyValue>> {
        let request = pb::RangeRequest { key: key.to_owned().into(), ..Default::default() };
        Ok(self.range(&request).await?.kvs.pop())
    }

    /// The revision made, or `None` if a condition failed. A try whose answer was lost is made
    /// again, so what fails a condition can be this very write.
    pub(crate) async fn commit(&self, prefix: &str, txn: &Txn) -> Result<Option<i64>> {
        let key = |name| Bytes::from(format!("{prefix}{name}"));
        let compare = txn.expects.iter().map(|(name, revision)| pb::Compare {
            target: pb::Target::Mod.into(),
            key: key(name),
            revision: Some(compare::Revision::ModRevision(*revision)),
        });
        let writes = txn.writes.iter().map(|(name, value)| match value.clone() {
            Some(value) => operation::Request::Put(pb::Put {
                key: key(name),
                value: value.into(),
                lease: txn.lease,
            }),
            None => {
                operation::Request::Delete(pb::Delete { key: key(name), range_end: Bytes::new() })
            }
        });
        self.write(compare.collect(), writes.collect(), txn.bytes()).await
    }

    pub(crate) async fn delete_under(&self, prefix: &str) -> Result<()> {
        let (key, range_end) = bounds(prefix);
        self.write(Vec::new(), vec![operation::Request::Delete(pb::Delete { key, range_end })], 0)
            .await
            .map(drop)
    }

    pub(crate) async fn grant(&self, ttl: Duration) -> Result<i64> {
        let request = pb::LeaseGrantRequest { ttl: ttl.as_secs() as i64 };
        let send = |channel| async move {
            LeaseClient::new(channel).lease_grant(require_leader(request)).await
        };
        Ok(self.call("Grant", 0, send).await?.into_inner().id)
    }

    /// A time until which the lease is sure to last, or `None` if it has ended. It counts from
    /// before the request left, so no delay can make it too late.
    pub(crate) async fn keep_alive(&self, id: i64) -> Result<Option<Instant>> {
        let send = |channel| async move {
            let sent = Instant::now();
            let request = stream::iter([pb::LeaseKeepAliveRequest { id }]);
            let mut answers =
                LeaseClient::new(channel).lease_keep_alive(require_leader(request)).await?;
            let answer = answers.get_mut().message().await?;
            let ttl = answer.ok_or_else(|| Status::unavailable("no answer"))?.ttl;
            Ok(u32::try_from(ttl)
                .ok()
                .filter(|ttl| *ttl > 0)
                .map(|ttl| sent + Duration::from_secs(ttl.into())))
        };
        self.call("KeepAlive", 0, send).await
    }

    pub(crate) async fn revoke(&self, id: i64) -> Result<()> {
        let send = |channel| async move {
            let request = require_leader(pb::LeaseRevokeRequest { id });
            match LeaseClient::new(channel).lease_revoke(request).await {
                Err(status) if status.code() != Code::NotFound => Err(status),
                _ => Ok(()),
            }
        };
        self.call("Revoke", 0, send).await
    }

    /// Changes under `prefix` after `revision`.
    pub(crate) async fn watch(&self, prefix: &str, revision: i64) -> Result<Watch> {
        let (key, range_end) = bounds(prefix);
        let start = watch_request::Request::Start(pb::StartWatch {
            key,
            range_end,
            // Newer releases answer no ping until they have reached this, which a quiet one never would.
            start_revision: revision,
        });
        // A watch that hears nothing cannot tell a quiet cluster from a frozen member.
        let pings = stream::unfold((), |()| async {
            sleep(PING_INTERVAL).await;
            Some((watch_request::Request::Progress(pb::AskProgress {}), ()))
        });
        let requests =
            stream::iter([start]).chain(pings).map(|it| pb::WatchRequest { request: Some(it) });
        let (failovers, _, channel) = self.member()?;
        let mut client = WatchClient::new(channel).max_decoding_message_size(RESPONSE_BYTES_MAX);
        match with_timeout(CALL_TIMEOUT, client.watch(require_leader(requests))).await {
            Ok(response) => Ok(Watch {
                etcd: self.clone(),
                failovers,
                revision,
                responses: response.into_inner(),
            }),
            Err(status) => Err(self.fail_over(failovers, &status)),
        }
    }

    async fn write(
        &self,
        compare: Vec<pb::Compare>,
        writes: Vec<operation::Request>,
        bytes: usize,
    ) -> Result<Option<i64>> {
        let success =
            writes.into_iter().map(|write| pb::Operation { request: Some(write) }).collect();
        let request = pb::TxnRequest { compare, success };
        let send =
            |channel| async { KvClient::new(channel).txn(require_leader(request.clone())).await };
        let response = self.call("Txn", bytes, send).await?.into_inner();
        Ok(response.succeeded.then(|| response.header.unwrap_or_default().revision))
    }

    async fn range(&self, request: &pb::RangeRequest) -> Result<pb::RangeResponse> {
        let send = |channel| async {
            let mut client = KvClient::new(channel).max_decoding_message_size(RESPONSE_BYTES_MAX);
            client.range(require_leader(request.clone())).await
        };
        Ok(self.call("Get", 0, send).await?.into_inner())
    }

    async fn call<T, F>(
        &self,
        kind: &'static str,
        bytes: usize,
        send: impl Fn(Channel) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        let mut failures = 0;
        loop {
            let (failovers, address, channel) = self.member()?;
            let start = Instant::now();
            let status = match with_timeout(CALL_TIMEOUT, send(channel)).await {
                Ok(response) => {
                    if let Some(observer) = &self.0.observer {
                        observer(Request { kind, bytes, took: start.elapsed() });
                    }
                    return Ok(response);
                }
                Err(status) => status,
            };
            let why = format!("etcd at {address}: {}", describe(&status));
            match status.code() {
                Code::Unimplemented => {
                    return Err(Error::invalid(format!(
                        "{why}; it serves no etcd, so name one with --etcd"
                    )));
                }
                Code::InvalidArgument | Code::PermissionDenied | Code::Unauthenticated => {
                    return Err(Error::invalid(why));
                }
                Code::NotFound | Code::OutOfRange => return Err(Error::unavailable(why)),
                _ => self.fail_over(failovers, &status),
            };
            if Instant::now() >= deadline {
                return Err(Error::unavailable(why));
            }
            sleep(BACKOFF.delay(failures, 0)).await;
            failures += 1;
        }
    }

    fn member(&self) -> Result<(usize, String, Channel)> {
        let addresses =
            if self.0.addresses.is_empty() { &self.pd().addresses() } else { &self.0.addresses };
        let mut members = self.members();
        let address = addresses[members.failovers % addresses.len()].clone();
        let channel = match members.channels.get(&address) {
            Some(channel) => channel.clone(),
            None => self.pd().connector().channel(&address, Server::Pd)?,
        };
        members.channels.insert(address.clone(), channel.clone());
        Ok((members.failovers, address, channel))
    }

    /// Calls that fail together skip one member, not one each.
    fn fail_over(&self, failovers: usize, status: &Status) -> Error {
        let mut members = self.members();
        if members.failovers == failovers {
            *members = Members { failovers: failovers + 1, channels: HashMap::new() };
        }
        Error::unavailable(format!("etcd: {}", describe(status)))
    }

    fn members(&self) -> std::sync::MutexGuard<'_, Members> {
        self.0.members.lock().expect("no panic under this lock")
    }
}

impl Watch {
    /// The changes of whole revisions; none in answer to a ping. After an error, list again.
    pub async fn next(&mut self) -> Result<Vec<pb::Event>> {
        match with_timeout(PING_INTERVAL + CALL_TIMEOUT, self.responses.message()).await {
            Ok(Some(mut response)) if !response.canceled && response.compact_revision == 0 => {
                let is_new = |pair: &pb::KeyValue| pair.mod_revision > self.revision;
                response.events.retain(|event| event.kv.as_ref().is_some_and(is_new));
                Ok(response.events)
            }
            Ok(_) => Err(Error::unavailable("etcd ended the watch")),
            Err(status) => Err(self.etcd.fail_over(self.failovers, &status)),
        }
    }
}

fn bounds(prefix: &str) -> (Bytes, Bytes) {
    let Span { start, end } = Span::with_prefix(prefix.as_bytes());
    (start, end.unwrap_or_default())
}

/// A member that is cut off from its leader then refuses, where it would have kept us waiting.
fn require_leader<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

async fn with_timeout<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")))
}
