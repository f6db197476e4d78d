//! A store's gRPC methods.

use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb::*;
use spanfeed_proto::tikvpb::batched_request::Command;
use spanfeed_proto::tikvpb::batched_response::Answer;
use spanfeed_proto::tikvpb::{BatchCommandsRequest, BatchCommandsResponse, BatchedResponse};
use tonic::{Status, Streaming};

use super::failure::Failure;
use super::read::failed_pair;
use super::server::Server;
use crate::state::call::Call;
use crate::state::data::Mutation;
use crate::state::writes::Write;
use crate::world::Shared;
use crate::{ApiVersion, feed, rpc};

const BATCHED_CALLS_MAX: usize = 1024;

pub fn router(world: &Shared, store: u64) -> Router {
    let server = Server { world: world.clone(), store };
    let api = world.lock().config.api_version;
    let entry_size = format!("{}KiB", world.lock().config.raft_entry_bytes >> 10);
    let config = json!({
        "storage": {"api-version": if api == ApiVersion::V2 { 2 } else { 1 }, "enable-ttl": api != ApiVersion::V1},
        "raftstore": {"raft-entry-max-size": entry_size},
    });
    let router = feed::routes(world, store)
        .merge(server.txn_routes())
        .route("/tikvpb.Tikv/RawGet", server.method(Server::get))
        .route("/tikvpb.Tikv/RawBatchGet", server.method(Server::batch_get))
        .route("/tikvpb.Tikv/RawGetKeyTTL", server.method(Server::get_ttl))
        .route("/tikvpb.Tikv/RawScan", server.method(Server::scan))
        .route("/tikvpb.Tikv/RawChecksum", server.method(Server::checksum))
        .route("/tikvpb.Tikv/RawPut", server.method(Server::put))
        .route("/tikvpb.Tikv/RawBatchPut", server.method(Server::batch_put))
        .route("/tikvpb.Tikv/RawDelete", server.method(Server::delete))
        .route("/tikvpb.Tikv/RawBatchDelete", server.method(Server::batch_delete))
        .route("/tikvpb.Tikv/RawDeleteRange", server.method(Server::delete_range))
        .route("/tikvpb.Tikv/RawCompareAndSwap", server.method(Server::compare_and_swap))
        .route("/tikvpb.Tikv/BatchCommands", server.batch_commands())
        .route("/config", get(Json(config)));
    rpc::with_health(router).fallback(|request| async move { rpc::unknown(&request) })
}

/// Splits a result into a response's `region_error`, its `error`, and the rest.
fn fields<T: Default>(
    result: Result<T, Failure>,
) -> Result<(Option<errorpb::Error>, String, T), Status> {
    match result {
        Ok(value) => Ok((None, String::new(), value)),
        Err(Failure::Region(error)) => Ok((Some(*error), String::new(), T::default())),
        Err(Failure::Request { error, .. }) => Ok((None, error, T::default())),
        Err(Failure::Key(error)) => Ok((None, error.abort, T::default())),
        Err(Failure::Call(status)) => Err(status),
    }
}

fn pairs(
    result: Result<Vec<KvPair>, Failure>,
) -> Result<(Option<errorpb::Error>, Vec<KvPair>), Status> {
    match result {
        Err(Failure::Request { abort, .. }) => Ok((None, vec![failed_pair(abort)])),
        other => fields(other).map(|(region_error, _, pairs)| (region_error, pairs)),
    }
}

impl Server {
    async fn get(self, request: RawGetRequest) -> Result<RawGetResponse, Status> {
        let call = Call::new(self.store, "raw_get", request.context, request.cf);
        let result = self.world.lock().get(&call, &request.key);
        let not_found = matches!(result, Ok(None));
        let (region_error, error, value) = fields(result)?;
        Ok(RawGetResponse { region_error, error, value: value.unwrap_or_default(), not_found })
    }

    async fn batch_get(self, request: RawBatchGetRequest) -> Result<RawBatchGetResponse, Status> {
        let call = Call::new(self.store, "raw_batch_get", request.context, request.cf);
        let (region_error, pairs) = pairs(self.world.lock().batch_get(&call, &request.keys))?;
        Ok(RawBatchGetResponse { region_error, pairs })
    }

    async fn get_ttl(self, request: RawGetKeyTtlRequest) -> Result<RawGetKeyTtlResponse, Status> {
        let call = Call::new(self.store, "raw_get_key_ttl", request.context, request.cf);
        let result = self.world.lock().get_ttl(&call, &request.key);
        let not_found = matches!(result, Ok(None));
        let (region_error, error, ttl) = fields(result)?;
        Ok(RawGetKeyTtlResponse { region_error, error, ttl: ttl.unwrap_or_default(), not_found })
    }

    async fn scan(self, request: RawScanRequest) -> Result<RawScanResponse, Status> {
        let call = Call::new(self.store, "raw_scan", request.context.clone(), request.cf.clone());
        let (region_error, kvs) = pairs(self.world.lock().scan(&call, &request))?;
        Ok(RawScanResponse { region_error, kvs })
    }

    async fn checksum(self, request: RawChecksumRequest) -> Result<RawChecksumResponse, Status> {
        let call = Call::new(self.store, "raw_checksum", request.context, String::new());
        let (region_error, error, checksum) =
            fields(self.world.lock().checksum(&call, &request.ranges).map(Some))?;
        match checksum {
            Some(checksum) => tokio::task::spawn_blocking(|| checksum.compute())
                .await
                .map_err(|_| Status::unavailable("stopping")),
            None => Ok(RawChecksumResponse { region_error, error, ..Default::default() }),
        }
    }

    async fn put(self, request: RawPutRequest) -> Result<RawWriteResponse, Status> {
        let call = Call::new(self.store, "raw_put", request.context, request.cf);
        self.write(Write::new(
            call,
            vec![Mutation::put(request.key, request.value, request.ttl)],
            request.for_cas,
        ))
        .await
    }

    async fn batch_put(self, request: RawBatchPutRequest) -> Result<RawWriteResponse, Status> {
        let RawBatchPutRequest { context, pairs, cf, for_cas, ttls, ttl: _ } = request;
        let miscounted_ttls = ttls.len() > 1 && ttls.len() != pairs.len();
        let ttls = ttls.iter().copied().cycle().chain(std::iter::repeat(0));
        let puts = pairs
            .into_iter()
            .zip(ttls)
            .map(|(pair, ttl)| Mutation::put(pair.key, pair.value, ttl))
            .collect();
        let call = Call::new(self.store, "raw_batch_put", context, cf);
        self.write(Write { miscounted_ttls, ..Write::new(call, puts, for_cas) }).await
    }

    async fn delete(self, request: RawDeleteRequest) -> Result<RawWriteResponse, Status> {
        let call = Call::new(self.store, "raw_delete", request.context, request.cf);
        self.write(Write::new(call, vec![Mutation::delete(request.key)], request.for_cas)).await
    }

    async fn batch_delete(
        self,
        request: RawBatchDeleteRequest,
    ) -> Result<RawWriteResponse, Status> {
        let call = Call::new(self.store, "raw_batch_delete", request.context, request.cf);
        self.write(Write::new(
            call,
            request.keys.into_iter().map(Mutation::delete).collect(),
            request.for_cas,
        ))
        .await
    }

    async fn delete_range(
        self,
        request: RawDeleteRangeRequest,
    ) -> Result<RawWriteResponse, Status> {
        let call = Call::new(self.store, "raw_delete_range", request.context, request.cf);
        let (region_error, error, ()) =
            fields(self.world.lock().delete_range(&call, &request.start_key, &request.end_key))?;
        Ok(RawWriteResponse { region_error, error })
    }

    async fn compare_and_swap(self, request: RawCasRequest) -> Result<RawCasResponse, Status> {
        let call = Call::new(self.store, "raw_compare_and_swap", request.context, request.cf);
        let expected = (!request.previous_not_exist).then_some(request.previous_value);
        let write =
            Write::new(call, vec![Mutation::put(request.key, request.value, request.ttl)], true);
        let outcome = Write { expected: Some(expected.clone()), ..write }.run(self.world).await;
        let succeed = outcome.as_ref().is_ok_and(|found| *found == expected);
        let previous_not_exist = matches!(outcome, Ok(None));
        let (region_error, error, found) = fields(outcome)?;
        Ok(RawCasResponse {
            region_error,
            error,
            succeed,
            previous_not_exist,
            previous_value: found.unwrap_or_default(),
        })
    }

    async fn write(self, write: Write) -> Result<RawWriteResponse, Status> {
        let (region_error, error, _) = fields(write.run(self.world).await)?;
        Ok(RawWriteResponse { region_error, error })
    }

    /// The calls of one stream run side by side. One that fails with a status takes the stream with it.
    fn batch_commands(&self) -> MethodRouter {
        let server = self.clone();
        rpc::streaming(move |requests: tonic::Request<Streaming<BatchCommandsRequest>>| {
            let server = server.clone();
            let calls = requests.into_inner().map_ok(|batch| {
                stream::iter(batch.request_ids.into_iter().zip(batch.requests)).map(Ok)
            });
            let answers = calls
                .try_flatten()
                .map_ok(move |(id, request)| server.clone().batched(id, request.command));
            Ok(answers.try_buffer_unordered(BATCHED_CALLS_MAX))
        })
    }

    async fn batched(
        self,
        id: u64,
        command: Option<Command>,
    ) -> Result<BatchCommandsResponse, Status> {
        let answer = match command
            .ok_or_else(|| Status::unimplemented("the simulator does not serve this command"))?
        {
            Command::Get(request) => Answer::Get(self.get(request).await?),
            Command::BatchGet(request) => Answer::BatchGet(self.batch_get(request).await?),
            Command::Put(request) => Answer::Put(self.put(request).await?),
            Command::BatchPut(request) => Answer::BatchPut(self.batch_put(request).await?),
            Command::Delete(request) => Answer::Delete(self.delete(request).await?),
            Command::BatchDelete(request) => Answer::BatchDelete(self.batch_delete(request).await?),
            Command::Scan(request) => Answer::Scan(self.scan(request).await?),
            Command::DeleteRange(request) => Answer::DeleteRange(self.delete_range(request).await?),
            Command::KvGet(request) => Answer::KvGet(self.kv_get(request).await?),
            Command::KvScan(request) => Answer::KvScan(self.kv_scan(request).await?),
            Command::KvPrewrite(request) => Answer::KvPrewrite(self.prewrite(request).await?),
            Command::KvCommit(request) => Answer::KvCommit(self.commit(request).await?),
            Command::KvBatchGet(request) => Answer::KvBatchGet(self.kv_batch_get(request).await?),
            Command::KvBatchRollback(request) => {
                Answer::KvBatchRollback(self.roll_back(request).await?)
            }
            Command::KvScanLock(request) => Answer::KvScanLock(self.kv_scan_lock(request).await?),
            Command::KvResolveLock(request) => Answer::KvResolveLock(self.resolve(request).await?),
            Command::KvPessimisticLock(request) => {
                Answer::KvPessimisticLock(self.lock(request).await?)
            }
            Command::KvPessimisticRollback(request) => {
                Answer::KvPessimisticRollback(self.unlock(request).await?)
            }
            Command::KvCheckTxnStatus(request) => {
                Answer::KvCheckTxnStatus(self.check_status(request).await?)
            }
            Command::KvTxnHeartBeat(request) => {
                Answer::KvTxnHeartBeat(self.heartbeat(request).await?)
            }
            Command::KvCheckSecondaryLocks(request) => {
                Answer::KvCheckSecondaryLocks(self.check_secondaries(request).await?)
            }
            Command::KvFlush(request) => Answer::KvFlush(self.flush(request).await?),
        };
        Ok(BatchCommandsResponse {
            responses: vec![BatchedResponse { answer: Some(answer) }],
            request_ids: vec![id],
        })
    }
}
