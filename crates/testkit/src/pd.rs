//! A plain PD client that retries until the deadline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spanfeed_proto::keyspacepb::{LoadKeyspaceRequest, keyspace_client::KeyspaceClient};
use spanfeed_proto::metapb::{Peer, Region, Store};
use spanfeed_proto::pdpb::{self, RequestHeader, ResponseHeader, pd_client::PdClient};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::{Certs, eventually};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The timestamp of a Unix time in milliseconds.
pub fn ts_of_ms(unix_ms: u64) -> u64 {
    unix_ms << 18
}

/// The Unix time of a timestamp, in milliseconds.
pub fn ms_of_ts(ts: u64) -> u64 {
    ts >> 18
}

#[derive(Clone)]
pub struct Pd(Arc<Shared>);

struct Shared {
    members: Vec<String>,
    tls: Option<Certs>,
    channels: Mutex<HashMap<String, Channel>>,
    /// The leader's address and the cluster's id.
    leader: Mutex<Option<(String, u64)>>,
}

impl Pd {
    pub fn new(members: Vec<String>, tls: Option<Certs>) -> Self {
        Self(Arc::new(Shared {
            members,
            tls,
            channels: Mutex::default(),
            leader: Mutex::default(),
        }))
    }

    /// A fresh timestamp. Every write acknowledged so far lies below it.
    pub async fn now(&self) -> u64 {
        self.call("a timestamp", |channel, header| async move {
            let request = pdpb::TsoRequest { header, count: 1, ..Default::default() };
            let mut answers =
                PdClient::new(channel).tso(tokio_stream::once(request)).await?.into_inner();
            let answer = answers.message().await?.ok_or(Status::unknown("no answer"))?;
            let ts = answer.timestamp.unwrap_or_default();
            Ok((answer.header, ts_of_ms(ts.physical.cast_unsigned()) + ts.logical.cast_unsigned()))
        })
        .await
    }

    /// The address of the member that leads, and answers as a leader.
    pub async fn leader(&self) -> String {
        loop {
            self.now().await;
            if let Some((addr, _)) = self.0.leader.lock().unwrap().clone() {
                return addr;
            }
        }
    }

    pub async fn cluster_id(&self) -> u64 {
        eventually("PD's leader", || self.find_leader()).await.1
    }

    pub async fn stores(&self) -> Vec<Store> {
        self.call("the stores", |channel, header| async move {
            let request = pdpb::GetAllStoresRequest { header, exclude_tombstone_stores: true };
            let answer = PdClient::new(channel).get_all_stores(request).await?.into_inner();
            Ok((answer.header, answer.stores))
        })
        .await
    }

    /// The region of a key, given in the form that PD uses, with its leader.
    pub async fn region(&self, key: &[u8]) -> (Region, Peer) {
        self.call("a region with a leader", |channel, header| async move {
            let request = pdpb::GetRegionRequest { header, region_key: key.to_vec().into() };
            let answer = PdClient::new(channel).get_region(request).await?.into_inner();
            let found = answer
                .region
                .zip(answer.leader)
                .ok_or(Status::not_found("no region or no leader"))?;
            Ok((answer.header, found))
        })
        .await
    }

    pub async fn keyspace_id(&self, name: &str) -> u32 {
        self.call("a keyspace", |channel, header| async move {
            let request = LoadKeyspaceRequest { header, name: name.to_owned() };
            let answer = KeyspaceClient::new(channel).load_keyspace(request).await?.into_inner();
            Ok((answer.header, answer.keyspace.unwrap_or_default().id))
        })
        .await
    }

    /// Acts as a garbage collector that wants to reach `ts` and respects every hold. Returns how far it got.
    pub async fn collect_garbage(&self, ts: u64) -> u64 {
        let allowed = self
            .call("a service safepoint", |channel, header| async move {
                let service_id = "gc_worker".into();
                let ttl = i64::MAX;
                let request = pdpb::UpdateServiceGcSafePointRequest {
                    header,
                    service_id,
                    ttl,
                    safe_point: ts,
                };
                let answer = PdClient::new(channel)
                    .update_service_gc_safe_point(request)
                    .await?
                    .into_inner();
                Ok((answer.header, answer.min_safe_point))
            })
            .await;
        self.force_gc_safepoint(allowed).await
    }

    /// Acts as a careless garbage collector, which asks nobody.
    pub async fn force_gc_safepoint(&self, safe_point: u64) -> u64 {
        self.call("the GC safepoint", |channel, header| async move {
            let request = pdpb::UpdateGcSafePointRequest { header, safe_point };
            let answer = PdClient::new(channel).update_gc_safe_point(request).await?.into_inner();
            Ok((answer.header, answer.new_safe_point))
        })
        .await
    }

    /// A connection to any server of the cluster.
    pub fn channel(&self, addr: &str) -> Channel {
        let connect = || {
            let endpoint = match &self.0.tls {
                None => Endpoint::new(format!("http://{addr}")),
                Some(certs) => Endpoint::new(format!("https://{addr}"))
                    .unwrap()
                    .tls_config(certs.client_config()),
            };
            endpoint.unwrap().connect_lazy()
        };
        self.0.channels.lock().unwrap().entry(addr.to_owned()).or_insert_with(connect).clone()
    }

    pub(crate) fn disconnect(&self, addr: &str) {
        self.0.channels.lock().unwrap().remove(addr);
    }

    async fn call<T, F>(&self, what: &str, call: impl Fn(Channel, Option<RequestHeader>) -> F) -> T
    where
        F: Future<Output = Result<(Option<ResponseHeader>, T), Status>>,
    {
        eventually(&format!("{what} from PD"), || async {
            let (addr, cluster_id) = self.find_leader().await?;
            let answer =
                call(self.channel(&addr), Some(RequestHeader { cluster_id, sender_id: 0 }));
            let failure = match tokio::time::timeout(TIMEOUT, answer).await {
                Ok(Ok((header, value))) => match header.and_then(|header| header.error) {
                    Some(error) if error.r#type != 0 => return Err(error.message),
                    _ => return Ok(value),
                },
                Ok(Err(status)) => status.to_string(),
                Err(elapsed) => elapsed.to_string(),
            };
            *self.0.leader.lock().unwrap() = None;
            self.disconnect(&addr);
            Err(failure)
        })
        .await
    }

    async fn find_leader(&self) -> Result<(String, u64), String> {
        if let Some(known) = self.0.leader.lock().unwrap().clone() {
            return Ok(known);
        }
        let ask = |addr| async move {
            let mut member = PdClient::new(self.channel(addr));
            let answer = tokio::time::timeout(
                TIMEOUT,
                member.get_members(pdpb::GetMembersRequest::default()),
            );
            let answer =
                answer.await.map_err(|e| e.to_string())?.map_err(|e| e.to_string())?.into_inner();
            let url = answer
                .leader
                .and_then(|leader| leader.client_urls.into_iter().next())
                .ok_or("no leader")?;
            let addr = url.rsplit("//").next().unwrap().to_owned();
            Ok::<_, String>((addr, answer.header.unwrap_or_default().cluster_id))
        };
        let (found, _) =
            futures::future::select_ok(self.0.members.iter().map(|addr| Box::pin(ask(addr))))
                .await?;
        *self.0.leader.lock().unwrap() = Some(found.clone());
        Ok(found)
    }
}
