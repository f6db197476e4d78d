//! Transactional calls, each sent to the leader of a key's region.

use bytes::Bytes;
use futures::future::BoxFuture;
use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb::*;
use spanfeed_proto::metapb::Region;
use spanfeed_proto::tikvpb::tikv_client::TikvClient;
use tonic::Status;
use tonic::transport::Channel;

use super::{Change, TxnClient};
use crate::client::{REQUEST_BYTES_MAX, holds};

/// What a lock adds to a request besides its key and value.
const LOCK_BYTES: usize = 100;

type Reply<T> = BoxFuture<'static, Result<(Option<errorpb::Error>, T), Status>>;

pub(super) trait Rpc: Send {
    type Response: Send;

    fn send(self, store: TikvClient<Channel>, context: Option<Context>) -> Reply<Self::Response>;
}

macro_rules! rpcs {
    ($($method:ident($request:ty) -> $response:ty;)*) => {
        $(impl Rpc for $request {
            type Response = $response;

            fn send(self, mut store: TikvClient<Channel>, context: Option<Context>) -> Reply<$response> {
                let given = self.context.clone().unwrap_or_default();
                let Context { resolved_locks, committed_locks, .. } = given;
                let context = context.map(|routed| Context { resolved_locks, committed_locks, ..routed });
                Box::pin(async move {
                    let mut response = store.$method(Self { context, ..self }).await?.into_inner();
                    Ok((response.region_error.take(), response))
                })
            }
        })*
    };
}

rpcs! {
    kv_get(GetRequest) -> GetResponse;
    kv_batch_get(BatchGetRequest) -> BatchGetResponse;
    kv_scan(ScanRequest) -> ScanResponse;
    kv_scan_lock(ScanLockRequest) -> ScanLockResponse;
    kv_prewrite(PrewriteRequest) -> PrewriteResponse;
    kv_flush(FlushRequest) -> FlushResponse;
    kv_commit(CommitRequest) -> CommitResponse;
    kv_batch_rollback(BatchRollbackRequest) -> BatchRollbackResponse;
    kv_txn_heart_beat(TxnHeartBeatRequest) -> TxnHeartBeatResponse;
    kv_check_txn_status(CheckTxnStatusRequest) -> CheckTxnStatusResponse;
    kv_check_secondary_locks(CheckSecondaryLocksRequest) -> CheckSecondaryLocksResponse;
    kv_resolve_lock(ResolveLockRequest) -> ResolveLockResponse;
    kv_pessimistic_lock(PessimisticLockRequest) -> PessimisticLockResponse;
    kv_pessimistic_rollback(PessimisticRollbackRequest) -> PessimisticRollbackResponse;
}

impl TxnClient {
    /// `full_key` has the keyspace prefix, as keys in requests and locks do.
    pub(super) async fn ask<Q: Rpc + Clone + Sync>(
        &self,
        full_key: &[u8],
        request: Q,
    ) -> Q::Response {
        self.ask_region(full_key, |_| (request.clone(), ())).await.0
    }

    /// Sends the first of `changes` with as many of its neighbours as one request takes, and says how many those were.
    pub(super) async fn ask_for_some<Q: Rpc>(
        &self,
        changes: &[Change],
        build: impl Fn(&[Change]) -> Q + Sync,
    ) -> (Q::Response, usize) {
        self.ask_region(&self.full(&changes[0].key), |region| {
            let mut bytes = 0;
            let fits = |change: &&Change| {
                let had_room = bytes < REQUEST_BYTES_MAX;
                bytes += change.key.len() + change.value.as_ref().map_or(0, Vec::len) + LOCK_BYTES;
                had_room && holds(region, &self.region_key(&change.key))
            };
            let count = changes.iter().take_while(fits).count();
            (build(&changes[..count]), count)
        })
        .await
    }

    /// `build` runs for each attempt, and what else it returned for the last one comes back with the response.
    pub(super) async fn ask_region<Q: Rpc, T: Send>(
        &self,
        full_key: &[u8],
        build: impl Fn(&Region) -> (Q, T) + Sync,
    ) -> (Q::Response, T) {
        let call = |store, context: Option<Context>, region: &Region| {
            let (request, note) = build(region);
            let context = context.map(|context| Context { txn_source: self.source, ..context });
            let reply = request.send(store, context);
            async move {
                let (region_error, response) = reply.await?;
                Ok((region_error, String::new(), (response, note)))
            }
        };
        self.routes.call_at(crate::client::encode(full_key), call).await.0
    }

    pub(super) fn full(&self, key: &[u8]) -> Bytes {
        self.routes.full(key).into()
    }

    pub(super) fn full_keys(&self, changes: &[Change]) -> Vec<Bytes> {
        changes.iter().map(|change| self.full(&change.key)).collect()
    }
}
